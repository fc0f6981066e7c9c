"""Time several methods in short turns, so that all meet the same changes in machine speed.

A shared machine's speed swings within seconds, by more than the methods differ. Each method has its own
batch, whose clock runs only during its turns.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from ...sim.serving.admission import reserved_slots
from ..decoding.batch import Batch
from ..decoding.sequence import Sequence
from ..workers.loaded_model import LoadedModel
from ..workers.pair import WorkerPair

# Short against the machine's swings. A GPU's speed is steadier, and it takes a moment to wake.
_TURN_SECONDS, _ON_A_GPU = 0.1, 4
_ROOM_FOR_ANY_ANSWER = 256


class Contender(NamedTuple):
    steps: Iterator[float]  # does a little work at each step, and yields the share of it that is done
    caches: Collection[int]  # that it has now
    turn: Callable[[], AbstractContextManager[object]] = nullcontext  # is entered around each turn
    warms_up: bool = False  # in its first step, which times nothing


class Prefill(NamedTuple):
    """Of all the prompt but its last token, which each method reads for itself."""

    target_seconds: float
    both_seconds: float

    def ttft_s(self, sequence: Sequence) -> float:
        return sequence.ttft_s + (self.both_seconds if sequence.schedule.uses_draft else self.target_seconds)


def share_prompt(models: WorkerPair, sequences: Collection[Sequence], *other_caches: int) -> Prefill:
    """For sequences with one prompt, before they join their batches."""
    (prompt, *_), prefix = (one.request.prompt for one in sequences), models.new_cache()
    try:
        with models.undisturbed():
            start = time.perf_counter()
            target, *_ = models.call_both(LoadedModel.read_prefix, prefix, prompt)
            prefill = Prefill(target.span.end - start, time.perf_counter() - start)
        models.call_both(LoadedModel.share, prefix, [*(one.cache for one in sequences), *other_caches])
    finally:
        models.release([prefix])
    for sequence in sequences:
        sequence.prefilled = sequence.draft_read = len(prompt) - 1
    return prefill


def places_needed(sequence: Sequence, expected_tokens: int, shared: int = 0) -> int:
    """What it may take of either cache, past the slots that it shares. A sampled answer can run longer."""
    longest = max(2 * expected_tokens, _ROOM_FOR_ANY_ANSWER)
    tokens = min(sequence.budget, expected_tokens if sequence.request.sampling.greedy else longest)
    slots = len(sequence.request.prompt) - shared + tokens + reserved_slots(sequence.schedule)
    return sequence.models.places_for(slots)


def contender_of(batch: Batch, steps: Iterator[float], all_cores: bool) -> Contender:
    @contextmanager
    def turn() -> Iterator[None]:
        with batch.models.on_all_cores(all_cores), batch.running():
            yield

    return Contender(steps, batch.sequences, turn)


def lone_steps(batch: Batch, expected_tokens: int) -> Iterator[float]:
    """Of a batch with one sequence."""
    (sequence,) = batch.sequences.values()
    while batch:
        batch.step()
        yield sequence.position / expected_tokens if sequence.run.rounds else 0.0


def take_turns(models: WorkerPair, contenders: Mapping[str, Contender]) -> Counter[str]:
    """Run all to their ends, and count the stalls. The next turn goes to the one that is furthest behind."""
    done, stalls = dict.fromkeys(contenders, 0.0), Counter[str]()
    cold = {name for name, one in contenders.items() if one.warms_up}
    last: str | None = None
    seconds = _TURN_SECONDS * (1 if models.target_spec.device.is_cpu else _ON_A_GPU)
    try:
        with models.guarded():
            while done:
                name = min(done, key=done.__getitem__)
                if name != last:
                    leaving = list(contenders[last].caches) if last is not None else []
                    models.call_both(LoadedModel.switch, leaving, list(contenders[name].caches))
                if name in cold:
                    cold.remove(name)
                    next(contenders[name].steps)
                last, end = name, time.perf_counter() + seconds
                with models.undisturbed() as found, contenders[name].turn():
                    for share in contenders[name].steps:
                        done[name] = share
                        if time.perf_counter() > end:
                            break
                    else:
                        del done[name]
                stalls += found
    finally:
        models.release([cache for one in contenders.values() for cache in one.caches])
    return stalls
