"""llama.cpp's log."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ....sim.support.notes import Note, remark, warning
from ..observed import Observed
from ..statistics import Statistics
from .counts import figure, figures, last_before_each_restart, required
from .settings import logged_settings, setup_of

_SETTINGS = {"target": (r"loading model '([^']+)'",), "draft": (r"loading draft model '([^']+)'",)}
_REQUEST = re.compile(r"draft acceptance(?: rate)? ?=[^(]*\( ?(\d+) accepted ?/ ?(\d+) generated", re.I)
_OUTPUT = re.compile(r"(?<!prompt )eval time = ?[\d.]+ ms ?/ ?(\d+) tokens", re.I)
_TOTALS = re.compile(
    r"statistics ([\w-]+):.*#gen drafts = (\d+),.*#gen tokens = (\d+), #acc tokens = (\d+),", re.I
)
_RATES = re.compile(r"(?:acceptance rate per position|#acc rate/pos) = \(([\d., ]+)\)", re.I)
# Below this share of γ, the drafts' mean length is worth a note.
_NEARLY_FULL = 0.9


class Drafts(NamedTuple):
    """Counts over a request, or since a server's start."""

    drafted: float
    accepted: float
    rounds: float | None  # None if the file does not tell
    rates: Sequence[float] = ()


def read(text: str, gamma: int | None) -> Statistics | None:
    requests, totals, output = [], defaultdict[str, list[Drafts]](list), None
    for line in text.split("\n"):
        if found := _OUTPUT.search(line):
            output = int(found[1])
        elif (found := _REQUEST.search(line)) and int(found[2]):
            accepted, mean = int(found[1]), figure("mean (?:acceptance length|len)", line) or 0
            rounds = accepted / (mean - 1) if accepted and mean > 1 else rounds_of(output, accepted)
            requests.append(Drafts(int(found[2]), accepted, rounds, _rates(line)))
            output = None
        elif (found := _TOTALS.search(line)) and int(found[2]):
            totals[found[1].lower()].append(Drafts(int(found[3]), int(found[4]), int(found[2]), _rates(line)))
    settings, notes = logged_settings(text, _SETTINGS)
    if not requests and not totals and not settings.get("target", "").lower().endswith(".gguf"):
        return None
    drafts = requests
    if totals:
        # They count the rounds, which a request's own line may not. Each drafter has its own.
        final = {
            name: [lines[at] for at in last_before_each_restart([one.drafted for one in lines])]
            for name, lines in totals.items()
        }
        method = max(final, key=lambda name: sum(one.rounds or 0 for one in final[name]))
        settings["method"], drafts = method, final.pop(method)
        if final:
            chosen = f"The figures are those of {method}, which drafted more often than {', '.join(final)}."
            notes.append(remark("main_drafter", chosen))
    # There is a rate for each position, unless the last ones were never accepted. Where several drafters
    # ran, a request's rates mix them.
    if positions := [
        len(one.rates) for one in (drafts if len(totals) > 1 else drafts + requests) if one.rates
    ]:
        gamma = max(positions + [round(one.drafted / one.rounds) for one in drafts if one.rounds])
    observed = observed_in(drafts, gamma, settings.get("draft"), notes)
    return Statistics.of("llama.cpp log", observed, server=setup_of(settings, notes), notes=notes)


def rounds_of(output_tokens: float | None, accepted: float) -> float | None:
    """Each round gives one token that was not drafted."""
    return output_tokens - accepted if output_tokens and output_tokens > accepted else None


def observed_in(
    drafts: Sequence[Drafts], gamma: int | None, draft: str | None, notes: list[Note]
) -> list[Observed]:
    """llama.cpp ends a draft early when it is unsure, and `notes` tells what follows from that."""
    if not drafts:
        return []
    gamma, observed = required(gamma, "llama.cpp"), []
    for one in drafts:
        rounds = one.rounds or one.drafted / gamma
        rates = [*one.rates, *[0.0] * (gamma - len(one.rates))] if one.rates else []
        observed.append(Observed.of(gamma, 1 + one.accepted / rounds, rounds, rates, draft))
    length = sum(one.drafted for one in drafts) / sum(one.rounds for one in observed)
    if not all(one.rounds for one in drafts):
        text = "Every draft is taken to have γ tokens. Where llama.cpp stopped one early, α is too high."
        notes.append(warning("full_drafts_assumed", text))
    elif length < _NEARLY_FULL * gamma:
        text = f"Drafts had {length:.1f} tokens on average. α is that of drafts of {gamma}"
        notes.append(remark("short_drafts", f"{text} with the same tokens per round."))
    return observed


def _rates(line: str) -> list[float]:
    found = _RATES.search(line)
    return figures(found[1]) if found else []
