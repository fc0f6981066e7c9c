"""Compile the paged kernels for a GPU that is not here, by the engine's own launches. It prints JSON.

It is a program of its own because Triton chooses between its interpreter and its compiler at import.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from specbranch.engine.runners.attention import paged
from specbranch.engine.runners.attention.base import AttentionShape
from specbranch.engine.runners.paging import TensorStore
from specbranch.engine.runners.stalls import STALLS


def compile_for(capability, heads, kv_heads, size, dtype):
    driver = SimpleNamespace(
        get_current_device=lambda: capability,  # which keeps each one's kernels apart
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    built, before = {}, STALLS["compilations"]

    def build(kernel, grid, *arguments, **options):
        built[kernel.__name__] = kernel.warmup(*arguments, grid=grid, **options)

    paged.launch = build
    shape = AttentionShape(20, heads, kv_heads, size, getattr(torch, dtype), torch.device("cpu"))
    attention = paged.PagedAttention(TensorStore(), shape)
    for layer, width in ((0, 1), (1, 5), (16, 512)):
        attention.attend(layer, shape.zeros(width, heads + 2 * kv_heads))
    return built, STALLS["compilations"] - before


if __name__ == "__main__":
    for case in json.loads(sys.argv[1]):
        built, compilations = compile_for(*case)
        main = built["attend_split"]
        found = {"binaries": sum(bool(one.asm["cubin"]) for one in built.values()), "ptx": main.asm["ptx"]}
        print(json.dumps(found | {"compilations": compilations, "shared": main.metadata.shared}))
