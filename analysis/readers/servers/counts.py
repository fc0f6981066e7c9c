"""γ and totals from a server's counters."""

import re
from collections.abc import Sequence
from math import ceil

from ....sim.support.errors import InputError

NUMBER = r"\d+(?:\.\d+)?"
# A number that goes on with a comma has been rewritten for another locale, and is not read in part.
WHOLE_FIGURE = rf"({NUMBER})(?![.,]?\d)"
_FLAGS = {
    "vLLM": "num_speculative_tokens",
    "SGLang": "--speculative-num-steps (for a block drafter, --speculative-num-draft-tokens less 1)",
    "llama.cpp": "--spec-draft-n-max (--draft-max in older builds)",
}
# The drafts at the end of an answer are cut short, which takes less than this off their mean length.
CUT_SHORT = 0.1


def required(gamma: int | None, server: str) -> int:
    if gamma is None:
        raise InputError(
            f"it shows speculation, but {server} does not say how many tokens it drafts. "
            f"Give its {_FLAGS[server]} as --gamma"
        )
    return gamma


def gamma_of_counts(drafted: float, rounds: float) -> int | None:
    """None if the drafts differ in length, so that their mean does not tell the limit."""
    mean = drafted / rounds
    return ceil(mean - 1e-9) if mean and ceil(mean - 1e-9) - mean < CUT_SHORT else None


def figure(label: str, line: str) -> float | None:
    """The number after a label, which is a pattern."""
    found = re.search(rf"(?:{label}) ?[:=] ?{WHOLE_FIGURE}", line, re.IGNORECASE)
    return float(found[1]) if found else None


def figures(text: str) -> list[float]:
    return [float(one) for one in re.findall(NUMBER, text)]


def last_before_each_restart(counters: Sequence[float]) -> list[int]:
    """The readings of a cumulative counter that add up to its total. It falls when its server restarts."""
    return [at for at, count in enumerate(counters) if at + 1 == len(counters) or counters[at + 1] < count]
