"""What the bundle's results show, as tables for the end of a call and for the manual."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from benchmarks.gpu_bundle.archive import RECORD
from benchmarks.gpu_bundle.figures import Attention, Figures, OfEngine, Overlap, PeerRun, Peers, Steps
from specbranch.analysis import ValidationReport, load_report
from specbranch.analysis.reports.tables import ABSENT, Row
from specbranch.analysis.scenario.catalogs import architecture_at_hand, gpu_key, load_gpus
from specbranch.analysis.validation import accuracy
from specbranch.analysis.validation.measurement import SCRIPTED
from specbranch.sim.acceptance.statistics import mean_context
from specbranch.sim.support.files import home


class Table(NamedTuple):
    caption: str
    rows: list[Row]


def summary_table(reports: Sequence[ValidationReport]) -> list[Row]:
    rows = []
    for report in reports:
        measurement, cells = report.measurement, accuracy.timed_cells([report])
        best = max(cells, key=lambda cell: cell.measured_speedup)
        replay, forecast = (accuracy.errors_of(cells, f"{name}_speedup") for name in ("replay", "forecast"))
        stalls = measurement.all_stalls
        rows.append(
            {
                "case": measurement.label,
                "hardware": measurement.setup.hardware,
                "backend": measurement.setup.target_backend,
                "ar, tokens/s": f"{report.results[0].tokens_per_second:.1f}",
                "of the bandwidth limit": bandwidth_share(report),
                "best measured": f"{best.method}, {best.measured_speedup:.2f}×",
                "replay error: median, worst": f"{replay.median:.1%}, {replay.worst:.1%}",
                "forecast error: median, worst": f"{forecast.median:.1%}, {forecast.worst:.1%}",
                "under load: median, worst": load_errors(report),
                "stalls inside timed work": ABSENT if stalls is None else _stalls(dict(stalls)),
            }
        )
    return rows


def load_errors(report: ValidationReport) -> str:
    if not report.under_load:
        return ABSENT
    errors = accuracy.ErrorSummary.of(
        (one.forecast_throughput, one.measured_throughput) for one in report.under_load
    )
    return f"{errors.median:.1%}, {errors.worst:.1%}"


def bandwidth_share(report: ValidationReport) -> str:
    setup, context = report.measurement.setup, mean_context(report.measurement.traces)
    read = _bytes_of_step(setup.target, context)
    return _share_of_limit(setup.hardware, read and read * report.results[0].tokens_per_second)


def figure_tables(figures: Figures, hardware: str) -> Iterator[Table]:
    if figures.peers:
        yield _peers_table(figures.peers)
    if figures.overlap:
        yield _overlap_table(figures.overlap)
    if figures.attention:
        yield _attention_table(figures.attention)
    if figures.step:
        yield _step_table(figures.step, hardware)


def _peers_table(peers: Peers) -> Table:
    """The fastest of each kind. All have the same tokens."""
    best: dict[tuple[bool, bool], PeerRun] = {}
    for run in sorted(peers.runs, key=lambda run: run.seconds):
        best.setdefault((run.ours, run.speculates), run)
    rows = [
        {
            "decoder": f"{'our' if run.ours else 'transformers:'} {run.name}",
            "best settings": run.settings or ABSENT,
            "tokens/s": f"{run.tokens / run.seconds:.1f}",
            "tokens a pass": f"{run.tokens / run.passes:.2f}",
            "over assisted generation": f"{best[False, True].seconds / run.seconds:.2f}×",
        }
        for _, run in sorted(best.items())
    ]
    caption = (
        f"Beside transformers: {peers.models}, greedy, with {SCRIPTED} at an assumed α of {peers.alpha:.2f}. "
        f"Times include the prefill. {_conditions(peers)}"
    )
    return Table(" ".join([caption, *peers.notes]), rows)


def _overlap_table(overlap: Overlap) -> Table:
    rows = [
        {
            "requests": str(case.requests),
            "lanes": str(case.lanes),
            "target alone, ms": f"{case.target_ms:.2f}",
            "draft alone, ms": f"{case.draft_ms:.2f}",
            "together, ms": f"{case.together_ms:.2f}",
            "overlap": f"{case.overlap:.0%}",
        }
        for case in overlap.cases
    ]
    return Table(
        f"{overlap.draft_steps} draft steps beside a pass of {overlap.width} tokens a request, on one "
        f"device: {overlap.models}, at {overlap.context:,} of context. The overlap is the share of the "
        f"shorter job that the longer one hides. {_conditions(overlap)}",
        rows,
    )


def _attention_table(attention: Attention) -> Table:
    rows: dict[tuple[int, int], Row] = {}
    for case in attention.cases:
        start = {"requests": str(case.requests), "context": f"{case.context:,}"}
        times = " / ".join(f"{time:,.0f}" for _, time in sorted(case.microseconds.items()))
        rows.setdefault((case.requests, case.context), start)[f"width {case.width}"] = times
    backends = " / ".join(sorted(attention.cases[0].microseconds))
    caption = (
        f"Attention alone, with the heads of {attention.models} in bfloat16: µs a layer ({backends}), by the "
        "tokens of each request."
    )
    if differences := [case.difference for case in attention.cases if case.difference is not None]:
        caption += f" Their outputs differ by at most {max(differences):.1%}."
    return Table(caption, list(rows.values()))


def _step_table(steps: Steps, hardware: str) -> Table:
    rows = []
    for case in steps.cases:
        read = _bytes_of_step(steps.models, case.requests * steps.context)
        rows.append(
            {
                "requests": str(case.requests),
                "step, ms": f"{case.step_ms:.2f}",
                "inside the pass, ms": f"{case.pass_ms:.2f}",
                "of the bandwidth limit": _share_of_limit(hardware, read and read * 1000 / case.step_ms),
            }
        )
    caption = f"A step of `ar`: {steps.models}, with {steps.context:,} tokens a request. {_conditions(steps)}"
    return Table(caption, rows)


def _conditions(figure: OfEngine) -> str:
    return f"Backend: {figure.backend}. Stalls inside timed work: {_stalls(figure.stalls)}."


def _stalls(counts: Mapping[str, int]) -> str:
    found = [f"{name.replace('_', ' ')}: {count}" for name, count in counts.items() if count]
    return ", ".join(found) or "none"


def _bytes_of_step(target: str, cached: float) -> float | None:
    """A step of `ar` reads the layers, the head and the cache."""
    if not (model := architecture_at_hand(target)):
        return None
    cache = model.kv_values * model.value_bytes_per_gpu(1) * cached
    return model.stored_bytes - 2 * model.embedding_parameters + cache


def _share_of_limit(device: str, bytes_per_second: float | None) -> str:
    """The bandwidth is the data sheet's."""
    gpus, hardware = load_gpus(), gpu_key(device.partition(" and ")[0])
    name = max((name for name in gpus if hardware.startswith(gpu_key(name))), key=len, default=None)
    # A PCIe card, or an A100 of 40 GB, has slower memory than the catalog's card of that name.
    if name is None or "pcie" in hardware or "40gb" in hardware or not bytes_per_second:
        return ABSENT
    limit = gpus[name].bandwidth_gb_s
    return f"{bytes_per_second / (limit * 1e9):.0%} of {limit:,.0f} GB/s"


def show(toy: bool) -> None:
    """The results in the work folder."""
    gpus = json.loads((home() / RECORD).read_text())["host"]["gpus"]
    hardware = gpus[0] if gpus else "a CPU"
    print(f"Measured on {hardware}, with random weights{' at toy sizes, which say nothing of speed' * toy}.")
    for row in summary_table([load_report(path) for path in sorted(home().glob("reports/*.json"))]):
        print(row.pop("case"), *(f"    {name}: {cell}" for name, cell in row.items()), sep="\n")
    for caption, rows in figure_tables(Figures.under(home()), hardware):
        print(
            caption, *(f"    {' | '.join(cells)}" for cells in (rows[0], *map(dict.values, rows))), sep="\n"
        )
