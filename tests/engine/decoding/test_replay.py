"""The engine and the simulator play the same rounds."""

import numpy as np
import pytest

from specbranch.engine.decoding import round_loop
from specbranch.engine.decoding.batch import Batch
from specbranch.engine.decoding.script import AcceptanceScript
from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.hrad.network import Hrad
from specbranch.engine.measure.recording import record
from specbranch.sim import Costs, Sampling, Settings, simulate
from specbranch.sim.acceptance.alpha_model import AlphaModel, rank_odds
from specbranch.sim.acceptance.passes import Passes
from specbranch.sim.acceptance.request_set import RequestSet
from specbranch.sim.pipeline.simulation import execute
from specbranch.sim.records.totals import cached_tokens
from tests.tiny_models import PROMPT, build, constant, perturbed

CASES = [
    Settings(method="ar"),
    Settings(method="sps", gamma=1),
    Settings(method="sps", gamma=4),
    Settings(method="adaedl", gamma=4, stop_threshold=0.3),
    Settings(method="pearl", gamma=4),
    Settings(method="specbranch", gamma=1, k_max=4, epsilon=0.3),
    Settings(method="specbranch", gamma=5, k_max=6, epsilon=0.25),
    Settings(method="specbranch", gamma=4, k_max=4, epsilon=0.3, hrad=True),
]
HEDGED = Settings(method="hedged", gamma=4, lanes=6, restart=2, epsilon=0.05)
TREE = Settings(method="tree", gamma=4, lanes=3, epsilon=0.02)
LOOKAHEAD = Settings(method="lookahead", window=3, ngram=3, guesses=2)


def requests(sampling=None):
    prompts = [PROMPT, PROMPT[:2], [40, 41, 42]]
    return [Request(prompt, 40, sampling or Sampling(), seed) for seed, prompt in enumerate(prompts)]


def records(run):
    return [(plan, outcome) for plan, outcome, _ in run.rounds]


def knowable(settings, run):
    """The rounds' whole plans and outcomes, as far as a trace can know them.

    It lacks the draft's confidence past a rejection and past the end, which sets the work of those rounds
    for a method that reads it. The scripted test below covers them too.
    """
    found = records(run)
    if settings.schedule.reads_confidence:
        for at, (plan, outcome) in enumerate(found):
            if (
                outcome.rejected and outcome.committed <= plan.trunk
            ) or plan.position + settings.gamma > run.tokens:
                found[at] = (plan.position, plan.signal), outcome
    return found


# Functions reach a worker by name, so these two cannot be closures.
SCRIPT = []


def scripted_signals(target, tokens):
    return [SCRIPT.pop(0)]


def cache_length(host):
    return sum(map(len, host.caches.values()))


@pytest.fixture(scope="module")
def engine(tiny):
    target = build(eos_token_id=13)
    with tiny.engine(target, perturbed(target)) as engine:
        hrad = Hrad(engine.models.target_info.feature_size)
        hrad.classes.bias.data.zero_()
        engine.models.set_hrad(hrad.to_bytes())
        yield engine


@pytest.mark.parametrize("settings", CASES, ids=lambda settings: f"{settings.method} {settings.describe()}")
def test_a_greedy_replay_gives_the_engines_rounds(engine, settings):
    traces = [recording.trace for recording in record(engine.models, requests())]
    replayed = simulate(settings, Costs.unit(5), traces).runs
    decoded = [engine.decode(request, settings).run for request in requests()]
    assert [knowable(settings, run) for run in replayed] == [knowable(settings, run) for run in decoded]
    assert sum(len(run.rounds) for run in decoded) > 15


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(temperature=1)], ids=Sampling.describe)
@pytest.mark.parametrize(
    "settings", [*CASES, HEDGED], ids=lambda settings: f"{settings.method} {settings.describe()}"
)
def test_where_a_script_says_what_the_draft_shows_every_plan_is_the_same(
    engine, settings, sampling, monkeypatch
):
    monkeypatch.setattr(
        engine.models, "target_info", engine.models.target_info._replace(end_tokens=frozenset())
    )
    model = AlphaModel(alpha=0.7, hrad_confusion=((0.3, 0.4, 0.3),) * 3)
    trace = model.draw(119, settings.gamma or 1, np.random.default_rng(0), len(PROMPT))
    request_set = RequestSet([trace], 1, 0, odds=rank_odds(model))
    request_set._plain = request_set._plain._replace(stand_in=np.arange(len(trace)))  # as the script does
    decoding = Sequence(
        engine.models,
        Request(PROMPT, 120, sampling, 0),
        settings.schedule,
        rank_odds(model),
        AcceptanceScript(trace, 64),
    )
    Batch.of(decoding).run_to_end()
    assert records(decoding.run) == records(execute(settings, Costs.unit(5), request_set, "simpy").runs[0])


def test_a_sampled_replay_does_too_for_the_parallel_methods(engine):
    sampled = requests(Sampling(temperature=0.8, top_p=0.95))
    traces = [recording.trace for recording in record(engine.models, sampled)]
    for settings in CASES[4:]:
        replayed = simulate(settings, Costs.unit(5), traces).runs
        assert [knowable(settings, run) for run in replayed] == [
            knowable(settings, engine.decode(one, settings).run) for one in sampled
        ]


def test_a_replay_follows_the_engine_past_the_drafts_context(tiny):
    target = build()
    with tiny.engine(target, perturbed(build(context=24))) as engine:
        request = requests()[0]
        trace = record(engine.models, [request])[0].trace
        for settings in CASES[:-1]:
            (replayed,) = simulate(settings, Costs.unit(5), [trace]).runs
            assert knowable(settings, replayed) == knowable(settings, engine.decode(request, settings).run)


def test_specbranch_with_pearls_signals_is_pearl_round_for_round(tiny, monkeypatch):
    target = build()
    with tiny.engine(target, perturbed(target)) as engine:
        request = requests()[0]
        pearl = engine.decode(request, Settings(method="pearl", gamma=4))
        SCRIPT[:] = [0] + [2 if outcome.hit else 0 for _, outcome, _ in pearl.run.rounds]
        monkeypatch.setattr(round_loop, "signals", scripted_signals)
        specbranch = engine.decode(
            request, Settings(method="specbranch", gamma=4, k_max=1, epsilon=0.5, hrad=True)
        )

    def work(run):
        return [(plan._replace(signal=1), outcome) for plan, outcome, _ in run.rounds]

    assert work(specbranch.run) == work(pearl.run)
    assert {outcome.hit for _, outcome, _ in pearl.run.rounds} == {True, False}


def test_hedged_replays_exactly_where_nothing_past_a_rejection_matters(tiny):
    """A draft whose confidence never changes shows the same past a rejection as the trace does."""
    settings = Settings(method="hedged", gamma=5, lanes=4, restart=2, epsilon=0.15)
    request = Request([0], 200, Sampling(temperature=1), 0)
    with tiny.engine(constant([0.3, 0.3, 0.2, 0.2]), constant([0.6, 0.2, 0.15, 0.05])) as engine:
        traces = [record(engine.models, [request])[0].trace]
        decoded = engine.decode(request, settings, odds=rank_odds(traces)).run
    (replayed,) = simulate(settings, Costs.unit(5), traces).runs
    assert [round_[:2] for round_ in replayed.rounds] == [round_[:2] for round_ in decoded.rounds]
    early = {outcome.hit for plan, outcome, _ in decoded.rounds if outcome.committed <= plan.trunk}
    assert early == {True, False}
    assert {plan.trunk for plan, _, _ in decoded.rounds} == {2, 3}


def test_lookaheads_recorded_passes_replay_as_they_ran(engine):
    request = requests()[0]
    decoded = engine.decode(request, LOOKAHEAD).run
    trace = record(engine.models, [request])[0].trace
    trace = trace.model_copy(update={"lookahead": Passes.of(decoded, LOOKAHEAD.lookahead_shape)})
    for tokens in (len(trace), 7):
        (replayed,) = simulate(LOOKAHEAD, Costs.unit(5), [trace.first(tokens)]).runs
        again = engine.decode(request._replace(max_new_tokens=tokens), LOOKAHEAD).run
        assert [round_[:2] for round_ in replayed.rounds] == [round_[:2] for round_ in again.rounds]


@pytest.mark.parametrize(
    "settings", [*CASES[2:], HEDGED, LOOKAHEAD, TREE], ids=lambda settings: settings.method
)
def test_the_caches_hold_what_the_metrics_say(engine, settings):
    """Lanes add their own tokens to the draft's cache, and no copy of the prefix."""
    models, held = engine.models, []

    class Watched(Batch):
        def after_step(self, advanced):
            held[:] = (call.value for call in models.call_both(cache_length))

    for tokens in range(2, 12):
        sequence = Sequence(
            models, Request(PROMPT, tokens, Sampling(), 0), settings.schedule, rank_odds(AlphaModel())
        )
        Watched.of(sequence).run_to_end()
        counted = 1 if settings is LOOKAHEAD else 2  # it leaves the draft as it was
        assert tuple(held[:counted]) == cached_tokens(sequence.run.rounds[-1].plan, len(PROMPT))[:counted]
