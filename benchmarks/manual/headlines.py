"""The README's figures, and the tables that they come from."""

from benchmarks.manual import gpu_costs, speed, under_load
from benchmarks.manual.tables import measured
from specbranch.analysis import ValidationReport, predict
from specbranch.analysis.prediction.plain_answer import plain_answer
from specbranch.analysis.reports.tables import Row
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
    cells = accuracy.timed_cells(reports)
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


def span(values: list[float], decimals: int = 1) -> str:
    return "–".join(dict.fromkeys(f"{end(values):.{decimals}f}" for end in (min, max)))


def gains(reports: list[ValidationReport]) -> str:
    hedged = [
        one.equal_hardware_speedup for case in reports for one in case.ranking if one.method == "hedged"
    ]
    serial = [
        max(one.measured_speedup for one in case.all_cores_results if one.method != "ar")
        * min(1.0, case.ar_all_cores_speedup or 1.0)
        for case in reports
        if case.all_cores_results[1:]
    ]
    figure = f"Hedged branching, with a core for each model, is {span(hedged)}× as fast, by task"
    if not serial:
        return figure
    among = f", in the {len(serial)} of {len(reports)} cases that timed it" * (len(serial) < len(reports))
    return f"{figure}. The best serial method on both cores is {span(serial)}× as fast{among}"


def opening() -> str:
    """The first page's answer to the README's question."""
    said = plain_answer(predict(target="Llama-3.3-70B-Instruct", gpu="H100", concurrency=8, method="ar,sps"))
    return f"> **{said.headline}** {said.gain} {said.how}\n>\n> {said.basis}"


def headlines(reports: list[ValidationReport], on_gpus: list[Row]) -> list[Row]:
    """`reports` are the CPU's, and begin with the pair that has the most."""
    cells, serving = accuracy.timed_cells(reports), measured("serving_accuracy")
    forecast, theorem = (accuracy.errors_of(cells, name) for name in ("forecast_speedup", "theorem1_speedup"))
    throughput, tpot = (serving["errors"][name]["median"] for name in ("output_throughput", "mean_tpot_ms"))
    first, suggested = reports[0].measurement, measured("loop/published")
    same_pair = [report for report in reports if report.measurement.pair == first.pair]
    leads = {what: ratio for what, (_, _, ratio, _) in speed.comparisons().items()}
    loaded = under_load.errors(reports)
    pairs = len({report.measurement.pair for report in reports})
    where = "on two CPU cores " if on_gpus else ""
    figures = gpu_costs.headline() | {
        f"[Forecast error](docs/accuracy.md) for one request, over {len(cells)} speedups "
        f"measured on {pairs} small pairs on two CPU cores": (
            f"{forecast.in_words}. Where the paper's "
            f"Theorem 1 applies, it has {theorem.median:.0%} and {theorem.worst:.0%}"
        ),
        f"[Forecast error under load](docs/accuracy.md#under-load), over {loaded.cells} throughputs measured "
        f"{where}with 2 to 16 requests at once, SpecBranch's among them": loaded.in_words,
        "The method and settings that the forecast recommends, against all others on the same two cores": (
            recommendations(reports)
        ),
        f"[Error after seven runs](docs/capacity.md#accuracy), against {serving['rows']} "
        "published vLLM runs on GPUs": (
            f"at the median, {throughput:.1%} for throughput and {tpot:.1%} for the time per token"
        ),
        "[Error after the five runs that `suggest` asks for](docs/walkthrough.md#on-published-vllm-runs), "
        f"against {suggested['rows']} such runs": (
            f"at the median, {suggested['errors']['output_throughput']['median']:.1%} for throughput"
        ),
        f"{first.setup.short_label}, measured against no speculation on the same two cores": gains(same_pair),
        "[Our engine against its rivals](docs/performance.md), measured on that pair": (
            f"Hedged branching is {leads['hedged against SpecBranch']:.2f}× as fast as SpecBranch, and "
            f"AdaEDL on both cores is {leads['serial against parallel']:.2f}× as fast as that. Our best is "
            f"{leads[speed.AGAINST_LLAMA_CPP]:.2f}× as fast as llama.cpp's"
        ),
    }
    first_row, *others = ({"what": what, "figure": figure} for what, figure in figures.items())
    return [first_row, *on_gpus, *others]


def trace_plans() -> str:
    cases = measured("trace_plans")["cases"]
    feasible = sum(one["gpus"][0] is not None for one in cases)
    worst = max(one["worst_strain"] or 0 for one in cases)
    steady, replays, met = (sum(one[name] for one in cases) for name in ("steady", "replays", "met"))
    return (
        f"`python -m benchmarks.trace_plans MOONCAKE AZURE VIDUR` asks {len(cases)} questions about those "
        f"three public traces and a made-up one of coding agents, and {feasible} have a deployment. It asks "
        f"each again without one line of the trace, for five lines in turn. For {steady} of the {len(cases)} "
        "the answer then changes by at most one replica or 10%. Each deployment is simulated again with 3 "
        f"other seeds: {met} of those {replays} replays meet the objective, and the worst reaches "
        f"{worst:.0%} of a limit."
    )


def plan_robustness() -> str:
    found = measured("plan_robustness")
    return (
        f"`python benchmarks/plan_robustness.py` makes {found['plans']} varied plans, and simulates each "
        "again on all its replicas, with 6 other seeds and for ten times as long. "
        f"{found['met']} of those {found['runs']} runs meet the objective, and the worst reaches "
        f"{found['worst_strain']:.0%} of a limit. On two cores of an AMD EPYC, once the simulator is "
        f"compiled, a plan takes {found['median_seconds']:.0f} s at the median and "
        f"{found['longest_seconds']:.0f} s at most. One with answers of 20,000 tokens takes "
        f"{found['reasoning_seconds']:.0f} s."
    )
