"""Timelines in Chrome's trace event format, which ui.perfetto.dev and chrome://tracing open."""

import json
from collections.abc import Mapping
from typing import Any

from ...sim.records.rounds import Run
from ...sim.records.timelines import timeline

_THREADS = ("target", "draft")


def chrome_trace(runs: Mapping[str, Run], seconds_per_unit: float = 1.0, inputs: str = "") -> str:
    """Each run is a process, with a thread for each model. Bubbles are the gaps. `inputs` is kept too."""
    events: list[dict[str, Any]] = []
    scale = 1e6 * seconds_per_unit
    for process, (name, run) in enumerate(runs.items(), 1):
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}})
        events += [
            {"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": model}}
            for thread, model in enumerate(_THREADS, 1)
        ]
        for model, activity, start, end, index in timeline(run):
            if activity != "bubble":
                plan, outcome, _ = run.rounds[index]
                place = {"pid": process, "tid": _THREADS.index(model) + 1, "ts": start * scale}
                details = {"round": index + 1, "trunk": plan.trunk, "lanes": plan.lanes} | outcome._asdict()
                events.append(
                    {"ph": "X", "name": activity, **place, "dur": (end - start) * scale, "args": details}
                )
    about = {"otherData": {"inputs": inputs}} if inputs else {}
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"} | about)
