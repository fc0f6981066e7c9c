"""Files that a browser sent, kept where the readers, other processes and later visits can open them."""

import hashlib
import re
from collections.abc import Mapping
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
    digest.update(repr(list(files)).encode() * (len(files) > 1))
    folder = home() / "uploads" / digest.hexdigest()[:16]
    paths = {name: folder.joinpath(*map(_safe, name.split("/"))) for name in files}
    for name, path in paths.items():
        if not path.exists():
            write_atomically(path, files[name])
    return paths


def reference_to(upload: Path) -> str:
    """What stands for it in a page's address."""
    return f"{upload.parent.name}/{upload.name}"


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
