"""What the commands for one request at a time print."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ...analysis.commands.reproducing import ReproducedPaper
from ...analysis.jobs.checking import Losslessness
from ...analysis.prediction.answer import GpuPrediction, Prediction
from ...analysis.reports import tables, under_load
from ...analysis.reports.accuracy import answer_of
from ...analysis.reports.gpu_verdict import engine_name
from ...analysis.sweeps.sweeping import Swept
from ...analysis.validation.profiling import ProfileResult
from ...analysis.validation.report import ValidationReport
from ...sim.acceptance.statistics import mean_context, trace_alpha
from ...sim.support.numbers import rounded
from .printing import print_across, print_answer, print_json, print_notes, print_rows, print_wrapped

if TYPE_CHECKING:
    from ...engine import Generation

MORE = "Add --details for the rest."


def show_prediction(
    prediction: Prediction, as_json: bool, details: bool, named_methods: bool = False
) -> None:
    if as_json:
        print_json(prediction.model_dump(mode="json"), prediction.notes)
        return
    notes = prediction.caveats if isinstance(prediction, GpuPrediction) and not details else prediction.notes
    print_answer(prediction.verdict, prediction.basis, notes)
    if isinstance(prediction, GpuPrediction):
        if rows := tables.leading_placements(prediction, details or named_methods):
            print_rows(rows)
        if prediction.command:
            print(f"To start the server:\n  {prediction.command}")
        elif prediction.leader and prediction.leader.deployable:
            print(f"specbranch writes no start command for {engine_name(prediction)}.")
        if prediction.trial_command:
            print(f"To try the draft:\n  {prediction.trial_command}")
        if details:
            print_rows(tables.placement_table(prediction), "\nEvery method and placement")
            print_wrapped(tables.placement_caption(prediction), prediction.outside_engine)
    else:
        print_rows(tables.ranking_table(prediction))
        if details:
            print_across(tables.prediction_table(prediction), "Each method, in full")
    if not details:
        print(MORE)
    elif any(one.gamma for one in prediction.results):
        print_wrapped(
            f"A draft token is accepted with chance α = {prediction.alpha:.2f}, and a pass of the target "
            f"takes as long as c = {rounded(prediction.latency_ratio)} steps of the draft."
        )


def show_sweep(swept: Swept, is_kept: bool, plot: Path | None, as_json: bool) -> None:
    if as_json:
        print_json(
            swept._asdict() | {"path": str(swept.path) if is_kept else None, "plot": plot and str(plot)}
        )
    else:
        resumed = f" ({swept.resumed_rows:,} were already there)" if swept.resumed_rows else ""
        print(f"{swept.path if is_kept else 'The sweep'} has {swept.rows:,} simulated rows{resumed}.")
        if plot:
            print(f"Plotted in {plot}")
    print_notes(swept.notes)


def show_paper(written: ReproducedPaper, as_json: bool) -> None:
    if as_json:
        print_json({"index": str(written.page), "files": list(map(str, written.files))})
    else:
        print(f"Wrote {len(written.files)} files: each figure as SVG and PDF, and its data as CSV.")
        print(f"Open {written.page}")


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
            f"{settings.in_words}: {len(generation.token_ids)} tokens in {generation.round_count} rounds, "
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


def show_profile(profiled: ProfileResult, as_json: bool) -> None:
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


def show_report(report: ValidationReport, as_json: bool, details: bool) -> None:
    if as_json:
        summary = report.model_dump(mode="json", exclude={"measurement"})
        print_json(summary | {"pair": report.measurement.pair, "report": str(report.path)}, report.notes)
        return
    headline, rest = answer_of(report)
    loaded = under_load.load_sentence(report) if report.under_load else ""
    print_wrapped(headline, " ".join(filter(None, (rest, loaded))))
    print_answer(tables.conditions_sentence(report), tables.noise_sentence(report), report.notes)
    if rows := tables.outcome_table(report):
        print_rows(rows)
    if details:
        for caption, rows in tables.comparison_tables(report).items():
            print_across(rows, caption)
    if details and report.under_load:
        print_rows(under_load.load_table(report), under_load.UNDER_LOAD)
        for rows in filter(None, (under_load.latency_table(report), under_load.break_even_table(report))):
            print_rows(rows)
    print(f"Saved {report.path}")
    if not details:
        print(MORE)
