"""What a replica could do at best, if requests of the mean lengths arrived evenly and for ever.

Chance only makes things worse, so a search need not simulate what this rules out.
"""

from functools import cache
from math import inf
from typing import NamedTuple, Self

import numpy as np

from ..costs.steps import overlapped, pass_time
from .deployment import Deployment, Objective
from .position_acceptance import PositionAcceptance
from .traffic import Traffic

_BATCHES = 48
# The mean lengths and rounds are not quite those of a run, and the batch sizes lie 15% apart.
_DOUBT = 1.15


class Lengths(NamedTuple):
    """Means, in tokens."""

    input: float
    output: float
    context: float  # of the requests in flight, among which long answers weigh more because they stay longer
    cached: float = 0.0  # of the input
    shared: float = 0.0

    @classmethod
    def of(cls, traffic: Traffic) -> Self:
        inputs, outputs = traffic.input_tokens, traffic.output_tokens
        return cls(
            float(inputs.mean()),
            float(outputs.mean()),
            float(np.average(inputs + outputs / 2, weights=outputs)),
            *traffic.prefix_tokens.mean(axis=1).tolist(),
        )


class SteadyState(NamedTuple):
    """By batch size, up to the largest that the replica holds."""

    batch: np.ndarray
    answer_seconds: np.ndarray
    output_tokens: float
    prefill_seconds: float  # of the mean prompt, alone

    @classmethod
    def of(cls, deployment: Deployment, acceptance: PositionAcceptance | None, lengths: Lengths) -> Self:
        costs, schedule = deployment.costs, deployment.settings.schedule
        input_tokens, output_tokens, context, cached, shared = lengths
        fresh = input_tokens - cached

        @cache
        def tokens_per_round(gamma: int) -> float:
            return acceptance.tokens_per_round(gamma) if acceptance else float(schedule.widest_pass)

        def answer_seconds(batch: float) -> float:
            gamma = deployment.gamma_at(batch)
            gained = tokens_per_round(gamma)
            # A method that may stop early is taken to draft nothing in vain.
            drafted = gamma if schedule.in_vllm else gained - 1
            width = 1 + drafted * costs.verified_share
            draft_steps = (min(1, gamma) if costs.drafts_at_once else drafted) if schedule.uses_draft else 0
            prefill = batch * gained / output_tokens * fresh
            pairs = prefill * (cached + fresh / 2) + batch * (width - 1) * context
            target = pass_time(costs.target, batch * width + prefill, batch * context, pairs, batch)
            draft = draft_steps * pass_time(costs.draft, batch, batch * context, 0, batch)
            both = overlapped(costs, target, draft) if schedule.has_lanes else target + draft
            return (both + batch * width * costs.per_output) * (output_tokens - 1) / gained

        largest = min(deployment.max_batch, max(1.0, deployment.most_requests(context, shared)))
        batch = np.geomspace(1, largest, _BATCHES)
        seconds = np.array([answer_seconds(one) for one in batch.tolist()])
        prefill_seconds = pass_time(costs.target, fresh, cached, fresh * (cached + fresh / 2))
        return cls(batch, seconds, output_tokens, prefill_seconds)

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
        answer = min(_seconds(objective, "e2e"), _seconds(objective, "tpot") * self.output_tokens)
        return (self.answer_seconds <= _DOUBT * answer) & (
            self.prefill_seconds <= _DOUBT * _seconds(objective, "ttft")
        )


def _seconds(objective: Objective, latency: str) -> float:
    """A limit on the mean. With lengths that vary much, only a limit on a high percentile is one."""
    return objective.limits.get(latency, inf) / 1000 if objective.percentile >= 90 else inf
