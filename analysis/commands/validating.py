"""`validate` and `compare`: measure a pair, and report how the predictions did."""

from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from ...sim.methods.keywords import choices_for, split_settings, takes_settings
from ...sim.methods.levels import require_lossless
from ...sim.methods.lookup import Methods, method_argument, method_named, parse_methods
from ...sim.methods.table import METHODS
from ...sim.sampling import Sampling
from ...sim.support.errors import InputError
from ...sim.support.files import claim_path, save, slug
from ...sim.support.progress import Progress, silent
from ...sim.support.validated import require_seed, require_whole
from ..jobs.command_line import command_line
from ..jobs.engines import open_engine, require_draft_model
from ..outputs import Output
from ..reports.html import html_report
from ..reports.stored import worded
from ..validation.comparison import analyse
from ..validation.measurement import Measurement
from ..validation.profiling import DEFAULT_NEW_TOKENS, DEFAULT_PROFILE_PROMPTS, MAX_PROMPTS, Profiler
from ..validation.prompt_pool import PromptPool
from ..validation.report import ValidationReport, report_folder
from ..validation.scripted import ScriptedWorkload

DEFAULT_VALIDATION_PROMPTS = 6
MAX_CONCURRENCY = 256


def compare(measurement: Measurement) -> ValidationReport:
    """The report for a measurement. It needs neither torch nor the models."""
    return worded(analyse(measurement))


@takes_settings()
def validate(
    *,
    prompts: str | Path | None = None,
    limit: int = DEFAULT_VALIDATION_PROMPTS,
    profile_limit: int = DEFAULT_PROFILE_PROMPTS,
    max_new_tokens: int = DEFAULT_NEW_TOKENS,
    method: Methods = None,
    temperature: float = 0.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int = 0,
    raw: bool = False,
    neighbours: bool = False,
    random_weights: bool = False,
    alpha: float | None = None,
    prompt_tokens: int | None = None,
    recordings: str | Path | None = None,
    html: str | Path | None = None,
    overwrite: bool = False,
    concurrency: int | str | Sequence[int] | None = None,
    progress: Progress = silent,
    **keywords: Any,
) -> ValidationReport:
    """Time `limit` prompts that the profile never saw, and save the report.

    A profile that is missing, or has no traces for these prompts, is measured first on up to
    `profile_limit` other prompts. Other `keywords` go to `Engine`; without models, a small pair is used.
    With `neighbours`, the fastest method is also timed at a shorter and a longer γ. `recordings` is as
    for `profile`. `html` names a file for the report as a page. Without `overwrite`, it replaces only an
    earlier page that has no edits. The same call resumes a stopped one.
    With `concurrency`, such as "1,4,16", each method is also forecast and timed with so many at once.

    With `random_weights`, both models are built from their configs or the catalog, and decode random prompts
    of `prompt_tokens` tokens (128). Every pass is real, but acceptance follows a script drawn at `alpha`.
    """
    methods = parse_methods(method)
    settings, engine_options = split_settings(keywords, methods)
    choices = choices_for(settings, methods)
    sampling = Sampling.checked(temperature=temperature, top_k=top_k, top_p=top_p)
    for name in methods:
        require_lossless(choices.for_method(name).get("verified_tokens"), sampling)
    require_whole("limit", limit, 1, MAX_PROMPTS)
    require_whole("profile_limit", profile_limit, 1, MAX_PROMPTS)
    require_seed(seed)
    loads = _concurrencies(concurrency)
    require_draft_model(engine_options)
    if html is not None and Path(html).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--html should name a .html file, but is {html}.")
    inputs = [prompts, engine_options.get("pair")]
    page = None if html is None else Output.checked(html, "report", overwrite, inputs, "--html")
    source: PromptPool | ScriptedWorkload
    if random_weights:
        if prompts is not None or raw or recordings is not None:
            raise InputError(
                "Random weights read no text. Leave out --prompts, --raw and --recordings; "
                "--prompt-tokens sets the prompts' length."
            )
        source = ScriptedWorkload.checked(alpha, prompt_tokens, max_new_tokens, sampling)
        methods, prompt_tokens = _scriptable(methods), source.prompt_tokens
        engine_options |= {"random_weights": True}
    elif alpha is not None or prompt_tokens is not None:
        raise InputError("--alpha and --prompt-tokens script a run without weights. Add --random-weights.")
    else:
        source = PromptPool.read(prompts, sampling, raw, max_new_tokens)
    # On a command line, a method of the user's own is named by its file.
    named = [method_argument(method_named(name)) for name in methods] if method else None
    options: dict[str, Any] = {"prompts": prompts, "limit": limit, "profile_limit": profile_limit, "raw": raw}
    options |= {"seed": seed, "max_new_tokens": max_new_tokens, "method": named, "neighbours": neighbours}
    options |= {"concurrency": loads, "alpha": alpha, "prompt_tokens": prompt_tokens}
    command = command_line("validate", engine_options | options | choices.keywords | dict(sampling))

    with open_engine(engine_options, progress) as engine:
        from ..validation.validating import Validation  # which needs torch

        profiler = Profiler(engine, choices, seed, command, recordings, progress)
        validation = Validation(profiler, methods, limit, profile_limit, neighbours, loads)
        if isinstance(source, PromptPool):
            measuring = validation.of_prompts(source, engine_options.get("pair") is not None)
        else:
            measuring = validation.of_script(source)
        with measuring as measurement:
            report = compare(measurement)
            with claim_path(report_folder(), slug(f"{measurement.pair}--{measurement.task.label}")) as path:
                save(report, path)
    report = report.model_copy(update={"path": path})
    if page:
        try:
            page.write(html_report(report).encode())
        except InputError as error:
            raise InputError(
                f"{error} The report is saved as {report.path}, and the app can export it."
            ) from error
    return report


def _concurrencies(given: int | str | Sequence[int] | None) -> list[int]:
    values: Any = () if given is None else [given] if isinstance(given, Real) else given
    if isinstance(given, str):
        values = [
            int(word) if word.strip().isdecimal() and len(word) < 10 else word for word in given.split(",")
        ]
    for value in values:
        require_whole("concurrency", value, 1, MAX_CONCURRENCY)
    return sorted(set(map(int, values)))


def _scriptable(methods: list[str]) -> list[str]:
    """A method that guesses from the target's own text has nothing for a script to stand in for."""
    others = [name for name in methods if method_named(name).replays_passes]
    if others and not set(METHODS) <= set(methods):
        raise InputError(
            f"{others[0]} has no draft, so α cannot script it. Leave it out, or use real weights."
        )
    return [name for name in methods if name not in others]
