"""Files that a browser sent, kept where the readers, other processes and later visits can open them."""

import hashlib
import re
from collections.abc import Collection, Mapping
from itertools import count
from pathlib import Path

from ...sim.support.errors import InputError
from ...sim.support.files import home, write_atomically

_NAME_BYTES = 200


def keep_upload(name: str, content: bytes) -> Path:
    """In a folder named by the content, so that two files with one name never meet."""
    name = _safe(name)
    return keep_files({name: content})[name]


def keep_files(files: Mapping[str, bytes]) -> dict[str, Path]:
    """Several in one folder. A slash in a name makes a folder within it."""
    digest = hashlib.sha256(b"".join(files.values()))
    if len(files) > 1:
        digest.update(repr(list(files)).encode())
    folder = home() / "uploads" / digest.hexdigest()[:16]
    paths = {name: folder.joinpath(*map(_safe, name.split("/"))) for name in files}
    for name, path in paths.items():
        if not path.exists():
            write_atomically(path, files[name])
    return paths


def is_copy(path: Path) -> bool:
    """Whether it is an upload, or what a saved scenario keeps of a file."""
    return any(path.resolve().is_relative_to((home() / one).resolve()) for one in ("uploads", "scenarios"))


def numbered(stem: str, taken: Collection[str], suffix: str = "") -> str:
    """The first of "a.log", "a (2).log" and so on that is not taken."""
    names = (f"{stem}{suffix}" if number == 1 else f"{stem} ({number}){suffix}" for number in count(1))
    return next(name for name in names if name not in taken)


def keep_beside(others: Collection[str], name: str, content: bytes) -> str:
    """Keep an upload, and return its reference in a page's address. A name that `others` have is numbered."""
    path = keep_upload(name, content)
    folders, names = ([one.partition("/")[part] for one in others] for part in (0, 2))
    if path.name in names and path.parent.name in folders:  # the same file again
        return list(others)[folders.index(path.parent.name)]
    path = keep_upload(numbered(path.stem, names, path.suffix), content)
    return f"{path.parent.name}/{path.name}"


def kept_upload(reference: str) -> Path:
    digest, _, name = reference.partition("/")
    path = home() / "uploads" / _safe(digest) / _safe(name)
    if not path.is_file():
        raise InputError(
            f"The address names the file {name or digest}, which this app does not have. "
            "Remove it from the list of files, and upload it again."
        )
    return path


def _safe(name: str) -> str:
    """The user's own name, unless that would lead to another folder."""
    name = (
        re.sub(r"[/\\\x00-\x1f]", "-", name).encode(errors="replace")[-_NAME_BYTES:].decode(errors="ignore")
    )
    return name.lstrip(".") or "upload"
