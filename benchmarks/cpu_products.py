"""Time our CPU kernel's matrix product beside oneDNN's, in turns. It writes benchmarks/cpu_products.json.

python -m benchmarks.cpu_products

It needs a processor for which torch's oneDNN multiplies in bfloat16.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numba
import torch

from specbranch.engine.loading.devices import Device
from specbranch.engine.runners.cpu.decoder import compile_decoder
from specbranch.engine.runners.cpu.llama import CHUNK_ROWS
from specbranch.engine.runners.cpu.packing import pack

# Fixed before they were timed. The matrices are SmolLM2-1.7B's widest, and together outgrow every cache.
ROWS, TURNS, THREADS = (1, 4, 16, 48, 192), 9, 2
MATRICES, OUTPUTS, INPUTS = 12, 16_384, 2048


def contenders(weights: list[torch.Tensor], rows: int) -> dict[str, Callable[[], object]]:
    """Each has its weights in its own layout, and takes a long pass as it would in an engine."""
    inputs, linear, onednn = torch.randn(rows, INPUTS), compile_decoder(threaded=True)[1], torch.ops.mkldnn
    chunks, rounded = [one.numpy() for one in inputs.split(CHUNK_ROWS)], inputs.bfloat16()
    ours = [pack([[one]]) for one in weights]
    theirs = [onednn._reorder_linear_weight(one, rows) for one in weights]
    return {
        "ours": lambda: [linear(chunk, one, THREADS) for chunk in chunks for one in ours],
        "oneDNN": lambda: [onednn._linear_pointwise(rounded, one, None, "none", [], "") for one in theirs],
    }


def milliseconds(products: Callable[[], object]) -> float:
    time.sleep(0.3)  # until the other's threads have stopped spinning
    products()
    start = time.perf_counter()
    products()
    return (time.perf_counter() - start) * 1000 / MATRICES


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    numba.set_num_threads(THREADS)
    weights, found = [torch.randn(OUTPUTS, INPUTS).bfloat16() for _ in range(MATRICES)], {}
    for rows in ROWS:
        sides = contenders(weights, rows)
        turns = [{name: milliseconds(one) for name, one in sides.items()} for _ in range(TURNS)]
        found[rows] = {name: round(median(one[name] for one in turns), 3) for name in sides}
        print(rows, found[rows], flush=True)
    record = {"hardware": Device("cpu").hardware(), "torch": torch.__version__, "milliseconds": found}
    Path(__file__).with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    main()
