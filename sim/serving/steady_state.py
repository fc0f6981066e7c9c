"""What a replica could do at best, if requests of the mean lengths arrived evenly and for ever.

Chance only makes things worse, so a search need not simulate what this rules out.
"""

from functools import lru_cache
from math import ceil, floor, inf
from typing import NamedTuple, Self

import numpy as np

from ..costs.steps import StepCosts, in_floats
from .deployment import Deployment, Objective
from .mean_step import MeanBatch, MeanRound, step_seconds
from .position_acceptance import PositionAcceptance
from .step_work import empty_work
from .traffic import Lengths
from .trees import tree_tokens

_BATCH_POWERS = np.linspace(0, 1, 48)  # of the largest batch
# The mean lengths and rounds are not quite those of a run, and the batch sizes lie 15% apart.
_DOUBT = 1.15
_NO_DRAFT = MeanRound(0, 0, False, False)

_tokens_per_round = lru_cache(maxsize=4096)(PositionAcceptance.tokens_per_round)


class SteadyState(NamedTuple):
    """By batch size, up to the largest that the replica holds."""

    batch: np.ndarray
    answer_seconds: np.ndarray
    output_tokens: float
    prefill_seconds: float  # of the mean prompt, alone
    ranks: int = 1

    @classmethod
    def of(cls, deployment: Deployment, acceptance: PositionAcceptance | None, lengths: Lengths) -> Self:
        from .fastest_steps import fastest_steps  # numba is slow to import

        costs, schedule = _without_launches(deployment.costs), deployment.settings.schedule
        lengths, most = deployment.work_on(lengths), deployment.most_requests(lengths.context, lengths.shared)
        batch = (deployment.ranks * min(deployment.max_batch, max(1.0, most))) ** _BATCH_POWERS
        work, seconds = empty_work(max(1, schedule.gamma)), np.zeros(len(batch))
        for gamma, chosen in _by_gamma(deployment, batch):
            gained = _tokens_per_round(acceptance, gamma) if acceptance else float(schedule.widest_pass)
            if acceptance and schedule.grows_tree:
                gained = tree_tokens(deployment.settings, acceptance)
            each = _mean_batch(1.0, gained / lengths.output, lengths)
            sizes = batch[chosen]
            step = np.empty_like(sizes)
            # A method that may stop early is taken to draft nothing in vain.
            for trunk, share in _whole_numbers(gamma if schedule.in_vllm else gained - 1):
                round_ = MeanRound.of(schedule, costs, trunk, deployment.lazy_draft)
                fastest_steps(work, costs, round_, each, sizes, step)
                seconds[chosen] += step * (share * (lengths.output - 1) / gained)
        prefill_seconds = _prefill_seconds(costs, lengths)
        return cls(batch, seconds, lengths.output, prefill_seconds, deployment.ranks)

    @property
    def rate(self) -> np.ndarray:
        """Requests a second, by Little's law."""
        return self.batch / np.maximum(self.answer_seconds, self.prefill_seconds / _DOUBT)

    def most_rate(self, objective: Objective, mean_seconds: float = inf) -> float:
        """`mean_seconds` is the longest that a request may take on average."""
        within = self._within(objective) & (self.answer_seconds <= _DOUBT * mean_seconds)
        return _DOUBT * float(self.rate[within].max(initial=0))

    def most_users(self, objective: Objective) -> float:
        """Who each send their next request at once. Those who do not fit in the batch wait."""
        within = self._within(objective)
        if not within[-1]:
            return _DOUBT * float(self.batch[within].max(initial=0))
        wait = min(_seconds(objective, "ttft"), _seconds(objective, "e2e"))
        return _DOUBT * float(self.batch[-1] + wait * self.rate[-1])

    def batch_at(self, rate: float) -> float:
        """The largest, if the rate is more than the replica carries."""
        return float(
            np.interp(rate, np.append(0, np.maximum.accumulate(self.rate)), np.append(0, self.batch))
        )

    def _within(self, objective: Objective) -> np.ndarray:
        # A request's own prefill is in the mean step, but comes before the time that TPOT counts.
        decoding = _seconds(objective, "tpot") * self.output_tokens
        answer = min(_seconds(objective, "e2e"), self.prefill_seconds + decoding)
        return (self.answer_seconds <= _DOUBT * answer) & (
            self.prefill_seconds <= _DOUBT * _seconds(objective, "ttft")
        )


@lru_cache(maxsize=1024)
def _without_launches(costs: StepCosts) -> StepCosts:
    """Prompts that arrive together share the launch of their prefill, so a bound cannot count on it."""
    return in_floats(
        costs._replace(target=costs.target._replace(eager=0), draft=costs.draft._replace(eager=0))
    )


def _by_gamma(deployment: Deployment, batch: np.ndarray) -> list[tuple[int, slice | np.ndarray]]:
    """Each draft length, and an index of the batch sizes that have it."""
    if not deployment.gamma_by_batch:
        return [(deployment.gamma_at(1), slice(None))]
    gammas = np.array([deployment.gamma_at(size / deployment.ranks) for size in batch.tolist()])
    return [(gamma, gammas == gamma) for gamma in np.unique(gammas).tolist()]


def _whole_numbers(mean: float) -> list[tuple[int, float]]:
    """The nearest ones, with the shares that give this mean."""
    return [(whole, 1 - abs(whole - mean)) for whole in range(floor(mean), ceil(mean) + 1)]


def _mean_batch(decodes: float, prefills: float, lengths: Lengths) -> MeanBatch:
    return MeanBatch(
        decodes, float(lengths.context), prefills, float(lengths.uncached), float(lengths.cached)
    )


@lru_cache(maxsize=1024)
def _prefill_seconds(costs: StepCosts, lengths: Lengths) -> float:
    """The target's alone, which a draft can only delay."""
    return float(step_seconds(empty_work(1), costs, _NO_DRAFT, _mean_batch(0.0, 1.0, lengths)))


def _seconds(objective: Objective, latency: str) -> float:
    """A limit on the mean. With lengths that vary much, only a limit on a high percentile is one."""
    return objective.limits.get(latency, inf) / 1000 if objective.percentile >= 90 else inf
