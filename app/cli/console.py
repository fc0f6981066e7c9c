"""What the commands print. Results go to stdout; progress and notes go to stderr."""

import json
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table

from ...analysis.jobs.checking import Losslessness
from ...analysis.prediction.answer import GpuPrediction, Prediction
from ...analysis.reports import tables, under_load
from ...analysis.sweeps.sweeping import Swept
from ...analysis.validation.profiling import Profiled
from ...analysis.validation.report import ValidationReport
from ...sim.acceptance.statistics import mean_context, trace_alpha

if TYPE_CHECKING:
    from ...engine import Generation

_COLUMN_WIDTH = 16
_QUIET_S = 0.5  # a sweep reports many times a second


class Bars:
    def __init__(self) -> None:
        self.display = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            disable=not sys.stderr.isatty(),
            redirect_stdout=False,
            refresh_per_second=1,  # drawing shares the cores that are being timed
        )
        self.stages: dict[str, progress.TaskID] = {}
        self.shown, self.shown_at = ("", 0), 0.0

    def update(self, stage: str, done: int, total: int) -> None:
        is_too_soon = 0 < done < total and time.monotonic() - self.shown_at < _QUIET_S
        if is_too_soon or (stage, done) == self.shown:
            return
        self.shown, self.shown_at = (stage, done), time.monotonic()
        if stage not in self.stages:
            self.stages[stage] = self.display.add_task(stage)
        self.display.update(self.stages[stage], completed=done, total=total, refresh=True)
        if self.display.disable:
            print(f"{stage}: {done}/{total}", file=sys.stderr, flush=True)

    def stream(self, text: str) -> None:
        self.stop()
        print(text, end="", flush=True)

    def stop(self) -> None:
        if self.display.live.is_started:
            self.display.stop()


@contextmanager
def progress_bars() -> Iterator[Bars]:
    bars = Bars()
    bars.display.start()
    try:
        yield bars
    finally:
        bars.stop()


def show_prediction(prediction: Prediction, as_json: bool) -> None:
    if as_json:
        print_json(prediction.model_dump(mode="json"))
    elif isinstance(prediction, GpuPrediction):
        print_wrapped(prediction.verdict)
        print_rows(tables.placement_table(prediction), gap=0)
        print_wrapped(tables.placement_caption(prediction))
        print_wrapped(f"α = {prediction.alpha:.2f}, c = {prediction.latency_ratio:,.1f}. {prediction.basis}")
    else:
        print(prediction.verdict)
        print_ranking(prediction)
        print_table(tables.prediction_table(prediction))
        print(f"α = {prediction.alpha:.3g}, c = {prediction.latency_ratio:.3g}. {prediction.basis}")
    print_notes(prediction.notes)


def show_sweep(swept: Swept, as_json: bool) -> None:
    if as_json:
        print_json(swept._asdict() | {"path": str(swept.path)})
    else:
        resumed = f" ({swept.resumed_rows:,} were already there)" if swept.resumed_rows else ""
        print(f"{swept.path} has {swept.rows:,} simulated rows{resumed}.")
    print_notes(swept.notes)


def show_generation(generation: "Generation", as_json: bool) -> None:
    if as_json:
        names: tuple[str, ...] = (
            "text",
            "token_ids",
            "round_count",
            "ttft_s",
            "tokens_per_second",
            "finish_reason",
            "notes",
        )
        names += ("joules", "peak_memory_bytes", "on_all_cores", "choice")
        print_json({name: getattr(generation, name) for name in names} | generation.settings.model_dump())
    else:
        settings = generation.settings
        print(flush=True)
        if generation.choice:
            print(generation.choice, file=sys.stderr)
        print(
            f"{settings.method} {settings.describe()}".strip()
            + f": {len(generation.token_ids)} tokens in {generation.round_count} rounds, "
            f"{generation.tokens_per_second:.1f} tokens/s, first token after {generation.ttft_s:.2f} s",
            file=sys.stderr,
        )
    print_notes(generation.notes)


def show_check(found: Losslessness, as_json: bool) -> None:
    if as_json:
        print_json(found.model_dump())
    else:
        print(found.verdict)
        for one in found.tests:
            print(f"  {'passed' if one.passed else 'FAILED'}: {one.test} ({one.settings}): {one.detail}")


def show_profile(profiled: Profiled, as_json: bool) -> None:
    profile, path, notes = profiled
    traces = profile.workloads[0].traces if profile.workloads else []
    alpha, c = trace_alpha(traces) if traces else None, profile.costs.latency_ratio(mean_context(traces))
    all_cores = profile.timings.ar_all_cores_speedup(mean_context(traces))
    if as_json:
        hrad = profile.hrad.model_dump(exclude={"prompt_digests"}) if profile.hrad else None
        summary = {"pair": profile.name, "path": str(path), "alpha": alpha, "latency_ratio": c, "hrad": hrad}
        print_json(summary | {"ar_all_cores_speedup": all_cores, "notes": notes})
    else:
        print(
            f"Measured {f'α = {alpha:.3f} and ' if traces else ''}c = {c:.2f} on {profile.setup.describe()}."
        )
        if all_cores:
            print(f"A pass of the target is {all_cores:.2f}× as fast on all the cores as on its own share.")
        if profile.hrad:
            print(tables.hrad_sentence(profile.hrad))
        print(
            f"Saved {path}\nNext: specbranch predict --pair {profile.name}{'' if traces else ' --alpha 0.8'}"
        )
    print_notes(notes)


def show_report(report: ValidationReport, as_json: bool) -> None:
    if as_json:
        summary = report.model_dump(mode="json", exclude={"measurement"})
        print_json(summary | {"pair": report.measurement.pair, "report": str(report.path)})
    else:
        print(report.verdict)
        print_ranking(report)
        print_table(tables.comparison_table(report))
        if rows := tables.all_cores_table(report):
            print(f"{tables.ALL_CORES}:")
            print_table(rows)
        if report.under_load:
            print_wrapped(f"{under_load.UNDER_LOAD}: {under_load.load_sentence(report)}")
            for make in (under_load.load_table, under_load.latency_table, under_load.break_even_table):
                if rows := make(report):
                    print_rows(rows, gap=0)
        print(f"{tables.conditions_sentence(report)}\n{tables.noise_sentence(report)}\nSaved {report.path}")
    print_notes(report.notes)


def print_ranking(answer: Prediction | ValidationReport) -> None:
    """If there is one to show, it ends with the caption of the table that follows."""
    if rows := tables.ranking_table(answer):
        print(f"\n{tables.RANKING}:")
        print_rows(rows)
        print(f"{tables.OWN_DEVICES}:")


def print_rows(rows: list[tables.Row], gap: int = 1) -> None:
    columns = (Column(heading, overflow="fold") for heading in rows[0])
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, gap))
    for row in rows:
        table.add_row(*row.values())
    Console(markup=False, highlight=False, emoji=False).print(table)


def print_wrapped(text: str) -> None:
    """A terminal would break a long line inside a word. A pipe gets it whole."""
    print(textwrap.fill(text, Console().width, break_on_hyphens=False) if sys.stdout.isatty() else text)


def print_json(fields: dict[str, Any]) -> None:
    print(json.dumps(fields, allow_nan=False))


def print_table(rows: list[tables.Row], column_width: int = _COLUMN_WIDTH) -> None:
    """Rows go across, because there are few of them and many figures. A narrow screen takes two tables."""
    screen = Console(markup=False, highlight=False, emoji=False)
    across = max(1, screen.width // column_width - 1)
    for shown in (rows[first : first + across] for first in range(0, len(rows), across)):
        heading, *names = rows[0]
        table = Table(
            *(Column(text, overflow="fold") for text in ("", *(row[heading] for row in shown))),
            box=box.SIMPLE_HEAD,
        )
        for name in names:
            if any(row[name] != tables.ABSENT for row in shown):
                table.add_row(name, *(row[name] for row in shown))
        screen.print(table)


def print_notes(notes: Sequence[str]) -> None:
    for note in notes:
        print(f"Warning: {note}", file=sys.stderr)
