"""The mean step at many batch sizes, compiled, because a plan asks for those of thousands of deployments."""

from typing import Any

from ..costs.steps import StepCosts
from ..support.jit import compile_cached
from .mean_step import MeanBatch, MeanRound, seconds_with_whole_prompts, step_seconds
from .step_work import StepWork


def _fastest_steps(
    work: StepWork, costs: StepCosts, round_: MeanRound, each: MeanBatch, sizes: Any, seconds: Any
) -> None:
    """Write the `seconds` of a step for each of the `sizes`, which multiply the counts in `each`."""
    for index, size in enumerate(sizes):
        batch = MeanBatch(size * each.decodes, each.context, size * each.prefills, each.chunk, each.cached)
        # Either may be faster. Spread over all steps, a prompt's arithmetic overlaps the reading of weights.
        # Read in one step, it activates a mixture's experts only once.
        seconds[index] = min(
            step_seconds(work, costs, round_, batch), seconds_with_whole_prompts(work, costs, round_, batch)
        )


fastest_steps = compile_cached(_fastest_steps)
