"""A validation under load, as a sentence, tables and a plot."""

from statistics import median

import plotly.graph_objects as go

from ...sim.methods.lookup import plain_name
from ..prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE
from ..validation.load.records import LoadResult
from ..validation.report import ValidationReport
from .figures import blank_figure, colour_of
from .tables import Row, settings_cell

UNDER_LOAD = "With several requests at once"
CAPTION = (
    "Throughput includes the time for reading prompts. Each method has the settings that were forecast to "
    "be best at that load. The forecast rests on other prompts, and on passes over random tokens that were "
    "timed in turns with the runs."
)


def load_sentence(report: ValidationReport) -> str:
    errors = sorted(abs(_error(one)) for one in report.under_load)
    busiest = [one for one in report.under_load if one.concurrency == report.under_load[-1].concurrency]
    best = max(busiest, key=lambda one: one.measured_speedup)
    outcome = (
        "no speculation was fastest"
        if best.method == "ar"
        else f"{best.plain_name} was {best.measured_speedup:.2f}× as fast as no speculation "
        f"{ON_EQUAL_HARDWARE}"
    )
    return (
        f"With {best.concurrency} requests at once, {outcome} ({report.measurement.evidence}). The "
        f"throughput forecast was off by {median(errors):.1%} at the median, and by {errors[-1]:.1%} at most."
    )


def load_table(report: ValidationReport) -> list[Row]:
    plain = {one.concurrency: one for one in report.under_load if one.method == "ar"}
    return [
        {
            "load": str(one.concurrency),
            "method": one.plain_name,
            "settings": settings_cell(one, one.on_miss),
            "forecast tokens/s": f"{one.forecast_throughput:,.1f}",
            "measured tokens/s": f"{one.measured_throughput:,.1f}",
            "error": f"{_error(one):+z.1%}",
            AS_THE_PAPER_COUNTS: _as_the_paper_counts(one, plain.get(one.concurrency)),
            ON_EQUAL_HARDWARE: f"{one.measured_speedup:.2f}×",
        }
        for one in report.under_load
    ]


def _as_the_paper_counts(one: LoadResult, plain: LoadResult | None) -> str:
    """On a CPU under load, the target alone is timed only on all the cores."""
    if plain is None or plain.on_all_cores:
        return "not timed"
    return f"{one.measured_throughput / plain.measured_throughput:.2f}×"


def latency_table(report: ValidationReport) -> list[Row]:
    return [
        {"load": str(one.concurrency), "method": one.plain_name}
        | {
            f"{source} {name.upper()}, ms": f"{getattr(one, f'{source}_{name}_ms'):,.1f}"
            for name in ("ttft", "tpot")
            for source in ("forecast", "measured")
        }
        for one in report.under_load
    ]


def break_even_table(report: ValidationReport) -> list[Row]:
    """Empty if only `ar` ran."""
    lowest, highest = (report.under_load[at].concurrency for at in (0, -1))

    def shown(load: float | None) -> str:
        return (
            f"still pays at {highest}" if load is None else f"{load:.1f}" if load else f"already at {lowest}"
        )

    return [
        {
            "method": plain_name(one.method),
            "stops paying at load: forecast": shown(one.forecast),
            "measured": shown(one.measured),
        }
        for one in report.break_even_loads
    ]


def load_figure(report: ValidationReport) -> go.Figure:
    figure = blank_figure("requests at once<br>(lines: forecast; dots: measured)", "output tokens/s")
    for method in dict.fromkeys(one.method for one in report.under_load):
        own, colour = [one for one in report.under_load if one.method == method], colour_of(method)
        shared = {"x": [one.concurrency for one in own], "name": own[0].plain_name, "legendgroup": method}
        figure.add_scatter(
            y=[one.forecast_throughput for one in own],
            mode="lines+markers",
            line={"color": colour, "width": 1.5},
            marker={"symbol": "line-ew-open", "size": 12},
            hovertemplate="forecast %{y:.1f}",
            showlegend=False,
            **shared,
        )
        figure.add_scatter(
            y=[one.measured_throughput for one in own],
            mode="markers",
            marker={"color": colour, "size": 9},
            hovertemplate=f"{report.measurement.evidence} %{{y:.1f}}",
            **shared,
        )
    loads = sorted({one.concurrency for one in report.under_load})
    return figure.update_xaxes(type="log", tickvals=loads).update_yaxes(rangemode="tozero")


def _error(one: LoadResult) -> float:
    return one.forecast_throughput / one.measured_throughput - 1
