"""The README's figures, and the tables that they come from."""

from collections.abc import Sequence

from benchmarks.manual import as_asked, gpu_costs, throughput, under_load
from benchmarks.manual.tables import measured
from specbranch.analysis import ValidationReport, predict
from specbranch.analysis.prediction.ranking import ON_EQUAL_HARDWARE
from specbranch.analysis.reports.plain_answer import plain_answer
from specbranch.analysis.reports.tables import Row
from specbranch.analysis.reports.verdict import both_speedups
from specbranch.analysis.validation import accuracy

_SERVING_RESULTS = {
    "output_throughput": "output throughput",
    "mean_tpot_ms": "mean TPOT",
    "p99_tpot_ms": "p99 TPOT",
    "mean_ttft_ms": "mean TTFT",
    "p99_ttft_ms": "p99 TTFT",
}


def serving_errors() -> list[Row]:
    errors = measured("serving_accuracy")["errors"]
    return [
        {"error, calibrated": label} | {name: f"{size:.1%}" for name, size in errors[result].items()}
        for result, label in _SERVING_RESULTS.items()
    ]


def interval_share(reports: list[ValidationReport]) -> str:
    cells = accuracy.ranked_cells(reports)
    return f"{sum(map(accuracy.is_covered, cells)) / len(cells):.0%}"


def tail_error() -> str:
    return f"{measured('serving_accuracy')['errors']['p99_ttft_ms']['median']:.0%}"


def recommendations(reports: list[ValidationReport]) -> str:
    losses = [loss for loss in map(accuracy.regret, reports) if loss is not None]
    untimed = "did not time the serial methods on both cores"
    if not losses:
        return f"not evaluated: the {len(reports)} shipped cases {untimed}"
    figure = f"measured fastest in {sum(not loss for loss in losses)} of {len(losses)} cases"
    figure += f", and at worst {max(losses):.1%} slower than the fastest" * any(losses)
    others = len(reports) - len(losses)
    return figure + f". Another {others} {untimed}" * bool(others)


def span(values: Sequence[float], decimals: int = 1) -> str:
    return "–".join(dict.fromkeys(f"{end(values):.{decimals}f}" for end in (min, max)))


def parallel_gain(reports: list[ValidationReport], method: str) -> str:
    """From the worst case to the best. Empty if no report has the method."""
    own = [one for report in reports for one in report.ranking if one.method == method]
    if not own:
        return ""
    spans = (
        f"{span(each)}×"
        for each in zip(*((one.speedup, one.equal_hardware_speedup) for one in own), strict=True)
    )
    return f"{own[0].plain_name} gives {both_speedups(*spans)}"


def gains(reports: list[ValidationReport]) -> str:
    serial = [
        max(one.measured_speedup for one in case.all_cores_results if one.method != "ar")
        * min(1.0, case.ar_all_cores_speedup or 1.0)
        for case in reports
        if case.all_cores_results[1:]
    ]
    parallel = filter(None, (parallel_gain(reports, method) for method in ("specbranch", "hedged")))
    figure = f"Depending on the task, {'; '.join(parallel)}"
    if not serial:
        return figure
    among = f", in the {len(serial)} of {len(reports)} cases that timed it" * (len(serial) < len(reports))
    return (
        f"{figure}. The best serial method, on both cores, gives {span(serial)}× {ON_EQUAL_HARDWARE}{among}"
    )


def opening() -> str:
    """The first page's answer to the README's question."""
    asked = {"target": "Llama-3.3-70B-Instruct", "gpu": "H100", "concurrency": 8, "task": "chat"}
    said = plain_answer(predict(**asked, method="ar,sps"))
    return f"> **{said.headline}** {said.gain} {said.how}\n>\n> {said.basis}"


def headlines(reports: list[ValidationReport], on_gpus: list[Row]) -> list[Row]:
    """`reports` are the CPU's, and begin with the pair that has the most."""
    cells, serving = accuracy.ranked_cells(reports), measured("serving_accuracy")
    forecast = accuracy.errors_of(cells, "forecast_speedup")
    rate, tpot = (serving["errors"][name]["median"] for name in ("output_throughput", "mean_tpot_ms"))
    first, suggested = reports[0].measurement, measured("loop/published")
    same_pair = [report for report in reports if report.measurement.pair == first.pair]
    loaded = under_load.errors(reports)
    pairs = len({report.measurement.pair for report in reports})
    where = "on two CPU cores " if on_gpus else ""
    figures = gpu_costs.headline() | {
        "[Error after calibrating on seven runs](docs/accuracy.md#with-benchmark-runs-of-your-own), "
        f"against {serving['rows']} published vLLM runs": (
            f"{rate:.1%} for throughput and {tpot:.1%} for the time per token, at the median"
        ),
        "[Error after the five runs that `suggest` requests](docs/appendix.md#published-vllm-runs), "
        f"against {suggested['rows']} such runs": (
            f"{suggested['errors']['output_throughput']['median']:.1%} for throughput, at the median"
        ),
        f"[Error against our own engine](docs/accuracy.md#check-your-own-pair), over {len(cells)} speedups "
        f"{ON_EQUAL_HARDWARE}, measured for {pairs} small model pairs on two CPU cores": forecast.in_words,
        f"[The same under load](docs/accuracy.md#under-load), over {loaded.cells} throughputs measured "
        f"{where}with 2 to 16 requests at once": loaded.in_words,
        "The recommended method and settings, against all others timed on those cores": (
            recommendations(reports)
        ),
        f"Measured speedup of {first.setup.short_label} on those cores": gains(same_pair),
        **throughput.headline(),
    }
    first_row, *others = _rows(figures)
    return [*_rows(as_asked.headline()), first_row, *on_gpus, *others]


def _rows(figures: dict[str, str]) -> list[Row]:
    return [{"what": what, "figure": figure} for what, figure in figures.items()]


def trace_plans() -> str:
    cases = measured("trace_plans")["cases"]
    feasible = sum(one["gpus"][0] is not None for one in cases)
    worst = max(one["worst_strain"] or 0 for one in cases)
    steady, replays, met = (sum(one[name] for one in cases) for name in ("steady", "replays", "met"))
    return (
        f"`python -m benchmarks.trace_plans MOONCAKE AZURE VIDUR` makes {len(cases)} plans for those three "
        f"public traces and a synthetic one, of which {feasible} are feasible. It repeats each five times "
        f"with one request removed, and {steady} of the {len(cases)} change by at most one replica or 10%. "
        f"Replayed with 3 other seeds, {met} of {replays} runs meet the limits, and the worst reaches "
        f"{worst:.0%} of a limit."
    )


def plan_robustness() -> str:
    found = measured("plan_robustness")
    return (
        f"`python -m benchmarks.plan_robustness` makes {found['plans']} varied plans, and simulates each "
        "again on all its replicas, with 6 other seeds and for ten times as long. "
        f"{found['met']} of those {found['runs']} runs meet the limits, and the worst reaches "
        f"{found['worst_strain']:.0%} of a limit. On two cores of an AMD EPYC, once the simulator is "
        f"compiled, a plan takes {found['median_seconds']:.0f} s at the median and "
        f"{found['longest_seconds']:.0f} s at most. One with answers of 20,000 tokens takes "
        f"{found['reasoning_seconds']:.0f} s."
    )
