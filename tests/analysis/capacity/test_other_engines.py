"""The commands for SGLang and for our own engine."""

import json
import shlex

import pytest

from specbranch.analysis import plan, read, suggest
from specbranch.sim import InputError
from tests.analysis.capacity.test_plan import SMALL
from tests.analysis.capacity.test_vllm import flag
from tests.samples import written

SGLANG = SMALL | {"engine": "sglang", "alpha": 0.85, "tpot_ms": 22, "rate": 2}


def speculating(found):
    return next(one for one in (found.best, *found.runners_up) if one.gamma and one.command)


@pytest.mark.parametrize(
    ("drafter", "algorithm", "has_model"),
    [
        ("model", "STANDALONE", True),
        ("eagle3", "EAGLE3", True),
        ("mtp", "NEXTN", True),  # a placeholder, since this target has no such layer
        ("dflash", "DFLASH", True),
        ("ngram", "NGRAM", False),
    ],
)
def test_sglangs_command_drafts_the_planned_chain(tmp_path, drafter, algorithm, has_model):
    choice = speculating(plan(**SGLANG | {"drafter": drafter, "gamma": 3}))
    words = shlex.split(choice.command)
    words = words[words.index("sglang") :]
    assert words[:4] == ["sglang", "serve", "--model-path", "Qwen/Qwen3-32B"]
    assert flag(choice, "speculative-algorithm") == algorithm and flag(choice, "max-running-requests") == "32"
    assert ("--speculative-draft-model-path" in words) == has_model
    # Our reader of SGLang's log knows on its own which γ these arguments mean.
    arguments = {
        name[2:].replace("-", "_"): value for name, value in zip(words[2::2], words[3::2], strict=False)
    }
    logged = ", ".join(
        f"{name}={int(value) if value.isdigit() else value!r}" for name, value in arguments.items()
    )
    assert (
        read(written(tmp_path, f"server_args=ServerArgs({logged})\nDecode batch, accept len: 2.00\n")).gamma
        == 3
    )


def test_sglang_gets_a_table_only_for_the_drafters_that_take_one():
    options = SGLANG | {"gamma": "1,3,5"}
    assert plan(**options, drafter="model").by_load is None
    found = plan(**options, drafter="eagle3").by_load
    echo, text, _, name, _, *words = shlex.split(found.deployment.command)
    assert (
        echo == "echo"
        and "--speculative-adaptive" in words
        and words[words.index("--speculative-adaptive-config") + 1] == name
    )
    assert json.loads(text) == {
        str(first): {"candidate_steps": [gamma]} for first, _, gamma in found.gamma_by_batch.root
    }


def test_tensorrt_llm_gets_a_command_but_no_lengths_by_load():
    found = plan(**SMALL, engine="trtllm")
    assert (found.best.runs_in, found.by_load) == ("TensorRT-LLM", None)
    assert "&& trtllm-serve " in found.best.command


def test_our_own_engine_needs_a_timed_machine_or_a_gpu():
    own = {
        "target": "Llama-3.1-8B",
        "engine": "specbranch",
        "rate": 1,
        "tpot_ms": 40,
        "method": "sps",
        "gamma": 2,
    }
    with pytest.raises(InputError, match="specbranch suggest"):
        plan(**own)
    best = plan(**own, gpu="H100").best
    assert best.command.startswith("specbranch serve") and best.deployable and best.runs_in == "specbranch"
    assert (best.max_batch, best.async_scheduling, best.validated) == (16, False, False)
    with pytest.raises(InputError, match="one device"):
        plan(**own, gpu="H100", tp=2)


def test_our_own_engine_is_benchmarked_at_a_fixed_length_without_its_prefix_cache(tmp_path):
    own = {"target": "Llama-3.1-8B", "draft": "Llama-3.2-1B", "engine": "specbranch", "gpu": "H100"}
    found = suggest(**own, rate=1, tpot_ms=40, gamma=2, out=tmp_path / "benchmark.sh")
    commands = [line for line in found.script.splitlines() if "specbranch serve --target" in line]
    assert commands and all("--no-enable-prefix-caching" in one for one in commands)
    assert all("--gamma 2" in one or "--method ar" in one for one in commands)
