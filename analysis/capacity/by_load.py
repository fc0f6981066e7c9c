"""The best draft length at each batch size, and how that table serves as a whole."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...sim.serving import DraftLengths, PositionAcceptance, StepCosts, serve
from ...sim.serving.mean_step import SerialReplica
from ...sim.serving.steady_state import Lengths
from ...sim.support.validated import Record
from ..replicas import launching
from .choice import Choice
from .load import Load
from .options import Family, Option
from .search import side_by_side

_BATCH_STEP = 1.12  # between the sizes that are compared, so that every one is up to 12
_CLEAR_GAIN = 1.004  # a smaller one is not worth another row, and another set of CUDA graphs
_FEWEST_REQUESTS, _TURNOVERS = 400, 8

# Every batch size asks for the same few.
_tokens_per_round = lru_cache(maxsize=4096)(PositionAcceptance.tokens_per_round)


class AtLoad(Record):
    """One replica's output tokens a second, with so many requests in flight."""

    concurrency: int
    gamma: int  # the table's, at the largest batch that the replica reached
    throughput: float
    fixed_throughput: float
    throughput_without_speculation: float  # and without the draft's memory


class ByLoad(Record):
    gamma_by_batch: DraftLengths
    fixed_gamma: int  # the best one for the planned load
    sentence: str
    deployment: Choice | None  # for the planned load; null if the table cannot meet the objective
    loads: list[AtLoad]


def can_vary(option: Option) -> bool:
    schedule = option.replica.settings.schedule
    return (
        option.in_vllm and schedule.in_vllm and schedule.uses_draft and launching.takes_lengths(option.parts)
    )


def batch_sizes(largest: int) -> list[int]:
    steps = int(np.log(largest) / np.log(_BATCH_STEP)) + 2
    return sorted({*np.geomspace(1, largest, steps).round().astype(int).tolist()})


def answer_seconds(
    option: Option,
    lengths: Lengths,
    batch: float,
    gamma: int,
    costs: StepCosts | None = None,
    acceptance: PositionAcceptance | None = None,
) -> float:
    """At a steady batch, with the option's own costs and acceptance unless others are given."""
    replica, acceptance = option.replica, acceptance or (option.draft and option.draft.acceptance)
    serial = SerialReplica(costs or replica.costs, replica.settings.schedule, lengths, replica.lazy_draft)
    return serial.answer_seconds(batch, gamma, _tokens_per_round(acceptance, gamma) if acceptance else 1.0)


def with_best_lengths(family: Family, lengths: Lengths) -> Option | None:
    """None if the draft gains at no batch size."""
    by_gamma = {one.replica.settings.gamma or 0: one for one in family}
    chosen = _best_gammas(by_gamma | {0: family[0]}, lengths)
    if (longest := max(chosen.values())) and family[0].replica.costs.drafts_at_once:
        # A block is drafted whole, however little of it is verified.
        chosen = _best_gammas(
            {gamma: by_gamma[longest] for gamma in (0, *by_gamma) if gamma <= longest}, lengths
        )
    if not any(chosen.values()):
        return None
    table = DraftLengths.of(chosen, family[0].replica.max_batch)
    option = by_gamma[table.longest]
    return replace(option, replica=option.replica.model_copy(update={"gamma_by_batch": table}))


def _best_gammas(options: Mapping[int, Option], lengths: Lengths) -> dict[int, int]:
    replica, chosen, last = options[0].replica, dict[int, int](), None
    for batch in batch_sizes(replica.max_batch):
        seconds = {
            gamma: answer_seconds(option, lengths, batch, gamma) / (_CLEAR_GAIN if gamma == last else 1)
            for gamma, option in options.items()
            if batch * (gamma + 1) <= replica.max_step_tokens or not gamma
        }
        chosen[batch] = last = min(seconds, key=seconds.__getitem__)
    return chosen


def by_load(
    varied: Option, fixed: Option, plain: Option, load: Load, top: int, sized: Choice | None
) -> ByLoad:
    """`top` is the most requests that a replica is shown with."""
    table, gamma = varied.replica.gamma_by_batch, fixed.replica.settings.gamma
    assert table and gamma
    counts = [2**power for power in range(max(1, top - 1).bit_length() + 1)]
    loads = side_by_side(lambda count: at_load(varied, fixed, plain, load, count), counts)
    most = max(loads, key=lambda one: one.throughput / one.fixed_throughput)
    sentence = (
        f"For a load that changes, follow the batch: {table.describe()}. Against a "
        f"fixed length of {gamma} it gains most with {most.concurrency:,} in flight on a replica, "
        f"{max(0, most.throughput / most.fixed_throughput - 1):.0%} in throughput."
    )
    if behind := [one for one in loads if one.throughput * 1.01 < one.throughput_without_speculation]:
        sentence += (
            f" With {behind[0].concurrency:,} in flight, a server without a draft is faster: the draft's "
            f"{'memory stays' if varied.replica.lazy_draft else 'memory and upkeep stay'} while it is off."
        )
    return ByLoad(gamma_by_batch=table, fixed_gamma=gamma, sentence=sentence, deployment=sized, loads=loads)


def at_load(varied: Option, fixed: Option, plain: Option, load: Load, concurrency: int) -> AtLoad:
    _, traffic, stride = load.users(concurrency, max(_FEWEST_REQUESTS, _TURNOVERS * concurrency))
    ours, *others = (
        serve(
            one.replica,
            traffic.within(one.longest_request),
            one.draft and one.draft.acceptance,
            seed=load.seed,
            stride=stride,
        ).metrics
        for one in (varied, fixed, plain)
    )
    return AtLoad(
        concurrency=concurrency,
        gamma=varied.replica.gamma_at(ours.peak_batch),
        throughput=ours.output_throughput,
        fixed_throughput=others[0].output_throughput,
        throughput_without_speculation=others[1].output_throughput,
    )
