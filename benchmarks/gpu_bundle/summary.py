"""What scripted validations show: the simulator's errors, and how near `ar` comes to the memory's limit.

python summary.py FOLDER
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from specbranch.analysis import ValidationReport, load_report
from specbranch.analysis.replicas.catalogs import architecture_at_hand, gpu_key, load_gpus
from specbranch.analysis.reports.tables import ABSENT, Row
from specbranch.analysis.validation import accuracy
from specbranch.sim.acceptance.statistics import mean_context


def summary_table(reports: Sequence[ValidationReport]) -> list[Row]:
    rows = []
    for report in reports:
        measurement, cells = report.measurement, accuracy.timed_cells([report])
        best = max(cells, key=lambda cell: cell.measured_speedup)
        replay, forecast = (accuracy.errors_of(cells, f"{name}_speedup") for name in ("replay", "forecast"))
        rows.append(
            {
                "case": measurement.label,
                "hardware": measurement.setup.hardware,
                "ar, tokens/s": f"{report.results[0].tokens_per_second:.1f}",
                "of the bandwidth limit": bandwidth_share(report),
                "best measured": f"{best.method}, {best.measured_speedup:.2f}×",
                "replay error: median, worst": f"{replay.median:.1%}, {replay.worst:.1%}",
                "forecast error: median, worst": f"{forecast.median:.1%}, {forecast.worst:.1%}",
                "under load: median, worst": load_errors(report),
            }
        )
    return rows


def load_errors(report: ValidationReport) -> str:
    if not report.under_load:
        return ABSENT
    errors = accuracy.Errors.of(
        (one.forecast_throughput, one.measured_throughput) for one in report.under_load
    )
    return f"{errors.median:.1%}, {errors.worst:.1%}"


def bandwidth_share(report: ValidationReport) -> str:
    """`ar` reads the layers, the head and the cache for each token. The bandwidth is the data sheet's."""
    setup, gpus = report.measurement.setup, load_gpus()
    hardware = gpu_key(setup.hardware.partition(" and ")[0])
    name = max((name for name in gpus if hardware.startswith(gpu_key(name))), key=len, default=None)
    # A PCIe card, or an A100 of 40 GB, has slower memory than the catalog's card of that name.
    if (
        name is None
        or "pcie" in hardware
        or "40gb" in hardware
        or not (model := architecture_at_hand(setup.target))
    ):
        return ABSENT
    cache = model.kv_bytes_per_gpu(1) * mean_context(report.measurement.traces)
    read = model.stored_bytes - 2 * model.embedding_parameters + cache
    limit = gpus[name].bandwidth_gb_s
    return f"{report.results[0].tokens_per_second * read / (limit * 1e9):.0%} of {limit:,.0f} GB/s"


if __name__ == "__main__":
    for row in summary_table(
        [load_report(path) for path in sorted(Path(sys.argv[1]).glob("reports/*.json"))]
    ):
        print(row.pop("case"), *(f"    {name}: {cell}" for name, cell in row.items()), sep="\n")
