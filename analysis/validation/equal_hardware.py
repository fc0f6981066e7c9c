"""Each method of a report in its better placement, with all its figures on equal hardware."""

from typing import NamedTuple

from ..prediction.ranking import Ranked
from .report import ValidationReport
from .results import Interval


class Compared(NamedTuple):
    ranked: Ranked
    theory: float | None
    theorem1: float | None
    forecast: float
    forecast_interval: Interval
    measured: float
    measured_interval: Interval

    @property
    def error(self) -> float:
        return self.forecast / self.measured - 1


def compared(report: ValidationReport) -> list[Compared]:
    """Best first, and without `ar`. The predictions are scaled by the forecast's own view of the hardware."""
    judge = report.judge
    hardware = judge.measured_hardware
    forecasts = judge.entries(judge.forecast_hardware, "forecast_speedup")
    cells = report.results + report.all_cores_results
    by_place = {
        (one.method, one.on_all_cores): (one, cell) for one, cell in zip(forecasts, cells, strict=True)
    }
    found = []
    for ranked in hardware.rank(judge.entries(hardware, "measured_speedup")):
        if ranked.method == "ar":
            continue
        forecast, cell = by_place[ranked.method, ranked.on_all_cores]
        before = forecast.equal_hardware_speedup / cell.forecast_speedup
        after = ranked.equal_hardware_speedup / cell.measured_speedup
        found.append(
            Compared(
                ranked,
                cell.theory_speedup and before * cell.theory_speedup,
                cell.theorem1_speedup and before * cell.theorem1_speedup,
                forecast.equal_hardware_speedup,
                _times(before, cell.forecast_interval),
                ranked.equal_hardware_speedup,
                _times(after, cell.measured_interval),
            )
        )
    return found


def _times(factor: float, interval: Interval) -> Interval:
    return factor * interval[0], factor * interval[1]
