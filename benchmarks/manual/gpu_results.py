"""What the manual says of our engine's runs on GPUs, outside docs/gpu.md. Without any, it says nothing."""

from collections.abc import Iterator

from benchmarks.manual import cases, headlines, under_load
from benchmarks.manual.tables import markdown
from specbranch.analysis import ValidationReport
from specbranch.analysis.prediction.ranking import ON_EQUAL_HARDWARE
from specbranch.analysis.reports import paper
from specbranch.analysis.reports.accuracy import coverage_sentence, error_table
from specbranch.analysis.reports.claims import Claim
from specbranch.analysis.reports.gpu_results import SCRIPT_EXPLAINED, GpuResults, shares_a_gpu
from specbranch.analysis.reports.tables import Row
from specbranch.analysis.validation import accuracy


def validated(found: list[GpuResults]) -> list[GpuResults]:
    return [one for one in found if one.reports]


def headline_rows(found: list[GpuResults]) -> Iterator[Row]:
    for results in validated(found):
        reports, where = results.reports, f"on {results.hardware}, with scripted acceptance"
        errors = accuracy.errors_of(accuracy.ranked_cells(reports), "forecast_speedup")
        pairs = "one pair" if results.pair_count == 1 else f"{results.pair_count} pairs"
        yield {
            "what": f"[Forecast error](docs/accuracy.md#on-gpus) for one request, over {errors.cells} "
            f"speedups measured on {pairs} {where}",
            "figure": errors.in_words,
        }
        if _is_loaded(results):
            errors = under_load.errors(reports)
            yield {
                "what": f"[Forecast error under load](docs/accuracy.md#on-gpus), over {errors.cells} "
                f"throughputs measured {where}",
                "figure": errors.in_words,
            }
        if gains := _gains(reports):
            yield {
                "what": f"[Speedup over no speculation](docs/appendix.md#on-gpus), measured {where}",
                "figure": gains,
            }


def _gains(reports: list[ValidationReport]) -> str:
    """From the worst case to the best."""
    speculative = [[one for one in report.ranking if one.method != "ar"] for report in reports]
    best = [ranking[0].equal_hardware_speedup for ranking in speculative if ranking]
    if not best:
        return ""
    alphas = [report.measurement.scripted_alpha or 0.0 for report in reports]
    figure = (
        f"At an assumed acceptance rate of {headlines.span(alphas, 2)}, the best method is "
        f"{headlines.span(best)}× as fast {ON_EQUAL_HARDWARE}"
    )
    if own := headlines.parallel_gain(reports, "specbranch"):
        figure += f", and {own}"
    shared = [shares_a_gpu(report.measurement.setup) for report in reports]
    return f"{figure}, with both models on one GPU" if all(shared) else figure


def _is_loaded(results: GpuResults) -> bool:
    return any(one.concurrency > 1 for report in results.reports for one in report.under_load)


def sentences(found: list[GpuResults]) -> dict[str, str]:
    """The parts of sentences that runs on a GPU would turn false."""
    checked = validated(found)
    loaded = " and ".join(one.hardware for one in checked if _is_loaded(one))
    shares = (
        f", and {headlines.interval_share(one.reports)} on {one.hardware} with scripted acceptance"
        for one in checked
    )
    on_cpus = "for Linux CPUs, and it has not run on macOS."
    on_both = (
        "for Linux, and it has not run on macOS. On GPUs it ran random weights with [scripted acceptance]"
        "(docs/accuracy.md#scripted-acceptance), which checks the costs and not how often a real draft is "
        "accepted. Real weights have run only on CPUs."
    )
    untimed = "**our engine has not been timed on a GPU**, so a plan"
    timed = (
        "**on a GPU our engine has been timed only [with random weights](gpu.md)**. Without a profile, a plan"
    )
    return {
        "engine limits": on_both if checked else on_cpus,
        "gpu interval shares": " on CPUs" + "".join(shares) if checked else "",
        "gpu loads": f" and with scripted acceptance on {loaded}" if loaded else "",
        "gpu timings": timed if found else untimed,
        "cpu errors": " These are from CPUs, and [those from GPUs](#on-gpus) are counted apart."
        if checked
        else "",
    }


def error_sections(found: list[GpuResults]) -> Iterator[str]:
    if validated(found):
        yield "## On GPUs"
        yield (
            f"[The GPU bundle](gpu.md#the-bundle) measured these. {SCRIPT_EXPLAINED} The forecast knew that "
            "rate, so these errors leave out what real prompts would add."
        )
    for results in validated(found):
        yield f"### {results.hardware}"
        yield markdown(error_table(results.reports))
        yield coverage_sentence(results.reports)
        if _is_loaded(results):
            yield "Under load, with scripted acceptance:"
            yield markdown(under_load.error_table(results.reports))


def claim_sections(found: list[GpuResults], claims: dict[str, list[Claim]]) -> Iterator[str]:
    """`claims` are by hardware."""
    if not found:
        return
    yield "## On GPUs"
    if any(claims.values()):
        yield f"{paper.scope()} The [appendix](appendix.md#on-gpus) has each rule and each case."
    for results in found:
        own = claims[results.hardware]
        yield f"### {results.hardware}"
        yield paper.answer_on(results, own)
        if own:
            yield paper.placement_sentence(results)
            yield cases.verdict_table(own, "verdict, with scripted acceptance")
    yield "### Each pair's c"
    yield paper.LATENCY_RATIOS
    yield markdown(paper.latency_ratio_table(found))


def appendix(found: list[GpuResults], claims: dict[str, list[Claim]]) -> Iterator[str]:
    if validated(found):
        yield "## On GPUs"
        yield f"[The GPU bundle](gpu.md#the-bundle) measured all that follows. {SCRIPT_EXPLAINED}"
    for results in validated(found):
        yield f"## Each case on {results.hardware}"
        yield from cases.results(results.reports)
        yield from under_load.cases(results.reports)
        if own := claims[results.hardware]:
            yield f"## The paper's claims on {results.hardware}"
            yield f"α is the script's. {paper.placement_sentence(results)}"
            yield from cases.claim_cases(own)
