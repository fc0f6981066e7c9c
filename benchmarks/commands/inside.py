"""Run in a new process: time one call of a function or one page, and print the seconds."""

import json
import sys
import time
from typing import Any

_FUNCTIONS = {"import": "read", "paper": "reproduce_paper"}


def call(command: str, options: dict[str, Any]) -> float:
    from specbranch import analysis

    first = [options.pop("")] if "" in options else []
    start = time.perf_counter()
    getattr(analysis, _FUNCTIONS.get(command, command))(*first, **options)
    return time.perf_counter() - start


def page(module: str, address: dict[str, Any], button: str | None) -> float:
    from streamlit.testing.v1 import AppTest

    from specbranch.analysis.jobs import background
    from specbranch.app import views

    if module == "start":  # it links to the other pages
        app = AppTest.from_file(f"{views.__path__[0]}/../main.py")
    else:
        app = AppTest.from_string(f"from specbranch.app.views import {module}; {module}.show()")
    app.query_params.update({key: str(value) for key, value in address.items()})
    start = time.perf_counter()
    app.run(timeout=600)
    if button:
        next(one for one in app.button if one.label == button).click().run(timeout=600)
        while background.status().state == "running":
            time.sleep(0.1)
        app.run(timeout=600)
    seconds = time.perf_counter() - start
    if problems := [one.value for one in (*app.exception, *app.error)]:
        sys.exit(problems[0])
    return seconds


if __name__ == "__main__":
    print({"python": call, "app": page}[sys.argv[1]](*json.loads(sys.argv[2])))
