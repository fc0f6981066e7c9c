"""Validation reports with their verdict in words: new ones, the user's, and the shipped ones."""

from collections import Counter
from pathlib import Path

from ...data import SHIPPED
from ...sim.support.files import load, load_folders
from ..prediction.ranking import recommended_of
from ..validation.report import ValidationReport, report_folder
from .verdict import SpeedupVerdict

_DESCRIPTION = "validation report"


def verdict_sentences(report: ValidationReport) -> list[str]:
    board, untimed = report.leaderboard, ""
    hardware, ranking = board.hardware("measured"), board.ranking("measured")
    if names := ["the target alone" if one.method == "ar" else one.plain_name for one in board.untimed]:
        they = "they" if names[1:] else "it"
        untimed = f"Not timed on {hardware.all_cores}, where {they} may be faster: {', '.join(names)}."
    sentences = SpeedupVerdict(ranking, hardware, report.measurement.evidence, untimed).sentences
    if tied := ", ".join(one.plain_name for one in board.ties):
        sentences.append(f"Within noise of {recommended_of(ranking).plain_name}: {tied}.")
    return sentences


def worded(report: ValidationReport) -> ValidationReport:
    warnings = [str(note) for note in report.notes if note.severity == "warning"]
    return report.model_copy(update={"verdict": " ".join(verdict_sentences(report)), "warnings": warnings})


def load_report(path: str | Path) -> ValidationReport:
    return _ranked(load(ValidationReport, Path(path).expanduser(), _DESCRIPTION))


def _ranked(report: ValidationReport) -> ValidationReport:
    """A report without a ranking may have a verdict from unequal hardware, so it is judged again."""
    if report.ranking or report.leaderboard.hardware("measured").is_equal:
        return report
    return worded(report.model_copy(update=report.leaderboard.fields))


def list_reports() -> tuple[dict[Path, ValidationReport], list[str]]:
    """The user's reports, then the shipped ones, and a message for each file that cannot be read."""
    reports, problems = load_folders(ValidationReport, [report_folder(), SHIPPED / "reports"], _DESCRIPTION)
    return {path: _ranked(report) for path, report in reports.items()}, problems


def shipped_reports(scripted: bool = False, with_partial: bool = False) -> list[ValidationReport]:
    """Those of real weights, or else the scripted ones. The pair with the most reports comes first.

    A partial report of real weights, such as that of trees, has no parallel method, and so tests no claim.
    """
    reports = [load_report(path) for path in (SHIPPED / "reports").glob("*.json")]
    reports = [report for report in reports if report.measurement.is_scripted == scripted]
    if not (scripted or with_partial):
        reports = [
            one for one in reports if any(timed.schedule.has_lanes for timed in one.measurement.settings)
        ]
    counts = Counter(report.measurement.pair for report in reports)
    return sorted(reports, key=lambda one: (-counts[one.measurement.pair], one.measurement.label))
