"""The fastest method for each α and c, with its settings optimized: on two devices, and on one.

python examples/best_method_map.py [OUT.html]
"""

import sys

import pandas as pd
import plotly.express as px

from specbranch.analysis import sweep
from specbranch.analysis.reports.figures import METHOD_COLOURS

# lookahead is left out, because it depends on neither α nor c.
METHODS = "ar,sps,adaedl,pearl,specbranch,hedged"

table = pd.concat(
    [
        sweep("0.1:0.9:0.1", "1,2,4,8,16,32", method=METHODS, shared_device=shared).assign(devices=devices)
        for devices, shared in (("two", False), ("one, shared", True))
    ],
    ignore_index=True,
)
# A tie goes to the simpler method, which comes first.
best = table.loc[table.round({"speedup": 2}).groupby(["devices", "alpha", "latency_ratio"]).speedup.idxmax()]

print(best.pivot(index=["devices", "latency_ratio"], columns="alpha", values="method").to_string())
figure = px.scatter(
    best.assign(label=best.speedup.map("{:.1f}×".format)),
    x="alpha",
    y="latency_ratio",
    color="method",
    text="label",
    facet_col="devices",
    log_y=True,
    hover_data=["gamma"],
    color_discrete_map=METHOD_COLOURS,
    labels={"alpha": "α", "latency_ratio": "c (target pass ÷ draft step)", "gamma": "γ"},
    title="The fastest method and its speedup, simulated at unit costs, where lanes and width are free",
)
figure.update_traces(marker={"symbol": "square", "size": 44}, textfont_color="white")
figure.update_yaxes(tickvals=best.latency_ratio.unique())
figure.write_html(sys.argv[1] if sys.argv[1:] else "best_method_map.html")
