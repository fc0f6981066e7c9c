"""The paper's theory: how many tokens a round accepts, and what that means for time."""

from math import ceil
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...paper import theory_data
from ...paper.claims import GEOMETRIC_GAMMA
from ...paper.published import ASSUMED_K_MAX
from ...paper.theory_data import ALPHAS, IDEAL, LATENCY_RATIO, PAPER_SPEEDUP, THEOREM
from .charts import (
    ChartSeries,
    add_legend,
    by_series,
    label_ticks,
    mark_no_speculation,
    method_series,
    panels,
)
from .exhibit import SPEEDUP_NAMES, Exhibit, ExhibitCases, span

_ALPHA, _GAMMA = "α, the chance that a draft token is accepted", "γ, the draft length"
_ACCEPTED, _SHARE = "draft tokens accepted in a round", "share of rounds"
_THEORY = {
    THEOREM: ChartSeries("Theorem 1 (published)", "black"),
    IDEAL: ChartSeries("parallel, nothing rejected", "0.55", dashes=(2, 1)),
}
_UNIT_COSTS = f"Unit costs, with c = {LATENCY_RATIO}."
_ONE_LANE = "SpecBranch's exact form is for one lane, without a confidence stop or H-RAD."


def accepted_length(cases: ExhibitCases) -> Exhibit:
    table = pd.DataFrame(theory_data.truncated_geometric())

    def draw() -> Figure:
        figure, ((axes,),) = panels(1, 1, 2.2)
        for at, (alpha, rows) in enumerate(table.groupby("alpha")):
            style = {"color": ("0.85", "0.55", "0.1")[at], "edgecolor": "black", "linewidth": 0.4}
            axes.bar(rows["accepted"] + 0.28 * (at - 1), rows["share"], 0.28, label=f"α = {alpha}", **style)
        axes.set(
            xlabel=f"{_ACCEPTED}, of γ = {LATENCY_RATIO}", ylabel=_SHARE, xticks=table["accepted"].unique()
        )
        label_ticks(axes.yaxis, "{:.0%}")
        axes.legend(loc="upper center")
        return figure

    caption = (
        "The paper's model of a round, a closed form: it accepts k draft tokens with chance (1 − α)α^k, and "
        "all γ with chance α^γ. A poorly aligned draft mostly fails at once, and a well aligned one often "
        "gets through whole."
    )
    return Exhibit("The accepted length is a truncated geometric", caption, table, draw)


def accepted_length_measured(cases: ExhibitCases) -> Exhibit:
    table = pd.DataFrame(theory_data.accepted_lengths(cases.ours))
    shares = table.pivot(index=["case", "accepted"], columns="evidence", values="share")
    distances = (shares["measured"] - shares["closed form"]).abs().groupby("case").sum() / 2

    def draw() -> Figure:
        by_case = table.groupby("case", sort=False)
        down = ceil(by_case.ngroups / 3)
        figure, grid = panels(down, 3, 0.4 + 1.55 * down, sharey=True)
        for axes, (case, rows) in zip(grid.flat, by_case, strict=False):
            share = shares.loc[case]
            bars = axes.bar(share.index, share["measured"], color="0.75")
            bars[0].set_label("recorded acceptance (measured)")
            axes.plot(share.index, share["closed form"], "ko-", markersize=3, label="truncated geometric")
            title = f"{case}, α = {rows['alpha'].iloc[0]:.2f}".replace(", ", "\n", 1)
            axes.set(title=title, xticks=share.index)
            label_ticks(axes.yaxis, "{:.0%}")
        for axes in grid.flat[by_case.ngroups :]:
            axes.set_axis_off()
        for axes in grid.flat[: by_case.ngroups][-3:]:
            axes.set_xlabel(_ACCEPTED)
        for axes in grid[:, 0]:
            axes.set_ylabel(_SHARE)
        add_legend(figure)
        return figure

    caption = (
        f"Acceptance that we recorded with real models, cut into rounds of plain speculation with γ = "
        f"{GEOMETRIC_GAMMA}, beside the paper's distribution at those rounds' α. The total variation between "
        f"the two is {span(distances, '{:.2f}')}."
    )
    return Exhibit("Real pairs against that distribution", caption, table, draw)


def latency_against_gamma(cases: ExhibitCases) -> Exhibit:
    table = pd.DataFrame(theory_data.latency_by_gamma())

    def series_of(row: Any) -> ChartSeries:
        series = _series(row)
        return series._replace(label="_" if row.evidence == "simulated" else series.label)

    def draw() -> Figure:
        figure, grid = panels(2, len(ALPHAS), 4.8, sharex=True, sharey="row")
        for row_of_panels, (column, name) in zip(grid, SPEEDUP_NAMES.items(), strict=True):
            for axes, (alpha, rows) in zip(row_of_panels, table.groupby("alpha"), strict=True):
                for series, line in by_series(rows, series_of).items():
                    part: dict[str, Any] = {"linestyle": ""} if series.label == "_" else {"markevery": []}
                    axes.plot(line["gamma"], LATENCY_RATIO / line[column], **series.style | part)
                mark_no_speculation(axes.axhline, LATENCY_RATIO)
                axes.set(title=f"α = {alpha}, {name}", xticks=range(0, 17, 4))
                _label_doublings(axes)
                axes.grid()
        grid[0, 0].set_ylabel("time per token (draft steps)")
        grid[1, 0].set_ylabel("device time per token (draft steps)")
        for axes in grid[1]:
            axes.set_xlabel(_GAMMA)
        add_legend(figure)
        return figure

    caption = (
        f"{_UNIT_COSTS} Lines are closed forms, markers are simulations, and lower is faster. Theorem 1 "
        "follows only two rounds, so it is an approximation, and the exact long-run forms stand beside it. "
        f"{_ONE_LANE} The lower row charges the parallel methods for their second device."
    )
    return Exhibit("Time per token against the draft length", caption, table, draw)


def speedup_against_alpha(cases: ExhibitCases) -> Exhibit:
    table = pd.DataFrame(theory_data.best_by_alpha())
    by_method = table.pivot(index="alpha", columns="method", values=PAPER_SPEEDUP)

    def draw() -> Figure:
        figure, (row_of_panels,) = panels(1, 3, 3.2)
        for axes, column in zip(row_of_panels, [*SPEEDUP_NAMES, "gamma"], strict=True):
            for series, line in by_series(table, _series).items():
                axes.plot(
                    line["alpha"], line[column], **series.style | {"markersize": 3.5, "markevery": (1, 2)}
                )
            axes.set_xlabel("α")
            axes.grid()
            if column in SPEEDUP_NAMES:
                mark_no_speculation(axes.axhline)
                axes.set(ylabel=f"speedup {SPEEDUP_NAMES[column]}", ylim=(0, 1.05 * by_method.max(axis=None)))
            else:
                axes.axhline(LATENCY_RATIO, color="0.7", linewidth=3, zorder=1, label="γ = c")
                axes.set(ylabel="best γ")
                _label_doublings(axes)
        row_of_panels[1].set_xlabel(_ALPHA)
        add_legend(figure)
        return figure

    theorem = span(by_method[THEOREM] / by_method["pearl"], "{:.0%}")
    caption = (
        f"{_UNIT_COSTS} Every method has its best γ, which the last panel shows: the paper says that it is "
        f"at most c for a parallel method. Theorem 1 gives {theorem} of PEARL's exact speedup. {_ONE_LANE} "
        f"The whole method and trees are simulated, with up to {ASSUMED_K_MAX} lanes each. Unit costs charge "
        "nothing for a wider pass, which favours trees most."
    )
    return Exhibit("Speedup and the best draft length against α", caption, table, draw)


def _label_doublings(axes: Axes) -> None:
    axes.set_yscale("log", base=2)
    label_ticks(axes.yaxis, "{:g}")


def _series(row: Any) -> ChartSeries:
    if row.method in _THEORY:
        return _THEORY[row.method]
    series = method_series(row.method)
    return series._replace(label=f"{series.label}, {'simulated' if row.evidence == 'simulated' else 'exact'}")


EXHIBITS = {
    "accepted-length": accepted_length,
    "accepted-length-measured": accepted_length_measured,
    "latency-against-gamma": latency_against_gamma,
    "speedup-against-alpha": speedup_against_alpha,
}
