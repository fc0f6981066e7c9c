"""Results as rows of text and as sentences, for the command line and the app alike."""

import csv
import io
from collections.abc import Mapping, Sequence

from ...sim.methods.settings import Settings
from ...sim.profiles.profile import HradSummary
from ...sim.records.metrics import Metrics
from ...sim.serving.deployment import OnMiss
from ...sim.support.numbers import rounded
from ..prediction.answer import GpuPrediction, GpuResult, Prediction
from ..prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE, RankedMethod
from ..scenario.drafters import brief_label, draft_label
from ..spreadsheet import as_text
from ..validation.measurement import SCRIPTED, Measurement
from ..validation.report import ValidationReport
from ..validation.results import Interval, MethodResult
from .gpu_results import shares_a_gpu
from .gpu_verdict import chance_in_words, engine_name

Row = dict[str, str]
ABSENT = "–"
# Captions, for where the draft has a device of its own and so the placements differ.
_OWN_DEVICES = (
    f"With each model on its own device, against the target alone on its own ({AS_THE_PAPER_COUNTS})"
)
_ONE_GPU = "With both models on one GPU, against the target alone on it"
ALL_CORES = "With both models on all the cores, against the target alone on all of them"


def as_csv(rows: list[Row], inputs: str = "") -> bytes:
    """With a byte order mark, without which Excel garbles α and ×. Each row ends with its `inputs`."""
    text, rows = io.StringIO(), [row | {"inputs": inputs} for row in rows] if inputs else rows
    csv.writer(text).writerows(map(as_text, cells) for cells in (rows[0], *(row.values() for row in rows)))
    return text.getvalue().encode("utf-8-sig")


def transposed(rows: list[Row]) -> list[Row]:
    """For a few rows with many figures. The first column, whose cells must differ, becomes the headings."""
    heading, *names = rows[0]
    turned = [{heading: name} | {row[heading]: row[name] for row in rows} for name in names]
    return [row for row in turned if set(list(row.values())[1:]) != {ABSENT}]


def ranking_table(prediction: Prediction) -> list[Row]:
    """What the verdict rests on, best first."""
    source = "at most" if prediction.is_ceiling else "simulated"
    apart = {one.method: one.speedup for one in prediction.results}
    return [
        {"method": one.plain_name} | _speedups(one, apart, source, prediction) | _how(one, prediction)
        for one in prediction.ranking
    ]


def outcome_table(report: ValidationReport) -> list[Row]:
    """The same for a report, beside its forecast."""
    rows, evidence = report.leaderboard.on_equal_hardware, report.measurement.evidence
    apart = {one.method: one.measured_speedup for one in report.results}
    forecast = f"{ON_EQUAL_HARDWARE}, forecast" if placements_differ(report) else "forecast"
    return [
        {"method": one.plain_name}
        | _speedups(one, apart, evidence, report)
        | {
            forecast: f"{rows[one.method].forecast_speedup:.2f}×" if one.method in rows else ABSENT,
            "error": f"{rows[one.method].forecast_error:+z.0%}" if one.method in rows else ABSENT,
        }
        | _how(one, report)
        for one in report.leaderboard.ranking("measured")
    ]


def placements_differ(answer: Prediction | ValidationReport) -> bool:
    """If they do not, every method has the same hardware, and so only one speedup."""
    return answer.ar_all_cores_speedup is not None or any(one.needs_extra_device for one in answer.ranking)


def _speedups(
    one: RankedMethod, apart: Mapping[str, float], source: str, answer: Prediction | ValidationReport
) -> Row:
    """`apart` has each method's speedup with each model on its own device. That of `ar` is 1."""
    equal = f"{one.equal_hardware_speedup:.2f}×"
    if not placements_differ(answer):
        return {f"speedup, {source}": equal}
    return {
        f"{AS_THE_PAPER_COUNTS}, {source}": f"{apart.get(one.method, 1):.2f}×",
        f"{ON_EQUAL_HARDWARE}, {source}": equal,
    }


def _how(one: RankedMethod, answer: Prediction | ValidationReport) -> Row:
    where = {"runs on": _placement(one, answer.ar_all_cores_speedup is not None)}
    return (where if placements_differ(answer) else {}) | {"settings": one.describe() or ABSENT}


def _placement(one: RankedMethod, has_all_cores: bool) -> str:
    if one.on_all_cores:
        return "all the cores"
    if has_all_cores:
        return "split cores" if one.gamma else "the target's cores"
    return "an extra device too" if one.needs_extra_device else "the target's device"


def prediction_table(prediction: Prediction) -> list[Row]:
    source, has_two = "at most" if prediction.is_ceiling else "simulated", placements_differ(prediction)
    heading, equal = (
        f"{AS_THE_PAPER_COUNTS if has_two else 'speedup'}, {source}",
        f"{ON_EQUAL_HARDWARE}, {source}",
    )
    return [
        {
            "method": result.plain_name,
            "settings": result.describe() or ABSENT,
            heading: f"{result.speedup:.2f}× ± {result.speedup_stderr:.2f}",
            "closed form": _format(result.theory_speedup, "{:.2f}×"),
            "Theorem 1": _format(result.theorem1_speedup, "{:.2f}×"),
            **({equal: f"{result.equal_hardware_speedup:.2f}×"} if has_two else {}),
            **_metric_cells(result),
        }
        for result in prediction.results
    ]


def leading_placements(prediction: GpuPrediction, all_methods: bool = False) -> list[Row]:
    """Each drafter that the engine runs, by its expected gain, and if wanted each other method's best."""
    leader, ranked = prediction.leader, {(one.method, one.draft, one.gpus) for one in prediction.ranking}
    all_methods = all_methods or not (leader and leader.deployable)
    shown = [
        one
        for one in prediction.placements
        if one.method != "ar"
        and (
            one.deployable
            or one.hypothetical
            or (all_methods and (one.method, one.draft, one.gpus) in ranked)
        )
    ]
    shown.sort(key=lambda one: (one != leader, -one.expected_gain))
    has_more_gpus = any(one.draft_gpus for one in shown)
    speedup = f"{AS_THE_PAPER_COUNTS if has_more_gpus else 'speedup'} (90% interval)"
    all_deployable, in_engine = all(one.deployable for one in shown), f"in {engine_name(prediction)}"
    return [
        {
            **({} if all_deployable else {"method": _method_cell(one)}),
            "draft": brief_label(one.draft, one.drafter) if one.draft else ABSENT,
            "length": f"{one.gamma}, tree" if one.schedule.grows_tree else str(one.gamma or ABSENT),
            speedup: with_interval(one.speedup, (one.speedup_low, one.speedup_high)),
            **({ON_EQUAL_HARDWARE: f"{one.equal_hardware_speedup:.2f}×"} if has_more_gpus else {}),
            "chance it pays": chance_in_words(one.chance_it_pays or 0),
            **({} if all_deployable else {in_engine: "yes" if one.deployable else "no"}),
        }
        for one in shown
    ]


def placement_table(prediction: GpuPrediction) -> list[Row]:
    """Each method with each drafter and placement. One drafter needs no column."""
    has_several = len({one.draft for one in prediction.placements if one.draft}) > 1
    return [
        {
            "method": _method_cell(one),
            **({"drafter": one.drafter or ABSENT} if has_several else {}),
            "GPUs": f"{prediction.tp} + {one.draft_gpus}" if one.draft_gpus else str(one.gpus),
            "settings": settings_cell(one, one.on_miss),
            "tokens/s": f"{one.tokens_per_second:,.0f}",
            AS_THE_PAPER_COUNTS: f"{one.speedup:.2f}×",
            "90% interval": f"{one.speedup_low:.2f}–{one.speedup_high:.2f}" if one.draft else ABSENT,
            ON_EQUAL_HARDWARE: f"{one.equal_hardware_speedup:.2f}×",
        }
        for one in prediction.placements
    ]


def _method_cell(one: GpuResult) -> str:
    return f"{one.plain_name}, hypothetical" if one.hypothetical else one.plain_name


def placement_caption(prediction: GpuPrediction) -> str:
    drafts = dict.fromkeys(draft_label(one.draft) for one in prediction.placements if one.draft)
    caption = f"Drafting with {', '.join(drafts)}. " if drafts else ""
    if own := next((one for one in prediction.placements if one.draft_gpus), None):
        caption += (
            f"With {prediction.tp} + {own.draft_gpus} GPUs the draft has its own; otherwise it shares the "
            "target's. "
        )
    return (
        f"{caption}A speedup {AS_THE_PAPER_COUNTS} is over no speculation on the target's GPUs, and one "
        f"{ON_EQUAL_HARDWARE} is for each GPU."
    )


def comparison_tables(report: ValidationReport) -> dict[str, list[Row]]:
    """Every timed setting, under a caption for each placement."""
    measurement = report.measurement
    caption = _ONE_GPU if shares_a_gpu(measurement.setup) else _OWN_DEVICES
    found = {caption: _comparison_rows(measurement, report.results + report.neighbours)}
    if all_cores := measurement.on_all_cores:
        found[ALL_CORES] = _comparison_rows(all_cores, report.all_cores_cells)
    if placements_differ(report):
        every = (row for rows in found.values() for row in rows)
        for row, one in zip(every, report.leaderboard.entries("measured", neighbours=True), strict=True):
            row[f"measured, {ON_EQUAL_HARDWARE}"] = f"{one.equal_hardware_speedup:.2f}×"
    return found


def _comparison_rows(measurement: Measurement, results: Sequence[MethodResult]) -> list[Row]:
    prompts = len(measurement.traces)
    return [
        {
            "method": result.plain_name + name.removeprefix(result.method),
            "settings": result.describe() or ABSENT,
            **({"run": SCRIPTED} if measurement.is_scripted else {}),
            "closed form": _format(result.theory_speedup, "{:.2f}×"),
            "Theorem 1": _format(result.theorem1_speedup, "{:.2f}×"),
            "forecast": with_interval(result.forecast_speedup, result.forecast_interval),
            "replay": with_interval(result.replay_speedup, result.replay_interval),
            "measured": with_interval(result.measured_speedup, result.measured_interval),
            "forecast error": _error(result, result.forecast_speedup),
            "replay error": _error(result, result.replay_speedup),
            "tokens/s": f"{result.tokens_per_second:.1f}",
            "peak GPU memory": _format((result.peak_memory_bytes or 0) / 2**30 or None, "{:.2f} GiB"),
            "same text": _format(result.identical_to_ar, f"{{}} of {prompts}"),
        }
        for name, result in zip(measurement.line_up, results, strict=True)
    ]


def metrics_table(result: MethodResult, is_scripted: bool = False) -> list[Row]:
    """One method's metrics: a row for each, and a column for each source."""
    heading = SCRIPTED if is_scripted else "metric"
    sources = {"forecast": result.forecast, "replay": result.replay, "measured": result.measured}
    cells = {source: _metric_cells(metrics) for source, metrics in sources.items()}
    rows = [{heading: name} | {source: cells[source][name] for source in sources} for name in cells["replay"]]
    rounds = {
        "forecast": ABSENT,
        "replay": str(result.replay_round_count),
        "measured": str(result.round_count),
    }
    return [*rows, {heading: "rounds"} | rounds]


def conditions_sentence(report: ValidationReport) -> str:
    measurement = report.measurement
    task = measurement.task
    shared = " Both models shared one GPU." if shares_a_gpu(measurement.setup) else ""
    if measurement.is_scripted:
        return (
            f"Random weights with {task.name}: every pass is real, but the acceptance is assumed. "
            f"{len(measurement.traces)} random prompts of {measurement.traces[0].prompt_tokens} tokens, "
            f"{task.max_new_tokens} new tokens each, {task.sampling.describe()}, on "
            f"{measurement.setup.describe()}. The profile has c = {report.latency_ratio:.1f}.{shared}"
        )
    return (
        f"{len(measurement.traces)} prompts ({task.name}), up to {task.max_new_tokens} tokens each, "
        f"{task.sampling.describe()}, on {measurement.setup.describe()}. "
        f"The profile has α = {report.alpha:.2f} and c = {report.latency_ratio:.1f}.{shared}"
    )


def noise_sentence(report: ValidationReport) -> str:
    floor = with_interval(report.noise_floor, report.noise_floor_interval)
    return (
        f"Noise floor: timed against itself, no speculation gave {floor}. Ranges are 90% intervals over "
        "prompts; the forecast's also covers swings in the machine's speed, and the cost model's error."
    )


def provenance_sentence(report: ValidationReport) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in report.measurement.setup.versions.items())
    return f"Measured {report.measurement.created[:10]} with {versions}."


def hrad_sentence(hrad: HradSummary) -> str:
    return (
        f"H-RAD learned from {hrad.positions:,} positions for γ={hrad.gamma}. Its held-out accuracy is "
        f"{hrad.accuracy:.2f}, against {hrad.majority_accuracy:.2f} for the majority class."
    )


def _metric_cells(metrics: Metrics) -> Row:
    joules = metrics.joules_per_token
    kv_mib = None if metrics.peak_kv_bytes is None else metrics.peak_kv_bytes / 2**20
    return {
        "α": _format(metrics.alpha, "{:.3f}"),
        "draft acceptance rate": _format(metrics.draft_acceptance_rate, "{:.3f}"),
        "tokens per round": f"{metrics.tokens_per_round:.2f}",
        "mean accepted length": _format(metrics.mean_accepted_length, "{:.2f}"),
        "rollback rate": _format(metrics.rollback_rate, "{:.0%}"),
        "target utilization": f"{metrics.target_utilization:.0%}",
        "draft utilization": f"{metrics.draft_utilization:.0%}",
        "peak KV cache": _format(kv_mib, "{:.1f} MiB"),
        "energy per token": f"{rounded(joules)} J, {metrics.energy_source}" if joules else ABSENT,
    }


def settings_cell(settings: Settings, on_miss: OnMiss | None) -> str:
    return f"{settings.describe()}, redraft" if on_miss == "redraft" else settings.describe() or ABSENT


def _format(value: float | None, pattern: str) -> str:
    return ABSENT if value is None else pattern.format(value)


def with_interval(value: float, interval: Interval) -> str:
    low, high = (f"{bound:.2f}" for bound in interval)
    return f"{value:.2f}×" if low == high else f"{value:.2f}× ({low}–{high})"


def _error(result: MethodResult, predicted: float) -> str:
    return ABSENT if result.method == "ar" else f"{predicted / result.measured_speedup - 1:+z.1%}"
