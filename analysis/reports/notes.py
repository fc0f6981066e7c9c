"""An answer's notes are warnings where the reader can act on them, and else only remarks."""

import re
from collections.abc import Iterable

# A note that can be acted on ends in a remedy: it names an option, or a clause of it is an order.
_ORDERS = "add|allow|check|choose|free|give|import|keep|leave|lower|profile|put|raise|remove|run|save|set"
_ORDERS += "|try|upgrade|use"
_REMEDY = re.compile(rf"(?<![\w-])--[a-z]|(?:[.:] |, (?:so |or )?)(?:{_ORDERS}) ", re.IGNORECASE)


def sorted_notes(notes: Iterable[str]) -> tuple[list[str], list[str]]:
    """The warnings, and the remarks."""
    notes = list(dict.fromkeys(notes))
    return [one for one in notes if _REMEDY.search(one)], [one for one in notes if not _REMEDY.search(one)]
