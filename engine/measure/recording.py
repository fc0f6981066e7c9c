"""Record acceptance traces: both models read every position, and the verification rule picks its token.

A recording is an ordinary sequence in an ordinary batch. Its rounds are one token long, so no trunk, lane or
stop rule has a part in it, and replaying a trace checks all of those.
"""

from collections.abc import Generator, Iterable
from typing import NamedTuple

import numpy as np

from ...sim.acceptance.recorded import Trace
from ...sim.methods.base import MAX_LANES
from ...sim.methods.pearl import Pearl
from ...sim.sampling import Sampling
from ..decoding.batch import Batch, Batching
from ..decoding.sampling import rankings, read, sample
from ..decoding.sequence import Request, Sequence
from ..decoding.verification import Key, Proposal
from ..hrad.inference import Newest, hrad_inputs, signals_for
from ..runners.base import Feed
from ..workers.draft import DraftModel, Fork
from ..workers.pair import WorkerPair
from ..workers.target import TargetModel

_BATCHING = Batching(max_batch=16, max_step_tokens=512)
_CACHE_TOKENS = 4608  # or the longest request's, if that is more
_READ_AT_ONCE = 128  # positions of a known answer

Entry = tuple[int, float, float]  # rank, confidence, entropy
_FIRST, _UNDRAFTED = (0, 1.0, 0.0), (MAX_LANES, 1.0, 0.0)


class TargetAnswer(NamedTuple):
    """The target's side of a recording."""

    tokens: list[int]
    features: np.ndarray  # [positions, size]: H-RAD's inputs, in float16


class Recording(NamedTuple):
    trace: Trace
    answer: TargetAnswer


class _Recorded(Sequence):
    is_recorded = True
    lanes = (
        MAX_LANES  # whose heads are the draft's choices in order. They grow no further, and so cost nothing
    )

    def __init__(self, models: WorkerPair, request: Request) -> None:
        super().__init__(models, request, Pearl(gamma=1))
        self.entries: list[Entry] = []
        self.features: list[np.ndarray] = []

    def commit(self, tokens: list[int], logit_gaps: list[float], fork: Fork | None = None) -> None:
        if fork:
            self.entries.append(_entry(tokens[0], fork.proposal, [head.token for head in fork.heads]))
        else:
            self.entries.append(_UNDRAFTED if self.position else _FIRST)
        super().commit(tokens, logit_gaps, fork)


class _RecordingBatch(Batch):
    def after_step(self, advanced: list[Sequence]) -> None:
        recorded = [one for one in advanced if isinstance(one, _Recorded)]
        if recorded:
            rows = self.models.target.submit(_hrad_inputs, [one.newest for one in recorded]).result()
            for sequence, row in zip(recorded, rows, strict=True):
                sequence.features.append(row)


def record_each(
    models: WorkerPair, requests: Iterable[Request]
) -> Generator[tuple[int, Recording], None, None]:
    """Each request's index and its recording, as they finish. They have no signals yet."""
    indices: dict[Sequence, int] = {_Recorded(models, one): index for index, one in enumerate(requests)}
    longest = max((len(one.text) + one.budget for one in indices), default=0)
    room = max(_CACHE_TOKENS, 2 * longest)
    batch = _RecordingBatch(models, _BATCHING.model_copy(update={"kv_cache_tokens": room}))
    with batch.running():
        for sequence in indices:
            batch.add(sequence)
        while batch:
            for sequence in batch.step():
                if sequence.finish_reason and isinstance(sequence, _Recorded):
                    trace = _trace(models, sequence.request, sequence.entries)
                    yield (
                        indices.pop(sequence),
                        Recording(trace, TargetAnswer(sequence.tokens, np.array(sequence.features))),
                    )


def record(models: WorkerPair, requests: Iterable[Request]) -> list[Recording]:
    found = dict(record_each(models, requests))
    return [with_signals(models, found[index]) for index in sorted(found)]


def record_known(models: WorkerPair, request: Request, answer: TargetAnswer) -> Recording:
    """For a greedy answer that is known, the draft reads many positions in a pass, and the target rests."""
    drafted = answer.tokens[: max(1, models.room(request.prompt))]
    entries = [_FIRST]
    if len(drafted) > 1:
        with models.guarded():
            entries += models.draft.submit(_read_answer, request.prompt, drafted).result()
    entries += [_UNDRAFTED] * (len(answer.tokens) - len(entries))
    return Recording(_trace(models, request, entries), answer)


def with_signals(models: WorkerPair, recording: Recording) -> Recording:
    """The recording with the signals of the H-RAD that is loaded, if there is one."""
    if not models.has_hrad:
        return recording
    with models.guarded():
        signals = models.target.submit(signals_for, recording.answer.features).result()
    return recording._replace(trace=recording.trace.with_signal(signals))


def _entry(token: int, proposal: Proposal, ranking: list[int]) -> Entry:
    return ranking.index(token) if token in ranking else MAX_LANES, proposal.confidence, proposal.entropy


def _trace(models: WorkerPair, request: Request, entries: list[Entry]) -> Trace:
    rank, confidence, entropy = (list(column) for column in zip(*entries, strict=True))
    room = models.room(request.prompt)
    return Trace(
        prompt_tokens=len(request.prompt), rank=rank, confidence=confidence, entropy=entropy, room=room
    )


# The functions below run in the workers.


def _hrad_inputs(target: TargetModel, newest: list[Newest]) -> np.ndarray:
    return hrad_inputs(target, newest).cpu().numpy()


def _read_answer(draft: DraftModel, prompt: list[int], answer: list[int]) -> list[Entry]:
    """The entries of all its tokens but the first."""
    cache, entries = draft.runner.open(len(prompt)), list[Entry]()
    try:
        draft.runner.forward([Feed(cache, prompt)])
        for first in range(1, len(answer), _READ_AT_ONCE):
            emitted = answer[first : first + _READ_AT_ONCE]
            feed = Feed(cache, answer[first - 1 : first - 1 + len(emitted)], outputs=len(emitted))
            logits, keys = draft.runner.forward([feed]).logits, [Key(0, 0)] * len(emitted)
            (drafted,) = read([sample(logits, draft.mailbox.vocab_size, Sampling(), keys, entropy=True)])
            entries += map(_entry, emitted, (one.proposal for one in drafted), rankings(drafted))
    finally:
        cache.truncate(0)
    return entries
