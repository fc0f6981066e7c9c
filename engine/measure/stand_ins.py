"""Sequences for a bench: caches of any length, with random tokens to read. No request is behind them."""

from typing import Any

import numpy as np

from ...sim.costs.timed_steps import Pass
from ...sim.methods.base import Method
from ...sim.methods.pearl import Pearl
from ...sim.methods.sps import Sps
from ...sim.sampling import Sampling
from ..decoding.verification import Key
from ..workers.draft import DraftModel, DraftRequest
from ..workers.loaded_model import LoadedModel, Reading
from ..workers.pair import WorkerPair
from ..workers.target import Check, TargetModel
from ..workers.worker import Call, finish

DRAFT_STEPS = 3  # in one timed call
_LANES, _ONE_STEP = Pearl(gamma=DRAFT_STEPS + 1), Sps(gamma=1)
_KEY = Key(0, 0)


class StandIns:
    """Where a method takes `requests`, it uses the first so many."""

    def __init__(self, models: WorkerPair, sampling: Sampling, count: int = 1) -> None:
        self.models, self.sampling = models, sampling
        self.caches = [models.new_cache() for _ in range(count)]
        self.vocab_size = min(worker.loading.value.vocab_size for worker in models.workers)
        self.rng = np.random.default_rng(0)

    def move_to(self, context: int) -> None:
        """Give each a text of this length, without paying for a prefill."""
        self.context = context
        self.models.call_both(_resize, self.caches, context)
        if self.models.has_draft:
            self.rewind_draft()

    def rewind_draft(self) -> None:
        """Leave the draft at a known branch point, so that a timed call is lane steps alone."""
        draft = self.models.draft
        draft.submit(DraftModel.roll_back, [(cache, self.context, None) for cache in self.caches]).result()
        draft.submit(DraftModel.draft_alone, self._orders(_ONE_STEP, len(self.caches))).result()

    def checks(self, width: int, requests: int = 1) -> list[Check]:
        readings = [self.reading(cache, self.context - 1, width) for cache in self.caches[:requests]]
        return [Check(one, self.sampling, one.tokens[1:], [_KEY]) for one in readings]

    def lanes(self, lanes: int, requests: int = 1) -> Call[Any]:
        return self.models.draft.submit(DraftModel.branch, self._orders(_LANES, requests, lanes))

    def start(self, model: str, one: Pass) -> Call[Any]:
        """A pass of the "target" or the "draft". The last cache reads its chunk."""
        chunks = [self.reading(self.caches[-1], 0, one.chunk)] if one.chunk else []
        if model == "target":
            checks = self.checks(one.width, one.requests) + [Check(chunk, self.sampling) for chunk in chunks]
            return self.models.target.submit(TargetModel.verify, checks, False)
        if chunks:
            return self.models.draft.submit(DraftModel.branch, [], chunks)
        return self.lanes(one.width, one.requests)

    def time(self, model: str, one: Pass) -> float:
        """The seconds of one such pass."""
        finish(call := self.start(model, one))
        return call.span.duration / passes_in_a_call(model, one)

    def reading(self, cache: int, kept: int, tokens: int) -> Reading:
        return Reading(cache, 0, kept, self._tokens(tokens))

    def _orders(self, schedule: Method, requests: int, lanes: int | None = None) -> list[DraftRequest]:
        return [
            DraftRequest(cache, self.context, self._tokens(1), self.sampling, _KEY, schedule, lanes=lanes)
            for cache in self.caches[:requests]
        ]

    def _tokens(self, count: int) -> list[int]:
        return self.rng.integers(self.vocab_size, size=count).tolist()


def passes_in_a_call(model: str, one: Pass) -> int:
    return DRAFT_STEPS if model == "draft" and not one.chunk else 1


def _resize(model: LoadedModel, caches: list[int], length: int) -> None:
    for number in caches:
        if number not in model.caches:
            model.caches[number] = model.runner.open()
        model.caches[number].resize_for_timing(length)
