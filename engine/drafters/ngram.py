"""Drafting by look-up in the request's own text. A looked-up token is a q with all its mass on that token."""

import time
from typing import Any

from ...sim.acceptance.ngram import SHORTEST_MATCH, NgramIndex
from ...sim.methods.base import KEEP_DRAFTING
from ...sim.records.rounds import Span
from ..decoding.sequence import Turn
from ..decoding.verification import Proposal
from ..workers.draft import trunk_length
from ..workers.worker import Call
from .base import Drafter
from .model import ModelDrafter

# A shorter match is right less often than the model.
_SURE_MATCH = 4


class NgramDrafter(Drafter):
    """It takes no time, so it has no lanes. Without a match, a round is a plain pass."""

    def draft(self, turns: list[Turn]) -> Call[Any]:
        start = time.perf_counter()
        for turn in turns:
            _look_up(turn, SHORTEST_MATCH)
        return Call(None, span=Span(start, time.perf_counter()))


class NgramFirst(ModelDrafter):
    """A serial method's trunk is looked up where the text repeats itself. The model reads it later."""

    def draft(self, turns: list[Turn]) -> Call[Any]:
        start = time.perf_counter()
        others = [turn for turn in turns if turn.schedule.has_lanes or not _look_up(turn, _SURE_MATCH)]
        return super().draft(others) if others else Call(None, span=Span(start, time.perf_counter()))


def _look_up(turn: Turn, shortest: int) -> bool:
    sequence, schedule = turn.sequence, turn.schedule
    sequence.ngrams = sequence.ngrams or NgramIndex(shortest)
    for token in sequence.ngrams.continuation(sequence.text, min(schedule.gamma, schedule.widest_pass - 1)):
        sequence.ahead.append(Proposal(token, probability=1.0, confidence=1.0, entropy=0.0))
        if (trunk := trunk_length(schedule, turn.signal, sequence.ahead)) != KEEP_DRAFTING:
            break
    else:
        trunk = len(sequence.ahead)
    turn.trunk, turn.looked_up = trunk, bool(sequence.ahead)
    return turn.looked_up
