"""The best draft length at each batch size, and how that table serves as a whole."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from ...sim.serving import DraftLengths, PositionAcceptance, StepCosts, serve
from ...sim.serving.mean_step import SerialReplica
from ...sim.serving.steady_state import Lengths
from ...sim.support.threads import side_by_side
from ...sim.support.validated import Record
from ..estimate.resolved import Resolved
from ..launch.starting import takes_lengths
from .choice import Choice
from .load import Load
from .space import Family

_BATCH_STEP = 1.12  # between the sizes that are compared, so that every one is up to 12
_NEIGHBOURS, _VARYING_BATCH = 3, 12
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
    sentence: str = ""
    deployment: Choice | None  # for the planned load; null if the table cannot meet the objective
    loads: list[AtLoad]


def can_vary(option: Resolved) -> bool:
    speculation = option.scenario.speculation
    return (
        bool(speculation.gamma)
        and option.settings.schedule.in_vllm
        and option.deployable
        and takes_lengths(option.scenario)
    )


def batch_sizes(largest: int) -> list[int]:
    steps = int(np.log(largest) / np.log(_BATCH_STEP)) + 2
    return sorted({*np.geomspace(1, largest, steps).round().astype(int).tolist()})


def answer_seconds(
    option: Resolved,
    lengths: Lengths,
    batch: float,
    gamma: int,
    costs: StepCosts | None = None,
    acceptance: PositionAcceptance | None = None,
) -> float:
    """At a steady batch, with the option's own costs and acceptance unless others are given."""
    replica, acceptance = option.deployment, acceptance or option.acceptance
    serial = SerialReplica(
        costs or replica.costs, replica.settings.schedule, replica.work_on(lengths), replica.lazy_draft
    )
    return serial.answer_seconds(batch, gamma, _tokens_per_round(acceptance, gamma) if acceptance else 1.0)


def with_best_lengths(family: Family, lengths: Lengths) -> Resolved | None:
    """None if the draft gains at no batch size."""
    by_gamma = {one.gamma: one for one in family}
    chosen = _best_gammas(by_gamma | {0: family[0]}, lengths)
    if (longest := max(chosen.values())) and family[0].deployment.costs.drafts_at_once:
        # A block is drafted whole, however little of it is verified.
        chosen = _best_gammas(
            {gamma: by_gamma[longest] for gamma in (0, *by_gamma) if gamma <= longest}, lengths
        )
    if not any(chosen.values()):
        return None
    table = DraftLengths.of(chosen, family[0].deployment.max_batch)
    return by_gamma[table.longest].changed(gamma_by_batch=table)


def _best_gammas(options: Mapping[int, Resolved], lengths: Lengths) -> dict[int, int]:
    replica, chosen, last = options[0].deployment, dict[int, int](), None
    sizes = batch_sizes(replica.max_batch)
    logs = {
        gamma: np.log([answer_seconds(one, lengths, size, gamma) for size in sizes])
        for gamma, one in options.items()
    }
    for at, batch in enumerate(sizes):
        # A mean step jumps where it outgrows the CUDA graphs. Real steps vary, so sizes nearby count too.
        reach = min(at, len(sizes) - 1 - at, _NEIGHBOURS if batch >= _VARYING_BATCH else 0)
        seconds = {
            gamma: np.exp(own[at - reach : at + reach + 1].mean()) / (_CLEAR_GAIN if gamma == last else 1)
            for gamma, own in logs.items()
            if batch * (gamma + 1) <= replica.max_step_tokens or not gamma
        }
        chosen[batch] = last = min(seconds, key=seconds.__getitem__)
    return chosen


def by_load(
    varied: Resolved, fixed: Resolved, plain: Resolved, load: Load, top: int, sized: Choice | None
) -> ByLoad:
    """`top` is the most requests that a replica is shown with."""
    table, gamma = varied.deployment.gamma_by_batch, fixed.settings.gamma
    assert table and gamma
    counts = [2**power for power in range(max(1, top - 1).bit_length() + 1)]
    loads = side_by_side(lambda count: at_load(varied, fixed, plain, load, count), counts)
    return ByLoad(gamma_by_batch=table, fixed_gamma=gamma, deployment=sized, loads=loads)


def at_load(varied: Resolved, fixed: Resolved, plain: Resolved, load: Load, concurrency: int) -> AtLoad:
    _, traffic, stride = load.users(concurrency, max(_FEWEST_REQUESTS, _TURNOVERS * concurrency))
    ours, *others = (
        serve(
            one.deployment,
            traffic.within(one.longest_request),
            one.acceptance,
            seed=load.seed,
            stride=stride,
        ).metrics
        for one in (varied, fixed, plain)
    )
    return AtLoad(
        concurrency=concurrency,
        gamma=varied.deployment.gamma_at(ours.peak_batch),
        throughput=ours.output_throughput,
        fixed_throughput=others[0].output_throughput,
        throughput_without_speculation=others[1].output_throughput,
    )
