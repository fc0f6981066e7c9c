"""Each shipped validation, and each claim of the paper, in full."""

from collections.abc import Iterator

from benchmarks.manual.tables import markdown
from specbranch.analysis import ValidationReport
from specbranch.analysis.paper.claims import Claim
from specbranch.analysis.reports import tables

_RESULT_COLUMNS = ("method", "settings", "closed form", "Theorem 1", "forecast", "replay", "measured")


def results(reports: list[ValidationReport]) -> Iterator[str]:
    for report in reports:
        measurement, ar = report.measurement, report.results[0]
        noise = tables.with_interval(report.noise_floor, report.noise_floor_interval)
        yield f"### {measurement.label}"
        yield (
            f"{len(measurement.traces)} prompts on the {measurement.setup.hardware}, "
            f"forecast from {len(measurement.profile_traces)} others. "
            f"α = {report.alpha:.2f} and c = {report.latency_ratio:.1f}. The target alone decodes "
            f"{ar.tokens_per_second:.1f} tokens/s. The noise floor is {noise}."
        )
        yield report.verdict
        for caption, rows in (
            (tables.own_devices_caption(report), tables.comparison_table(report)[1:]),
            (tables.ALL_CORES, tables.all_cores_table(report)[1:]),
        ):
            if rows:
                yield f"{caption}:"
                yield markdown([{name: row[name] for name in _RESULT_COLUMNS} for row in rows])


def verdict_table(found: list[Claim], heading: str = "verdict") -> str:
    return markdown([{"claim": claim.title, heading: claim.verdict} for claim in found])


def claim_cases(found: list[Claim]) -> Iterator[str]:
    for claim in found:
        yield f"### {claim.title}"
        yield f"**Published:** {claim.published}\n\n**Our test:** {claim.rule}"
        if claim.rows:
            yield markdown(claim.rows)
