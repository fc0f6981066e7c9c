import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from specbranch.sim import AlphaModel, Costs, Footprint, LatencyTable, Settings, Trace, simulate
from specbranch.sim.acceptance.odds import geometric_odds
from specbranch.sim.methods import Tree
from specbranch.sim.methods.lanes import band_of
from specbranch.sim.methods.levels import CHANCE, CONFIDENCE, PARENT, RANK, empty_tree, grow_level
from specbranch.sim.records.rounds import Outcome
from specbranch.sim.serving import Deployment, PassCost, PositionAcceptance, StepCosts, TrafficShape, serve
from specbranch.sim.serving.trees import tree_tokens

ODDS = geometric_odds(0.46).tolist()
BY_WIDTH = LatencyTable(contexts=[1], sizes=[1, 11], alone=[[1, 2]], side_by_side=[[1, 2]])
FOOTPRINT = Footprint(kv_bytes_per_token=1, busy_watts=2, idle_watts=1)
COSTS = Costs(
    target=BY_WIDTH, draft=BY_WIDTH, resample=0.25, target_footprint=FOOTPRINT, draft_footprint=FOOTPRINT
)
STEP_COSTS = StepCosts(PassCost(0.01, per_token=1e-4), PassCost(0.001, per_token=1e-5))


def tree(gamma, lanes, epsilon=0.0, **others):
    return Settings(method="tree", gamma=gamma, lanes=lanes, epsilon=epsilon, **others)


def trace(*ranks, confidence=0.55):
    count = len(ranks) + 1
    return [Trace(prompt_tokens=10, rank=[0, *ranks], confidence=[confidence] * count, entropy=[1.0] * count)]


@pytest.mark.parametrize("executor", ["simpy", "compiled"])
@pytest.mark.parametrize(("alpha", "gamma"), [(0.7, 5), (0.0, 3), (1.0, 4), (0.02, 256)])
def test_with_one_lane_it_is_plain_speculation_round_for_round(executor, alpha, gamma):
    ours, plain = (
        simulate(one, COSTS, AlphaModel(alpha=alpha), 200, executor=executor)
        for one in (tree(gamma, 1), Settings(method="sps", gamma=gamma))
    )
    assert (ours.runs, ours.metrics) == (plain.runs, plain.metrics)


@given(
    confidences=st.lists(st.floats(0.4, 1), min_size=1, max_size=6),
    lanes=st.integers(6, 12),
    epsilon=st.sampled_from([0, 0.01, 0.1]),
)
def test_a_level_keeps_its_likeliest_nodes_above_epsilon(confidences, lanes, epsilon):
    schedule = tree(2, lanes, epsilon).schedule
    nodes, end = empty_tree(schedule), 1 + len(confidences)
    nodes[CHANCE][1:end] = [0.5**at for at in range(1, end)]
    nodes[CONFIDENCE][1:end] = confidences
    grown = grow_level(schedule, ODDS, nodes, 2, 1, end)
    everything = [
        nodes[CHANCE][parent] * odds
        for parent in range(1, end)
        for odds in ODDS[band_of(confidences[parent - 1])]
    ]
    assert (
        nodes[CHANCE][end:grown] == sorted((one for one in everything if one > epsilon), reverse=True)[:lanes]
    )


@given(confidences=st.lists(st.floats(0.001, 1), min_size=4, max_size=4), lanes=st.integers(4, 9))
def test_a_node_that_keeps_any_child_keeps_its_own_sample(confidences, lanes):
    schedule = tree(2, lanes, 0.06).schedule  # above the chance of rank 0 at the lowest confidence
    nodes = empty_tree(schedule)
    nodes[CHANCE][1:5], nodes[CONFIDENCE][1:5] = [1.0] * 4, confidences
    children = range(5, grow_level(schedule, ODDS, nodes, 2, 1, 5))
    assert children
    for parent in range(1, 5):
        ranks = [nodes[RANK][one] for one in children if nodes[PARENT][one] == parent]
        assert ranks == list(range(len(ranks)))


@pytest.mark.parametrize("lanes", [1, 2, 5])
def test_one_level_catches_the_ranks_that_it_covers(lanes):
    model = AlphaModel(alpha=0.6, tree_runner_up=0.3)
    found = simulate(tree(1, lanes), Costs.unit(5), model, 200_000, executor="compiled").metrics
    assert found.tokens_per_round == pytest.approx(2 - 0.4 * 0.7 ** (lanes - 1), rel=0.005)
    assert found.alpha == pytest.approx(0.6, abs=0.005)


def test_a_walk_through_a_sibling_is_counted_priced_and_held_in_the_caches():
    # At this confidence the second level is both children of the own sample, and one of its sibling.
    found = simulate(tree(2, 3), COSTS, trace(1, 0, 0), odds=ODDS)
    ((plan, outcome, times),) = found.runs[0].rounds
    assert (plan.trunk, plan.alone_steps, plan.side_tokens, plan.side_reads) == (2, 2, 4, 2)
    assert outcome == Outcome(accepted=1, committed=3, rejected=False, hit=False, siblings=1)
    assert (times.alone.duration, times.target.duration) == pytest.approx((1 + 1.2, 1.6))
    assert times.whole.duration == pytest.approx(2.2 + 1.6 + 0.25)
    assert found.metrics.peak_kv_bytes == (11 + 6) + (11 + 3)
    assert found.metrics.rollback_rate == pytest.approx(1 - 2 / 6)


def test_pruning_drops_the_least_likely_nodes_and_nothing_counts_past_the_end():
    pruned = simulate(tree(2, 3, verified_tokens=3), COSTS, trace(1, 0, 0), odds=ODDS).runs[0].rounds[0]
    assert (pruned.plan.trunk, pruned.plan.side_tokens, pruned.plan.side_reads) == (2, 0, 2)
    assert pruned.outcome == Outcome(0, 1, True, False, 0)
    (last,) = simulate(tree(2, 3), COSTS, trace(1), odds=ODDS).runs[0].rounds
    assert last.outcome == Outcome(0, 1, False, False, 1)


def test_a_level_without_a_node_ends_the_drafting():
    first = simulate(tree(8, 4, 0.2), COSTS, trace(0, 0, 0, 0), odds=ODDS).runs[0].rounds[0]
    assert (first.plan.trunk, first.plan.alone_steps, first.outcome.committed) == (2, 3, 3)


def served(settings, users=8):
    traffic = TrafficShape(max_concurrency=users, input_tokens=50, output_tokens=300).draw(4 * users, 0)
    server = Deployment(settings=settings, costs=STEP_COSTS, kv_cache_tokens=2**20)
    return serve(server, traffic, PositionAcceptance.of_alpha(0.7)).metrics


def test_in_a_batch_one_lane_is_plain_speculation_and_width_pays_only_at_a_low_load():
    chain = Settings(method="sps", gamma=4)
    assert served(tree(4, 1)).output_throughput == served(chain).output_throughput
    gains = [served(tree(4, 6), n).output_throughput / served(chain, n).output_throughput for n in (1, 64)]
    assert gains[0] > 1.1 and gains[1] < 0.6


def test_the_two_simulators_give_a_tree_the_same_tokens_a_round():
    alone = simulate(tree(5, 4), Costs.unit(5), AlphaModel(alpha=0.7), 200_000, executor="compiled")
    batched = tree_tokens(tree(5, 4), PositionAcceptance(alphas=(0.7,)))
    assert batched == pytest.approx(alone.metrics.tokens_per_round, rel=0.02)


def test_the_odds_of_lower_ranks_are_those_that_the_benchmark_fitted():
    fitted = json.loads((Path(__file__).parents[3] / "benchmarks" / "tree_odds.json").read_text())
    ours = [AlphaModel(alpha=alpha).for_trees().runner_up for alpha in (0.6, 0.9)]
    assert ours == pytest.approx(fitted["factor"] * np.array([0.6, 0.9]) ** fitted["power"])


def test_a_rule_of_ones_own_shapes_the_tree_alike_on_both_executors():
    class OnlyAtTheRoot(Tree):
        def level_width(self, depth):
            return 2 * self.lanes if depth == 1 else self.lanes

        def node_score(self, chance, depth, rank):
            return chance if depth == 1 or rank == 0 else 0.0

    settings = Settings(method=OnlyAtTheRoot, gamma=3, lanes=2, epsilon=0)
    runs = [simulate(settings, COSTS, AlphaModel(), 300, executor=one).runs for one in ("simpy", "compiled")]
    assert runs[0] == runs[1]
    assert {1 + plan.trunk + plan.side_tokens for plan, *_ in runs[0][0].rounds} == {9}
    assert settings.schedule.widest_pass == 9
