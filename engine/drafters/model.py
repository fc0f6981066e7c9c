"""A small language model as the drafter. This is the caller's side; `workers/draft.py` does the work."""

from typing import Any

from ..decoding.draft_tree import DraftTree
from ..decoding.sequence import Sequence, Turn
from ..workers.draft import DraftModel, DraftRequest, Fork, trunk_length
from ..workers.loaded_model import Reading
from ..workers.pair import WorkerPair
from ..workers.worker import Call
from .base import Drafter


class ModelDrafter(Drafter):
    def __init__(self, models: WorkerPair) -> None:
        self.models = models

    def roll_back(self, turns: list[Turn]) -> Call[None]:
        sequences = [turn.sequence for turn in turns]
        commits = [
            (one.cache, min(len(one.text), one.drafted_until), one.surviving_lane) for one in sequences
        ]
        unread = [one.reading(0, []) for one in sequences if not one.draft_read]
        return self.models.draft.submit(DraftModel.roll_back, commits, unread)

    def draft(self, turns: list[Turn]) -> Call[Any]:
        call = self.models.draft.submit(DraftModel.draft_alone, list(map(_order, turns)))
        for turn, drafted in zip(turns, call.result(), strict=True):
            if isinstance(drafted, DraftTree):
                turn.tree = drafted
            else:
                turn.sequence.ahead, turn.trunk = drafted, trunk_length(turn.schedule, turn.signal, drafted)
        return call

    def branch(self, turns: list[Turn], chunks: list[tuple[Sequence, Reading]]) -> Call[list[Fork]]:
        for sequence, reading in chunks:
            sequence.draft_read = reading.kept + len(reading.tokens)
        readings = [reading for _, reading in chunks]
        return self.models.draft.submit(DraftModel.branch, list(map(_order, turns)), readings)

    def post(self, positions: list[tuple[int, int]]) -> None:
        self.models.draft.submit(DraftModel.post, positions).result()


def _order(turn: Turn) -> DraftRequest:
    sequence, schedule = turn.sequence, turn.schedule
    tail, sequence.draft_read = sequence.text[sequence.draft_read :], len(sequence.text)
    script, reached = sequence.script, range(sequence.position, sequence.position + schedule.reach)
    return DraftRequest(
        cache=sequence.cache,
        length=len(sequence.text),
        tail=tail,
        sampling=sequence.request.sampling,
        key=sequence.key,
        schedule=schedule,
        signal=turn.signal,
        trunk=turn.trunk,
        odds=sequence.odds if schedule.reads_odds() else (),
        lanes=sequence.lanes,
        entropy=schedule.reads_entropy or sequence.is_recorded,
        scripted=list(map(script.proposal, reached)) if script else (),
        tree_script=script.tree(sequence.position, schedule) if script and schedule.grows_tree else None,
    )
