"""A validation's measurements, and apart from them its forecasts, ranked on equal hardware."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ...sim.acceptance.statistics import mean_context
from ...sim.methods.settings import Settings
from ...sim.methods.table import BUILT_IN
from ...sim.profiles.profile import Timings
from ...sim.records.metrics import token_rate
from ...sim.records.rounds import Run
from ..prediction.ranking import Hardware, RankedMethod, recommended_of
from .bootstrap import paired_totals, speedup_interval
from .measurement import AR_AGAIN, AR_ALL_CORES, Measurement, all_cores_name
from .results import MethodResult

Source = Literal["measured", "forecast"]


class Leaderboard(NamedTuple):
    measurement: Measurement
    # Each placement's results, and then its neighbours'.
    cells: Sequence[MethodResult]
    all_cores_cells: Sequence[MethodResult]

    @property
    def fields(self) -> dict[str, Any]:
        """All that a report holds about which method is best."""
        measured, forecast = self.ranking("measured"), self.ranking("forecast")
        return {
            "recommended": recommended_of(measured).method,
            "forecast_recommended": recommended_of(forecast).method,
            "ranking": measured,
            "forecast_ranking": forecast,
            "ar_all_cores_speedup": self.hardware("measured").ar_all_cores_speedup,
            "forecast_ar_all_cores_speedup": self.hardware("forecast").ar_all_cores_speedup,
        }

    def hardware(self, source: Source) -> Hardware:
        """The forecast's reads no timed run."""
        measurement, all_cores, speedup = self.measurement, self.measurement.all_cores, None
        if source == "forecast":
            timings = Timings(measurement.costs, [], all_cores.costs if all_cores else None)
            speedup = timings.ar_all_cores_speedup(mean_context(measurement.profile_traces))
        elif AR_ALL_CORES in measurement.timed[0]:
            baseline = token_rate(measurement.runs("ar") + measurement.runs(AR_AGAIN))
            speedup = token_rate(measurement.runs(AR_ALL_CORES)) / baseline
        return Hardware.of(measurement.costs, measurement.setup, speedup)

    def ranking(self, source: Source) -> list[RankedMethod]:
        return self.hardware(source).rank(self.entries(source))

    def entries(self, source: Source, neighbours: bool = False) -> list[RankedMethod]:
        """Each timed setting in its placement."""
        hardware, measurement, entries = self.hardware(source), self.measurement, []
        for placement, cells in ((measurement, self.cells), (measurement.all_cores, self.all_cores_cells)):
            if placement is None:
                continue
            timed = placement.line_up.values() if neighbours else placement.settings
            for settings, cell in zip(timed, cells, strict=False):
                speedup = getattr(cell, f"{source}_speedup")
                if placement is measurement:
                    entries.append(hardware.on_own_devices(settings, speedup, self._has_lanes(settings)))
                else:
                    entries.append(hardware.on_all_cores(settings, speedup))
        return entries

    @property
    def on_equal_hardware(self) -> dict[str, MethodResult]:
        """Each method but `ar`, best first. Predictions are scaled by the forecast's view of the hardware."""
        forecasts, scaled = {(one.method, one.on_all_cores): one for one in self.entries("forecast")}, {}
        for ranked in (one for one in self.ranking("measured") if one.method != "ar"):
            cells = self.all_cores_cells if ranked.on_all_cores else self.cells
            cell = next(one for one in cells if one.method == ranked.method)
            forecast = forecasts[ranked.method, ranked.on_all_cores]
            before = forecast.equal_hardware_speedup / cell.forecast_speedup
            after = ranked.equal_hardware_speedup / cell.measured_speedup
            scaled[ranked.method] = cell.model_copy(
                update={
                    "theory_speedup": cell.theory_speedup and before * cell.theory_speedup,
                    "theorem1_speedup": cell.theorem1_speedup and before * cell.theorem1_speedup,
                    "forecast_speedup": forecast.equal_hardware_speedup,
                    "forecast_interval": tuple(before * bound for bound in cell.forecast_interval),
                    "measured_speedup": ranked.equal_hardware_speedup,
                    "measured_interval": tuple(after * bound for bound in cell.measured_interval),
                }
            )
        return scaled

    @property
    def untimed(self) -> list[Settings]:
        """`ar` and the serial methods, where they could have run on all the cores and were not timed so."""
        hardware = self.hardware("measured")
        if not hardware.cores or self.measurement.all_cores:
            return []
        serial = [one for one in self.measurement.settings if one.method != "ar" and not self._has_lanes(one)]
        return serial if hardware.ar_all_cores_speedup else [Settings(method="ar"), *serial]

    @property
    def ties(self) -> list[RankedMethod]:
        """The methods that these runs cannot tell from the recommended one."""
        ranking = self.ranking("measured")
        best, by_method, tied = recommended_of(ranking), {one.method: one for one in ranking}, []
        for one in (by_method[settings.method] for settings in self.measurement.settings):
            if one is not best:
                _, highest = speedup_interval(paired_totals(self._runs(one), self._runs(best)))
                if highest * _discount(one) >= _discount(best):
                    tied.append(one)
        return tied

    def _has_lanes(self, settings: Settings) -> bool:
        """A stored report opens without the class of a user's own method, so its rounds tell."""
        if settings.method in BUILT_IN:
            return BUILT_IN[settings.method].has_lanes
        return any(one.plan.lanes for run in self.measurement.runs(settings.method) for one in run.rounds)

    def _runs(self, one: RankedMethod) -> list[Run]:
        return self.measurement.runs(all_cores_name(one.method) if one.on_all_cores else one.method)


def _discount(one: RankedMethod) -> float:
    """What is left of a speed once its hardware is counted."""
    return one.equal_hardware_speedup / one.speedup
