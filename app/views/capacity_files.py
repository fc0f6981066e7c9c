"""Where the capacity page's form starts from: a scenario or the usual question, and the user's files."""

from pathlib import Path
from typing import Any, NamedTuple

from ...analysis.capacity.question import Question
from ...analysis.readers.reading import read, summary_of
from ...analysis.readers.request_logs import RequestTrace
from ...analysis.readers.statistics import Statistics
from ...sim.support.errors import InputError

_SUMMARY_LINES = 3


class Start(NamedTuple):
    question: Question
    trace: RequestTrace | None
    summaries: list[str]


def start_from(uploads: list[Path], opened: Path | None, usual: Question, log_gamma: int | None) -> Start:
    scenarios = [path for path in uploads if path.suffix.lower() == ".toml"]
    configs = [path for path in uploads if path.name.lower() == "config.json"]
    if len(scenarios) > 1 or len(configs) > 1:
        raise InputError("Upload one scenario and one config.json at a time. Remove the others.")
    scenario = scenarios[0] if scenarios else opened
    question = Question.of(scenario or usual, {"log_gamma": log_gamma})
    imports = _imports(question, [path for path in uploads if path not in scenarios + configs])
    found = [read(path, question.log_gamma) for path in imports]
    trace = next((one for one in found if isinstance(one, RequestTrace)), None)
    changes: dict[str, Any] = {"imports": tuple(map(str, imports))}
    if trace:
        changes |= {"input_tokens": None, "output_tokens": None}
        if not scenario:
            changes |= {"rate": None, "trough_rate": None}
    servers = [server for one in found if isinstance(one, Statistics) for server in (one.server, *one.runs)]
    if configs:
        changes["target"] = str(configs[0])
    elif not scenario and any(server.target for server in servers):
        changes["target"] = None  # which leaves it to the files
    summaries = [
        f"{path.name}: {' '.join(summary_of(one)[:_SUMMARY_LINES])}"
        for path, one in zip(imports, found, strict=True)
    ]
    return Start(question.model_copy(update=changes), trace, summaries)


def _imports(question: Question, uploads: list[Path]) -> list[Path]:
    """The scenario's and the uploaded ones, of which each stands for the scenario's file of its name."""
    by_name = {path.name: path for path in uploads}
    own = [by_name.get(path.name, path) for path in map(Path, question.imports)]
    if missing := [path.name for path in own if not path.exists()]:
        raise InputError(f"This scenario needs {', '.join(missing)}. Add that to “Your files”.")
    return list(dict.fromkeys([*own, *uploads]))
