"""The analysis writes for the command line. A page names its own controls, and the user's own files."""

import re
from collections.abc import Mapping

from ....sim.support.files import home

_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
_DIGEST = re.compile(r"\b(?:[0-9a-f]{8}){1,2}\b")
_OF_OTHER_PROGRAMS = ("--label", "--spec", "--draft-max")


def plain(text: str) -> str:
    """Escape text that may come from a user's file, so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>$~#|:&])", r"\\\1", " ".join(text.split()))


def without_folders(text: str) -> str:
    """An upload, or a scenario's copy of one, is known by its name alone."""
    kept = r"uploads/\w{16}|scenarios/[^/\s]+\.files(?:/\w{8}(?=/))?|scenarios"
    return _DIGEST.sub(_config_or_itself, re.sub(rf"{re.escape(str(home()))}/(?:{kept})/", "", text))


def _config_or_itself(digest: re.Match[str]) -> str:
    """The analysis calls a config.json by its folder's name, which for an upload is a digest."""
    folders = (f"uploads/{digest[0]}", f"scenarios/*.files/{digest[0]}")
    return "config.json" if any(any(home().glob(f"{one}/config.json")) for one in folders) else digest[0]


def for_page(message: str, labels: Mapping[str, str]) -> str:
    """`labels` has the control for each flag. A later sentence about a flag that has none is left out."""

    def is_foreign(flag: str) -> bool:
        return flag.startswith(_OF_OTHER_PROGRAMS)

    def named(flag: re.Match[str]) -> str:
        return flag[0] if is_foreign(flag[0]) else f"“{labels.get(flag[0], flag[0][2:].replace('-', ' '))}”"

    first, *others = re.split(r"(?<=\.) (?=[A-Z-])", without_folders(message))
    usable = [one for one in others if all(flag in labels or is_foreign(flag) for flag in _FLAG.findall(one))]
    return _FLAG.sub(named, " ".join([first, *usable]))
