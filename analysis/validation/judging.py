"""A validation's verdict: its measurements, and apart from them its forecasts, ranked on equal hardware."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...sim.acceptance.statistics import mean_context
from ...sim.methods.settings import Settings
from ...sim.methods.table import BUILT_IN
from ...sim.profiles.profile import Timings
from ...sim.records.metrics import token_rate
from ...sim.records.rounds import Run
from ..prediction.ranking import Hardware, Ranked
from ..prediction.verdict import Verdict, recommended_of
from .bootstrap import paired_totals, speedup_interval
from .measurement import AR_AGAIN, AR_ALL_CORES, Measurement, all_cores_name
from .results import MethodResult


class Judge(NamedTuple):
    measurement: Measurement
    # Each placement's results, and then its neighbours'.
    cells: Sequence[MethodResult]
    all_cores_cells: Sequence[MethodResult]

    @property
    def fields(self) -> dict[str, Any]:
        """All that a report says about which method is best."""
        measured, forecast = self.measured_hardware, self.forecast_hardware
        ranking = measured.rank(self.entries(measured, "measured_speedup"))
        forecast_ranking = forecast.rank(self.entries(forecast, "forecast_speedup"))
        verdict = Verdict(ranking, measured, self.measurement.evidence, self.untimed)
        return {
            "verdict": verdict.sentence + self._ties(ranking),
            "recommended": verdict.recommended,
            "forecast_recommended": recommended_of(forecast_ranking).method,
            "ranking": ranking,
            "forecast_ranking": forecast_ranking,
            "ar_all_cores_speedup": measured.ar_all_cores_speedup,
            "forecast_ar_all_cores_speedup": forecast.ar_all_cores_speedup,
        }

    @property
    def measured_hardware(self) -> Hardware:
        measurement, speedup = self.measurement, None
        if AR_ALL_CORES in measurement.timed[0]:
            baseline = token_rate(measurement.runs("ar") + measurement.runs(AR_AGAIN))
            speedup = token_rate(measurement.runs(AR_ALL_CORES)) / baseline
        return Hardware.of(measurement.costs, measurement.setup, speedup)

    @property
    def forecast_hardware(self) -> Hardware:
        """It reads no timed run."""
        measurement, all_cores = self.measurement, self.measurement.all_cores
        timings = Timings(measurement.costs, [], all_cores.costs if all_cores else None)
        speedup = timings.ar_all_cores_speedup(mean_context(measurement.profile_traces))
        return Hardware.of(measurement.costs, measurement.setup, speedup)

    @property
    def untimed(self) -> str:
        """A sentence that names the serial methods which were not timed on all the cores, if any."""
        hardware = self.measured_hardware
        if not hardware.cores or self.measurement.all_cores:
            return ""
        names = [] if hardware.ar_all_cores_speedup else ["the target alone"]
        names += [
            one.plain_name
            for one in self.measurement.settings
            if one.method != "ar" and not self._has_lanes(one)
        ]
        if not names:
            return ""
        return (
            f"Not timed on {hardware.all_cores}, where {'they' if names[1:] else 'it'} may be faster: "
            f"{', '.join(names)}."
        )

    def entries(self, hardware: Hardware, speedup: str, neighbours: bool = False) -> list[Ranked]:
        """Each timed setting in its placement. `speedup` names a field of the cells."""

        def of(settings: list[Settings], nearby: list[Settings], cells: Sequence[MethodResult]) -> Any:
            timed = settings + nearby if neighbours else settings
            return zip(timed, (getattr(cell, speedup) for cell in cells), strict=False)

        measurement, all_cores = self.measurement, self.measurement.all_cores
        entries = [
            hardware.on_own_devices(settings, value, self._has_lanes(settings))
            for settings, value in of(measurement.settings, measurement.neighbours, self.cells)
        ]
        if all_cores:
            timed = of(all_cores.settings, all_cores.neighbours, self.all_cores_cells)
            entries += [hardware.on_all_cores(settings, value) for settings, value in timed]
        return entries

    def _has_lanes(self, settings: Settings) -> bool:
        """A stored report opens without the class of a user's own method, so its rounds tell."""
        if settings.method in BUILT_IN:
            return BUILT_IN[settings.method].has_lanes
        return any(one.plan.lanes for run in self.measurement.runs(settings.method) for one in run.rounds)

    def _ties(self, ranking: Sequence[Ranked]) -> str:
        """A sentence that names the methods which these runs cannot tell from the best, if there are any."""
        best, by_method, tied = recommended_of(ranking), {one.method: one for one in ranking}, []
        for one in (by_method[settings.method] for settings in self.measurement.settings):
            if one is not best:
                _, highest = speedup_interval(paired_totals(self._runs(one), self._runs(best)))
                if highest * _discount(one) >= _discount(best):
                    tied.append(one.plain_name)
        return f" Within noise of {best.plain_name}: {', '.join(tied)}." if tied else ""

    def _runs(self, one: Ranked) -> list[Run]:
        return self.measurement.runs(all_cores_name(one.method) if one.on_all_cores else one.method)


def _discount(one: Ranked) -> float:
    """What is left of a speed once its hardware is counted."""
    return one.equal_hardware_speedup / one.speedup
