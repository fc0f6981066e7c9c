"""The paged kernels build for A100 and H100, which takes no GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# Query heads, key-value heads, head size and dtype: Llama-3.1-8B, Qwen2.5-7B, SmolLM2-135M, Pythia and GPT-2.
SHAPES = [
    (32, 8, 128, "bfloat16"),
    (28, 4, 128, "float16"),
    (9, 3, 64, "bfloat16"),
    (8, 8, 64, "float16"),
    (12, 12, 64, "float32"),
]
SMALLEST_SHARED_MEMORY = 99 * 1024  # of any GPU from Ampere on


@pytest.mark.parametrize("capability", [80, 90])
def test_they_compile_once_for_a_model_to_tensor_cores_and_wide_loads(capability):
    pytest.importorskip("triton")
    cases = json.dumps([[capability, *shape] for shape in SHAPES])
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_paged.py"), cases],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    for (*_, dtype), found in zip(SHAPES, map(json.loads, result.stdout.splitlines()), strict=True):
        assert (found["binaries"], found["compilations"]) == (3, 3)  # whatever the layer and the width
        assert f".target sm_{capability}" in found["ptx"]
        assert "cp.async.cg" in found["ptx"]  # 16 bytes at a time, ahead of their use
        assert ("mma.sync" in found["ptx"] or "wgmma.mma_async" in found["ptx"]) == (dtype != "float32")
        assert found["shared"] <= SMALLEST_SHARED_MEMORY
