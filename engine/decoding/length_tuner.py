"""A draft length for each step, from the load and from what the server measures as it runs.

The simulator's mean step prices each length, with the costs of passes that were timed at start-up. Real
steps correct those prices, and real rounds give the acceptance. Now and then another length is tried.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import exp, log
from typing import NamedTuple

import numpy as np

from ...sim.costs.steps import StepCosts
from ...sim.serving.draft_lengths import DraftLengths
from ...sim.serving.mean_step import MeanBatch, MeanRound, step_seconds
from ...sim.serving.position_acceptance import PositionAcceptance
from ...sim.serving.step_work import empty_work

LONGEST_DRAFT = 12
# Other lengths draw other samples, so a request with a seed keeps to this one.
SEEDED_DRAFT = 4

_MEMORY_ROUNDS, _MEMORY_TOKENS, _MEMORY_STEPS = 512, 4096, 12
_PRIOR_ROUNDS = 4  # what a guess counts for
_PRIOR_TOKENS = 256
_PLAN_STEPS = 8  # for which a plan holds
_TRIAL_STEPS, _TRIAL_EVERY = 3, 16
_TRIAL_SHARE = 0.02  # of the time, that trials may lose
_TIE = 0.05  # prices are no surer than this
_WIDEST_MISS = 0.4  # a hiccup of the machine counts for no more, in the log of a step's time


class StepLoad(NamedTuple):
    """What a step's length is chosen for."""

    requests: int
    backlog: int = 0  # tokens that the draft has missed, and must read before it drafts
    tokens_ahead: int = 1  # that the requests are likely to write still


class Drafting(NamedTuple):
    """One request's round, in draft tokens."""

    allowed: int
    drafted: int  # by the model, and not looked up
    verified: int
    accepted: int


class _RunLengths:
    """How far a run goes from a draft's start, where no round shows more than the length that it allowed."""

    def __init__(self, guess: float) -> None:
        self.guess = guess
        self.tried, self.passed = np.zeros(LONGEST_DRAFT), np.zeros(LONGEST_DRAFT)

    def add(self, length: int, allowed: int) -> None:
        self.tried[: min(length + 1, allowed)] += 1
        self.passed[:length] += 1

    def fade(self, kept: float) -> None:
        self.tried *= kept
        self.passed *= kept

    def restart(self) -> None:
        """All that it has seen becomes a guess."""
        self.guess = min(1.0, float(self.means()[1]))
        self.fade(0)

    def means(self) -> np.ndarray:
        """For each allowed length from 0 on. A position that was seldom tried is like the one before."""
        chance, chances = self.guess, []
        for tried, passed in zip(self.tried.tolist(), self.passed.tolist(), strict=True):
            chance = min(1.0, (passed + _PRIOR_ROUNDS * chance) / (tried + _PRIOR_ROUNDS))
            chances.append(chance)
        return np.append(0, PositionAcceptance(alphas=tuple(chances)).rates(LONGEST_DRAFT).cumsum())


class _Corrections:
    """For one size of batch, the log of what each length's steps take ÷ their price.

    A machine's speed drifts, so only the first steps after a change of length tell of that length's price.
    The later ones tell of the speed.
    """

    def __init__(self) -> None:
        self._known: dict[int, float] = {}
        self._samples = Counter[int]()
        self._length = self._age = 0
        self.slowness = 0.0  # what all the lengths have in common

    def by_length(self) -> np.ndarray:
        lengths, values = zip(*sorted(self._known.items()) or [(0, 0.0)], strict=True)
        return np.interp(range(LONGEST_DRAFT + 1), lengths, values)

    def add(self, length: int, miss: float, follows_its_like: bool) -> None:
        if length not in self._known:
            self._known[length] = float(self.by_length()[length])
        self._age = self._age + 1 if length == self._length else 0
        surprise, self._length = miss - self._known[length] - self.slowness, length
        self._samples[length] += 1
        if not follows_its_like:
            self.slowness, self._age = self.slowness + surprise, _TRIAL_STEPS
            return
        surprise = min(max(surprise, -_WIDEST_MISS), _WIDEST_MISS)
        if self._age < _TRIAL_STEPS:
            self._known[length] += surprise / min(self._samples[length] + 1, _MEMORY_STEPS)
        else:
            self.slowness += surprise / _TRIAL_STEPS


class LengthTuner:
    """`costs` were timed at `context`. They have no draft if tokens are only looked up."""

    def __init__(self, costs: StepCosts, context: int, alpha: float, max_step_tokens: int) -> None:
        self.costs, self.context, self.max_step_tokens = costs, context, max_step_tokens
        self._runs = _RunLengths(1.0), _RunLengths(1.0), _RunLengths(alpha)  # in the order of `Drafting`
        self._read = self._written = 0.0  # tokens of recent prompts and answers
        self._corrections = defaultdict[int, _Corrections](_Corrections)  # by requests
        self._last_timed = 0  # the requests of the last step that was timed
        self._work = empty_work(1)
        self._plans: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._steps = self._trial_start = 0
        self._trial: tuple[int, int] | None = None  # its requests and its length
        self._used_at = np.zeros(LONGEST_DRAFT + 1)  # the last step with each length
        self._credit = 0.0  # seconds that the next trial may lose

    def best(self, load: StepLoad) -> int:
        return int(self._seconds_per_token(load).argmin())

    def describe(self, max_batch: int) -> str:
        lengths = {requests: self.best(StepLoad(requests)) for requests in range(1, max_batch + 1)}
        now = DraftLengths.of(lengths, max_batch).describe() if any(lengths.values()) else "off"
        return f"draft length by load, at first {now.removeprefix('draft length ')}"

    def choose(self, load: StepLoad) -> int:
        """The best length, or one on trial. `record` follows each call."""
        since = self._steps - self._trial_start
        if self._trial and since < _TRIAL_STEPS and self._trial[0] == load.requests:
            return self._trial[1]
        self._trial = None
        each = self._seconds_per_token(load)
        best = int(each.argmin())
        self._used_at[best] = self._steps
        if since < _TRIAL_EVERY or len(each) == 1:
            return best
        # The closer a length seems to the best, the more often it is tried.
        other = int(((self._steps - self._used_at[: len(each)]) / (each / each[best] - 1 + _TIE)).argmax())
        seconds, tokens = self._plan(load.requests)
        loss = _TRIAL_STEPS * (seconds[other] - tokens[other] * seconds[best] / tokens[best])
        if loss + (0 if best else load.backlog * self.costs.draft.per_token) > self._credit:
            return best
        if not best:  # the traffic may have changed while nothing was drafted
            for runs in self._runs:
                runs.restart()
        self._trial, self._trial_start, self._credit = (load.requests, other), self._steps, 0.0
        self._used_at[other] = self._steps
        return other

    def record(
        self, rounds: Sequence[Drafting], seconds: float, read: int = 0, is_plain: bool = True
    ) -> None:
        """Of a step that also `read` prompts' tokens. One that `is_plain` did nothing but these rounds."""
        self._steps += 1
        self._credit += _TRIAL_SHARE * seconds
        if self._trial or self._steps % _PLAN_STEPS == 0:
            self._plans.clear()
        written = sum(1 + one.accepted for one in rounds)
        kept = exp(-written / _MEMORY_TOKENS)
        self._read, self._written = kept * self._read + read, kept * self._written + written
        drafts = [one for one in rounds if one.allowed]
        for field, runs in enumerate(self._runs, 1):
            runs.fade(exp(-len(drafts) / _MEMORY_ROUNDS))
            for one in drafts:
                runs.add(one[field], one.allowed)
        if is_plain and not read and len({one.allowed for one in rounds}) == 1:
            _, drafted, verified, _ = np.mean(rounds, axis=0).tolist()
            price = self._price(len(rounds), drafted, verified)
            is_alike, self._last_timed = self._last_timed == len(rounds), len(rounds)
            self._corrections[len(rounds)].add(rounds[0].allowed, log(seconds / price), is_alike)

    def _seconds_per_token(self, load: StepLoad) -> np.ndarray:
        """By length. A draft that is on also reads the prompts, and what it has missed."""
        seconds, tokens = self._plan(load.requests)
        reads = self._read / (self._written + _PRIOR_TOKENS) + load.backlog / load.tokens_ahead
        each = seconds / tokens
        each[1:] += reads * self.costs.draft.per_token
        return each

    def _plan(self, requests: int) -> tuple[np.ndarray, np.ndarray]:
        """A step's seconds and tokens, for each length that it has room for."""
        if requests not in self._plans:
            count = max(1, min(LONGEST_DRAFT + 1, self.max_step_tokens // requests))
            drafted, verified, accepted = (runs.means()[:count] for runs in self._runs)
            prices = [self._price(requests, *one) for one in zip(drafted, verified, strict=True)]
            corrections = self._corrections[requests]
            seconds = np.exp(corrections.slowness + corrections.by_length()[:count]) * prices
            self._plans[requests] = seconds, requests * (1 + accepted)
        return self._plans[requests]

    def _price(self, requests: int, drafted: float, verified: float) -> float:
        """Of a step whose requests have so many tokens drafted and verified, on average."""
        costs = self.costs._replace(verified_share=verified)
        batch = MeanBatch(requests, self.context, 0, 0, 0)
        target = step_seconds(self._work, costs, MeanRound(1, 0, False, False), batch)
        if not (drafted and costs.draft.weights):
            return target
        with_a_draft_step = step_seconds(self._work, costs, MeanRound(1, 1, False, True), batch)
        return target + drafted * (with_a_draft_step - target)
