"""Users' text files, however their editor saved them."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...sim.support.errors import InputError
from ...sim.support.files import read_bytes
from ...sim.support.notes import Note, warning

_FENCED = re.compile(r"(\s*)```[\w-]* *(\n.*\n)```\s*", re.DOTALL)  # as copied from a chat or a README

# Or else bs4 prints its own remark before our message about a binary file.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


class UnknownFormatError(InputError):
    """The file is none that `import` reads, as opposed to one of those that is damaged."""


@contextmanager
def errors_at(place: str | Path) -> Iterator[None]:
    """An `InputError` from the block names this file, or this place in one."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {str(error).rstrip('.')}.") from None


def read_text(path: Path, notes: list[Note] | None = None) -> str:
    """The file's text, with every line ending as "\\n". `notes` gets one if it is not in Unicode."""
    return text_of(read_bytes(path), path, notes)


def text_of(content: bytes, path: Path, notes: list[Note] | None = None) -> str:
    from bs4 import UnicodeDammit  # slow to import

    if not content:
        return ""
    # In this order, and not by statistics, which take a short UTF-8 file for something else.
    decoded = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), "windows-1252"])
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    if "\0" in text or (text and decoded.contains_replacement_characters):
        raise UnknownFormatError(f"{path} is not a text file. Unpack it, or save it as UTF-8 text.")
    if notes is not None and not encoding.startswith("utf"):
        problem = f"{path.name} is not in Unicode, and was read as {encoding}."
        notes.append(warning("not_unicode", f"{problem} If that is wrong, save it as UTF-8."))
    # Files that were joined keep a byte order mark each.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced and "\n```" not in fenced[2] else text
