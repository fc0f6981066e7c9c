"""The drafts that `predict` and `plan` find for any target, and how far each may draft."""

import json

import pytest

from specbranch.analysis import plan, predict, read
from specbranch.analysis.estimate.candidates import gammas_for
from specbranch.analysis.estimate.drafts import DraftFinder
from specbranch.analysis.estimate.sources import Sources
from specbranch.analysis.readers.evidence import Evidence
from specbranch.analysis.scenario import catalogs
from specbranch.analysis.scenario.drafters import drafter_of, longest_draft
from specbranch.analysis.scenario.scenario import Scenario
from specbranch.sim import InputError
from specbranch.sim.costs import roofline
from specbranch.sim.costs.model_catalog import catalogued_config, catalogued_models, loads_in
from tests.samples import FAULTS, written

DSPARK_LOG = (FAULTS / "dspark/server.log").read_text()
DSPARK, ASSISTANT = str(FAULTS / "block-length/head"), str(FAULTS / "assistant/head")
TARGETS = [one for one in catalogued_models() if not catalogs.load_architecture(one).reads_target_states]


def found(target, drafts=(), drafters=(), alphas=None, files=None, **others):
    """By drafter, and the codes of the notes."""
    notes, sources = [], Sources(Evidence.read(files))
    target = catalogs.full_name(str(target))
    drafts = DraftFinder(target, drafts, drafters, alphas or {}, sources, notes, **others).found()
    return {one.drafter: one for one in drafts}, {one.code for one in notes}


def fine_tune(folder, original, name="mine", **changes):
    (folder / name).mkdir()
    written(folder / name, json.dumps(catalogued_config(original) | changes), "config.json")
    return str(folder / name)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_every_target_has_more_than_look_up_and_each_draft_fits_it(engine):
    for target in TARGETS:
        drafts, codes = found(target, engine=engine)
        assert len(drafts) > 1 and "ngram" in drafts and all(one.is_loadable for one in drafts.values()), (
            target
        )
        assert ("head_assumed" in codes) == any(one.draft == "eagle3" for one in drafts.values()), target
        for drafter, one in drafts.items():
            assert drafter_of(None, one.draft) == drafter or one.draft == target
            placement = Scenario(speculation=one).changed(target=target).placement
            assert not placement.draft or placement.draft.stored_bytes < placement.target.stored_bytes
        (only,) = found(target, alphas={"*": 0.7}, engine=engine)[0].values()
        assert only.alpha == 0.7 and only.drafter != "ngram"


def test_a_target_without_drafts_is_answered_for_a_typical_head():
    answer = predict(target="NVIDIA-Nemotron-Nano-9B-v2", gpu="H100", alpha=0.7, method="sps")
    assert {one.draft for one in answer.results if one.draft} == {"eagle3"}
    assert "head_assumed" in {one.code for one in answer.notes}


def test_mtp_layers_that_no_checkpoint_has_are_not_offered():
    assert list(found("MiniMax-M2.5")[0]) == ["eagle3", "ngram"]


def test_our_own_engine_is_offered_no_typical_head():
    assert list(found("Qwen3-0.6B", engine="specbranch")[0]) == ["ngram"]


@pytest.mark.parametrize(
    ("target", "draft"),
    [
        ("Llama-3.3-70B-Instruct", "meta-llama/Llama-3.2-1B-Instruct"),
        ("Llama-3.1-70B", "meta-llama/Llama-3.2-1B"),
        ("Qwen2.5-72B-Instruct", "Qwen/Qwen2.5-7B-Instruct"),  # the smaller ones are padded otherwise
    ],
)
def test_a_draft_model_is_tuned_like_its_target_and_suits_vllm(target, draft):
    assert found(target)[0]["model"].draft == draft


def test_a_typical_head_joins_a_draft_model_that_vllm_refuses():
    assert list(found("Qwen2.5-7B-Instruct")[0]) == ["model", "eagle3", "ngram"]


def test_a_head_suits_the_engine():
    assert found("gemma-4-31B-it")[0].keys() == {"mtp", "eagle3", "dflash", "dspark", "ngram"}
    in_sglang, _ = found("gemma-4-31B-it", engine="sglang")
    assert in_sglang.keys() == {"mtp", "dflash", "ngram"}
    assert in_sglang["mtp"].draft == "google/gemma-4-31B-it-assistant"
    head = "RedHatAI/Qwen3-32B-speculator.eagle3"
    assert loads_in(head, "vllm") and not found("Qwen3-32B", [head], engine="sglang")[0]["eagle3"].is_loadable


def test_a_fine_tune_borrows_its_originals_drafts(tmp_path):
    drafts, codes = found(fine_tune(tmp_path, "Llama-3.1-8B"))
    assert drafts == found("Llama-3.1-8B-Instruct")[0] and codes == {"drafts_borrowed"}
    assert found("Qwen3-32B-FP8")[1] == set()


def test_a_fine_tune_on_the_hub_is_told_only_once_it_is_loaded(monkeypatch):
    monkeypatch.setattr(catalogs, "_downloaded", {})
    monkeypatch.setattr(catalogs, "_hub_config", lambda _: catalogued_config("Qwen3-32B"))
    assert catalogs.original_of("someone/tuned") is None
    assert found("someone/tuned", drafters=["eagle3"])[0] == found("Qwen3-32B", drafters=["eagle3"])[0]
    assert catalogs.original_of("someone/tuned") == "Qwen/Qwen3-32B"


@pytest.mark.parametrize(
    ("config", "name", "changes", "original"),
    [
        ("Llama-3.1-70B", "Llama-3.3-70B-legal", {}, "meta-llama/Llama-3.3-70B-Instruct"),
        ("Meta-Llama-3-8B", "mine", {}, "meta-llama/Meta-Llama-3-8B-Instruct"),  # by its context
        ("Qwen3-4B-Instruct-2507", "mine", {}, "Qwen/Qwen3-4B-Instruct-2507"),
        ("Qwen3-VL-4B", "mine", {}, "Qwen/Qwen3-VL-4B-Instruct"),
        ("Qwen3-8B", "mine", {"vocab_size": 160_000}, None),
        ("Qwen3-8B", "Qwen3-8B", {"num_hidden_layers": 30}, None),
    ],
)
def test_an_original_has_the_same_shape_and_vocabulary(tmp_path, config, name, changes, original):
    target = fine_tune(tmp_path, config, name, **changes)
    assert catalogs.original_of(target) == original
    assert original or found(target)[0]["eagle3"].draft == "eagle3"


def test_a_head_within_its_target_is_not_sized_as_that_target_or_lent(tmp_path):
    drafts, _ = found("DeepSeek-V4-Pro-0813")
    assert list(drafts) == ["dspark", "ngram"] and drafts["dspark"].draft.endswith("DeepSeek-V4-Pro-0813")
    assert "dspark" not in found(fine_tune(tmp_path, "DeepSeek-V4-Pro-0813", "DeepSeek-V4-Pro-0813-mine"))[0]


@pytest.mark.parametrize(
    ("method", "draft", "drafter"),
    [
        ("dspark", "someone/head", "dspark"),
        (None, "deepseek-ai/dspark_qwen3_8b_block7", "dspark"),
        (None, DSPARK, "dspark"),
        (None, ASSISTANT, "mtp"),
        ("eagle", "someone/gemma-4-assistant", "mtp"),  # as SGLang may be told
        ("frozen_kv_mtp", "someone/head", "mtp"),
        (None, "someone/travel-assistant", "model"),
        ("eagle", "someone/EAGLE3-head", "eagle3"),
        ("dfly", "someone/head", "dflash"),
        ("suffix", None, "suffix"),
    ],
)
def test_a_drafter_is_told_by_its_method_config_or_name(method, draft, drafter):
    assert drafter_of(method, draft) == drafter


def test_a_logged_dspark_head_keeps_its_method_and_its_length(tmp_path):
    answer = predict(imports=FAULTS / "dspark/server.log", gpu="H100", method="sps")
    assert [(one.drafter, one.gamma) for one in answer.results if one.draft] == [("dspark", 7)]
    shorter = DSPARK_LOG.replace("tokens': 7", "tokens': 3").replace("tokens=7", "tokens=3")
    shorter = shorter.replace("4.60", "3.15").replace(", 0.500, 0.400, 0.300, 0.250", "")
    assert found("Qwen3-8B", files=written(tmp_path, shorter))[0]["dspark"].longest_draft == 3


def test_a_logged_dfly_head_keeps_its_method(tmp_path):
    log = written(tmp_path, DSPARK_LOG.replace("'dspark'", "'dfly'").replace("-DSpark", ""))
    drafts, codes = found("Qwen3-8B", files=log)
    assert drafts["dflash"].server_method == "dfly" and not codes
    assert '"method": "dfly"' in predict(imports=log, gpu="H100", method="sps").command
    assert not found("Qwen3-8B", ["AngelSlim/Qwen3-8B-DFly-Block8"])[0]["dflash"].is_loadable


def test_a_logged_assistant_keeps_its_checkpoint(monkeypatch):
    monkeypatch.chdir(FAULTS)
    answer = predict(imports="assistant/server.log", gpu="H100", method="sps")
    assert {(one.drafter, one.draft) for one in answer.results if one.draft} == {
        ("mtp", "example/gemma-4-assistant")
    }
    logged, given = (
        Scenario().changed(target="assistant/target", drafter="mtp", draft=one).placement.draft
        for one in ("example/gemma-4-assistant", ASSISTANT)
    )
    assert logged.parameters == given.parameters and given.kv_values == 0
    assert list(found("assistant/target", [ASSISTANT])[0]) == ["mtp"]


@pytest.mark.parametrize(
    ("drafter", "draft", "logged", "longest"),
    [
        ("dspark", DSPARK, 12, 7),
        ("dflash", "z-lab/Qwen3-8B-DFlash-b16", 3, 15),
        ("dspark", "someone/dspark_8b_block5", None, 5),
        ("dflash", "someone/Qwen3-30B-A3B-DFlash", 7, 7),
        ("dflash", "dflash", None, 15),
        ("dspark", "dspark", None, 7),
        ("eagle3", "someone/eagle3-b16", 3, None),
    ],
)
def test_a_block_is_as_in_the_config_the_name_or_the_log(drafter, draft, logged, longest):
    assert longest_draft(drafter, draft, logged) == longest
    assert gammas_for(drafter, longest)[-1] == (longest or 32)


def test_searches_stay_within_the_block():
    answer = predict(target="Qwen3-8B", draft=DSPARK, gpu="H100", method="sps", alpha=0.95)
    assert [one.gamma for one in answer.results if one.draft] == [7]
    question = {"target": "Qwen3-8B", "gpu": "H100", "tp": 1, "rate": 0.1, "tpot_ms": 3, "alpha": 0.95}
    planned = plan(**question, draft="someone/dspark_block4", method="sps")
    assert max(one.gamma or 0 for one in (planned.best, *planned.runners_up)) == 4


def test_a_length_past_the_block_refuses_a_head_that_was_asked_for_and_drops_another():
    for asked in ({"drafts": [DSPARK]}, {"drafters": ["dspark"]}):
        with pytest.raises(InputError, match=r"γ = 8 is past the block of .* at most 7 tokens"):
            found("Qwen3-8B", gammas=[3, 8], **asked)
    drafts, codes = found("Qwen3-8B", gammas=[8])
    assert "dspark" not in drafts and "dflash" in drafts and codes == {"past_block"}


def test_dspark_costs_one_pass_and_its_bias_and_suffix_decoding_no_pass():
    sources = Sources()
    platform = sources.fit.platform(sources.gpus["H100"])
    dflash, dspark, ngram, suffix = (
        roofline.step_costs(Scenario().changed(target="Qwen3-8B", drafter=one, draft=one).placement, platform)
        for one in ("dflash", "dspark", "ngram", "suffix")
    )
    assert dspark.drafts_at_once and 1.1 < dspark.draft.weights / dflash.draft.weights < 1.3
    assert suffix == ngram


@pytest.mark.parametrize(
    ("log", "tokens"),
    [
        (DSPARK_LOG, 32_768),
        (DSPARK_LOG.replace("'max_model_len': 32768", "'max_model_len': -1"), None),
        (
            DSPARK_LOG.replace("'max_model_len': 32768, ", "").replace("7}}", "7, 'max_model_len': 2048}}"),
            None,
        ),
        ("server_args=ServerArgs(model_path='Qwen/Qwen3-8B', context_length=8192, tp_size=1)", 8192),
        ("server_args=ServerArgs(model_path='Qwen/Qwen3-8B', context_length=None, tp_size=1)", None),
    ],
    ids=["given", "auto", "the draft's", "sglang", "sglang's own"],
)
def test_a_log_tells_the_context_only_where_the_server_was_given_one(tmp_path, log, tokens):
    assert read(written(tmp_path, log)).server.max_model_len == tokens
