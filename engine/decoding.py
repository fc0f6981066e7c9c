"""The round loop: one request, decoded by the same schedule functions that the simulator calls."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ..sim.rounds import IDLE, Round, Run, Span, Times
from ..sim.schedule import (
    AR,
    KEEP_DRAFTING,
    USE_CONFIDENCE,
    Schedule,
    cut_trunk,
    has_lanes,
    plan_round,
    settle,
    within_room,
)
from ..sim.settings import Sampling
from .drafter import Drafter
from .models import Models
from .verification import Key, Proposal, Role, accepts, correction, draw
from .verifier import Verdict, Verifier
from .workers import Call, finish


class Request(NamedTuple):
    prompt: list[int]
    max_new_tokens: int
    sampling: Sampling
    seed: int


class Decoding:
    """One request in progress."""

    def __init__(self, models: Models, request: Request, schedule: Schedule) -> None:
        self.models, self.request = models, request
        self.budget = models.budget(request.prompt, request.max_new_tokens)
        self.room = models.room(request.prompt)
        self.schedule = within_room(schedule, 1, self.room)
        self.tokens: list[int] = []
        self.logit_gaps: list[float] = []
        self.run = Run(len(request.prompt), [])
        self.ttft_s = 0.0
        # What the last round left for the next one.
        self.committed: list[int] = []
        self.surviving_lane: int | None = None
        self.ahead: list[Proposal] = []

    @property
    def ended(self) -> bool:
        return self.tokens[-1] in self.models.target_info.end_tokens

    def decode(self, on_tokens: Callable[[list[int]], None]) -> None:
        """Run to the end, and show `on_tokens` the output after the prefill and after each round."""
        with self.models.guarded():
            self._prefill()
            on_tokens(self.tokens)
            while not self.ended and len(self.tokens) < self.budget:
                self.schedule = within_room(self.schedule, len(self.tokens), self.room)
                self.run.rounds.append(self._round())
                on_tokens(self.tokens)

    def _prefill(self) -> None:
        models, (prompt, _, sampling, seed) = self.models, self.request
        start = time.perf_counter()
        target = models.target.submit(Verifier.begin, prompt, sampling, seed, self.schedule.hrad)
        draft = None
        if self.schedule.method != AR:
            draft = models.draft.submit(Drafter.begin, prompt, sampling, seed, models.target_info.vocab_size)
        finish(target, draft)
        self.committed = [draw(target.value.p, Key(seed, 0), Role.DIRECT_DRAW)]
        self.tokens += self.committed
        self.logit_gaps += target.value.logit_gaps
        self.origin = time.perf_counter()
        self.ttft_s = self.origin - start

    def _round(self) -> Round:
        schedule, target, draft = self.schedule, self.models.target, self.models.draft
        start = self.run.duration

        # Roll the draft back, while H-RAD reads the target's fresh features.
        hrad = target.submit(Verifier.signals, self.tokens[-1:]) if schedule.hrad else None
        rollback = None
        if schedule.method != AR:
            rollback = draft.submit(Drafter.commit, self.committed, self.surviving_lane)
        finish(hrad, rollback)
        signal = hrad.value[0] if hrad else USE_CONFIDENCE

        # A surviving lane is cut to the next trunk. Without one, the draft may have to work alone.
        carried, alone = len(self.ahead), None
        while (trunk := cut_trunk(schedule, signal, [one.confidence for one in self.ahead])) == KEEP_DRAFTING:
            alone = draft.submit(Drafter.draft_trunk, schedule, signal)
            self.ahead = alone.result()

        # The target verifies the trunk while the draft grows lanes.
        lanes = draft.submit(Drafter.branch, schedule, trunk) if has_lanes(schedule) else None
        verify = target.submit(Verifier.verify, self.committed, self.ahead[:trunk])
        finish(verify, lanes)

        verdict, heads = verify.value, lanes.value.heads if lanes else []
        tested = self.ahead[:trunk] + ([lanes.value.proposal] if lanes else [])
        emitted = self._emit(verdict, tested, trunk)
        rank = heads.index(emitted) if emitted in heads else len(heads)
        decided = [*(proposal.token for proposal in tested[: verdict.agreed]), emitted]
        plan = plan_round(schedule, len(self.tokens), signal, carried, len(self.ahead), trunk, len(heads))
        outcome = settle(plan, verdict.agreed, rank, self._remaining(decided))

        self.committed = decided[: outcome.committed]
        self.tokens += self.committed
        self.logit_gaps += verdict.logit_gaps[: outcome.committed]
        self.surviving_lane = rank if outcome.hit else None
        self.ahead = lanes.value.lanes[rank] if lanes and outcome.hit else []
        whole = Span(start, self._since_origin(time.perf_counter()))
        return Round(plan, outcome, Times(whole, *map(self._span, (hrad, rollback, alone, lanes, verify))))

    def _emit(self, verdict: Verdict, tested: list[Proposal], trunk: int) -> int:
        """The token after the accepted part of the trunk, by the one verification rule."""
        agreed, p = verdict.agreed, verdict.p
        key = Key(self.request.seed, len(self.tokens) + agreed)
        if agreed == len(tested) or self.request.sampling.greedy:
            return draw(p, key, Role.DIRECT_DRAW)
        if agreed == trunk and accepts(p, tested[agreed], key):
            return tested[agreed].token
        return correction(p, self.models.draft.submit(Drafter.distribution, agreed).result(), key)

    def _remaining(self, decided: list[int]) -> int:
        """How many more tokens the request takes, given that `decided` come next."""
        end_tokens = self.models.target_info.end_tokens
        through_end = [count for count, token in enumerate(decided, 1) if token in end_tokens]
        return min([self.budget - len(self.tokens), *through_end])

    def _span(self, call: Call[Any] | None) -> Span:
        return Span(*map(self._since_origin, call.span)) if call else IDLE

    def _since_origin(self, moment: float) -> float:
        return round(moment - self.origin, 6)
