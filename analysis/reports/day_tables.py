"""A plan's draft lengths by load, and its day, as rows of text and as a figure."""

from itertools import groupby

import plotly.graph_objects as go

from ..capacity.answer import Plan
from ..capacity.by_load import ByLoad
from ..capacity.day import Day, Schedule
from .deployment_words import brief_hardware, decoding
from .figures import GREY, METHOD_COLOURS, blank_figure
from .plan_tables import typical_and_tail
from .tables import Row

_LINES = {
    "length by load": {"color": METHOD_COLOURS["sps"]},
    "fixed length": {"color": METHOD_COLOURS["adaedl"], "dash": "dash"},
    "no speculation": {"color": GREY, "dash": "dot"},
}


def load_table(found: ByLoad) -> list[Row]:
    return [
        {
            "requests in flight": f"{one.concurrency:,}",
            "draft length": str(one.gamma or "off"),
            "its tokens/s": f"{one.throughput:,.0f}",
            f"at a fixed length of {found.fixed_gamma}": f"{one.fixed_throughput:,.0f}",
            "no speculation": f"{one.throughput_without_speculation:,.0f}",
        }
        for one in found.loads
    ]


def cost_table(plan: Plan) -> list[Row]:
    """The best first. Its GPUs and latencies are those of the busiest hour."""
    day = plan.day
    assert day
    return [
        {
            "decoding": decoding(one.deployment),
            "GPUs at the peak": brief_hardware(one.deployment),
            "$ a day": f"{one.cost_per_day:,.2f}",
        }
        | typical_and_tail(one.deployment, plan)
        for one in sorted(_schedules(day).values(), key=lambda one: (one != day.best, one.cost_per_day))
    ]


def replicas_sentence(day: Day) -> str:
    pools = " (decode+prefill)" if day.best.deployment.prefill_replicas else ""
    return f"Replicas{pools}, hour by hour: {' '.join(_counts(day.best))}. {day.basis}"


def _counts(schedule: Schedule) -> list[str]:
    """With a prefill pool, such as "2+7"."""
    sizes = zip(schedule.replicas_by_hour, schedule.prefill_replicas_by_hour, strict=True)
    return [f"{decode}+{prefill}" if prefill else str(decode) for decode, prefill in sizes]


def hour_table(day: Day) -> list[Row]:
    """Hours in a row with the same replicas share one."""
    schedules, rows = _schedules(day), []
    for counts, alike in groupby(day.hours, lambda at: [_counts(one)[at] for one in schedules.values()]):
        hours = list(alike)
        rows.append(
            {
                "hours": f"{hours[0]}–{hours[-1] + 1}",
                "requests/s, at most": f"{max(day.loads[at] for at in hours):,.2f}",
            }
            | {f"replicas: {name}": count for name, count in zip(schedules, counts, strict=True)}
        )
    return rows


def day_figure(day: Day) -> go.Figure:
    figure = blank_figure("hour", "price ($ an hour)")
    for name, one in _schedules(day).items():
        prices = [count * one.deployment.price_per_hour / one.deployment.gpus for count in one.gpus_by_hour]
        figure.add_scatter(
            x=[*day.hours, len(day.hours)],
            y=[*prices, prices[-1]],
            name=name,
            mode="lines",
            line=_LINES[name] | {"shape": "hv"},
        )
    return figure.update_yaxes(rangemode="tozero").update_layout(showlegend=True)


def _schedules(day: Day) -> dict[str, Schedule]:
    found = zip(_LINES, (day.by_load, day.fixed_length, day.without_speculation), strict=True)
    return {name: one for name, one in found if one}
