"""Saved questions, each with copies of the files that it imports."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import tomli_w

from ...sim.support.errors import InputError
from ...sim.support.files import claim_path, home, locked, read_bytes, slug, write_atomically
from ..jobs.command_line import command_line
from ..readers.folders import files_in, is_results_folder
from ..readers.text import read_text
from .question import Question, is_file

DOWNLOAD_NAME = "scenario.toml"


def scenario_folder() -> Path:
    return home() / "scenarios"


def saved_scenarios() -> dict[str, Path]:
    return {path.stem: path for path in sorted(scenario_folder().glob("*.toml"))}


def save_scenario(question: Question) -> Path:
    """Under its name. It never replaces another scenario."""
    stem = slug(question.name or question.target or "scenario")
    with claim_path(scenario_folder(), stem, ".toml") as path:
        _write(question, path)
    return path


def replace_scenario(path: Path, question: Question) -> None:
    """The old copies go last, so that a failure leaves the old scenario whole."""
    with locked(scenario_folder()):
        kept = _write(question, path)
        for old in set(_copies_of(path).glob("*")) - kept:
            shutil.rmtree(old) if old.is_dir() else old.unlink()


def rename_scenario(path: Path, name: str) -> Path:
    question, new = Question.of(path, {"name": name}), path.with_name(f"{slug(name)}.toml")
    if new == path:
        replace_scenario(path, question)
        return path
    with locked(scenario_folder()):
        if new.exists():
            raise InputError(f"There is a scenario named {new.stem} already. Choose another name.")
        _write(question, new)
    delete_scenario(path)
    return new


def delete_scenario(path: Path) -> None:
    with locked(scenario_folder()):
        path.unlink(missing_ok=True)
        shutil.rmtree(_copies_of(path), ignore_errors=True)


def with_its_files(question: Question) -> str:
    """As TOML that opens anywhere, since it holds the text of every file that the question names."""
    files, roots = dict[str, str](), set[str]()

    def packed(name: str) -> str:
        path = Path(name).expanduser()
        root = f"{len(roots) + 1}/{path.name}" if path.name in roots else path.name
        roots.add(root)
        if not is_results_folder(path):
            files[root] = read_text(path)
            return root
        for file in files_in(path):
            with suppress(InputError):  # `import` passes over what is not text, too
                files[f"{root}/{file.relative_to(path).as_posix()}"] = read_text(file)
        return root

    def model(name: str) -> str:
        return packed(name) if is_file(name) else name

    names = {
        "imports": tuple(map(packed, question.imports)),
        "target": question.target and model(question.target),
        "draft": tuple(map(model, question.draft)),
    }
    return question.model_copy(update=names).to_toml() + (
        f"\n{tomli_w.dumps({'files': files})}" * bool(files)
    )


def command_for(question: Question, command: str = "plan", **options: object) -> str:
    """A GPU of the user's own has no flags, so it takes the downloaded scenario."""
    if question.hardware:
        return f"{command_line(command, options)} {DOWNLOAD_NAME}"
    fields = question.model_dump(exclude_defaults=True, exclude={"name", "trough_rate"})
    if question.trough_rate:
        fields["rate"] = [question.trough_rate, question.rate]
    if question.target and is_file(question.target):
        fields["target"] = Path(question.target).name
    return command_line(command, fields | options)


def _write(question: Question, path: Path) -> set[Path]:
    """It returns the folders of the copies. Each is named by its content, so it replaces no other."""
    copies = []
    for original in (Path(one).expanduser() for one in question.imports):
        if is_results_folder(original):
            files = {file.relative_to(original): read_bytes(file) for file in files_in(original)}
        else:
            files = {Path(): read_text(original).encode()}
        digest = hashlib.sha256(b"".join(files.values())).hexdigest()[:8]
        copies.append(_copies_of(path) / digest / original.name)
        for name, content in files.items():
            write_atomically(copies[-1] / name, content)
    imports = tuple(copy.relative_to(path.parent).as_posix() for copy in copies)
    write_atomically(path, question.model_copy(update={"imports": imports}).to_toml().encode())
    return {copy.parent for copy in copies}


def _copies_of(path: Path) -> Path:
    return path.with_suffix(".files")
