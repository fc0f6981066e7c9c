"""The analysis writes for the command line. A page names its own controls, and the user's own files."""

import re
from collections.abc import Mapping

from ....analysis.reports.in_browser import linked
from ....sim.support.files import home
from ....sim.support.notes import Note, flag_of

_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
_DIGEST = re.compile(r"\b(?:[0-9a-f]{8}){1,2}\b")
_OF_OTHER_PROGRAMS = ("--label", "--spec", "--draft-max")
# A note from a stored file has only its string, and one on a file that was left out repeats an error.
_WITH_FLAGS_IN_TEXT = ("stored", "file_left_out")


def plain(text: str) -> str:
    """Escape text that may come from a user's file, so that Markdown shows it as it is."""
    return _escaped(" ".join(text.split()))


def with_terms(text: str, explained: set[str]) -> str:
    """The same, but a term that is not yet `explained` shows its meaning when the reader points at it."""
    return linked(" ".join(text.split()), _escaped, "[{words}]({href})", explained)


def _escaped(text: str) -> str:
    """A "!" before a term would make its link an image."""
    return re.sub(r"([\\`*_\[\]<>$~#|:&]|!$)", r"\\\1", text)


def without_folders(text: str) -> str:
    """An upload, or a scenario's copy of one, is known by its name alone."""
    kept = r"uploads/\w{16}|scenarios/[^/\s]+\.files(?:/\w{8}(?=/))?|scenarios"
    return _DIGEST.sub(_config_or_itself, re.sub(rf"{re.escape(str(home()))}/(?:{kept})/", "", text))


def _config_or_itself(digest: re.Match[str]) -> str:
    """The analysis calls a config.json by its folder's name, which for an upload is a digest."""
    folders = (f"uploads/{digest[0]}", f"scenarios/*.files/{digest[0]}")
    return "config.json" if any(any(home().glob(f"{one}/config.json")) for one in folders) else digest[0]


def note_for_page(note: Note, labels: Mapping[str, str]) -> str:
    """`labels` has the control for each flag."""
    if note.code in _WITH_FLAGS_IN_TEXT:
        return for_page(note, labels)
    return without_folders(note.worded(lambda option: _control(flag_of(option), labels)))


def for_page(message: str, labels: Mapping[str, str]) -> str:
    """For errors and answers, which have their flags in their text."""

    def named(flag: re.Match[str]) -> str:
        return flag[0] if flag[0].startswith(_OF_OTHER_PROGRAMS) else _control(flag[0], labels)

    return _FLAG.sub(named, without_folders(message))


def _control(flag: str, labels: Mapping[str, str]) -> str:
    return f"“{labels[flag]}”" if flag in labels else f"the command line's {flag}"
