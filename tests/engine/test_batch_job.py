"""When a batch job ends: all requests come at once, the batch drains, and a few long answers come last.

No clock is read. The passes that the engine makes are priced by the costs that the simulator gets.
"""

from statistics import fmean
from typing import NamedTuple

import numpy as np
import pytest

from specbranch.engine.runners.base import Runner
from specbranch.sim import Settings
from specbranch.sim.costs.steps import pass_time
from specbranch.sim.serving import (
    Deployment,
    PassCost,
    PositionAcceptance,
    StepCosts,
    Traffic,
    TrafficShape,
    serve,
)
from specbranch.sim.serving.position_acceptance import Rates
from tests.tiny_models import build, perturbed

TOLERANCE = 0.08
GAMMA = 4
CONTEXT = 1024  # the target's. The draft's is longer, which tells their passes apart
LIMITS = {"max_batch": 16, "max_step_tokens": 128, "kv_cache_tokens": 16_384}
# Twice the batch, so that equal answers would keep it full to the end.
JOB = TrafficShape(input_tokens=24, output_tokens=100, output_spread=1).draw(32)
# Arithmetic bounds a full batch and the weights a drained one, so the best draft length changes on the way.
COSTS = StepCosts(
    target=PassCost(20e-3, per_token=1.5e-3, per_cached=3e-6, per_pair=1e-6, per_request=1e-4),
    draft=PassCost(2e-3, per_token=2e-4, per_cached=5e-7, per_pair=2e-7, per_request=2e-5),
    per_output=1e-4,
    draft_rereads=False,
    prefills_beside=True,
)
WAYS = {
    "off": (Settings(method="ar"), None),
    "fixed": (Settings(method="sps", gamma=GAMMA), None),
    "by batch": (Settings(method="sps", gamma=GAMMA), f"1-4:{GAMMA},5-10:2,11-:0"),
}


class Played(NamedTuple):
    seconds: float
    rounds: list


def price(is_target, feeds):
    """Before the pass, while the caches hold only what came earlier."""
    tokens, cached = np.array([(len(feed.tokens), len(feed.cache)) for feed in feeds]).T
    # A request's first token reads its cache, and the others attend to what it has read.
    pairs = (tokens - 1) @ (cached + tokens / 2)
    cost = COSTS.target if is_target else COSTS.draft
    logits = COSTS.per_output * sum(feed.outputs for feed in feeds) if is_target else 0.0
    return pass_time(cost, tokens.sum(), cached.sum(), pairs, len(feeds)) + logits


def play(engine, way, seed):
    (settings, lengths), forward, prices = WAYS[way], Runner.forward, []

    def watch(runner, feeds, *arguments):
        prices.append(price(runner.context_limit == CONTEXT, feeds))
        return forward(runner, feeds, *arguments)

    rng = np.random.default_rng(seed)
    prompts = [rng.integers(64, size=size).tolist() for size in JOB.input_tokens]
    options = LIMITS | {"gamma_by_batch": lengths} | ({"gamma": GAMMA} if settings.gamma else {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Runner, "forward", watch)
        results = engine.generate_many(prompts, settings.method, JOB.output_tokens.tolist(), **options)
    assert [len(one.token_ids) for one in results] == JOB.output_tokens.tolist()
    # An answer's end cuts its last round short, which says nothing of the draft.
    return Played(sum(prices), [round_ for one in results for round_ in one.run.rounds[:-1]])


def simulate(way, traffic, acceptance):
    """The mean over its draws. Our engine's draft rests while it is off."""
    settings, lengths = WAYS[way]
    deployment = Deployment(settings=settings, costs=COSTS, gamma_by_batch=lengths, lazy_draft=True, **LIMITS)
    return fmean(serve(deployment, traffic, acceptance, seed=seed).duration_s for seed in range(32))


@pytest.fixture(scope="module")
def engine(tiny):
    with tiny.engine(build(context=CONTEXT), perturbed(build(context=2 * CONTEXT), noise=0.006)) as engine:
        yield engine


@pytest.fixture(scope="module")
def seconds(engine):
    return {way: play(engine, way, seed=0).seconds for way in WAYS}


@pytest.fixture(scope="module")
def acceptance(engine):
    """By position, as a server reports it, from other prompts than the job's."""
    accepted = np.array([one.outcome.accepted for one in play(engine, "fixed", seed=1).rounds])
    rates = tuple((accepted > position).mean() for position in range(GAMMA))
    return PositionAcceptance.of_rates([Rates(rates)], spread=0)  # random prompts are all alike


@pytest.mark.parametrize("way", WAYS)
def test_the_simulated_job_ends_when_the_engines_does(seconds, acceptance, way):
    assert simulate(way, JOB, acceptance) == pytest.approx(seconds[way], rel=TOLERANCE)


@pytest.mark.parametrize("way", WAYS)
def test_equal_answers_of_the_same_mean_end_too_soon(seconds, acceptance, way):
    equal = Traffic(JOB.arrivals, JOB.input_tokens, np.full(len(JOB), round(JOB.output_tokens.mean())))
    assert simulate(way, equal, acceptance) < (1 - TOLERANCE) * seconds[way]


@pytest.mark.parametrize("way", ["off", "fixed"])
def test_no_single_draft_length_passes_for_those_by_batch(seconds, acceptance, way):
    assert simulate(way, JOB, acceptance) > (1 + TOLERANCE) * seconds["by batch"]


@pytest.mark.parametrize("way", ["fixed", "by batch"])
def test_a_poorer_draft_ends_too_late(seconds, acceptance, way):
    assert simulate(way, JOB, acceptance.scaled(0.7)) > (1 + TOLERANCE) * seconds[way]
