"""Costs that step with padding, and those that only sampled rounds pay."""

import pytest

from specbranch.sim import AlphaModel, Costs, LatencyTable, Settings, Trace, simulate
from specbranch.sim.costs.padding import padded_width
from specbranch.sim.costs.rounds import ar_duration
from specbranch.sim.costs.steps import PassCost, pass_time
from specbranch.sim.costs.timed_steps import Pass, fit_passes

# 1 ms, and 1 µs for each slot of the span.
TIMES = [[1.512], [3.048]]
STEPPED = LatencyTable(contexts=[481, 2017], sizes=[1], alone=TIMES, side_by_side=TIMES, min_span=512)


@pytest.mark.parametrize(
    ("context", "span"),
    [(2, 512), (481, 512), (482, 1024), (993, 1024), (994, 2048), (2018, 4096), (9000, 16384)],
)
def test_a_stored_table_with_spans_keeps_its_steps(context, span):
    assert STEPPED.latency(1, context).alone == pytest.approx(1 + span / 1000)


def test_a_pass_is_padded_to_the_next_graph_and_a_wider_one_is_cut():
    assert [padded_width(tokens) for tokens in (1, 3, 33, 512, 513, 1100)] == [1, 4, 64, 512, 640, 1152]


def test_past_its_widest_cell_a_padded_table_costs_what_the_next_graph_does():
    table = LatencyTable(contexts=[9], sizes=[8, 16], alone=[[8, 16]], side_by_side=[[8, 16]], padded=True)
    assert [table.latency(size, 9).alone for size in (12, 17, 32, 33)] == [12, 32, 32, 64]


def test_a_padded_batch_pays_for_its_graphs_rows_and_a_fit_finds_that():
    true = PassCost(5.0, 0.02, 3.0, padded=1.0)
    plain = true._replace(padded=0.0)
    assert pass_time(true, 193, 0, 0) == pass_time(plain, 256, 0, 0) > pass_time(plain, 193, 0, 0)
    assert pass_time(true, 1024, 0, 0) == pytest.approx(2 * pass_time(true, 512, 0, 0))
    passes = [Pass(1, 1), Pass(0, 1, 130), *(Pass(33, width) for width in (1, 2, 3, 4, 6, 8))]
    fitted, _ = fit_passes({one: pass_time(true, one.tokens, 0, 0) for one in passes}, 100, padded=True)
    assert pass_time(fitted, 400, 0, 0) == pytest.approx(pass_time(true, 400, 0, 0), rel=0.01)


@pytest.mark.parametrize("min_span", [0, 512])
def test_ar_takes_the_sum_of_its_passes(min_span):
    table = STEPPED.model_copy(update={"min_span": min_span})
    passes = sum(table.latency(1, context).alone for context in range(401, 2401))
    assert ar_duration(Costs(target=table, draft=table).seconds, 400, 2000) == pytest.approx(passes)


@pytest.mark.parametrize("executor", ["simpy", "compiled"])
def test_both_executors_step(executor):
    trace = Trace(prompt_tokens=479, rank=[0] * 5, confidence=[1] * 5, entropy=[0] * 5)
    (run,) = simulate(
        Settings(method="ar"), Costs(target=STEPPED, draft=STEPPED), [trace], executor=executor
    ).runs
    assert [one.times.whole.duration for one in run.rounds] == pytest.approx([1.512, 1.512, 2.024, 2.024])


@pytest.mark.parametrize("executor", ["simpy", "compiled"])
@pytest.mark.parametrize("method", ["sps", "pearl"])
def test_sampled_rounds_pay_for_each_test_and_each_rejection(method, executor):
    greedy, settings = Costs.unit(5), Settings(method=method, gamma=3)
    sampled = greedy.model_copy(update={"accept_test": 0.25, "resample": 2.0})
    fast, slow = (
        simulate(settings, costs, AlphaModel(), 300, executor=executor) for costs in (greedy, sampled)
    )
    rounds = fast.runs[0].rounds
    branch_points = sum(
        method == "pearl" and outcome.committed == plan.trunk + 1 for plan, outcome, _ in rounds
    )
    extra = 2.0 * fast.totals.rejections + 0.25 * branch_points
    assert slow.totals.duration - fast.totals.duration == pytest.approx(extra) != 0
