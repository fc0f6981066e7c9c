"""The appendix's tables of each shipped validation, and its tests of the paper's claims."""

from collections.abc import Iterator

from benchmarks.manual.tables import markdown
from specbranch.analysis import ValidationReport
from specbranch.analysis.reports import tables
from specbranch.analysis.reports.claims import Claim

_RESULT_COLUMNS = ("method", "settings", "closed form", "Theorem 1", "forecast", "replay", "measured")


def results(reports: list[ValidationReport]) -> Iterator[str]:
    for report in reports:
        measurement, ar = report.measurement, report.results[0]
        yield f"### {measurement.label}"
        yield (
            f"On the {measurement.setup.hardware}, α = {report.alpha:.2f} and "
            f"c = {report.latency_ratio:.1f}. The target alone decodes {ar.tokens_per_second:.1f} tokens/s."
        )
        yield report.verdict
        yield markdown(tables.outcome_table(report))
        for caption, (_, *rows) in tables.comparison_tables(report).items():
            if rows:
                yield f"{caption}:"
                yield markdown([{name: row[name] for name in _RESULT_COLUMNS} for row in rows])


def verdict_table(found: list[Claim], heading: str = "verdict") -> str:
    return markdown([{"claim": claim.title, heading: claim.verdict} for claim in found])


def claim_rules(found: list[Claim]) -> str:
    return "\n".join(
        f"- **{claim.title}.** *Published:* {claim.published} *Our test:* {claim.rule}" for claim in found
    )


def claim_cases(found: list[Claim]) -> Iterator[str]:
    for claim in found:
        yield f"### {claim.title}"
        yield f"**Published:** {claim.published}\n\n**Our test:** {claim.rule}"
        if claim.rows:
            yield markdown(claim.rows)
