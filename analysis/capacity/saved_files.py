"""What goes with a scenario, in place of the files that it names: only what was read of them."""

import json
import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ...sim.costs.models.architecture import Architecture
from ...sim.costs.models.sizing import architecture_of
from ...sim.methods.base import MAX_GAMMA
from ...sim.support.errors import InputError
from ..jobs.uploads import is_copy
from ..readers.extracts import extract_text, is_extract
from ..readers.folders import is_results_folder, read_each
from ..readers.model_configs import ModelSize, is_config, read_config
from ..readers.reading import Found, read
from ..readers.statistics import Statistics
from ..readers.text import read_text
from .question import Question, is_file

# Given a file's or a folder's name, and the text of each file by its path, it returns the scenario's name.
Keep = Callable[[str, Mapping[str, str]], str]
_DIGEST = re.compile(r"[0-9a-f]{8,16}")


def packed(question: Question, keep: Keep, takes_model: Callable[[Path], bool]) -> Question:
    """The question about what `keep` has kept. `takes_model` tells which models' configs go with it."""

    def imported(name: str) -> str | None:
        path = _absolute(name)
        if is_results_folder(path):
            found = read_each(path, partial(read, gamma=question.log_gamma), [])
        else:
            found = {path: read(path, question.log_gamma)}
        texts = {
            file.relative_to(path.parent).as_posix(): text
            for file, one in found.items()
            if (text := _extract(file, one, question.log_gamma))
        }
        return keep(path.name, texts) if texts else None

    def model(name: str) -> str:
        path = _absolute(name)
        if not ((is_file(name) or is_file(f"{name}/config.json")) and takes_model(path)):
            return name
        text = json.dumps(_sizing_part(read_config(path)))
        if path.is_dir():
            return keep(path.name, {f"{path.name}/config.json": text})
        # A config.json is known by its folder's name, which logs and catalogs are matched with.
        is_bare = path.name != "config.json" or (is_copy(path) and _DIGEST.fullmatch(path.parent.name))
        own = path.name if is_bare else f"{path.parent.name}/{path.name}"
        return keep(own, {own: text})

    names = {
        "imports": tuple(filter(None, map(imported, question.imports))),
        "target": question.target and model(question.target),
        "draft": tuple(map(model, question.draft)),
    }
    return question.model_copy(update=names)


def _absolute(name: str) -> Path:
    """So that "." has a name. A link keeps its own."""
    return Path(os.path.abspath(Path(name).expanduser()))  # noqa: PTH100


def _extract(path: Path, found: Found, gamma: int | None) -> str | None:
    if isinstance(found, ModelSize):
        return None
    if not isinstance(found, Statistics):
        return extract_text(found, gamma, lacks_gamma=False)
    if is_extract(text := read_text(path)):
        return text
    try:
        lacks_gamma = read(path, (gamma or 0) % MAX_GAMMA + 1) != found
    except InputError:
        lacks_gamma = True
    return extract_text(found, gamma, lacks_gamma)


def _sizing_part(config: Mapping[str, Any]) -> dict[str, Any]:
    """Its numbers, and of its other entries those that say what model it is or that change its size."""
    kept, size = dict(config), _sized(config)
    for name, value in config.items():
        others = {key: one for key, one in kept.items() if key != name}
        if isinstance(value, str | list | dict) and not is_config([name]) and _sized(others) == size:
            kept = others
    return kept


def _sized(config: Mapping[str, Any]) -> Architecture | str:
    try:
        return architecture_of(config)
    except InputError as error:
        return str(error)
