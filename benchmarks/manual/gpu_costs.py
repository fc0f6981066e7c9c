"""The manual's figures about estimates for GPUs."""

from benchmarks.manual.tables import measured
from specbranch.analysis.evidence.intervals import time_factors
from specbranch.analysis.reports.tables import Row

_LINES = {
    "tpot setup": "mean TPOT, set-up held out",
    "tpot model": "mean TPOT, whole model held out",
    "tpot 1": "mean TPOT, calibrated on one run of the set-up and engine version",
    "tpot 3": "the same, on three runs",
    "amd": "mean TPOT on AMD, set-up held out",
    "recent amd": "the same, in each set-up's last 60 days",
    "other gpus": "mean TPOT or throughput on other GPUs from NVIDIA, whole GPU held out",
    "ttft": "mean TTFT",
    "pearl": "PEARL's speedup",
    "ssd": "relative speed of Speculative Speculative Decoding",
    "drafters": "speedup of EAGLE-3, DFlash and n-gram, given the acceptance length",
    "possible drafters": "the same, without implausible baselines",
    "eagle3": "EAGLE-3 alone",
    "dflash": "DFlash alone",
    "ngram": "n-gram alone",
    "published": "speedup in other publishers' runs, given the acceptance length, publisher held out",
    "published amd": "the same on AMD, at an assumed load",
    "mtp": "mean TPOT with MTP, at an assumed acceptance",
    "joules": "joules per token",
}


_BASES = {
    "known model": "no runs of yours, for a model in the public runs",
    "new model": "no runs of yours, for another model",
    "speculation": "no runs of yours, with a drafter",
    "other gpu": "no runs of yours, on a GPU other than H100, H200, B200 and B300",
    "amd": "no runs of yours, on AMD",
    "one run": "one or two runs of yours",
    "three runs": "three or more",
}


def error_table() -> list[Row]:
    errors = measured("gpu_accuracy")["errors"]
    return [{"error of": what} | _cells(errors[line]) for line, what in _LINES.items()]


def kernel_table() -> list[Row]:
    names = {
        "dense": "dense matrices",
        "latent": "latent attention",
        "recurrence": "recurrent layers",
        "all_reduce": "all-reduces",
        "all_to_all": "all-to-alls",
    }
    return [
        {"kernel": names.get(name, name)} | _cells(size, "calls")
        for name, size in measured("kernel_accuracy").items()
    ]


def memory_table() -> list[Row]:
    errors, names = measured("memory_accuracy"), {"catalogued": "in the catalog", "other": "other"}
    return [
        {"GPUs": name, "logs": f"{errors[key]['runs']:,}"}
        | {size: f"{errors[key][size]:.1f} GiB" for size in ("median", "90th percentile")}
        | {"over 2 GiB too large": f"{errors[key]['too large']:.1%}"}
        for key, name in names.items()
    ]


def model_sizes() -> str:
    sizes = measured("model_sizes")
    return (
        f"Over {sizes['families']} families, the worst error in parameters, cache bytes or state bytes is "
        f"{max(sizes['worst_error'].values()):.1%}."
    )


def interval_table() -> list[Row]:
    coverage = measured("gpu_accuracy")["coverage"]
    return [
        {
            "an estimate with": what,
            "interval": "{:.2f}× to {:.2f}×".format(*time_factors([basis])),
            "held-out runs": f"{coverage[basis]['runs']:,}",
            "inside the interval": f"{coverage[basis]['held']:.0%}",
        }
        for basis, what in _BASES.items()
    ]


def peer_table() -> list[Row]:
    peer = measured("gpu_accuracy")["peer"]
    names = {
        "peer": f"aisimulate {peer['version'].split('.dev')[0]} (a nightly build)",
        "setup": "specbranch, set-up held out",
        "model": "specbranch, model held out",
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
    what = (
        "[Error without benchmarks of your own](docs/accuracy.md#without-benchmark-runs-of-your-own), "
        f"against {setup['runs']:,} published GPU runs"
    )
    return {
        what: f"time per token: {setup['median']:.0%} at the median and {setup['90th percentile']:.0%} at "
        f"the 90th percentile ({model['median']:.0%} and {model['90th percentile']:.0%} for an unseen model)"
    }


def _cells(size: dict[str, float], counted: str = "runs") -> Row:
    return {counted: f"{size['runs']:,}"} | {
        name: f"{size[name]:.1%}" for name in ("median", "90th percentile")
    }
