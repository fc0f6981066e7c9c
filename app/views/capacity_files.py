"""Where the capacity page's form starts from: a scenario or the usual question, and the user's files."""

from pathlib import Path
from typing import Any, NamedTuple

import streamlit as st

from ...analysis.capacity.question import Question
from ...analysis.jobs.uploads import numbered
from ...analysis.readers.answers.summary import AnswerAcceptance
from ...analysis.readers.model_configs import ModelSize
from ...analysis.readers.reading import FORMATS, Found, read, summary_of
from ...analysis.readers.request_logs import RequestTrace
from ...analysis.readers.statistics import Statistics
from ...sim.methods.base import MAX_GAMMA
from ...sim.support.errors import InputError
from .parts.controls import ask
from .parts.files import offer_removal, paths_of, uploaded
from .parts.wording import plain

_SUMMARY_LINES = 3
_REMOVED = "without"  # the address's key for the scenario's files that were removed


class Start(NamedTuple):
    question: Question
    trace: RequestTrace | None
    config: Path | None  # an uploaded one, which is then the model
    models: list[str]  # that the files are about


def ask_for_files(opened: Path | None, usual: Question) -> Start:
    about = f"A scenario in TOML; a model's config.json; or {FORMATS}."
    uploads = paths_of(uploaded("Your files", "file", "--import", about))
    scenarios = [path for path in uploads if path.suffix.lower() == ".toml"]
    if len(scenarios) > 1:
        raise InputError("Upload one scenario at a time. Remove the others.")
    scenario = scenarios[0] if scenarios else opened
    question = Question.of(scenario or usual, {})
    uploads = [path for path in uploads if path not in scenarios]
    paths = list(dict.fromkeys([*_scenarios_files(question, uploads), *uploads]))
    if paths:
        label = "Draft length, if a file does not tell it"
        gamma = ask.number(label, "log_gamma", question.log_gamma, 1, MAX_GAMMA, empty="none", flag="--gamma")
        question = question.model_copy(update={"log_gamma": gamma})
    found = {path: read(path, question.log_gamma) for path in paths}
    for path, one in found.items():
        st.caption(plain(f"{path.name}: {' '.join(summary_of(one)[:_SUMMARY_LINES])}"))
    return _start(question, found, is_usual=not scenario)


def _scenarios_files(question: Question, uploads: list[Path]) -> list[Path]:
    """Those that were not removed. An upload stands for a missing one of its name."""
    named, removed = dict[str, Path](), st.query_params.get_all(_REMOVED)
    for path in map(Path, question.imports):
        if path.exists() or path.name not in (one.name for one in uploads):
            named[numbered(path.stem, named, path.suffix)] = path
    kept = {name: path for name, path in named.items() if name not in removed}
    for name in kept:
        offer_removal(f"the scenario's {name}", _REMOVED, [*removed, name])
    if missing := [path.name for path in kept.values() if not path.exists()]:
        raise InputError(f"This scenario needs {', '.join(missing)}. Add that to “Your files”, or remove it.")
    return list(kept.values())


def _start(question: Question, found: dict[Path, Found], is_usual: bool) -> Start:
    configs = [path for path, one in found.items() if isinstance(one, ModelSize)]
    if len(configs) > 1:
        names = " and ".join(path.name for path in configs)
        raise InputError(f"{names} each describe a model, and a plan is for one. Remove the others.")
    trace = next((one for one in found.values() if isinstance(one, RequestTrace)), None)
    models = list(dict.fromkeys(name for one in found.values() for name in _models_in(one) if name))
    changes: dict[str, Any] = {"imports": tuple(str(path) for path in found if path not in configs)}
    if trace:
        changes |= {"input_tokens": None, "output_tokens": None}
        if is_usual:
            changes |= {"rate": None, "trough_rate": None}
    if configs:
        changes["target"] = str(configs[0])
    elif is_usual and models:
        changes["target"] = None  # which leaves it to the files
    return Start(question.model_copy(update=changes), trace, next(iter(configs), None), models)


def _models_in(found: Found) -> list[str | None]:
    if isinstance(found, Statistics):
        return [server.target for server in (found.server, *found.runs)]
    return [found.target] if isinstance(found, AnswerAcceptance) else []
