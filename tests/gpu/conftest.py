"""Each test here runs on CUDA where there is one, and always on the CPU with a stand-in for CUDA graphs."""

import pytest
import torch

from tests.gpu.stand_in import stand_in_for_cuda

PLACEMENTS = {
    "on_cpu": ("cpu", "cpu"),
    "one_gpu": ("cuda:0", "cuda:0"),
    "two_gpus": ("cuda:0", "cuda:1"),
}


@pytest.fixture(params=PLACEMENTS)
def devices(request, monkeypatch):
    """`Engine` options."""
    target, draft = PLACEMENTS[request.param]
    if target == "cpu":
        stand_in_for_cuda(monkeypatch)
    elif torch.cuda.device_count() <= torch.device(draft).index:
        pytest.skip(f"needs {draft}")
    return {
        "target_device": target,
        "draft_device": draft,
        "workers": "threads" if target == "cpu" else "auto",
    }


@pytest.fixture
def on_gpu(devices):
    return devices["target_device"] != "cpu"


@pytest.fixture
def paged(on_gpu):
    """For a test of the paged kernel. A GPU must have it."""
    if not on_gpu and not pytest.importorskip("triton").knobs.runtime.interpret:
        pytest.skip("needs TRITON_INTERPRET=1")
