"""Time one pass against its width, on the tuned CPU path and on the stock model.

    python benchmarks/pass_width.py [MODEL]

The two are timed in turn on one core, so that drift in machine speed touches both.
"""

import statistics
import sys
import time
from collections import defaultdict

import torch

from specbranch.engine.devices import Device
from specbranch.engine.loading import ModelSpec, load_runner
from specbranch.engine.sources import Source

WIDTHS = (1, 2, 4, 6, 8)
CONTEXT = 64
REPEATS = 5


@torch.inference_mode()
def main(model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct") -> None:
    torch.set_num_threads(1)
    device = Device("cpu")
    runners = [
        load_runner(ModelSpec(Source.parse(model), device, "bfloat16", stock))[0] for stock in (True, False)
    ]
    for runner in runners:
        runner.forward(range(CONTEXT))
    times = defaultdict(list)
    for _ in range(REPEATS):
        for width in WIDTHS:
            for runner in runners:
                runner.truncate(CONTEXT)
                start = time.perf_counter()
                runner.forward(range(width), outputs=width)
                times[runner.backend, width].append(time.perf_counter() - start)

    print(f"{model}, bfloat16, one core of {device.hardware()}; median ms of {REPEATS} passes")
    print("width", *WIDTHS, sep="\t")
    for runner in runners:
        medians = (statistics.median(times[runner.backend, width]) for width in WIDTHS)
        print(runner.backend, *(f"{1000 * median:.0f}" for median in medians), sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
