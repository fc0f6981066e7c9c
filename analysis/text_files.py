"""Read users' text files, however their editor saved them."""

import codecs
from pathlib import Path

from ..sim.errors import InputError

MAX_FILE_BYTES = 256 * 2**20


def read_text(path: Path) -> str:
    """The file's text, from UTF-8, UTF-16 or Windows-1252, with every line ending as "\\n"."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Use a sample of it.")
    for encoding in _likely_encodings(content):
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path} is not a text file. Save it as UTF-8 text.")


def _likely_encodings(content: bytes) -> list[str]:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return ["utf-16"]
    # Latin text in UTF-16 has a zero in every other byte, even without a byte order mark.
    for offset, encoding in enumerate(("utf-16-be", "utf-16-le")):
        if content[offset::2].count(0) > len(content) / 4:
            return [encoding]
    return ["utf-8-sig", "cp1252"]
