import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specbranch.sim import (
    ABLATIONS,
    METHODS,
    AlphaModel,
    Choices,
    Costs,
    Footprint,
    LatencyTable,
    Settings,
    simulate,
)
from specbranch.sim.acceptance.passes import Passes
from specbranch.sim.acceptance.recorded import UNLIMITED
from specbranch.sim.acceptance.request_set import RequestSet
from specbranch.sim.methods.lookahead import LookaheadShape
from specbranch.sim.pipeline import counting
from specbranch.sim.pipeline.cost_arrays import CostArrays
from specbranch.sim.pipeline.search import search, search_each
from specbranch.sim.pipeline.simulation import execute, execute_each
from specbranch.sim.records.totals import totals_of

SHAPE = LookaheadShape(window=3, ngram=3, guesses=2)
FOOTPRINT = Footprint(kv_bytes_per_token=7, busy_watts=5, idle_watts=1)


@st.composite
def some_settings(draw):
    method, gamma = draw(st.sampled_from([*METHODS, *ABLATIONS])), draw(st.integers(1, 9))
    choices = Choices(
        gamma=gamma,
        k_max=draw(st.integers(1, 32)),
        epsilon=draw(st.floats(0, 1)),
        hrad=draw(st.booleans()),
        stop_threshold=draw(st.floats(0, 1)),
        lanes=draw(st.integers(1, 32)),
        restart=draw(st.integers(0, gamma - 1)),
        **SHAPE._asdict(),
    )
    return Settings(method=method, **choices.for_method(method))


def tables():
    cells = st.lists(st.lists(st.floats(0.1, 9), min_size=3, max_size=3), min_size=2, max_size=2)
    return st.builds(
        LatencyTable, contexts=st.just([5, 40]), sizes=st.just([1, 2, 6]), alone=cells, side_by_side=cells
    )


UNIT_COSTS = st.builds(Costs.unit, st.floats(0.5, 20), st.floats(0, 2), st.booleans())
MEASURED_COSTS = st.builds(
    Costs,
    target=tables(),
    draft=tables(),
    **dict.fromkeys(
        ["handoff", "hrad", "rollback", "accept_test", "resample"], st.sampled_from([0.0, 0.03, 0.4])
    ),
    take_turns=st.booleans(),
    **dict.fromkeys(["target_footprint", "draft_footprint"], st.just(FOOTPRINT)),
)


@st.composite
def some_acceptance(draw):
    model = AlphaModel(alpha=draw(st.floats(0, 1)))
    if draw(st.booleans()):
        return model
    rng, traces = np.random.default_rng(draw(st.integers(0, 99))), []
    for tokens in [draw(st.integers(1, 60)), *draw(st.lists(st.integers(0, 30), max_size=3))]:
        passes = Passes(shape=SHAPE, tokens=tokens + 1, passes=[(2, 5, count % 3) for count in range(tokens)])
        changes = {"room": draw(st.sampled_from([UNLIMITED, 12, 0])), "lookahead": passes}
        traces.append(model.draw(tokens, 4, rng, draw(st.integers(0, 50))).model_copy(update=changes))
    return traces[::-1]


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    some_settings(),
    UNIT_COSTS | MEASURED_COSTS,
    some_acceptance(),
    st.integers(1, 60),
    st.integers(0, 2**64 - 1),
)
def test_both_executors_give_equal_round_records(chosen, costs, acceptance, tokens, seed):
    simpy, compiled = (
        simulate(chosen, costs, acceptance, tokens, seed, executor=name) for name in ("simpy", "compiled")
    )
    if costs.target_footprint is None:
        assert compiled.runs == simpy.runs
    for ours, theirs in zip(compiled.runs, simpy.runs, strict=True):
        assert ours.prompt_tokens == theirs.prompt_tokens
        assert [round_[:2] for round_ in ours.rounds] == [round_[:2] for round_ in theirs.rounds]
        # Where the models slow each other, the two sum the same times in another order.
        np.testing.assert_allclose(
            *([round_.times for round_ in run.rounds] for run in (ours, theirs)), 1e-12
        )
    assert dict(compiled.metrics) == pytest.approx(dict(simpy.metrics))
    np.testing.assert_allclose(compiled.pace(), simpy.pace(), 1e-9)
    # Its totals come from the counts of shapes, and its runs from timing each round in turn.
    for other in (simpy.totals, totals_of(compiled.runs, costs.seconds.kv_bytes)):
        assert compiled.totals == pytest.approx(other, rel=1e-11)
    assert compiled.ar_durations == pytest.approx(simpy.ar_durations, rel=1e-12)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(some_settings(), st.lists(UNIT_COSTS | MEASURED_COSTS, min_size=2, max_size=4), some_acceptance())
def test_one_play_priced_at_several_costs_equals_simpy_at_each(chosen, costs, acceptance):
    request_set = RequestSet(acceptance, 200, 1)
    with mock.patch.object(counting, "count_rounds", wraps=counting.count_rounds) as plays:
        priced = execute_each([chosen] * len(costs), list(map(CostArrays.of, costs)), request_set)
    assert plays.call_count == 1
    for one, own_costs in zip(priced, costs, strict=True):
        simpy = execute(chosen, own_costs, request_set, "simpy")
        assert one.totals == pytest.approx(simpy.totals, rel=1e-10)
        assert one.speedup == pytest.approx(simpy.speedup, rel=1e-10)


def test_rounds_of_one_shape_are_counted_together_unless_their_context_matters():
    chosen = Settings(method="sps", gamma=3)
    columns = RequestSet(AlphaModel(alpha=1), 400, 0).of(chosen)

    def counts(by_context):
        return counting.count_rounds(chosen.schedule, columns, by_context).shapes[:, -1].tolist()

    assert counts(False) == [1, 99]  # after the first round, the draft has a bonus token to read
    assert counts(True) == [1] * 100


@pytest.mark.parametrize("method", ["sps", "adaedl", "specbranch", "hedged", "tree"])
def test_a_search_at_several_costs_finds_what_each_would_alone_and_plays_nothing_twice(method):
    costs = [Costs.unit(1.5), Costs.unit(6, 0.5), Costs.unit(7, shared_device=True), Costs.unit(30)]
    request_set = RequestSet(AlphaModel(alpha=0.7), 500, 0)
    with mock.patch.object(counting, "count_rounds", wraps=counting.count_rounds) as plays:
        alone = [search(method, Choices(), one, request_set) for one in costs]
        wanted = {tuple(vars(call.args[0]).items()) for call in plays.call_args_list}
        assert plays.call_count > len(wanted)
        plays.reset_mock()
        assert search_each(method, Choices(), list(map(CostArrays.of, costs)), request_set) == alone
    assert plays.call_count == len(wanted)
    assert len(set(alone)) > 1


def test_code_on_disk_is_reused_until_any_of_its_files_changes(tmp_path):
    (tmp_path / "rules").mkdir()  # a subfolder counts too
    (tmp_path / "entry.py").write_text(
        "from pathlib import Path\nfrom rules.rule import answer\n"
        "from specbranch.sim.support.jit import compile_cached\n"
        "def entry(): return answer()\n"
        "kernel = compile_cached(entry, Path(__file__).parent)\n"
    )
    script = "from entry import kernel; print(kernel(), len(kernel.stats.cache_hits))"

    def answer_and_hits(answer):
        (tmp_path / "rules" / "rule.py").write_text(f"def answer(): return {answer}\n")
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path, text=True).split()

    assert [answer_and_hits(answer) for answer in (1, 1, 2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
