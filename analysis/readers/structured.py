"""JSON and TOML from users, with the place of each mistake."""

import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...sim.support.errors import InputError
from ...sim.support.files import MAX_NESTING, is_too_deep
from ...sim.support.notes import Note
from .text import read_text

_NOT_SPACE = re.compile(r"\S")
_TOO_DEEP = f"it is nested over {MAX_NESTING} levels deep"


def json_records(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Values one after another, on one line each or on many. A list at the top gives its items."""
    decoder, start, end, line = json.JSONDecoder(), 0, 0, 1
    while found := _NOT_SPACE.search(text, end):
        start, line = found.start(), line + text.count("\n", start, found.start())
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: {_TOO_DEEP}.") from None
        except ValueError:
            raise InputError(f"{path}, line {line}: a number is too long.") from None
        if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING and is_too_deep(value):
            raise InputError(f"{path}, line {line}: {_TOO_DEEP}.")
        if isinstance(value, list):
            yield from ((f"item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", value


def read_toml(path: Path, notes: list[Note] | None = None) -> dict[str, Any]:
    text = read_text(path, notes)
    try:
        fields = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    if is_too_deep(fields):
        raise InputError(f"{path}: {_TOO_DEEP}.")
    return fields
