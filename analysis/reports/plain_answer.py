"""A prediction for a target and a GPU, for someone who is new to speculation."""

from typing import NamedTuple

from ...sim.costs.model_catalog import short_name
from ...sim.support.numbers import counted, rounded
from ..prediction.answer import GpuPrediction, GpuResult
from ..prediction.ranking import ON_EQUAL_HARDWARE, WORTHWHILE
from ..scenario.drafters import DRAFTER_NAMES
from .gpu_verdict import (
    chance_in_words,
    conditions,
    engine_name,
    hangs_on_acceptance,
    lacks_head,
    reachable_break_even,
    tried_only_look_up,
)


class PlainAnswer(NamedTuple):
    headline: str
    gain: str
    how: str
    basis: str
    next_step: str


def plain_answer(prediction: GpuPrediction) -> PlainAnswer:
    """The prediction must have `ar`, and a method with a draft."""
    leader, plain = prediction.leader, next(one for one in prediction.results if one.method == "ar")
    assert leader
    engine, has_one = engine_name(prediction), prediction.concurrency == 1
    speeds = (f"{rounded(one.tokens_per_second, 2)}" for one in (leader, plain))
    gain = (
        f"On {prediction.tp} × {prediction.gpu}, {short_name(prediction.target)} would write about "
        f"{' tokens a second, against '.join(speeds)} with no speculation"
        f"{'' if has_one else f', for all {prediction.concurrency:,} requests together'}. "
        f"9 times in 10, the speedup should lie between {leader.speedup_low:.2f}× and "
        f"{leader.speedup_high:.2f}×. The chance that it pays is "
        f"{chance_in_words(leader.chance_it_pays or 0)}."
    )
    how = f"{_draft(leader)} guess {counted(leader.gamma or 0, 'token')} at a time."
    if leader.schedule.grows_tree:
        how = f"{_draft(leader)} guess a tree of tokens, {leader.gamma} deep and {leader.lanes} wide."
    if not leader.is_advised:
        how = f"Start without it. The best that we found is to let {how}"
    else:
        how = f"In {engine}, let {how}" if leader.deployable else f"Let {how} {engine} does not run that."
    how = " ".join([how, *conditions(prediction)])
    return PlainAnswer(_headline(prediction, leader), gain, how, _basis(leader), _next_step(leader))


def _headline(prediction: GpuPrediction, leader: GpuResult) -> str:
    gain, what = leader.speedup_per_device, "look-up" if tried_only_look_up(prediction) else "speculation"
    digits = 1 if gain >= WORTHWHILE else 2
    speed = f"about {gain:.{digits}f}× as fast{f' {ON_EQUAL_HARDWARE}' if leader.draft_gpus else ''}"
    head = ", once it has a head" if lacks_head(prediction) else ""
    return {
        "yes": f"Yes{head}: {what} should make it {speed}.",
        "barely": f"Hardly: {what} would gain about {gain - 1:.0%} at this load.",
        "probably": f"It depends: {what} would probably make it {speed}{head}, but could slow it down.",
        "probably not": f"It depends, but {what} probably gains nothing at this load.",
        "no": f"No: {what} gains nothing at this load.",
    }[leader.answer]


def _draft(leader: GpuResult) -> str:
    assert leader.draft and leader.drafter
    kind = DRAFTER_NAMES[leader.drafter]
    if leader.draft in DRAFTER_NAMES:
        return kind
    return (
        f"the small model {short_name(leader.draft)}"
        if leader.drafter == "model"
        else f"{kind} ({leader.draft})"
    )


def _basis(leader: GpuResult) -> str:
    low, high = (f"{one:.1f}" for one in (leader.tokens_per_round_low, leader.tokens_per_round_high))
    return (
        "A simulation, and no run of your server. Its costs are fitted to public GPU benchmarks. Each pass "
        f"of the target should give {low if low == high else f'{low} to {high}'} tokens (acceptance: "
        f"{leader.acceptance_source})."
    )


def _next_step(leader: GpuResult) -> str:
    if not (needed := reachable_break_even(leader)):
        return "No acceptance would make this draft pay here. Try fewer requests at once, or more GPUs."
    pays = f"It pays above {needed:.1f} tokens a pass, which the server's log will show."
    if leader.answer.startswith("probably") and not hangs_on_acceptance(leader):
        return f"{pays} But your server's overheads decide, so benchmark it with the draft and without."
    return f"{pays} Serve 50 real requests with this draft, and give that log to the Capacity page."
