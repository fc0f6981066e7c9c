"""The paper's results: its own pairs simulated, ours measured, and its published values beside both."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ....sim.methods.lookup import plain_name
from ....sim.methods.table import ABLATIONS, BUILT_IN
from ...paper import result_data
from ...paper.claims import BRANCH_COUNTS, EPSILONS, WELL_ALIGNED
from ...paper.published import load_paper
from ...paper.result_data import OUR_PAIRS, PAPERS_PAIRS, PUBLISHED
from ...paper.theory_data import EQUAL_SPEEDUP, PAPER_SPEEDUP
from ...prediction.ranking import AS_THE_PAPER_COUNTS, ON_EQUAL_HARDWARE
from ..tables import ABSENT, Row
from .charts import ChartSeries, dot_chart, label_ticks, mark_no_speculation, method_series
from .exhibit import SPEEDUP_NAMES, Exhibit, ExhibitCases, span

_SIMULATED, _MEASURED = "The paper's pairs, simulated", "Our pairs on CPUs, measured"
_AT_MEASURED_COSTS = "Our pairs on CPUs, simulated from recorded acceptance"
_PARALLEL = ("pearl", "specbranch")
_SPEEDUP_LABELS = {column: f"speedup {name}" for column, name in SPEEDUP_NAMES.items()}
_SHAPES = {
    "branches": method_series("specbranch")._replace(label="SpecBranch's lanes"),
    "dense": ChartSeries("dense tree of the same γ and k", "black", "X"),
    "pruned": ChartSeries("that tree, pruned to k nodes a level", "0.55", "s"),
    "tuned": method_series("tree")._replace(label="pruned tree at its best settings"),
}


def main_table(cases: ExhibitCases) -> Exhibit:
    table = pd.DataFrame(result_data.speedups(cases.published))
    speedup = table.pivot(index="case", columns=["evidence", "method"], values=PAPER_SPEEDUP)
    ours = speedup["simulated"]
    errors = ours["specbranch"] / speedup[PUBLISHED]["specbranch"] - 1
    caption = (
        "α is fitted to each published PEARL speedup, so PEARL agrees by construction, up to the noise of "
        f"simulation. SpecBranch is then a prediction, with errors of {span(errors, '{:+z.0%}')}. We have no "
        f"published values for the serial methods. {_against_serial(table)} Unit costs charge nothing for a "
        "wider pass, which favours trees most."
    )
    title = "The main table: speedups on the paper's pairs"
    return Exhibit(title, caption, table, partial(_speedup_chart, table), _speedup_tables(table))


def measured_speedups(cases: ExhibitCases) -> Exhibit:
    table, paper = pd.DataFrame(result_data.speedups(cases.ours)), load_paper()
    published = pd.Series([one for pair in paper.pairs for one in pair.specbranch.values()])
    own = _of(table, "specbranch")
    caption = (
        "Measured by our engine with real weights, on two CPU cores and not on GPUs. SpecBranch has "
        f"{span(own[PAPER_SPEEDUP], '{:.2f}×')} {AS_THE_PAPER_COUNTS}, where the paper's table has "
        f"{span(published, '{:.2f}×')} for larger pairs on {paper.hardware}. It has "
        f"{span(own[EQUAL_SPEEDUP], '{:.2f}×')} {ON_EQUAL_HARDWARE}, where the baseline and the serial "
        f"methods may use both cores too. {_against_serial(table)}"
    )
    title = "The same table, measured on small pairs"
    return Exhibit(title, caption, table, partial(_speedup_chart, table), _speedup_tables(table))


def rollback(cases: ExhibitCases) -> Exhibit:
    table, quoted = pd.DataFrame(result_data.rollback(cases.both)), load_paper().quoted

    def finish(axes: Axes, column: str) -> None:
        style: dict[str, Any] = {"facecolor": "none", "edgecolor": "0.8", "hatch": "///", "linewidth": 0}
        axes.axvspan(*quoted.pearl_rollback, label="PEARL's range, published", zorder=0.5, **style)
        _mark_published(axes, quoted.specbranch_rollback, "SpecBranch's limit")
        axes.set_xlim(0, 1)
        label_ticks(axes.xaxis, "{:.0%}")

    poorly_aligned = table[(table["pairs"] == PAPERS_PAIRS) & (table["alpha"] < WELL_ALIGNED)]
    pearl, specbranch = (span(_of(poorly_aligned, one)["rollback_rate"], "{:.0%}") for one in _PARALLEL)
    caption = (
        "The share of drafted tokens that are thrown away, which is our reading of the paper's measure. "
        f"Published, for poorly aligned pairs: {span(pd.Series(quoted.pearl_rollback), '{:.0%}')} for PEARL, "
        f"and under {quoted.specbranch_rollback:.0%} for SpecBranch. Simulated, for its pairs with α under "
        f"{WELL_ALIGNED}: {pearl} for PEARL, and {specbranch} for SpecBranch. Each method has its fastest "
        "settings, and not those that waste least. A tree counts every node, and SpecBranch only one lane."
    )
    return Exhibit(
        "Rollback rates", caption, table, _chart(table, {"rollback_rate": "rollback rate"}, finish)
    )


def ablations(cases: ExhibitCases) -> Exhibit:
    table, quoted = pd.DataFrame(result_data.ablations(cases.both)), load_paper().quoted

    def finish(axes: Axes, column: str) -> None:
        label_ticks(axes.xaxis, "{:z.0%}")

    no_hrad, no_branch = (span(_of(table, one)["change"], "{:+z.1%}") for one in ABLATIONS)
    caption = (
        "SpecBranch with one part taken out, each time at its best settings. Published: without H-RAD, the "
        f"speedup for {quoted.ablated_target} falls from {quoted.with_hrad}× to {quoted.without_hrad}× "
        f"{AS_THE_PAPER_COUNTS}. We place that at the task that has {quoted.with_hrad}× in the main table. "
        f"Simulated: the speed changes by {no_hrad} without H-RAD, and by {no_branch} with one lane. Our "
        "H-RAD predicts little better than a constant guess, and the paper's pairs are assumed to have one "
        f"like it. The change is the same {ON_EQUAL_HARDWARE}, and the data file has both speedups."
    )
    values = {"change": "change in speed from the whole of SpecBranch"}
    return Exhibit("Ablations", caption, table, _chart(table, values, finish, _AT_MEASURED_COSTS))


def epsilon(cases: ExhibitCases) -> Exhibit:
    table, quoted = pd.DataFrame(result_data.epsilon(cases.both)), load_paper().quoted

    def finish(axes: Axes, column: str) -> None:
        _mark_published(axes, quoted.epsilon_fall_with_hrad, "with H-RAD")
        _mark_published(axes, quoted.epsilon_fall_without, "without H-RAD", "-.")
        label_ticks(axes.xaxis, "{:.0%}")

    falls = [span(_of(table, one)["fall"], "{:.0%}") for one in ("specbranch", "specbranch-no-hrad")]
    caption = (
        "ε is the confidence below which the draft stops and forks. The fall in speed is from the best ε to "
        f"the worst, over {EPSILONS[0]} to {EPSILONS[-1]}. Published, over a range of ε that we do not know: "
        f"{quoted.epsilon_fall_with_hrad:.0%} with H-RAD, and {quoted.epsilon_fall_without:.0%} without. "
        f"Simulated: {falls[0]} with it, and {falls[1]} without."
    )
    values = {"fall": "fall in speed from the best ε to the worst"}
    return Exhibit("Sensitivity to ε", caption, table, _chart(table, values, finish, _AT_MEASURED_COSTS))


def memory_growth(cases: ExhibitCases) -> Exhibit:
    table, limit = pd.DataFrame(result_data.memory_growth(cases.both)), load_paper().quoted.memory_growth

    def series_of(row: Any) -> ChartSeries:
        at = BRANCH_COUNTS.index(row.k_max)
        return ChartSeries(f"k_max = {row.k_max:g}", ("0.7", "0.5", "0.3", "0")[at], "osD^"[at])

    def finish(axes: Axes, column: str) -> None:
        _mark_published(axes, limit, "the limit")
        label_ticks(axes.xaxis, "{:.0%}")

    caption = (
        "The growth of both models' peak KV cache as SpecBranch may fork more lanes (k_max), with their "
        f"real bytes per token. Published: at most {limit:.0%} more memory. Simulated: at most "
        f"{_of(table, 'specbranch')['growth'].max():.1%}. Counting the weights would make it smaller."
    )
    values = {"growth": "growth of the peak KV cache over one lane"}
    draw = _chart(table, values, finish, _AT_MEASURED_COSTS, series_of)
    return Exhibit("Memory as branches are added", caption, table, draw)


def tree_memory(cases: ExhibitCases) -> Exhibit:
    table = pd.DataFrame(result_data.tree_memory(cases.both))
    entries = table.pivot(index="case", columns="shape", values="entries")
    forked = entries[entries["dense"] > entries["pruned"]]  # with one lane, all three are a chain
    times = forked.div(forked["branches"], axis=0)
    shares = table.groupby("shape")["share_of_cache"].max()
    timed = table.query("shape == 'tuned' and evidence == 'measured'")["case"]

    def finish(axes: Axes, column: str) -> None:
        axes.set_xscale("log")
        if column == "entries":
            label_ticks(
                axes.xaxis, "{:,.0f}", [10**power for power in range(1, len(str(entries.max(axis=None))), 2)]
            )
        else:
            label_ticks(axes.xaxis, "{:.0%}", [0.01, 0.1, 1])

    caption = (
        "The most cache entries that both models hold beyond the committed text, and their share of the "
        "whole cache's bytes at the end of the longest request. k is the most lanes that SpecBranch forked. "
        "The paper compares with a dense tree, in which every node has k children, and we have no published "
        f"value. Where k > 1, we count {span(times['dense'], '{:,.0f}')} times SpecBranch's entries. But "
        f"engines prune their trees, and with k nodes a level it has {span(times['pruned'], '{:.1f}')} times "
        f"as many. At most, SpecBranch's lanes are {shares['branches']:.1%} of the cache, and that pruned "
        f"tree is {shares['pruned']:.1%}: the target holds all of a tree, and only the draft holds lanes. "
        "Pruned trees are simulated"
        + (f", but the one at its best settings is measured for {'; '.join(timed)}." if len(timed) else ".")
    )
    values = {"entries": "cache entries beyond the text", "share_of_cache": "share of the whole cache"}
    ours = "Our pairs on CPUs, SpecBranch measured"
    draw = _chart(table, values, finish, ours, lambda row: _SHAPES[row.shape])
    return Exhibit("Memory of sparse branches against trees", caption, table, draw)


def energy(cases: ExhibitCases) -> Exhibit:
    table, saving = pd.DataFrame(result_data.energy(cases.both)), load_paper().quoted.energy_saving

    def finish(axes: Axes, column: str) -> None:
        _mark_published(axes, 1 - saving, "SpecBranch")
        label_ticks(axes.xaxis, "{:.0%}")

    by_pairs = _of(table, "specbranch").groupby("pairs")["relative_to_pearl"]
    savings = {pairs: span(1 - shares, "{:.0%}") for pairs, shares in by_pairs}
    caption = (
        "No joule here is metered. Energy is modelled from each device's busy and idle time, with assumed "
        "watts, and with each model on its own device. Those times are simulated for the paper's pairs and "
        f"measured for ours. Published: SpecBranch uses about {saving:.0%} less energy than PEARL. Modelled: "
        f"{savings[PAPERS_PAIRS]} less on the paper's pairs, and {savings[OUR_PAIRS]} less on ours."
    )
    values = {"relative_to_pearl": "modelled energy per token, as a share of PEARL's"}
    draw = _chart(table, values, finish, "Our pairs on CPUs, from measured times")
    return Exhibit("Energy", caption, table, draw)


def _series(row: Any) -> ChartSeries:
    return method_series(row.method).published if row.evidence == PUBLISHED else method_series(row.method)


def _chart(
    table: pd.DataFrame,
    values: Mapping[str, str],
    finish: Callable[[Axes, str], None],
    ours: str = _MEASURED,
    series_of: Callable[[Any], ChartSeries] = _series,
) -> Callable[[], Figure]:
    """A published value that belongs to no case is a line, which `finish` draws."""
    titles = {PAPERS_PAIRS: _SIMULATED, OUR_PAIRS: ours}
    sections = {titles[pairs]: rows for pairs, rows in table.groupby("pairs", sort=False)}
    return partial(dot_chart, sections, values, series_of, finish)


def _speedup_chart(table: pd.DataFrame) -> Figure:
    def finish(axes: Axes, column: str) -> None:
        mark_no_speculation(axes.axvline)
        axes.set_xlim(0.5, 1.05 * table[list(SPEEDUP_NAMES)].max(axis=None))
        label_ticks(axes.xaxis, "{:g}×")

    return _chart(table, _SPEEDUP_LABELS, finish)()


def _speedup_tables(table: pd.DataFrame) -> dict[str, list[Row]]:
    evidence = table["evidence"].iloc[0]
    inputs = ("α, fitted", "c, estimated") if evidence == "simulated" else ("α", "c")
    names = table["method"].map(plain_name) + table["evidence"].map({PUBLISHED: ", published"}).fillna("")
    order = {method: at for at, method in enumerate(result_data.COMPARED)}
    headings = list(dict.fromkeys(names[table["method"].map(order).sort_values(kind="stable").index]))
    cases, tables = table.drop_duplicates("case"), {}
    for column, name in SPEEDUP_NAMES.items():
        wide = table.assign(name=names).pivot(index="case", columns="name", values=column)
        cells = wide[headings].dropna(axis=1, how="all").map("{:.2f}×".format, "ignore").fillna(ABSENT)
        tables[f"Speedup {name}, {evidence}"] = [
            {"case": row.case, inputs[0]: f"{row.alpha:.2f}", inputs[1]: f"{row.latency_ratio:.1f}"}
            | cells.loc[row.case].to_dict()
            for row in cases.itertuples()
        ]
    return tables


def _against_serial(table: pd.DataFrame) -> str:
    own = table[table["evidence"] != PUBLISHED]
    serial, specbranch = (
        own[[not BUILT_IN[name].has_lanes for name in own["method"]]],
        _of(table, "specbranch"),
    )
    best = serial.groupby("case")[list(SPEEDUP_NAMES)].max().reindex(specbranch["case"]).dropna()
    leads = specbranch.set_index("case").loc[best.index, list(SPEEDUP_NAMES)].gt(best.clip(1)).sum()
    return (
        f"SpecBranch beats no speculation and every serial method in {leads[PAPER_SPEEDUP]} of {len(best)} "
        f"cases {AS_THE_PAPER_COUNTS}, and in {leads[EQUAL_SPEEDUP]} {ON_EQUAL_HARDWARE}."
    )


def _of(table: pd.DataFrame, method: str) -> pd.DataFrame:
    """Our own rows for a method."""
    return table[(table["method"] == method) & (table["evidence"] != PUBLISHED)]


def _mark_published(axes: Axes, value: float, label: str, dashes: str = "--") -> None:
    axes.axvline(value, color="black", linewidth=0.9, linestyle=dashes, label=f"{label}, published")


EXHIBITS = {
    "main-table": main_table,
    "measured-speedups": measured_speedups,
    "rollback": rollback,
    "ablations": ablations,
    "epsilon": epsilon,
    "memory-growth": memory_growth,
    "memory-against-trees": tree_memory,
    "energy": energy,
}
