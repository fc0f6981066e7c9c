"""A replica's mean step at a steady batch size, by the simulator's own costs but with nothing left to chance.

Draft lengths differ by less than a short simulation's noise, so they are compared here.
"""

from math import floor
from typing import NamedTuple

from ..costs.steps import StepCosts
from ..methods.base import USE_CONFIDENCE, Method
from ..records.rounds import RoundPlan
from .steady_state import Lengths
from .step_work import add_prefill, add_round, add_upkeep, empty_work, take_times


class SerialReplica(NamedTuple):
    costs: StepCosts
    schedule: Method  # which says only whether there is a draft
    lengths: Lengths
    lazy_draft: bool = False

    def answer_seconds(self, batch: float, gamma: int, tokens_per_round: float) -> float:
        """From a request's prefill to its end, among so many. With γ = 0, a draft is there but off."""
        # An answer's last round is cut short, by half a round on average.
        steps = 1 + max(0.0, self.lengths.output - 1 + (tokens_per_round - 1) / 2) / tokens_per_round
        joining = batch / steps
        fewer = floor(joining)
        low, high = (self._step_seconds(batch, count, gamma) for count in (fewer, fewer + 1))
        return steps * (low + (joining - fewer) * (high - low))

    def _step_seconds(self, batch: float, prefills: int, gamma: int) -> float:
        lengths, costs, drafts = self.lengths, self.costs, self.schedule.uses_draft
        whole, one = empty_work(max(1, gamma)), empty_work(max(1, gamma))
        steps = self.schedule.gamma if gamma and costs.drafts_at_once else gamma
        add_round(whole, costs, RoundPlan(0, USE_CONFIDENCE, gamma, steps, 0, 0, 0), round(lengths.context))
        if drafts and not gamma and not self.lazy_draft:
            add_upkeep(whole, costs, round(lengths.context))
        draft_steps = (gamma or int(not self.lazy_draft)) if drafts else 0
        fresh, cached = max(1, round(lengths.input - lengths.cached)), round(lengths.cached)
        add_prefill(one, costs, self.schedule, draft_steps, fresh, cached)
        for rows, of_prefill in zip(whole, one, strict=True):
            rows *= max(0.0, batch - prefills)
            rows += prefills * of_prefill
        return take_times(whole, costs)[0]
