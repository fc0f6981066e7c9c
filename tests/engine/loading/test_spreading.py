"""Where weights go: over several GPUs if they must, and never by way of the host's memory."""

from collections import Counter
from types import SimpleNamespace

import pytest
import torch
import transformers

from specbranch.engine import Engine
from specbranch.engine.loading import loader, weights
from specbranch.engine.loading.devices import Device
from specbranch.engine.loading.sources import ModelSource
from specbranch.engine.loading.spreading import device_of, spread
from specbranch.engine.runners.lean.runner import LeanRunner
from specbranch.sim import Costs, InputError
from tests.runner_checks import check_lanes_and_rollback
from tests.tiny_models import build

H100_BYTES = 85e9


class Loading(Exception):
    """Stops an engine that has decided where its models go."""


@pytest.fixture
def gpus(monkeypatch):
    def pretend(count):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda gpu: SimpleNamespace(total_memory=H100_BYTES)
        )

    return pretend


def planned(monkeypatch, target, draft, **options):
    """The two specs, and whether the workers are threads."""

    def stop(*arguments):
        raise Loading(*arguments)

    monkeypatch.setattr("specbranch.engine.starting.WorkerPair", stop)
    with pytest.raises(Loading) as stopped:
        Engine(target, draft, random_weights=True, **options)
    return stopped.value.args[:3]


def bytes_by_gpu(spec):
    model = weights.without_weights(spec.source, spec.source.config(), spec.dtype)
    devices, held = spread(model, spec.device, dict(spec.taken)), Counter()
    for name, weight in model.named_parameters():
        held[str(device_of(name, devices))] += weight.nbytes
    return held


@pytest.mark.parametrize(
    ("count", "target", "placed", "threads"),
    [
        (1, "Qwen3-32B", ("cuda:0", "cuda:0"), True),
        (2, "Qwen3-32B", ("cuda:0", "cuda:1"), False),
        (2, "Llama-3.1-70B", ("cuda:0,1", "cuda:1"), True),
        (4, "Llama-3.1-70B", ("cuda:0,1", "cuda:2"), False),
    ],
)
def test_a_target_takes_the_gpus_that_it_needs_and_all_fits(
    gpus, monkeypatch, count, target, placed, threads
):
    gpus(count)
    *specs, in_process = planned(monkeypatch, target, "Llama-3.1-8B" if "70B" in target else "Qwen3-0.6B")
    assert (tuple(str(spec.device) for spec in specs), in_process) == (placed, threads)
    assert [spec.urgent for spec in specs] == [True, False]
    held = sum(map(bytes_by_gpu, specs), Counter())
    assert max(held.values()) < 0.95 * H100_BYTES
    assert set(held) == {name for spec in specs for name in spec.device.torch_names}


def test_gpus_can_be_named_and_a_missing_one_is_refused(gpus, monkeypatch):
    gpus(4)
    target, draft, _ = planned(monkeypatch, "Qwen3-4B", "Qwen3-0.6B", target_device="cuda:1-2,3")
    assert (str(target.device), str(draft.device)) == ("cuda:1,2,3", "cuda:0")
    model = weights.without_weights(target.source, target.source.config(), "auto")
    devices = spread(model, target.device, {})
    assert devices["lm_head"] == devices["model.embed_tokens"] == "cuda:1"  # they are tied
    layers = [devices[f"model.layers.{index}"] for index in range(36)]
    assert layers == sorted(layers) and len(set(layers)) == 3
    with pytest.raises(InputError, match="Name GPUs like cuda:0"):
        Engine("Qwen3-4B", random_weights=True, target_device="cuda:3-4")


def test_the_lean_decoder_in_stages_equals_the_plain_model():
    """`cpu` and `cpu:0` are two devices to the decoder."""
    devices = {
        "model.embed_tokens": "cpu",
        "model.layers.0": "cpu",
        "model.layers": "cpu:0",
        "lm_head": "cpu:0",
    }
    runner = LeanRunner(build(num_hidden_layers=3), devices)
    assert [len(stage.layers) for stage in runner.stages] == [1, 2]
    check_lanes_and_rollback(runner, build(num_hidden_layers=3), 1e-4)


def test_random_weights_are_made_on_their_own_device():
    source = ModelSource.of_config("Qwen3-32B")
    model = weights.with_random_weights(source, source.config(), "auto", {"": "meta"})  # 65 GB anywhere else
    assert {(weight.device.type, weight.dtype) for weight in model.parameters()} == {("meta", torch.bfloat16)}


@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2", "gpt_neox", "gemma", "mixtral"])
def test_random_weights_are_as_transformers_would_make_them(family):
    config = build(family, tie_word_embeddings=True).config
    usual = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    ours = weights.with_random_weights(ModelSource(family, None, False), config, "float32", {"": "cpu"})
    assert ours.get_output_embeddings().weight is ours.get_input_embeddings().weight
    torch.testing.assert_close(dict(ours.named_buffers()), dict(usual.named_buffers()))
    sizes = [
        {name: one.square().mean().sqrt() for name, one in model.named_parameters()}
        for model in (ours, usual)
    ]
    torch.testing.assert_close(*sizes, rtol=0.3, atol=0)


def test_real_weights_for_the_stock_model_load_straight_to_their_device(tiny, monkeypatch):
    def stop(source, dtype, devices):
        raise Loading(devices)

    monkeypatch.setattr(loader, "pretrained", stop)
    with pytest.raises(Loading) as stopped:
        loader.load_runner(
            loader.ModelSpec(ModelSource.parse(tiny.save(build("gpt2"))), Device("cuda:1"), "auto", False)
        )
    assert stopped.value.args == ({"": "cuda:1"},)
    model = weights.pretrained(ModelSource.parse(tiny.save(build("gpt2"))), "auto", {"": "meta"})
    assert model.device.type == "meta"


@pytest.mark.parametrize(
    ("devices", "spread_over", "ratio"), [(2, (1, 1), 2), (2, (2, 1), 1.5), (1, (2, 1), 1)]
)
def test_speedup_per_device_counts_every_gpu(devices, spread_over, ratio):
    assert Costs.unit(5).model_copy(update={"devices": devices, "spread": spread_over}).device_ratio == ratio
