"""Words as a line for a POSIX shell. All are quoted, but those that we wrote for it to expand."""

import shlex
from collections.abc import Iterable


class Expanded(str):
    """Shell syntax of our own, which must hold none of a user's text."""

    __slots__ = ()


def variable(name: str, before: str = "", after: str = "") -> Expanded:
    """The shell stops if it is not set."""
    return Expanded(f'{before}"${{{name}:?}}"{after}')


def for_each(name: str, pattern: str) -> Expanded:
    """`pattern`, with each of a variable's words in turn for its %s."""
    return Expanded(f"$(printf -- {shlex.quote(pattern)} ${{{name}:?}})")


def line_of(words: Iterable[str]) -> str:
    return " ".join(word if isinstance(word, Expanded) else shlex.quote(word) for word in words)


def after_writing(name: str, text: str, command: str) -> str:
    return f"{line_of(['echo', text])} > {shlex.quote(name)} && {command}"
