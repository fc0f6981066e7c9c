import pytest

from specbranch.analysis.scenario.catalogs import load_architecture, load_gpus
from specbranch.sim import Costs, LatencyTable
from specbranch.sim.costs import roofline
from specbranch.sim.costs.constants import shipped_fit
from specbranch.sim.costs.placement import Placement, memory
from specbranch.sim.costs.profiled_steps import profiled_costs
from specbranch.sim.costs.steps import pass_time


def pass_cost(model, gpu, tp):
    return roofline.step_costs(
        Placement(load_architecture(model), tp), shipped_fit().platform(load_gpus()[gpu])
    ).target


def test_a_mixture_reads_more_experts_as_its_batch_grows_and_fewer_for_one_requests_tokens():
    cost = pass_cost("Qwen3-30B-A3B", "H100", 1)
    one, verified, batch = (
        pass_time(cost, tokens, 0, 0, requests) for tokens, requests in ((1, 1), (16, 1), (16, 16))
    )
    assert 1.3 * one < verified < batch


def test_a_sliding_layer_stops_getting_slower_past_its_window():
    cost = pass_cost("gemma-3-27b-it", "H100", 1)
    start, window, twice = (pass_time(cost, 1, context, 0) for context in (0, 1024, 2048))
    assert (twice - window) / (window - start) == pytest.approx(10 / 62, rel=0.01)


def test_a_draft_takes_room_for_its_weights_and_its_cache_unless_it_has_its_own_gpu():
    gpu, target, draft = (
        load_gpus()["H100"],
        load_architecture("Llama-3.3-70B"),
        load_architecture("Llama-3.2-1B"),
    )
    alone, shared, own = (
        memory(Placement(target, 2, *rest), 0.9 * gpu.memory_gib).kv_cache_tokens
        for rest in ((), (draft,), (draft, 1))
    )
    # A token has 320 KiB in the target's cache and 32 in the draft's.
    assert shared == pytest.approx((alone * 320 * 1024 - draft.stored_bytes) / (352 * 1024), abs=2)
    assert own == alone
    assert memory(Placement(target, 1), gpu.memory_gib).kv_cache_tokens == 0


def test_tensor_parallelism_pays_for_its_link():
    def gain(gpu, tokens):
        one, four = (pass_time(pass_cost("Llama-3.1-8B", gpu, tp), tokens, 0, 0) for tp in (1, 4))
        return one / four

    assert 1.5 < gain("H100", 1) < 4
    assert gain("L40S", 2048) < 1.5 < gain("A100", 2048)


def test_a_profile_carries_over_to_a_batch():
    cells = [[0.1, 0.1, 0.125, 0.25], [0.11, 0.11, 0.135, 0.26]]
    table = LatencyTable(contexts=[10, 1010], sizes=[1, 2, 8, 16], alone=cells, side_by_side=cells)
    costs = profiled_costs(Costs(target=table, draft=LatencyTable.flat(0.01)))
    assert pass_time(costs.target, 1, 1010, 0) == pytest.approx(0.11, rel=0.03)
    assert pass_time(costs.target, 64, 0, 0) == pytest.approx(1.0, rel=0.05)
    assert costs.contention == 0
