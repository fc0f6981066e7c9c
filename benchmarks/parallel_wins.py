"""Where drafting in parallel beats the best serial method. It writes data/parallel_wins.jsonl.

    python -m benchmarks.parallel_wins

It takes about 6 minutes on one core. A stopped run goes on where it was, unless the code has changed.
"""

import hashlib
import time
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from specbranch.analysis.estimate.checks import DoesNotFitError
from specbranch.analysis.prediction.contest import contest
from specbranch.analysis.prediction.contest_map import SHIPPED_MAP, as_lines
from specbranch.sim.support.files import slug, write_atomically

ROOT = Path(__file__).parents[1]
# Both were fixed before any result was seen. The targets are those of the paper's families, and small, large
# and sparse ones of today's. Each gets the catalog's draft model.
TARGETS = (
    "llama-7b",
    "vicuna-13b-v1.3",
    "deepseek-coder-33b-instruct",
    "Llama-3.1-8B-Instruct",
    "Llama-3.3-70B-Instruct",
    "Llama-3.1-405B-Instruct-FP8",
    "Qwen2.5-7B-Instruct",
    "Qwen2.5-72B-Instruct",
    "Qwen3-32B",
    "Qwen3-30B-A3B",
    "Qwen3-235B-A22B-FP8",
    "gemma-3-27b-it",
)
# One without NVLink, the paper's, the commonest, and a newer one.
GPUS = ("L40S", "A100-40GB", "H100", "B200")
_SOURCES = ("sim/**/*.py", "analysis/**/*.py", "data/catalog/*", "data/published/*")


def digest() -> str:
    """Of what the figures depend on."""
    paths = sorted(one for pattern in _SOURCES for one in ROOT.glob(pattern) if one.parent.name != "reports")
    return hashlib.sha256(b"".join(one.read_bytes() for one in paths)).hexdigest()[:12]


def write_map(cases: Iterable[tuple[str, str]], out: Path, kept: Path) -> None:
    """`kept` is a folder for each target and GPU that is done."""
    parts = []
    for target, gpu in cases:
        part, start = kept / f"{slug(f'{target} {gpu}')}.jsonl", time.process_time()
        if not part.exists():
            try:
                cells = contest(target, gpu)
            except DoesNotFitError:
                cells = []
            write_atomically(part, as_lines(cells).encode())
            print(f"{target} on {gpu}: {len(cells)} cells in {time.process_time() - start:.0f} s", flush=True)
        parts.append(part.read_bytes())
    write_atomically(out, b"".join(parts))


if __name__ == "__main__":
    write_map(product(TARGETS, GPUS), SHIPPED_MAP, ROOT / "build" / "parallel_wins" / digest())
