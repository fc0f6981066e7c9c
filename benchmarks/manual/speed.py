"""The manual's figures of speed, from the runs of speed.py and of the scripts in peers/."""

from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

import numpy as np

from benchmarks.manual.tables import measured
from specbranch.analysis.reports.tables import ABSENT, Row
from specbranch.sim import LatencyTable

Runs = list[dict[str, Any]]
_RESAMPLES = 2000
_SIZES = (1, 2, 4, 6, 8)
_NATIVE = "llama.cpp"


def conditions() -> str:
    record = measured("speed")
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    return f"two cores of a shared {record['hardware']}, with {versions}"


def decoders() -> list[Row]:
    runs = measured("speed")["runs"]
    return [
        {"decoder": name}
        | {"tokens/s, geometric mean": f"{_overall(runs, name):.2f}"}
        | {"same text": f"{sum(run['same_text'] for run in _of(runs, name))}/{len(_of(runs, name))}"}
        for name in _all(runs, "contender")
    ]


def comparisons() -> dict[str, tuple[str, str, float, str]]:
    """By what it shows: one of ours, its rival, their ratio, and that ratio's interval."""
    runs = measured("speed")["runs"]

    def best(wanted: Callable[[str], bool]) -> str:
        return max(filter(wanted, _all(runs, "contender")), key=lambda name: _overall(runs, name))

    ours, assisted = best(lambda name: " on " in name), best(lambda name: "assisted" in name)
    pairs = {
        "our CPU kernels": ("ar on 2", "transformers generate"),
        "hedged against transformers": ("hedged on 1+1", assisted),
        "hedged against SpecBranch": ("hedged on 1+1", "specbranch on 1+1"),
        "hedged on equal hardware": ("hedged on 1+1", "ar on 2"),
        "serial against parallel": ("adaedl on 2", "hedged on 1+1"),
        "an int8 draft, serial": ("adaedl on 2, int8", "adaedl on 2"),
        "an int8 draft, parallel": ("hedged on 1+1, int8", "hedged on 1+1"),
        "n-gram look-up before the draft model": ("adaedl on 2, int8, ngram+model", "adaedl on 2, int8"),
        "n-gram look-up alone": ("sps on 2, ngram", "ar on 2"),
        "our best against llama.cpp's": (ours, best(lambda name: name.startswith(_NATIVE))),
    }
    return {what: (*pair, *_ratio(runs, *pair)) for what, pair in pairs.items()}


def ratios() -> list[Row]:
    return [
        {
            "comparison": what,
            "ours": ours,
            "against": rival,
            "speed ratio": f"{ratio:.2f}×{interval}",
        }
        for what, (ours, rival, ratio, interval) in comparisons().items()
    ]


def overheads() -> str:
    runs = measured("speed")["runs"]
    ours = [_of(runs, name) for name in _all(runs, "contender") if " on " in name]
    outside, hrad = ([_share(own, part) for own in ours] for part in ("outside_passes_s", "hrad_s"))
    return (
        f"Work outside the models' passes takes {min(outside):.1%} to {max(outside):.1%} of the decode time, "
        f"by method, and H-RAD {max(hrad):.1%}."
    )


def passes() -> list[Row]:
    rows = []
    for model in ("target", "draft"):
        for name, fields in measured("speed")["costs"].items():
            if model == "target" and name.endswith("int8"):
                continue
            table = LatencyTable(**fields[model])
            for pace in ["alone", "side_by_side"][: 1 + (table.alone != table.side_by_side)]:
                times = dict(zip(table.sizes, getattr(table, pace)[0], strict=True))
                label = f"{model}, {name}" + ", beside the other model" * (pace != "alone")
                cells = {str(size): f"{1000 * times[size]:.0f}" if size in times else "" for size in _SIZES}
                rows.append({"tokens or lanes in the pass": label} | cells)
    return rows


def executors() -> list[Row]:
    return [
        {"simulated tokens per second": source}
        | {
            name: f"{float(f'{geometric_mean(column):.3g}'):,.0f}"
            for name, column in zip(("SimPy", "compiled"), zip(*rates.values(), strict=True), strict=True)
        }
        for source, rates in measured("speed")["simulator"]["executors"].items()
    ]


def guidellm() -> list[Row]:
    found = measured("peers/load_client")
    return [
        {
            "figure": name,
            "GuideLLM": f"{theirs:,.1f}",
            "`/metrics`": f"{found['ours'][name]:,.1f}",
            "difference": f"{theirs / found['ours'][name] - 1:+z.1%}"
            if theirs != found["ours"][name]
            else ABSENT,
        }
        for name, theirs in found["guidellm"].items()
    ]


def same_text() -> str:
    found = measured("peers/same_text")
    cases = found["cases"]
    equal, prompts, preemptions = (
        sum(one[key] for one in cases) for key in ("equal", "prompts", "preemptions")
    )
    return (
        f"Over {len(cases)} methods, drafters and `on_miss` rules, with {preemptions} preemptions, "
        f"{equal} of {prompts} greedy answers equal those of transformers in float32. Each case's "
        f"{found['samples']} sampled answers were tested against their exact joint probabilities, and the "
        f"lowest chi-square p is {min(one['p_value'] for one in cases):.2f}."
    )


def products() -> list[Row]:
    found = measured("cpu_products")["milliseconds"]
    return [
        {"tokens": name} | {rows: f"{one[name]:.2f}" for rows, one in found.items()}
        for name in ("ours", "oneDNN")
    ]


def pass_neighbours() -> list[Row]:
    rows = []
    for pair, seconds in measured("pass_neighbours")["seconds"].items():
        (first, usual), *others = seconds.items()
        slower = {name: f"{value / usual - 1:+z.0%}" for name, value in others}
        rows.append({"a target's pass": pair, first: f"{1000 * usual:.0f} ms"} | slower)
    return rows


def _ratio(runs: Runs, name: str, rival: str) -> tuple[float, str]:
    """A geometric mean over the tasks, on the prompts that both ran."""
    rng, ratios, tasks = np.random.default_rng(0), [], _all(runs, "task")
    for task in tasks:
        mine, theirs = _of(runs, name, task), _of(runs, rival, task)
        draws = [range(len(theirs)), *rng.integers(len(theirs), size=(_RESAMPLES, len(theirs)))]
        ratios.append([_rate([mine[i] for i in draw]) / _rate([theirs[i] for i in draw]) for draw in draws])
    ratio, *resampled = np.exp(np.log(ratios).mean(axis=0))
    low, high = np.quantile(resampled, [0.05, 0.95])
    has_enough = all(len(_of(runs, rival, task)) > 2 for task in tasks)
    return float(ratio), f" ({low:.2f}–{high:.2f})" * has_enough


def _all(runs: Runs, key: str) -> list[Any]:
    return list(dict.fromkeys(run[key] for run in runs))


def _of(runs: Runs, contender: str, task: str | None = None) -> Runs:
    return [run for run in runs if run["contender"] == contender and task in (None, run.get("task"))]


def _overall(runs: Runs, contender: str) -> float:
    return geometric_mean(_rate(_of(runs, contender, task)) for task in _all(runs, "task"))


def _rate(runs: Runs) -> float:
    return sum(run["tokens"] for run in runs) / sum(run["seconds"] for run in runs)


def _share(runs: Runs, part: str) -> float:
    return sum(run[part] for run in runs) / sum(run["seconds"] for run in runs)


def first_page() -> str:
    found = measured("first_page")
    seconds = list(found["seconds"].values())
    return (
        f"over {len(seconds)} changes of model, GPU and load, its answer took {np.median(seconds):.1f} s at "
        f"the median and {max(seconds):.1f} s at most, on two cores of an {found['hardware']}."
    )
