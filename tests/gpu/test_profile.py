import pytest
import transformers

from specbranch import analysis
from specbranch.engine.measure import profiling, timing
from specbranch.sim import InputError

# hidden size, MLP size, layers, heads and key-value heads
SMOLLM2 = {"target": (2048, 8192, 24, 32, 32), "draft": (576, 1536, 30, 9, 3)}
TINY = {"target": (32, 48, 2, 4, 2), "draft": (16, 16, 1, 2, 1)}
NAMES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)


def test_a_profile_from_configs_alone(devices, on_gpu, tmp_path, monkeypatch):
    if not on_gpu:
        monkeypatch.setattr(profiling, "full_grid", lambda *size: timing.TimingGrid((1, 12), (1, 3), 1, True))
    shapes, folders = SMOLLM2 if on_gpu else TINY, {}
    for role, shape in shapes.items():
        config = transformers.LlamaConfig(
            vocab_size=49152 if on_gpu else 64, **dict(zip(NAMES, shape, strict=True))
        )
        folders[role] = tmp_path / "configs" / role
        config.save_pretrained(folders[role])
    context = 1024 if on_gpu else 20
    profile = analysis.profile(
        **folders, **devices, dtype="float16", random_weights=True, context=context
    ).profile

    costs, (hidden, _, layers, heads, kv_heads) = profile.costs, shapes["target"]
    assert profile.setup.target_backend == f"lean {'paged' if on_gpu else 'sdpa'} graphs"
    assert (profile.workloads, costs.target.contexts[-1], costs.target.padded) == ([], context, True)
    assert costs.target_footprint.kv_bytes_per_token == 2 * 2 * layers * kv_heads * hidden // heads
    assert costs.hrad > 0
    assert {4, 5, 8, 9} < set(costs.target.sizes)  # both sides of each step in width
    prediction = analysis.predict(1.0, pair=profile.name, method="sps", gamma=3, tokens=255)
    assert prediction.results[0].tokens_per_round == 255 / 64
    assert "random weights" in prediction.basis
    with pytest.raises(InputError, match="--alpha"):
        analysis.predict(pair=profile.name)
