"""Acceptance from counters that mix drafts of several lengths.

A position's rate is then a share of all the drafts, also of those that were too short to have that position.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ....sim.serving.draft_lengths import DraftLengths
from ....sim.support.notes import Note, remark, warning
from ..observed import Observed
from .counts import CUT_SHORT


class DraftCounters(NamedTuple):
    observed: Observed  # as if each draft had its γ tokens
    draft_tokens: float


def under_table(counted: Sequence[DraftCounters], table: DraftLengths, notes: list[Note]) -> list[Observed]:
    lengths = {gamma for _, _, gamma in table.root if gamma}
    parts = [by_length(one, lengths) for one in counted]
    varied = "The draft length varied with the batch, so"
    if not any(parts):
        if counted:
            notes.append(remark("mixed_lengths", f"{varied} only the positions that every draft had count."))
        return [found for one in counted if (found := one.observed.cut_to(min(lengths)))]
    notes.append(remark("mixed_lengths", f"{varied} each position counts only where it was drafted."))
    if unclear := parts.count([]):
        text = f"{unclear} lines of speculation metrics mix too many lengths, and are left out."
        notes.append(warning("lines_left_out", text))
    return [one for some in parts for one in some]


def by_length(counted: DraftCounters, lengths: Collection[int]) -> list[Observed]:
    """Shared between the two lengths nearest the drafts' mean, or empty if a longer draft was counted."""
    whole, rates = counted.observed, counted.observed.position_rates
    mean = counted.draft_tokens / whole.rounds
    short = max((one for one in lengths if one <= mean + CUT_SHORT), default=min(lengths))
    long = min((one for one in lengths if one > short), default=short)
    if not rates or any(rates[long:]):
        return []
    if mean - short < CUT_SHORT or long == short or long > len(rates):
        return list(filter(None, [whole.cut_to(short)]))
    share = (mean - short) / (long - short)
    return of_counts(whole, [1.0] * short + [share] * (long - short))


def of_counts(whole: Observed, shares: Sequence[float]) -> list[Observed]:
    """One for each length. `shares` are of the drafts that had each position."""
    drafted = [share for share in shares if share > 0]
    rates = np.minimum.accumulate(np.minimum(1, np.divide(whole.position_rates[: len(drafted)], drafted)))
    return [
        Observed.of(at, 1 + rates[:at].sum(), whole.rounds * ending, rates[:at].tolist(), whole.draft)
        for at, ending in enumerate((-np.diff([*drafted, 0])).tolist(), 1)
        if ending > 0
    ]
