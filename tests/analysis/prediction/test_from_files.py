"""`predict --import` asks for nothing that the files hold."""

import pytest

from specbranch.analysis import predict
from specbranch.sim import InputError
from tests.samples import LLAMA_CPP_LOG, VLLM_LOG, written

QUICK = {"method": "sps", "gamma": 2}


def test_a_log_gives_the_models_their_set_up_and_the_acceptance(tmp_path):
    log = written(tmp_path, VLLM_LOG)
    found = predict(imports=log, gpu="A100", **QUICK)
    assert (found.target, found.tp, found.gpu, found.results[0].draft) == (
        "Qwen/Qwen3-32B",
        2,
        "A100",
        "Qwen/Qwen3-0.6B",
    )
    assert found.alpha == pytest.approx(0.8, abs=0.01)
    assert predict(imports=log, gpu="A100", tp=4, **QUICK).tp == 4


@pytest.mark.parametrize(("tokens", "gpu"), [("41,200", "L40S"), ("200,000", "H100"), ("480,000", "H200")])
def test_a_gpu_that_no_file_names_is_assumed_from_the_cache(tmp_path, tokens, gpu):
    found = predict(imports=written(tmp_path, VLLM_LOG.replace("41,200", tokens)), **QUICK)
    assert found.gpu == gpu and any(note.remedy == ("gpu",) for note in found.notes)


def test_a_log_without_a_model_asks_only_for_the_costs(tmp_path):
    log = written(tmp_path, LLAMA_CPP_LOG)
    with pytest.raises(InputError, match=r"give α = 0.800, but name no model") as error:
        predict(imports=log, **QUICK)
    assert "--alpha" not in str(error.value) and predict(imports=log, latency_ratio=9, **QUICK).is_ceiling
