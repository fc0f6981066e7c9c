"""A config is taken for what it is: a head, another name for a family, or experts beside an MLP."""

import json
from pathlib import Path

import pytest

from specbranch.analysis import predict, read
from specbranch.analysis.scenario import catalogs
from specbranch.analysis.scenario.drafters import drafter_of
from specbranch.analysis.scenario.scenario import Scenario
from specbranch.app.cli import main
from specbranch.engine import Engine, starting
from specbranch.sim import InputError
from specbranch.sim.costs.model_catalog import catalogued_config
from specbranch.sim.costs.models.sizing import architecture_of
from tests.samples import written

GEMMA = Path(__file__).parents[2] / "faults/size-experts-beside-mlp/config.json"
LAYERS = catalogued_config("Qwen3-8B") | {"num_hidden_layers": 5}
DFLY = LAYERS | {"architectures": ["Qwen3DFlyModel"], "target_layer_ids": [1, 9, 17, 25, 33], "block_size": 8}


def test_experts_beside_an_ignored_mlp_are_quantized():
    found = read(GEMMA)
    assert (found.precision, round(found.weight_bytes / 2**30, 2)) == ("fp4", 4.73)
    assert found.parameters == pytest.approx(5.796e9, rel=0.001)


def test_experts_beside_an_mlp_are_ignored_by_their_own_name():
    config = json.loads(GEMMA.read_text())
    config["quantization_config"]["ignore"] = [f"model.layers.{layer}.experts*" for layer in range(6)]
    assert architecture_of(config).expert_bytes == (16 + 4.5) / 2 / 8


def test_deepseek_ref_is_deepseek_v4():
    config = catalogued_config("DeepSeek-V4-Flash")
    model = architecture_of(config | {"model_type": "deepseek_ref"})
    assert model == architecture_of(config) and model.kv_values > 0


def test_compressed_attention_of_an_unknown_family_is_refused():
    with pytest.raises(InputError, match=r"compressed attention .* compress_ratios"):
        architecture_of(LAYERS | {"model_type": "other", "compress_ratios": [0, 4, 128, 4, 128]})


def test_a_dfly_head_is_a_dflash_head_with_a_correction(tmp_path):
    path = written(tmp_path, json.dumps(DFLY), "config.json")
    found, dflash = read(path), architecture_of(catalogued_config("Qwen3-8B-DFlash-b16"))
    assert found.reads_target_states and found.parameters == dflash.parameters + 5 * 4096**2
    predicted = predict(target="Qwen3-8B", draft=str(tmp_path), gpu="H100", method="sps", gamma=3)
    assert [one.drafter for one in predicted.results if one.draft] == ["dflash"]
    assert drafter_of(None, "AngelSlim/Qwen3-8B-DFly-Block8") == "dflash"


def test_a_head_on_the_hub_is_no_target_and_no_draft_model(monkeypatch):
    monkeypatch.setattr(catalogs, "_hub_config", lambda _: DFLY)
    with pytest.raises(InputError, match="is a head for drafting"):
        predict(target="someone/speedy", gpu="H100")
    with pytest.raises(InputError, match="Give its kind with --drafter"):
        _ = Scenario().changed(target="Qwen3-8B", draft="someone/speedy").placement


@pytest.mark.parametrize(
    "command",
    [
        "predict --target {head} --gpu H100",
        "sweep --target {head} --gpu H100 --gamma 2,3 --out {out}",
        "plan --target {head} --gpu H100 --rate 1 --ttft-ms 500 --tpot-ms 40",
        "suggest --target {head} --gpu H100 --rate 1 --ttft-ms 500 --tpot-ms 40 --out {out}",
        "forecast --configs {rows} --gpu H100 --out {out}",
        "acceptance {answers} --target {head}",
        "generate --prompt w5 --target {head} --method ar",
        "serve --target {head} --method ar --port 0",
        "profile --target {head} --draft {head}",
        "validate --target {head} --draft {head}",
    ],
    ids=lambda command: command.split()[0],
)
def test_no_command_takes_a_head_for_the_target(tmp_path, capsys, monkeypatch, command):
    arrange = starting._arrange
    monkeypatch.setattr(starting, "_arrange", lambda workers, *devices: arrange("threads", *devices))
    (head := tmp_path / "head").mkdir()
    written(head, json.dumps(catalogued_config("EAGLE3-LLaMA3.1-Instruct-8B")), "config.json")
    files = {
        "rows": written(tmp_path, f"target,method,max_concurrency\n{head},ar,1\n", "rows.csv"),
        "answers": written(tmp_path, '{"prompt": "w5", "response": "w6 w7"}', "answers.jsonl"),
        "out": tmp_path / "out.csv",
    }
    with pytest.raises(SystemExit) as stop:
        main([word.format(head=head, **files) for word in command.split()])
    assert stop.value.code and "is a head for drafting" in " ".join(capsys.readouterr().err.split())
    assert not files["out"].exists()


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("head", DFLY),
        ("head", {"architectures": ["Gemma4AssistantForCausalLM"]}),
        ("head", {"architectures": ["Qwen3NextMTP"]}),
        ("head", {"architectures": ["MedusaModel"]}),
        ("EAGLE-Qwen3-8B", {"num_hidden_layers": 1}),
    ],
)
def test_no_kind_of_head_is_a_target(tmp_path, name, fields):
    (tmp_path / name).mkdir()
    written(tmp_path / name, json.dumps(LAYERS | fields), "config.json")
    with pytest.raises(InputError, match="is a head for drafting"):
        predict(target=str(tmp_path / name), gpu="H100")


def test_the_engine_runs_no_head_as_its_draft(tiny, tmp_path):
    written(tmp_path, json.dumps(DFLY), "config.json")
    with pytest.raises(InputError, match="is a head for drafting"):
        Engine(tiny.saved_pair()["target"], tmp_path, random_weights=True, workers="threads")
