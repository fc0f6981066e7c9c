"""Continuous batching: sequences join and leave between steps, by the simulator's own rules of admission."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import Field

from ...sim.acceptance.recorded import UNLIMITED
from ...sim.methods.ar import Autoregressive
from ...sim.methods.base import Method
from ...sim.methods.rules import batch_signal
from ...sim.records.rounds import IDLE, Outcome, Round, RoundPlan, Span, Times
from ...sim.serving import admission
from ...sim.serving.admission import BLOCK_TOKENS, NOBODY
from ...sim.serving.deployment import OnMiss
from ...sim.serving.draft_lengths import DraftLengths
from ...sim.support.errors import InputError
from ...sim.support.validated import Record
from ..drafters.model import ModelDrafter
from ..drafters.ngram import NgramDrafter, NgramFirst
from ..measure.energy import joules_since, joules_used
from ..workers.loaded_model import LoadedModel, Reading
from ..workers.pair import WorkerPair
from .length_tuner import Drafting, LengthTuner, StepLoad
from .prefix_cache import PrefixCache
from .round_loop import Calls, play_step
from .sequence import Sequence, Turn

DRAFTERS = {"model": ModelDrafter, "ngram": lambda models: NgramDrafter(), "ngram+model": NgramFirst}


class Batching(Record):
    """The fields mean what those of `Deployment` do. The defaults are for a lone request."""

    max_batch: int = Field(default=1, ge=1, le=1024)
    max_step_tokens: int = Field(default=UNLIMITED, ge=1, le=UNLIMITED)
    kv_cache_tokens: int = Field(default=UNLIMITED, ge=BLOCK_TOKENS, le=UNLIMITED)
    on_miss: OnMiss = "skip"
    gamma_by_batch: DraftLengths | None = None
    enable_prefix_caching: bool = False

    def longest_request(self, schedule: Method) -> int:
        return self.kv_cache_tokens // BLOCK_TOKENS * BLOCK_TOKENS - admission.reserved_slots(schedule)

    def require_room(self, sequence: Sequence, name: str = "The prompt") -> None:
        tokens, longest = (
            len(sequence.request.prompt) + sequence.budget,
            self.longest_request(sequence.schedule),
        )
        if self.kv_cache_tokens < UNLIMITED and tokens > longest:
            raise InputError(
                f"{name} and its answer may take {tokens:,} tokens, and the KV cache has room for "
                f"{max(0, longest):,}. Ask for fewer tokens, or raise kv_cache_tokens."
            )


_ALONE = Batching()
_LIKELY_TOKENS = 256  # that a request has yet to write, unless its limit is nearer


class Batch:
    """Its clock, and the GPUs' energy and memory, are counted only inside `running`."""

    def __init__(
        self, models: WorkerPair, batching: Batching = _ALONE, tuner: LengthTuner | None = None
    ) -> None:
        self.tuner = tuner
        self.models, self.batching, self.drafter = models, batching, DRAFTERS[models.drafter](models)
        self.sequences: dict[int, Sequence] = {}  # unfinished, by cache
        self.replica = dict.fromkeys(admission.REPLICA_FIELDS, 0) | {"first_waiting": NOBODY}
        self.joules: float | None = 0.0  # from the first token on
        self.peak_memory_bytes: int | None = None
        caches_prefixes = batching.enable_prefix_caching and models.shares_prefixes
        self.prefixes = PrefixCache(models) if caches_prefixes else None
        self._room = admission.Room(batching.kv_cache_tokens, batching.max_step_tokens)
        self._requests: dict[int, dict[str, int]] = {}  # as `admission` sees them
        self._order = [NOBODY] * batching.max_batch
        self._last_batch = 0
        self._elapsed = 0.0
        self._origin: float | None = None  # while it runs
        self._drafts = self._has_decoded = False

    @classmethod
    def of(cls, sequence: Sequence) -> "Batch":
        batch = cls(sequence.models)
        batch.add(sequence)
        return batch

    def __len__(self) -> int:
        return len(self.sequences)

    @property
    def now(self) -> float:
        return self._elapsed if self._origin is None else time.perf_counter() - self._origin

    def add(self, sequence: Sequence, waited: float = 0.0) -> None:
        """`waited` is the seconds since it arrived, which count towards its first token."""
        self.batching.require_room(sequence)
        if sequence.schedule.uses_draft:
            self.models.prepare_for(type(sequence.schedule))
            self._drafts = self.models.has_draft
        sequence.arrived, self.sequences[sequence.cache] = self.now - waited, sequence
        self._requests[sequence.cache] = dict.fromkeys(admission.REQUEST_FIELDS, 0) | {
            "input_tokens": len(sequence.text),
            "output_tokens": sequence.budget,
            "unread": len(sequence.text) - sequence.prefilled,
            "reserved_slots": admission.reserved_slots(sequence.schedule),
        }
        admission.enqueue(self.replica, self._requests, sequence.cache)

    def cancel(self, sequences: list[Sequence]) -> None:
        """Those that have not finished leave with what they have, and free their caches."""
        unfinished = [one for one in sequences if one.cache in self.sequences]
        for sequence in unfinished:
            sequence.finish_reason = "cancelled"
        self._remove(unfinished)

    @contextmanager
    def running(self) -> Iterator[None]:
        """An error that leaves the block cancels all the sequences. No prefix is held after it."""
        try:
            with self.models.guarded():
                self.models.take_peak_memory()
                self.models.set_budget(self.batching.kv_cache_tokens)
                self._start_meter()
                self._origin = time.perf_counter() - self._elapsed
                yield
                self._elapsed, self._origin = self.now, None
                self._forget_prefixes()
                joules = joules_since(self._counter, self._gpus)
                self.joules = None if joules is None or self.joules is None else self.joules + joules
                peak = self.models.take_peak_memory()
                self.peak_memory_bytes = max(self.peak_memory_bytes or 0, peak or 0) or None
        except BaseException as error:
            self._forget_prefixes()  # some may be half written, or have NaN that scrubbing would hide
            self.cancel(list(self.sequences.values()))
            if isinstance(error, InputError) and self.models.close.alive:
                self.models.call_both(LoadedModel.scrub)
            raise

    def run_to_end(self) -> None:
        with self.running():
            while self.sequences:
                self.step()

    def step(self) -> list[Sequence]:
        """One round for the batch. It returns the sequences that got tokens."""
        gamma = self._draft_length()
        turns, chunks = self._schedule(gamma)
        if not turns and not chunks:
            return []
        starting = [sequence for sequence, _ in chunks if not sequence.position]
        catches_up = self.models.has_draft and gamma and any(one.sequence.draft_backlog > 1 for one in turns)
        start = time.perf_counter()
        played, calls = play_step(self.models, self.drafter, turns, chunks, draft_rests=gamma == 0)
        if self.tuner:
            # An answer's last round is cut short, which would read as a rejection.
            rounds = [
                _drafting(one, *played[one.sequence]) for one in turns if not one.sequence.finish_reason
            ]
            read = sum(len(reading.tokens) for _, reading in chunks)
            is_plain = len(rounds) == len(turns) and not catches_up
            self.tuner.record(rounds, time.perf_counter() - start, read, is_plain)
        started, now = [sequence for sequence in starting if sequence.position], self.now
        for sequence in started:
            sequence.first_token_at = now
        for sequence, (plan, outcome) in played.items():
            sequence.run.rounds.append(Round(plan, outcome, self._times(sequence, calls, now)))
            sequence.pass_seconds += calls.pass_seconds
        if started and not self._has_decoded:
            self._restart_meter()
        advanced = [*played, *started]
        for sequence in advanced:
            self._requests[sequence.cache]["emitted"] = sequence.position
        if self.prefixes:
            self.prefixes.keep(sequence for sequence, _ in chunks)
        self.after_step(advanced)
        self._remove([sequence for sequence in advanced if sequence.finish_reason])
        return advanced

    def after_step(self, advanced: list[Sequence]) -> None:
        """For a subclass that needs more of the step's passes, before any cache is freed."""

    def _draft_length(self) -> int | None:
        """None leaves it to each sequence's schedule."""
        if lengths := self.batching.gamma_by_batch:
            return lengths.at(self._last_batch)
        if not (self.tuner and self.sequences):
            return None
        running = [self.sequences[cache] for cache in self._order[: self.replica["running"]]]
        return self.tuner.choose(
            StepLoad(
                requests=len(running) or min(len(self), self.batching.max_batch),
                backlog=sum(one.draft_backlog for one in running),
                tokens_ahead=sum(min(one.budget - one.position, _LIKELY_TOKENS) for one in running) or 1,
            )
        )

    def _schedule(self, gamma: int | None) -> tuple[list[Turn], list[tuple[Sequence, Reading]]]:
        replica, order, requests = self.replica, self._order, self._requests
        was_running, preemptions = order[: replica["running"]], replica["preemptions"]
        turns, chunks, place, tokens = [], [], 0, 0
        while admission.takes_place(self._room, replica, order, requests, place, tokens, preemptions, True):
            sequence, request = self.sequences[order[place]], requests[order[place]]
            if self.prefixes and not sequence.prefilled and (held := self.prefixes.reuse(sequence)):
                request["unread"] -= held
                if not sequence.preemptions:
                    sequence.cached_tokens = held
                continue  # to take the slots of a chunk that ends further on
            if request["unread"]:
                size = admission.take_chunk(self._room, request, tokens)
                if (reading := _next_chunk(sequence, size)).tokens:
                    chunks.append((sequence, reading))
            else:
                turns.append(self._turn(sequence, gamma))
                size = turns[-1].schedule.widest_pass
            place, tokens = place + 1, tokens + size
        self._last_batch = place
        preempted = [self.sequences[cache] for cache in was_running[replica["running"] :]]
        self._free_caches(preempted)
        for sequence in preempted:
            sequence.forget_caches()
            sequence.preemptions += 1
        if self.prefixes:
            self.prefixes.fit_into(self._room.kv_slots - replica["slots"])
        return turns, chunks

    def _turn(self, sequence: Sequence, gamma: int | None) -> Turn:
        schedule, carried = sequence.schedule, len(sequence.ahead)
        if gamma is not None and schedule.uses_draft and not sequence.keeps_length:
            schedule = schedule.with_values(gamma=gamma) if gamma else Autoregressive()
        if self.replica["running"] == 1 or self.batching.on_miss == "redraft" or not schedule.has_lanes:
            return Turn(sequence, schedule, schedule.hrad, carried=carried)
        turn = Turn(sequence, schedule.in_a_batch(), asks_hrad=False, carried=carried)
        if turn.schedule.hrad:
            turn.signal = batch_signal(carried)
        return turn

    def _remove(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            admission.withdraw(self.replica, self._order, self._requests, sequence.cache)
            del self.sequences[sequence.cache], self._requests[sequence.cache]
        if not self.sequences:
            self._last_batch = 0
        self._free_caches(sequences)

    def _free_caches(self, sequences: list[Sequence]) -> None:
        if sequences:
            if self.prefixes:
                self.prefixes.release(sequences)
            self.models.release([sequence.cache for sequence in sequences])

    def _forget_prefixes(self) -> None:
        if self.prefixes:
            self.prefixes.clear()

    def _start_meter(self) -> None:
        self._gpus = self.models.gpu_uuids(self._drafts)
        self._counter = joules_used(self._gpus)

    def _restart_meter(self) -> None:
        """At the first token. Asking a GPU's driver takes milliseconds, so the clock stops for it."""
        assert self._origin is not None
        self._has_decoded, self.joules, before = True, 0.0, time.perf_counter()
        self._start_meter()
        self._origin += time.perf_counter() - before

    def _times(self, sequence: Sequence, calls: Calls, now: float) -> Times:
        """A round lasts from the end of the one before, so it includes steps that the sequence sat out."""
        assert self._origin is not None
        zero = self._origin + sequence.first_token_at
        spans = (Span(*(round(moment - zero, 6) for moment in call.span)) if call else IDLE for call in calls)
        return Times(Span(sequence.run.duration, round(now - sequence.first_token_at, 6)), *spans)


def _drafting(turn: Turn, plan: RoundPlan, outcome: Outcome) -> Drafting:
    allowed = turn.schedule.gamma if turn.schedule.uses_draft else 0
    return Drafting(allowed, 0 if turn.looked_up else plan.alone_steps, plan.trunk, outcome.accepted)


def _next_chunk(sequence: Sequence, size: int) -> Reading:
    first = sequence.prefilled
    sequence.prefilled = sequence.target_read = min(first + size, sequence.prefill_end)
    return sequence.reading(first, sequence.text[first : sequence.prefilled])
