"""The manual's figures about estimates for GPUs."""

from benchmarks.manual.tables import measured
from specbranch.analysis.replicas.intervals import time_factors
from specbranch.analysis.reports.tables import Row

_LINES = {
    "tpot setup": "mean TPOT, with its set-up left out",
    "tpot model": "mean TPOT, with its model left out",
    "tpot 1": "mean TPOT, after one run of its set-up",
    "tpot 3": "mean TPOT, after three runs of its set-up",
    "tpot 1 version": "after one run, in the set-ups whose runs share a version of the engine",
    "tpot 3 version": "after three runs, in those set-ups",
    "ttft": "mean TTFT",
    "pearl": "PEARL's speedup",
    "ssd": "`ssd`'s lead over `sps`, and its throughput by batch ÷ that at batch 1",
    "drafters": "EAGLE-3's, DFlash's and n-gram's speedup, given the acceptance length",
    "possible drafters": "the same, without the runs whose baseline is in doubt",
    "eagle3": "EAGLE-3's alone",
    "dflash": "DFlash's alone",
    "ngram": "n-gram's alone",
    "mtp": "mean TPOT with MTP, at a typical acceptance",
    "joules": "joules a token",
}


_BASES = {
    "known model": "no runs of yours, for a model that the public runs have",
    "new model": "no runs of yours, for another model",
    "speculation": "no runs of yours, with a drafter or on another kind of GPU",
    "speedup": "the same, for a speedup",
    "one run": "one or two runs of yours",
    "three runs": "three or more",
}


def error_table() -> list[Row]:
    errors, sizes = measured("gpu_accuracy")["errors"], measured("model_sizes")
    rows = [{"error of": what} | _cells(errors[line]) for line, what in _LINES.items()]
    worst = f"{max(sizes['worst_error'].values()):.1%} at worst"
    shapes = {"error of": f"parameters and cache bytes of {sizes['families']} model families", "runs": ""}
    return [*rows, shapes | {"median": "", "90th percentile": worst}]


def interval_table() -> list[Row]:
    coverage = measured("gpu_accuracy")["coverage"]
    return [
        {
            "an estimate with": what,
            "interval of a time": "{:.2f}× to {:.2f}×".format(*time_factors(basis)),
            "left-out runs": f"{coverage[basis]['runs']:,}",
            "that it held": f"{coverage[basis]['held']:.0%}",
        }
        for basis, what in _BASES.items()
    ]


def peer_table() -> list[Row]:
    peer = measured("gpu_accuracy")["peer"]
    names = {
        "peer": f"aisimulate {peer['version'].split('.dev')[0]} (a nightly build)",
        "setup": "specbranch, with the set-up left out",
        "model": "specbranch, with the model left out",
    }
    sizes = ("median", "mean", "90th percentile")
    return [
        {"error: median, mean, 90th percentile": name, "runs": f"{peer['mean_tpot_ms'][key]['runs']:,}"}
        | {
            column: ", ".join(f"{peer[result][key][size]:.1%}" for size in sizes)
            for column, result in (("mean TPOT", "mean_tpot_ms"), ("mean TTFT", "mean_ttft_ms"))
        }
        for key, name in names.items()
    ]


def headline() -> dict[str, str]:
    setup, model = (measured("gpu_accuracy")["errors"][f"tpot {out}"] for out in ("setup", "model"))
    what = f"[Error with no benchmark of yours](docs/gpu-costs.md), against {setup['runs']:,} public GPU runs"
    return {
        what: f"for the time per token, {setup['median']:.0%} at the median and "
        f"{setup['90th percentile']:.0%} at the 90th percentile. For a model that the fit has not seen, "
        f"{model['median']:.0%} and {model['90th percentile']:.0%}"
    }


def _cells(size: dict[str, float]) -> Row:
    return {"runs": f"{size['runs']:,}"} | {
        name: f"{size[name]:.1%}" for name in ("median", "90th percentile")
    }
