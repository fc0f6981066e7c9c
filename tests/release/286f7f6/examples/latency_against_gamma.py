"""The paper's curves of time per token against γ (Theorem 1), beside the simulated pipelines.

python examples/latency_against_gamma.py [OUT.html]
"""

import sys

import pandas as pd
import plotly.express as px

from specbranch.analysis import sweep
from specbranch.analysis.reports.figures import METHOD_COLOURS

C = 8
TIME = "time per token (draft steps)"

table = sweep("0.5:0.9:0.1", C, gamma="1:16", method="sps,pearl,specbranch,hedged", k_max=6, lanes=8)
theorem = table[table.method == "pearl"].assign(
    method="Theorem 1", speedup=lambda rows: rows.theorem1_speedup
)
curves = pd.concat([theorem, table], ignore_index=True)
curves[TIME] = C / curves.speedup

print(f"The best γ at c = {C}, simulated at unit costs:")
print(
    curves.loc[curves.groupby(["alpha", "method"])[TIME].idxmin()].pivot(
        index="alpha", columns="method", values="gamma"
    )
)
px.line(
    curves,
    x="gamma",
    y=TIME,
    color="method",
    facet_col="alpha",
    log_y=True,
    color_discrete_map=METHOD_COLOURS | {"Theorem 1": METHOD_COLOURS["ar"]},
    labels={"gamma": "γ", "alpha": "α"},
    title=f"Time per token against γ at c = {C}, simulated at unit costs. Plain decoding takes {C}.",
).write_html(sys.argv[1] if sys.argv[1:] else "latency_against_gamma.html")
