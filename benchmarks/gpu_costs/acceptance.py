"""Turn published acceptance lengths into rates by depth. It writes data/published/acceptance.json.

python -m benchmarks.gpu_costs.acceptance FOLDER VLLM_RUNS.csv
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.special import expit

from specbranch.analysis.evidence.acceptance import DEPTH, Published
from specbranch.analysis.scenario.drafters import DRAFTER_NAMES, drafter_of
from specbranch.data import SHIPPED

SOURCES = {
    "specbundle": "SpecBundle: github.com/sgl-project/SpecForge, a6b6b02 (MIT)",
    "dflash_table3": "DFlash: arXiv 2602.06036, Table 3",
    "inferencex_golden_al": "github.com/SemiAnalysisAI/InferenceX, 843c625 (Apache-2.0)",
    "specdecode_bench_replayed": "a replay of the traces of SpecDecode-Bench: arXiv 2601.11580",
    "vllm_scripts": "github.com/tomasruizt/vllm-scripts, d94d714: greedy, at concurrency 16",
}
# The paper names only their publisher.
_DFLASH_HEADS = {
    "Qwen/Qwen3-4B": "z-lab/Qwen3-4B-DFlash-b16",
    "Qwen/Qwen3-8B": "z-lab/Qwen3-8B-DFlash-b16",
    "Qwen/Qwen3-Coder-30B-A3B-Instruct": "z-lab/Qwen3-Coder-30B-A3B-DFlash",
}
_TASKS = {"likaixin/instructcoder": "instructcoder"}
_ROUNDING = 0.01  # of a published length


def rates_for(lengths: dict[int, float]) -> np.ndarray:
    """A first α, a second, and a drift of the later ones. Few lengths leave them near one α."""

    def rates(point: np.ndarray) -> np.ndarray:
        first, jump, drift = point
        depth = np.arange(DEPTH)
        return expit(first + jump * (depth > 0) + drift * np.minimum(depth, max(lengths))).cumprod()

    def misses(point: np.ndarray) -> np.ndarray:
        found = (1 + rates(point).cumsum())[np.array(list(lengths)) - 1]
        return np.append((found - list(lengths.values())) / _ROUNDING, point[1:] / (0.3, 0.05))

    return rates(least_squares(misses, np.zeros(3)).x)


def entries(rows: pd.DataFrame) -> Iterator[Published]:
    keys = ["target", "method", "draft", "dataset", "source"]
    for (target, method, draft, task, source), own in rows.fillna({"draft": ""}).groupby(keys, sort=False):
        draft = _DFLASH_HEADS[target] if source == "dflash_table3" else draft
        if method in (*DRAFTER_NAMES, "draft_model"):
            lengths = own.groupby("k")["acceptance_length"].mean().round(3).to_dict()
            yield Published(
                target=target,
                drafter=drafter_of(method, draft or None),
                draft=draft if "/" in draft else None,
                task=_TASKS.get(task.lower(), task.lower()),
                source=source,
                lengths=lengths,
                position_rates=rates_for(lengths).round(4).tolist(),
            )


if __name__ == "__main__":
    served = pd.read_csv(sys.argv[2]).query("k > 0 and max_concurrency == 16").assign(source="vllm_scripts")
    found = entries(pd.concat([pd.read_csv(Path(sys.argv[1], "acceptance.csv")), served]))
    lines = ",\n".join(one.model_dump_json() for one in found)
    text = f'{{"sources": {json.dumps(SOURCES, indent=1)},\n"entries": [\n{lines}\n]}}\n'
    (SHIPPED / "published" / "acceptance.json").write_text(text)
