"""A prediction for a target and a GPU, for someone who is new to speculation."""

from typing import NamedTuple

from ...sim.costs.model_catalog import short_name
from ...sim.support.numbers import counted, rounded
from ..prediction.answer import GpuPrediction, GpuResult
from ..prediction.ranking import BREAK_EVEN, WORTHWHILE
from ..scenario.drafters import DRAFTER_NAMES
from .gpu_verdict import engine_name, is_sure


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
        f"{leader.speedup_high:.2f}×."
    )
    how = f"{_draft(leader)} guess {counted(leader.gamma or 0, 'token')} at a time."
    if leader.speedup_per_device < BREAK_EVEN:
        how = f"Leave speculation off. The best that we found is to let {how}"
    else:
        how = f"In {engine}, let {how}" if leader.deployable else f"Let {how} {engine} does not run that."
    return PlainAnswer(_headline(leader), gain, how, _basis(leader), _next_step(leader))


def _headline(leader: GpuResult) -> str:
    gain, speed = leader.speedup_per_device, f"about {leader.speedup:.1f}× as fast"
    if leader.draft_gpus:
        speed = f"about {gain:.1f}× as fast for each GPU"
    if gain >= WORTHWHILE:
        return f"{'Yes' if is_sure(leader) else 'Probably'}: speculation should make it {speed}."
    if gain >= BREAK_EVEN:
        return f"Hardly: speculation would gain about {gain - 1:.0%} at this load."
    answer = "Probably not" if leader.speedup_high >= WORTHWHILE else "No"
    return f"{answer}: speculation gains nothing at this load."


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
    source = "only typical of such drafts" if leader.acceptance_is_typical else leader.acceptance_source
    caveat = " Prompts of another kind may give fewer." if leader.acceptance_kind == "published" else ""
    return (
        "A simulation, and no run of your server. Its costs are fitted to public GPU benchmarks. Each pass "
        f"of the target is taken to give {leader.tokens_per_round:.1f} tokens (acceptance: {source}).{caveat}"
    )


def _next_step(leader: GpuResult) -> str:
    needed = leader.break_even_length
    if needed is None or needed > (leader.gamma or 0) + 1:
        return "No acceptance would make this draft pay here. Try fewer requests at once, or more GPUs."
    return (
        f"Your own prompts decide. It pays above {needed:.1f} tokens a pass, which the server's log will "
        "show. Try it, and give that log to the Capacity page."
    )
