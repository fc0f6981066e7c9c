"""A replica's mean step at a steady batch size, by the simulator's formula with nothing left to chance.

Draft lengths differ by less than a short simulation's noise, so they are compared here. `steady_state` and
the fit of the GPUs' constants call the same functions, compiled.
"""

from math import floor
from typing import NamedTuple

from ..costs.steps import StepCosts
from ..methods.base import USE_CONFIDENCE, Method
from ..records.rounds import RoundPlan
from .step_work import StepWork, add_prefill, add_round, add_upkeep, empty_work, take_times
from .traffic import Lengths


class MeanBatch(NamedTuple):
    """The requests of a step, on all of a replica's ranks. Being means, their counts may be fractions."""

    decodes: float
    context: float  # of each of those
    prefills: float
    chunk: float  # the tokens that each of those reads
    cached: float  # and that it has before them


class MeanRound(NamedTuple):
    """What each decoding request does in a step."""

    trunk: int  # draft tokens that the target verifies
    draft_steps: int
    has_lanes: bool  # those steps run beside the target's pass
    draft_reads: bool  # the prompts, and the newest tokens while it takes no steps

    @classmethod
    def of(cls, schedule: Method, costs: StepCosts, trunk: int, lazy_draft: bool) -> "MeanRound":
        if not schedule.uses_draft:
            return cls(trunk, 0, False, False)
        # A block is drafted whole, however little of it is verified.
        steps = schedule.gamma if trunk and costs.drafts_at_once else trunk
        return cls(trunk, steps, schedule.has_lanes, trunk > 0 or not lazy_draft)


def step_seconds(work: StepWork, costs: StepCosts, round_: MeanRound, batch: MeanBatch) -> float:
    """`work` is scratch space, with room for the round's draft steps."""
    trunk, steps, has_lanes, draft_reads = round_
    if has_lanes:
        plan = RoundPlan(0, USE_CONFIDENCE, trunk, 0, 1, steps, steps, 0, 0)
    else:
        plan = RoundPlan(0, USE_CONFIDENCE, trunk, steps, 0, 0, 0, 0, 0)
    # They are spread evenly over as many ranks as there are requests for.
    busy = min(costs.target.ranks, max(1.0, batch.decodes + batch.prefills))
    add_round(work, costs, plan, batch.context, batch.decodes / busy)
    if draft_reads and not steps:
        add_upkeep(work, costs, batch.context, batch.decodes / busy)
    first_steps = max(1, steps) if draft_reads else 0
    add_prefill(work, costs, has_lanes, first_steps, batch.chunk, batch.cached, batch.prefills / busy)
    return take_times(work, costs, busy / costs.target.ranks)[0]


def seconds_with_whole_prompts(
    work: StepWork, costs: StepCosts, round_: MeanRound, batch: MeanBatch
) -> float:
    """The mean of steps in which each rank reads a whole number of prompts, nearest to its share."""
    busy = min(costs.target.ranks, max(1.0, batch.decodes + batch.prefills))
    seconds, each = 0.0, batch.prefills / busy
    for prefills in range(floor(each), floor(each) + 2):
        decodes = max(0.0, batch.decodes + batch.prefills - prefills * busy)
        whole = MeanBatch(decodes, batch.context, prefills * busy, batch.chunk, batch.cached)
        seconds += (1 - abs(prefills - each)) * step_seconds(work, costs, round_, whole)
    return seconds


class SerialReplica(NamedTuple):
    costs: StepCosts
    schedule: Method
    lengths: Lengths
    lazy_draft: bool = False

    def answer_seconds(self, batch: float, gamma: int, tokens_per_round: float) -> float:
        """From a request's prefill to its end, among so many. With γ = 0, a draft is there but off."""
        lengths = self.lengths
        # An answer's last round is cut short, by half a round on average.
        steps = 1 + max(0.0, lengths.output - 1 + (tokens_per_round - 1) / 2) / tokens_per_round
        joining = batch / steps
        mean = MeanBatch(batch - joining, lengths.context, joining, lengths.uncached, lengths.cached)
        round_ = MeanRound.of(self.schedule, self.costs, gamma, self.lazy_draft)
        work = empty_work(max(1, round_.draft_steps))
        return steps * seconds_with_whole_prompts(work, self.costs, round_, mean)
