"""A folder of results, which also holds whatever else its benchmarks left there."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark, warning
from .model_configs import model_size, read_config
from .text import UnknownFormatError

MAX_FILES = 2000
_WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt")
_Found = TypeVar("_Found")


def is_results_folder(path: Path) -> bool:
    """Any other folder is a model's. `Path`'s own tests fail on a name that is too long."""
    config = path / "config.json"
    return os.path.isdir(path) and not (os.path.isfile(config) and _is_a_models(config))  # noqa: PTH112, PTH113


def _is_a_models(config: Path) -> bool:
    """Other programs have a config.json too. Beside weights, or alone, even a damaged one is a model's."""
    beside = [path for path in config.parent.glob("*") if path != config]
    if not beside or any(path.suffix in _WEIGHTS for path in beside):
        return True
    try:
        model_size(read_config(config), config)
    except InputError:
        return False
    return True


def files_in(folder: Path) -> list[Path]:
    """At any depth, but for hidden ones."""
    found = []
    for path in folder.rglob("*"):
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts):
            found.append(path)
        if len(found) > MAX_FILES:
            raise InputError(f"{folder} has over {MAX_FILES:,} files. Give the folder of the results alone.")
    return sorted(found)


def read_each(folder: Path, read: Callable[[Path], _Found], notes: list[Note]) -> dict[Path, _Found]:
    """Those files that can be read. `notes` names the others."""
    found, unknown, problems = {}, [], []
    for path in files_in(folder):
        try:
            found[path] = read(path)
        except UnknownFormatError:
            unknown.append(path.name)
        except InputError as error:
            problems.append(str(error))
    if not found:
        raise InputError(problems[0] if problems else f"{folder} has no file that specbranch reads.")
    notes += [warning("file_left_out", f"A file was left out. {problem}") for problem in problems]
    if names := sorted(set(unknown)):
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
        notes.append(remark("no_results", f"These files of {folder.name} hold no results: {listed}."))
    return found
