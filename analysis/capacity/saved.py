"""Saved questions, each with what was read of its files."""

import hashlib
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

import tomli_w

from ...sim.support.errors import InputError
from ...sim.support.files import claim_path, home, locked, write_atomically
from ..jobs.command_line import command_line
from ..jobs.uploads import is_copy, numbered
from ..readers.structured import read_toml
from .question import Question, is_file
from .saved_files import packed

_STEM_BYTES = 100


def scenario_folder() -> Path:
    return home() / "scenarios"


def saved_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(scenario_folder().glob("*.toml"))}


def scenario_names() -> dict[str, str]:
    """As they were typed, by the keys of `saved_scenarios`. Those of one name are numbered."""
    names = dict[str, str]()
    for stem, path in sorted(saved_scenarios().items()):
        names[stem] = numbered(_name_of(path), names.values())
    return names


def save_scenario(question: Question) -> Path:
    """Under its name. It never replaces another scenario."""
    model = question.target and (Path(question.target).stem if is_file(question.target) else question.target)
    with claim_path(scenario_folder(), _stem(question.name or model or ""), ".toml") as path:
        _write(question, path)
    return path


def replace_scenario(path: Path, question: Question) -> Path:
    """A question of another name renames it. The old files go last, so that a failure leaves them whole."""
    if (name := question.name) and name != _name_of(path):
        others = (_name_of(one) for one in saved_scenarios().values() if one != path)
        if taken := next((one for one in others if one.casefold() == name.casefold()), None):
            raise InputError(f"There is a scenario named {taken} already. Choose another name.")
        if _stem(name) != path.stem:
            new = save_scenario(question)
            delete_scenario(path)
            return new
    with locked(scenario_folder()):
        kept = _write(question, path)
        for old in set(_copies_of(path).glob("*")) - kept:
            shutil.rmtree(old) if old.is_dir() else old.unlink()
    return path


def rename_scenario(path: Path, name: str) -> Path:
    return replace_scenario(path, Question.of(path, {"name": name}))


def delete_scenario(path: Path) -> None:
    with locked(scenario_folder()):
        path.unlink(missing_ok=True)
        shutil.rmtree(_copies_of(path), ignore_errors=True)


def with_its_files(question: Question) -> str:
    """As TOML that opens anywhere, since it holds what was read of every file that the question names."""
    files = dict[str, str]()

    def keep(name: str, texts: Mapping[str, str]) -> str:
        is_taken = name.split("/")[0] in (one.split("/")[0] for one in files)
        folder = f"{len(files) + 1}/" if is_taken else ""
        files.update({folder + file: text for file, text in texts.items()})
        return folder + name

    toml = packed(question, keep, takes_model=lambda _: True).to_toml()
    return f"{toml}\n{tomli_w.dumps({'files': files})}" if files else toml


def download_name(question: Question) -> str:
    return f"{_stem(question.name or '')}.toml"


def command_for(question: Question, command: str = "plan", **options: object) -> str:
    """A GPU of the user's own has no flags, so it takes the downloaded scenario."""
    if question.hardware:
        return f"{command_line(command, options)} {download_name(question)}"
    fields: dict[str, object] = {"target": None}  # which comes first
    fields |= question.model_dump(exclude_defaults=True, exclude={"name", "trough_rate"})
    if question.trough_rate:
        fields["rate"] = [question.trough_rate, question.rate]
    if question.target and is_file(question.target):
        fields["target"] = Path(question.target).name
    return command_line(command, fields | options)


def _name_of(path: Path) -> str:
    try:
        return str(read_toml(path).get("name") or path.stem)
    except InputError:  # a damaged one must be listed, so that it can be deleted
        return path.stem


def _stem(name: str) -> str:
    """For a file's name, with the letters of any script."""
    words = re.sub(r"[^\w.-]+", "-", name.lower()).strip("-.")
    return words.encode()[:_STEM_BYTES].decode(errors="ignore") or "scenario"


def _write(question: Question, path: Path) -> set[Path]:
    """It returns the folders of the copies. Each is named by its content, so it replaces no other."""
    folders = set[Path]()

    def keep(name: str, texts: Mapping[str, str]) -> str:
        folder = _copies_of(path) / hashlib.sha256("".join(texts.values()).encode()).hexdigest()[:8]
        folders.add(folder)
        for file, text in texts.items():
            write_atomically(folder / file, text.encode())
        return (folder / name).relative_to(path.parent).as_posix()

    # A model that lies elsewhere on this machine stays there, beside its weights.
    write_atomically(path, packed(question, keep, takes_model=is_copy).to_toml().encode())
    return folders


def _copies_of(path: Path) -> Path:
    return path.with_suffix(".files")
