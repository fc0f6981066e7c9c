from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import PreTrainedTokenizerFast

from specbranch import analysis
from specbranch.engine import Engine
from specbranch.engine.hrad.network import Hrad
from specbranch.engine.hrad.training import train_hrad
from specbranch.engine.loading.sources import ModelSource
from specbranch.engine.loading.streaming import TextStream
from specbranch.engine.loading.tokenizer import Tokenizer
from specbranch.engine.measure.recording import Recording, TargetAnswer
from specbranch.sim import AlphaModel, Choices, Costs, InputError, Settings, load_pair, simulate
from specbranch.sim.acceptance.signals import hrad_labels
from specbranch.sim.profiles.store import StoredPair
from tests.tiny_models import SETTINGS, build, reference

PROFILE = Path(__file__).parents[1] / "formats/v1/profile.json"


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        yield engine


@pytest.mark.parametrize(
    ("prompt", "raw", "ids"),
    [
        ("w5 w6", False, [1, 5, 6, 2]),
        ("w5 w6", True, [5, 6]),
        ([{"role": "system", "content": "w4"}, {"role": "user", "content": "w5"}], False, [1, 4, 5, 2]),
        (np.array([5, 6]), False, [5, 6]),
    ],
)
def test_prompts_and_chat_templates(engine, prompt, raw, ids):
    assert engine.generate(prompt, "sps", 8, gamma=2, raw=raw).token_ids == reference(build(), ids, 8)


def test_streamed_pieces_make_up_the_text(engine):
    pieces = []
    result = engine.generate("w5", "specbranch", 20, on_text=pieces.append, **SETTINGS)
    assert "".join(pieces) == result.text == " ".join(f"w{token}" for token in result.token_ids)
    assert len(pieces) == result.round_count + 1


def test_streaming_never_splits_a_character(tmp_path):
    by_byte = ByteLevelBPETokenizer()
    by_byte.train_from_iterator([""], show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=by_byte._tokenizer).save_pretrained(tmp_path)
    source = ModelSource.parse(tmp_path)
    tokenizer, pieces = Tokenizer(source, source), []
    stream, ids = TextStream(tokenizer, pieces.append), tokenizer.encode("é日", raw=True)
    for token in ids:
        stream.add([token])
    assert (len(ids), pieces) == (5, ["é", "日"])


def test_a_pair_with_no_profile_decodes_at_once_and_says_so(engine):
    for method in ("adaedl", "lookahead", "hedged"):
        assert engine.generate([5, 6], method, 12).token_ids == reference(build(), [5, 6], 12)
    result = engine.generate([5, 6], max_new_tokens=12)
    assert result.token_ids == reference(build(), [5, 6], 12)
    assert {plan.signal for plan, _, _ in result.run.rounds} == {1}
    assert result.notes[0].code == "no_hrad"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": ""}, "empty"),
        ({"prompt": [64]}, "token id 64"),
        ({"prompt": [[1, 2]]}, "flat list"),
        ({"method": "medusa"}, "no method 'medusa'"),
        ({"method": "sps,pearl"}, "one method"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
        ({"gamma": 0}, "gamma"),
        ({"gamma": 3, "restart": 3}, "restart should be at most"),
        ({"lanes": 33}, "lanes"),
        ({"ngram": 1}, "ngram"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 0}, "top_p"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_refused_and_the_engine_lives_on(engine, options, message):
    with pytest.raises(InputError, match=message):
        engine.generate(**{"prompt": [5], "method": "ar"} | options)
    assert len(engine.generate([5], "ar", 2).token_ids) == 2


def test_hrad_learns_a_signal_that_is_in_its_features():
    rng = np.random.default_rng(0)

    def recording(tokens):
        trace = AlphaModel(alpha=0.7).draw(tokens, 4, rng)
        features = rng.normal(size=(len(trace), 16))
        features[:, :3] += 4 * np.eye(3)[hrad_labels(trace.rank, 4)]
        return Recording(trace, TargetAnswer([], (100 * features).astype(np.float16)))

    trained = train_hrad([recording(150) for _ in range(12)], Costs.unit(4), Choices(gamma=4), seed=0)
    assert trained.accuracy > 0.9 > 0.5 > trained.majority_accuracy
    trace, (_, features) = recording(2000)
    signals = Hrad.from_bytes(trained.weights, 16)(torch.from_numpy(features).float()).argmax(dim=-1).tolist()
    without, with_hrad = (
        simulate(
            Settings(method="specbranch", **SETTINGS, hrad=hrad), Costs.unit(4), [trace.with_signal(signals)]
        )
        for hrad in (False, True)
    )
    assert with_hrad.speedup > 1.05 * without.speedup
    with pytest.raises(InputError, match="another target"):
        Hrad.from_bytes(trained.weights, 32)


def test_auto_works_without_a_profile_and_without_a_draft(engine, tiny):
    expected = reference(build(), [5, 6], 12)
    result = engine.generate([5, 6], "auto", 12, **SETTINGS)
    assert result.token_ids == expected
    assert result.choice.startswith(f"auto chose {result.settings.method}") and "assumed α" in result.choice
    assert engine.generate([5, 6], "ar", 12).choice is None

    alone = {"target": tiny.saved_pair()["target"], "workers": "threads"}
    result = analysis.generate([5, 6], method="auto", max_new_tokens=12, **alone)
    assert (result.token_ids, result.settings.method) == (expected, "ar")
    assert "no draft" in result.choice


@pytest.mark.parametrize(("costs", "has_lanes"), [(Costs.unit(8), True), (Costs.unit(8, 0, True), False)])
def test_auto_follows_the_profiles_costs(tiny, costs, has_lanes):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:

        def use(costs):
            changes = {"setup": engine.models.setup, "costs": costs, "workloads": [], "hrad": None}
            engine.use_pair(StoredPair(load_pair(PROFILE).profile.model_copy(update=changes), PROFILE))

        use(costs)
        raced = engine.race([5, 6], ["ar", "auto"], 12)
        schedule = raced["auto"].settings.schedule
        assert (schedule.uses_draft, schedule.has_lanes) == (True, has_lanes)
        assert raced["auto"].token_ids == raced["ar"].token_ids
        use(Costs.unit(0.5))
        assert engine.generate([5, 6], "auto", 4).settings.method == "ar"


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("first.weight", lambda tensor: tensor.index_fill(0, torch.tensor([3]), float("nan"))),
        ("mean", lambda tensor: tensor + float("inf")),
        ("scale", torch.zeros_like),
        ("classes.bias", lambda tensor: tensor[:2]),
    ],
)
def test_hrad_weights_that_cannot_be_right_are_refused(name, damage):
    tensors = safetensors.torch.load(Hrad(16).to_bytes())
    with pytest.raises(InputError, match="damaged"):
        Hrad.from_bytes(safetensors.torch.save(tensors | {name: damage(tensors[name])}), 16)


def test_a_refused_pair_leaves_the_engine_as_it_was(engine, tmp_path):
    profile = load_pair(PROFILE).profile
    renamed = profile.hrad.model_copy(update={"weights_file": "other.safetensors"})
    (tmp_path / "other.safetensors").write_bytes(Hrad(16).to_bytes())
    with pytest.raises(InputError, match="another target"):
        engine.use_pair(StoredPair(profile.model_copy(update={"hrad": renamed}), tmp_path / "pair.json"))
    assert engine.pair is None and not engine.models.has_hrad
