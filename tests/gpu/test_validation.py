import time

import pynvml

from specbranch import analysis
from specbranch.engine.loading import loader
from specbranch.engine.measure import energy, profiling, timing
from specbranch.engine.measure.energy import joules_used
from tests.tiny_models import SETTINGS, build, perturbed, word_tokenizer

WATTS = 100


def test_a_validation_with_energy_and_memory(devices, on_gpu, tmp_path, monkeypatch):
    if not on_gpu:
        monkeypatch.setattr(profiling, "full_grid", lambda *size: timing.TimingGrid((1, 4), (1, 3), 1, True))
        monkeypatch.setattr(energy, "METERED_SECONDS", 0.2)
        monkeypatch.setattr(loader, "gpu_uuid", lambda device: "GPU-0")
        monkeypatch.setattr(energy, "_handle", str)
        monkeypatch.setattr(
            pynvml, "nvmlDeviceGetTotalEnergyConsumption", lambda gpu: 1000 * WATTS * time.time()
        )
    target, folders = build(), {role: tmp_path / "models" / role for role in ("target", "draft")}
    for model, folder in zip((target, perturbed(target)), folders.values(), strict=True):
        model.save_pretrained(folder)
        word_tokenizer().save_pretrained(folder)
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("".join(f"w{3 + number} w{60 - number} w7\n" for number in range(12)))
    size = (
        {"limit": 3, "max_new_tokens": 96}
        if on_gpu
        else {"limit": 1, "max_new_tokens": 8, "profile_limit": 4}
    )
    method = None if on_gpu else "ar,hedged"
    report = analysis.validate(**folders, **devices, prompts=prompts, method=method, **size, **SETTINGS)

    has_counter = report.measurement.timed[0]["ar"].joules is not None
    assert has_counter or on_gpu  # an old GPU has none
    assert report.measurement.costs.target_footprint.watts_source == (
        "measured" if has_counter else "assumed"
    )
    for result in report.results:
        assert result.identical_to_ar == size["limit"]
        assert result.round_count == result.replay_round_count or result.method in ("hedged", "tree")
        assert (result.peak_memory_bytes is not None) == on_gpu
        assert result.measured.energy_source == ("measured" if has_counter else "modelled")
        assert result.forecast.energy_source == "modelled"


def test_each_gpu_counts_once_and_a_missing_counter_gives_none(monkeypatch):
    def millijoules(uuid):
        if uuid == "old":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return {"a": 2000, "b": 5000}[uuid]

    monkeypatch.setattr(energy, "_handle", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetTotalEnergyConsumption", millijoules)
    assert [joules_used(gpus) for gpus in (["a", "a"], ["a", "b"], ["a", "old"], ["a", None])] == [
        2,
        7,
        None,
        None,
    ]
