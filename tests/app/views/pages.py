"""The pages without a browser."""

import json
import re
from pathlib import Path

from streamlit.testing.v1 import AppTest

MAIN = str(Path(__file__).parents[3] / "app" / "main.py")


def script(name):
    return f"from specbranch.app.views import {name}; {name}.show()"


def page(name, **address):
    app = AppTest.from_file(MAIN) if name == "start" else AppTest.from_string(script(name))
    app.query_params.update({key: one if isinstance(one, list) else str(one) for key, one in address.items()})
    return opened(app)


def opened(app_or_widget):
    app = app_or_widget.run(timeout=300)
    assert not app.exception
    return app


def shown(markdown):
    return re.sub(r"\\(.)", r"\1", re.sub(r"(?<!\\)\[([^[\]]+)\]\(#term=[^)]+\)", r"\1", markdown))


def answer(app):
    return next(shown(one.value[5:]) for one in app.markdown if one.value.startswith("#### "))


def table_with(app, heading):
    frames = (one.value.map(shown).rename(columns=shown) for one in app.table)
    return next(frame for frame in frames if heading in frame)


def series(app):
    return [
        {trace.get("name") for trace in json.loads(chart.proto.spec)["data"]}
        for chart in app.get("plotly_chart")
    ]
