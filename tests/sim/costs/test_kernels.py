"""The kernels' functions, their fit, and what a step takes from them."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.gpu_costs import kernels as fitting
from specbranch.analysis.scenario.catalogs import load_architecture, load_gpus
from specbranch.sim.costs import roofline
from specbranch.sim.costs.constants import shipped_fit
from specbranch.sim.costs.demand import demand_of
from specbranch.sim.costs.kernels import Matrices, shipped_kernels
from specbranch.sim.costs.models.quantization import with_precision
from specbranch.sim.costs.placement import Placement
from specbranch.sim.costs.steps import experts_time, pass_time


def pass_cost(model, gpu="H100", tp=1, ep=1, engine="vllm"):
    platform = shipped_fit().platform(load_gpus()[gpu], engine)
    return roofline.step_costs(Placement(load_architecture(model), tp, ep=ep), platform).target


def test_a_fit_finds_the_function_that_made_the_times():
    random, made = (
        np.random.default_rng(0),
        Matrices(floor=9e-6, bandwidth=0.6, flops=0.5, narrow_reading=300),
    )
    read, computed, width = np.exp(
        random.uniform(np.log([1e-6, 1e-7, 256]), np.log([1e-3, 1e-2, 8192]), (4000, 3))
    ).T
    rows = pd.DataFrame({"read": read, "computed": computed, "width": width, "trip": 0.0, "ep": 1.0})
    rows["seconds"] = fitting.matrices(made, rows) * random.lognormal(0, 0.05, len(rows))
    found = fitting.fitted(Matrices(), fitting.matrices, rows)
    assert found[:4] == pytest.approx(made[:4], rel=0.05)


# Measured by NVIDIA: github.com/ai-dynamo/aiconfigurator, 095f58a. SGLang's, in bfloat16.
@pytest.mark.parametrize(
    ("gpu", "outputs", "tokens", "microseconds"),
    [("H100", 8192, 1, 47.9), ("H100", 8192, 8192, 1673), ("H100", 1024, 1, 10.4), ("B200", 8192, 512, 48.7)],
)
def test_the_shipped_function_gives_a_timed_matrix(gpu, outputs, tokens, microseconds):
    sheet, size = load_gpus()[gpu], 8192 * outputs
    times = {
        "read": 2 * size / sheet.bandwidth_gb_s / 1e9,
        "computed": 2 * size * tokens / sheet.tflops / 1e12,
    }
    row = pd.Series(times | {"width": outputs, "trip": 0, "ep": 1})
    kernel = shipped_kernels().of(sheet.kin).dense["bf16"]
    assert 1e6 * fitting.matrices(kernel, row) == pytest.approx(microseconds, rel=0.2)


def test_a_narrow_shard_of_an_expert_is_read_less_efficiently():
    model, platform = load_architecture("MiniMax-M2.5"), shipped_fit().platform(load_gpus()["H200"])
    cut, whole = (demand_of(model, platform, 8, ep).experts_read for ep in (1, 8))
    assert cut > 1.1 * whole


def test_expert_parallelism_waits_for_the_busiest_gpu_only_while_some_experts_sleep():
    cost = pass_cost("Qwen3-235B-A22B", tp=8, ep=8)._replace(expert_skew=0.0)
    few, many = (
        experts_time(cost, count, count, 0) / experts_time(cost._replace(imbalance=0.0), count, count, 0)
        for count in (1, 4096)
    )
    assert few > 2 and many == pytest.approx(1)


@pytest.mark.parametrize(("engine", "jumps"), [("vllm", True), ("sglang", False)])
def test_only_vllm_has_no_graph_for_a_wide_verification(engine, jumps):
    cost = pass_cost("Qwen3-0.6B", engine=engine)
    within, past = (pass_time(cost, tokens, 0, 0, requests=64) for tokens in (512, 513))
    assert (past > 2 * within) == jumps
    assert pass_time(cost, 513, 0, 0, prefilled=513) > 2 * pass_time(cost, 512, 0, 0, prefilled=512)


def test_each_verified_token_keeps_a_recurrent_state():
    cost = pass_cost("Qwen3.5-27B")
    stateless = cost._replace(per_state=0.0)
    plain, verified = (pass_time(cost, one, 0, 0, 8) - pass_time(stateless, one, 0, 0, 8) for one in (8, 40))
    assert verified == pytest.approx(3 * plain)  # one read and five writes, against one of each


@pytest.mark.parametrize(
    ("model", "scales_blocks"),
    [
        ("DeepSeek-R1", True),
        ("Qwen3-32B", True),
        ("Llama-3.3-70B", False),
        ("Llama-3.1-405B-Instruct-FP8", False),
    ],
)
def test_fp8_is_scaled_as_in_the_models_own_checkpoints(model, scales_blocks):
    assert with_precision(load_architecture(model), "fp8", None).scales_blocks == scales_blocks


@pytest.mark.parametrize(
    ("gpu", "tp", "kind", "gb_s"),
    [
        ("H100", 8, "direct", 900),
        ("H100", 16, "network", 900),
        ("H100-NVL", 2, "direct", 600),
        ("H100-NVL", 4, "pcie", 128),
        ("RTX-4090", 2, "pcie", 64),
        ("GB200", 16, "direct", 1800),
        ("DGX-Spark", 2, "network", 50),
        ("MI300X", 2, "direct", 128),
        ("MI300X", 8, "direct", 896),
    ],
)
def test_an_all_reduce_crosses_the_slowest_link_of_its_gpus(gpu, tp, kind, gb_s):
    assert load_gpus()[gpu].link(tp) == (kind, pytest.approx(gb_s))


@pytest.mark.parametrize("gpu", ["A100", "L4", "H100", "B200", "RTX-5090"])
def test_a_data_sheet_tells_its_generation(gpu):
    sheet = load_gpus()[gpu]
    assert sheet.model_copy(update={"generation": None}).kin == sheet.generation
