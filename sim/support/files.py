"""Stored files: versioned JSON, written atomically."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from filelock import FileLock
from platformdirs import user_data_path
from pydantic import ValidationError

from .errors import InputError
from .validated import Record, explain

FORMAT_VERSION = 1
MAX_FILE_BYTES = 256 * 2**20
MAX_NESTING = 64
SEAL_FIELD = "written_by"  # by which a command knows its own output. It is the file's, and not the record's


class Stored(Record):
    """A record that users keep in a file."""

    format_version: int = FORMAT_VERSION


StoredT = TypeVar("StoredT", bound=Stored)


def home() -> Path:
    """Where the user's profiles and reports live."""
    return Path(os.environ.get("SPECBRANCH_HOME") or user_data_path("specbranch")).expanduser()


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def slug(text: str) -> str:
    """`text` as part of a file name."""
    return re.sub(r"[^a-z0-9._-]+", "-", text.lower()).strip("-.")[:100] or "unnamed"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces `path` in one step, so that a kill or a full disk leaves the old one whole."""
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial.open("xb") as file:
            with suppress(OSError):  # there may be no old file, or a file system without permissions
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot write {path}: {error.strerror}. Free some space, or "
        f"{'set SPECBRANCH_HOME to' if path.is_relative_to(home()) else 'choose'} another folder."
    )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Other threads and processes that lock this folder wait until the block ends. Do not nest it."""
    # The lock lies beside the folder, so that a copy of the folder holds the user's files alone.
    lock = FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        lock.acquire()
    except OSError as error:
        raise cannot_write(folder, error) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def claim_path(folder: Path, stem: str, suffix: str = ".json") -> Iterator[Path]:
    """A free path named `stem`, numbered if need be. Write it inside the block, where no other can get it."""
    with locked(folder):
        names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        yield next(path for name in names if not os.path.lexists(path := folder / f"{name}{suffix}"))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            # A pipe has no size, so the read is bounded too.
            too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
            content = b"" if too_large else file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', error)}. Check the path."
        ) from None
    if too_large or len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Use a part of it.")
    return content


def is_too_deep(value: object) -> bool:
    """Whether lists and objects lie more than MAX_NESTING deep."""
    level: list[Any] = [value]
    for _ in range(MAX_NESTING + 1):
        level = [one for one in level if isinstance(one, dict | list)]
        if not level:
            return False
        level = [inner for one in level for inner in (one.values() if isinstance(one, dict) else one)]
    return True


def save(record: Stored, path: Path) -> None:
    write_atomically(path, record.model_dump_json().encode() + b"\n")


def load(kind: type[StoredT], path: Path, description: str) -> StoredT:
    """Read a stored record, with an `InputError` that names the file if it is not one."""
    content = read_bytes(path)
    try:
        fields = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a {description}: it is not valid JSON ({error}).") from None
    return parse_stored(kind, fields, path, description)


def parse_stored(kind: type[StoredT], fields: Any, path: Path, description: str) -> StoredT:
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is not a {description}: it has no format_version.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade specbranch to open it."
        )
    try:
        return kind.model_validate({name: value for name, value in fields.items() if name != SEAL_FIELD})
    except ValidationError as error:
        raise InputError(f"{path} is damaged or is not a {description} ({explain(error)}).") from None


def load_folders(
    kind: type[StoredT], folders: list[Path], description: str
) -> tuple[dict[Path, StoredT], list[str]]:
    """Every readable record in the folders, and a message for each file that is not one."""
    records, problems = {}, []
    for path in (path for folder in folders for path in sorted(folder.glob("*.json"))):
        try:
            records[path] = load(kind, path, description)
        except InputError as error:
            problems.append(str(error))
    return records, problems
