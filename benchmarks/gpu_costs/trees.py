"""Fit and judge how SGLang's trees follow from their chains, on the public runs of SpecBundle. It writes
data/catalog/trees.json and benchmarks/tree_accuracy.json.

    python -m benchmarks.gpu_costs.trees DATA

A tree is forecast from the chains and the plain run of its own head and dataset, as `forecast --measured`
does it. Neither the trees' constants nor the GPUs' have seen a run of its target, or of one of its shape.
"""

import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.gpu_costs.estimates import estimate_of
from benchmarks.gpu_costs.fit import Fitter
from benchmarks.gpu_costs.runs import read_runs, run_of
from specbranch.analysis.estimate.sources import Sources
from specbranch.analysis.evidence.acceptance import NINETY, AcceptanceEstimate
from specbranch.analysis.evidence.trees import TreeFit, as_chain
from specbranch.analysis.readers.evidence import Evidence
from specbranch.analysis.readers.observed import Observed
from specbranch.data import SHIPPED
from specbranch.sim.costs.constants import Fit
from specbranch.sim.serving import PositionAcceptance

_CASE = ["target", "draft", "dataset"]
_GRID = [
    TreeFit(loss=loss / 10, runner_up=runner_up, deviation=0, step_seconds=0)
    for loss, runner_up in product(range(0, 15), (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.46))
]


def chain_of(runs: pd.DataFrame, tree: pd.Series) -> pd.DataFrame:
    return runs[(runs[_CASE] == tree[_CASE]).all(axis=1) & (runs["tree_topk"] == 1)]


def plain_of(runs: pd.DataFrame, tree: pd.Series) -> pd.DataFrame:
    return runs[(runs["pairing"] == tree["pairing"]) & (runs["k"] == 0)]


def expected(runs: pd.DataFrame, trees: pd.DataFrame, fits: list[TreeFit | None]) -> pd.DataFrame:
    """For each tree and fit: the tokens a round, and the shift in log-odds to those measured."""
    found = []
    for index, tree in trees.iterrows():
        chains = chain_of(runs, tree)
        rates = [
            Observed.of(int(one.k), one.acceptance_length, 1, (), None).rates for one in chains.itertuples()
        ]
        chain, shape = AcceptanceEstimate(PositionAcceptance.of_rates(rates), ""), run_of(tree).tree
        assert shape
        measured = chain.acceptance.with_tokens(shape.gamma, tree["acceptance_length"]).log_odds(1)[0]
        for number, fit in enumerate(fits):
            ours = as_chain(chain, shape, fit).acceptance
            found.append((index, number, ours.tokens_per_round(shape.gamma), measured - ours.log_odds(1)[0]))
    return pd.DataFrame(found, columns=["row", "fit", "tokens", "shift"])


def fitted(grid: pd.DataFrame, trees: pd.DataFrame) -> TreeFit:
    """By least absolute errors, since one target's trees are unlike all the others."""
    seen = grid[grid["row"].isin(trees.index)]
    misses = np.log(seen["tokens"] / seen["row"].map(trees["acceptance_length"])).abs()
    best = misses.groupby(seen["fit"]).sum().idxmin()
    deviation = seen.loc[seen["fit"] == best, "shift"].abs().quantile(0.9) / NINETY
    return _GRID[best].model_copy(update={"deviation": round(deviation, 2)})


def calibrated(runs: pd.DataFrame, trees: pd.DataFrame, fit: Fit) -> dict[int, Sources]:
    """For each tree, the chains and the plain run of its head and dataset."""
    found = {}
    for _, own in trees.groupby(_CASE):
        rows = pd.concat([plain_of(runs, own.iloc[0]), chain_of(runs, own.iloc[0])])
        measured = [
            run_of(row, measured=True).model_copy(
                update={"acceptance_length": row["acceptance_length"] if row["k"] else None}
            )
            for _, row in rows.iterrows()
        ]
        found |= dict.fromkeys(own.index, Sources(Evidence(runs=measured), fit=fit))
    return found


def forecasts(trees: pd.DataFrame, sources: dict[int, Sources], fit: TreeFit) -> pd.DataFrame:
    found = {}
    for index, row in trees.assign(acceptance_length=np.nan).iterrows():
        sources[index].tree_fit = fit
        estimate = estimate_of(row, sources[index])
        assert estimate and estimate.resolved.tokens_range
        tokens, throughput = estimate.mean("tokens_per_round"), estimate.results.output_throughput
        found[index] = tokens, throughput, *estimate.resolved.tokens_range
    return pd.DataFrame.from_dict(found, "index", columns=["tokens", "throughput", "low", "high"])


def with_step_seconds(fit: TreeFit, trees: pd.DataFrame, sources: dict[int, Sources]) -> TreeFit:
    """From how much longer their rounds took than the same trees' rounds without it."""
    ours = forecasts(trees, sources, fit)
    longer = trees["acceptance_length"] / trees["output_throughput"] - ours["tokens"] / ours["throughput"]
    seconds = (longer * trees["max_concurrency"] / trees["k"]).median()
    return fit.model_copy(update={"step_seconds": max(0.0, round(seconds, 5))})


def _errors(ours: pd.Series, theirs: pd.Series) -> dict[str, float]:
    misses = 100 * (ours / theirs - 1)
    sizes = {"median": misses.abs().median(), "p90": misses.abs().quantile(0.9), "bias": misses.median()}
    return {name: round(float(one), 1) for name, one in sizes.items()}


def main(data: Path) -> None:
    public = read_runs(data)
    runs, fitter = public[public["set"] == "eagle3"], Fitter(public)
    trees = runs[runs["tree_topk"] > 1]
    grid, sources, found = expected(runs, trees, [*_GRID]), {}, []
    for model, own in trees.groupby("model"):
        sources |= calibrated(runs, own, fitter.fit(public["model"] != model))

    def fit_to(seen: pd.DataFrame) -> TreeFit:
        return with_step_seconds(fitted(grid, seen), seen, sources)

    for model, own in trees.groupby("model"):
        found.append(forecasts(own, sources, fit_to(trees[trees["model"] != model])))
    ours = pd.concat(found).loc[trees.index]
    ours["speedup"] = ours["throughput"] * trees["speedup"] / trees["output_throughput"]
    unfitted = expected(runs, trees, [None]).set_index("row")["tokens"]
    length = trees["acceptance_length"]
    best_chain = trees.apply(lambda tree: chain_of(runs, tree)["output_throughput"].max(), axis=1)
    summary = {
        "command": "python -m benchmarks.gpu_costs.trees DATA",
        "rows": len(trees),
        "tokens_per_round": _errors(ours["tokens"], length),
        "speedup": _errors(ours["speedup"], trees["speedup"]),
        "within_interval": int(length.between(ours["low"], ours["high"]).sum()),
        "faster_than_best_chain": int((trees["output_throughput"] > best_chain).sum()),
        "without_fit": _errors(unfitted, length),
        "by_target": {
            target: {
                "rows": len(own),
                "tokens_per_round": _errors(ours["tokens"][own.index], length[own.index]),
                "speedup": _errors(ours["speedup"][own.index], own["speedup"]),
                "without_fit": _errors(unfitted[own.index], length[own.index]),
            }
            for target, own in trees.groupby("target")
        },
    }
    (SHIPPED / "catalog" / "trees.json").write_text(fit_to(trees).model_dump_json(indent=1) + "\n")
    (Path(__file__).parents[1] / "tree_accuracy.json").write_text(json.dumps(summary, indent=1) + "\n")
    print(json.dumps(summary, indent=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
