"""The smoke stage must tell of every path that fails. tests/install runs all its real paths."""

import sys
from functools import partial

import pytest
import torch

from benchmarks.gpu_bundle.jobs import smoke, smoke_paths
from benchmarks.gpu_bundle.stages import ATTENTION_VARIABLE, ON_SDPA
from tests.tiny_models import PROMPT, reference

# It stands in for smoke_paths.py, and does what each path's name says.
CHILD = f"""
import os, sys
for name in sys.argv[1:]:
    if "crash" in name:
        os._exit(9)
    outcome = "{smoke.FAILED}: bad address" if "spoil" in name else "{smoke.PASSED}"
    print("{smoke.MARK}", name, outcome, flush=True)
    if "spoil" in name:
        break
sys.exit(name.endswith("exit"))
"""


@pytest.fixture(autouse=True)
def paged_kernel_allowed(monkeypatch):
    monkeypatch.delenv(ATTENTION_VARIABLE, raising=False)


def test_paths_after_a_crash_or_a_cuda_error_get_a_process_of_their_own():
    groups = [["a/load", "a/crash", "a/spoil", "a/last"], ["b/spoil", "b/exit"], ["crash/load", "crash/next"]]
    found = smoke.outcomes(groups, partial(smoke.read_outcomes, [sys.executable, "-S", "-c", CHILD]))
    assert [name for name, outcome in found.items() if outcome == smoke.PASSED] == ["a/load", "a/last"]
    assert found["a/spoil"] == found["b/spoil"] == "FAILED: bad address"
    assert [found[name][-8:] for name in ("a/crash", "crash/load", "b/exit")] == [
        *["status 9"] * 2,
        "status 1",
    ]
    assert found["crash/next"] == "not reached"


def test_it_fails_with_every_failed_path_and_the_way_to_sdpa(monkeypatch, capsys):
    def fail(*failing):
        def attempt(names):
            return {name: smoke.FAILED if name in failing else smoke.PASSED for name in names}

        monkeypatch.setattr(smoke, "_attempt", attempt)
        with pytest.raises(SystemExit, match=f"Not passed: {', '.join(failing)}. ") as stopped:
            smoke.main(toy=False)
        assert capsys.readouterr().out.count(smoke.FAILED) == len(failing)
        return str(stopped.value)

    assert ON_SDPA in fail("llama/greedy", "gpt2/growth")
    assert ON_SDPA not in fail("llama/greedy", "llama-sdpa/greedy")
    assert ON_SDPA not in fail("gpt2/greedy", "gpt2-sdpa/greedy")


def test_a_fall_back_fails_and_the_next_path_still_runs(monkeypatch, capsys):
    real = smoke_paths.backend

    def as_on_a_gpu(setup):
        with monkeypatch.context() as patch:
            patch.setattr(smoke_paths, "ON_GPU", True)
            return real(setup)

    monkeypatch.setattr(smoke_paths, "backend", as_on_a_gpu)
    monkeypatch.setattr(smoke_paths.faulthandler, "enable", lambda: None)  # pytest has its own
    smoke_paths.main(["llama/backend", "llama/events"])
    first, second = capsys.readouterr().out.splitlines()
    assert "llama/backend FAILED" in first and "not paged graphs" in first
    assert "llama/events passed" in second


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_its_tolerance_in_bfloat16_passes_rounding_and_not_a_lost_context(name):
    setup, tokens = smoke_paths.Setup(name), smoke_paths._TOKENS
    setup.dtype = torch.bfloat16
    with setup.folder:
        rounded = smoke_paths._with_weights_in(setup.target, setup.dtype)
        setup.require_likely(PROMPT, reference(rounded, PROMPT, tokens))
        with pytest.raises(AssertionError, match="too low"):
            setup.require_likely(PROMPT, reference(rounded, [0, 0, *PROMPT[2:]], tokens))
