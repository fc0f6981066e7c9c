"""The `specbranch` command. Each subcommand passes its options to the function of the same name."""

import argparse
import inspect
import io
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer
from typer import Option

from ... import analysis
from ...analysis.commands.sweeping import sweep_and_plot
from ...analysis.commands.validating import DEFAULT_VALIDATION_PROMPTS
from ...analysis.prediction.options import PredictOptions
from ...analysis.sweeps.grid import SweepGrid
from ...analysis.validation.profiling import DEFAULT_CONTEXT, DEFAULT_NEW_TOKENS, DEFAULT_PROFILE_PROMPTS
from ...analysis.validation.scripted import DEFAULT_PROMPT_TOKENS
from ...sim.methods.base import Method, Setting
from ...sim.methods.keywords import signature_with
from ...sim.methods.lookup import FILES_VARIABLE, own_methods, own_settings, parse_methods
from ...sim.methods.table import SETTINGS
from ...sim.support.errors import EngineError, InputError, MissingExtraError
from ...sim.support.files import MAX_FILE_BYTES
from . import capacity_commands, console, options
from .printing import progress_bars
from .serve_command import serve


@options.with_flags(PredictOptions)
def predict(
    invocation: typer.Context,
    *,
    imports: options.Imports = None,
    method: options.MethodNames = None,
    details: options.Details = False,
    as_json: options.Json = False,
    **settings: Any,
) -> None:
    """Simulate each method, for a target on a GPU, from α and c, or from a profiled pair."""
    console.show_prediction(analysis.predict(**options.given(invocation)), as_json, details, bool(method))


@options.with_flags(PredictOptions, alpha="VALUES", latency_ratio="VALUES", concurrency="VALUES")
def sweep(
    invocation: typer.Context,
    *,
    out: Annotated[
        Path | None, Option(help="A .csv or .parquet file. The same command resumes a stopped sweep.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="A .svg, .pdf or .png file, for a figure of the speedups.")
    ] = None,
    method: options.MethodNames = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start afresh, whatever --out and --plot hold.")
    ] = False,
    workers: Annotated[int | None, Option(help="Processes to use. Default: one for each core.")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to run on.")] = None,
    as_json: options.Json = False,
    **settings: Any,  # and the declared options
) -> None:
    """Predict over a grid. VALUES are like 2,5,10 or 0.3:0.95:0.05, and a range includes its end."""
    grid = SweepGrid.of(method, **settings)
    if out is None and plot is None:
        raise InputError("Say where the sweep goes: add --out for its table, --plot for its figure, or both.")
    with progress_bars() as bars, TemporaryDirectory() as folder:
        swept = sweep_and_plot(
            grid, out or Path(folder, "sweep.csv"), plot, overwrite, workers, cluster, bars.update
        )
    console.show_sweep(swept, out is not None, plot, as_json)


def paper(
    *,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the figures, their data and an index.")],
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files of those names, even if they are not its own.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Reproduce the SpecBranch paper's figures and tables, beside its published values."""
    with progress_bars() as bars:
        written = analysis.reproduce_paper(out, overwrite=overwrite, progress=bars.update)
    console.show_paper(written, as_json)


def generate(
    invocation: typer.Context,
    *,
    prompt: Annotated[str, Option(help="The user's message, or with --raw the text to continue.")],
    target: options.Target = None,
    draft: options.Draft = None,
    pair: options.Pair = None,
    drafter: options.EngineDrafter = "model",
    method: options.MethodOrAuto = "specbranch",
    max_new_tokens: options.MaxNewTokens = 128,
    stop: Annotated[
        list[str] | None, Option(help="End the answer before this text. Repeat it for more.")
    ] = None,
    temperature: options.Temperature = 0.0,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    seed: options.Seed = 0,
    raw: options.Raw = False,
    target_device: options.Device = "auto",
    draft_device: options.Device = "auto",
    dtype: options.Dtype = None,
    draft_dtype: options.DraftDtype = None,
    stock: options.Stock = False,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
    **settings: Any,
) -> None:
    """Decode one prompt with real models, and stream the answer."""
    with progress_bars() as bars:
        on_text = None if as_json else bars.stream
        generation = analysis.generate(**options.given(invocation), on_text=on_text, progress=bars.update)
    console.show_generation(generation, as_json)


def profile(
    invocation: typer.Context,
    *,
    target: options.Target = None,
    draft: options.Draft = None,
    pair: options.Pair = None,
    prompts: options.Prompts = None,
    limit: Annotated[int, Option(help="Prompts to use, at most.")] = DEFAULT_PROFILE_PROMPTS,
    max_new_tokens: options.MaxNewTokens = DEFAULT_NEW_TOKENS,
    gamma: Annotated[int | None, Option(help="The γ to train H-RAD for. Default: optimized.")] = None,
    hrad: Annotated[bool, Option("--hrad/--no-hrad", help="Train H-RAD.")] = True,
    random_weights: Annotated[
        bool, Option("--random-weights", help="Measure costs alone, from the models' configs.")
    ] = False,
    context: Annotated[
        int | None,
        Option(help=f"Also time passes at this context. With --random-weights: {DEFAULT_CONTEXT}."),
    ] = None,
    extend: Annotated[bool, Option("--extend", help="Only add these prompts' traces to --pair.")] = False,
    retime: Annotated[
        bool, Option("--retime", help="Only time --pair's costs again, and save it as a new profile.")
    ] = False,
    recordings: options.Recordings = None,
    temperature: options.Temperature = 0.0,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    seed: options.Seed = 0,
    raw: options.Raw = False,
    target_device: options.Device = "auto",
    draft_device: options.Device = "auto",
    dtype: options.Dtype = None,
    draft_dtype: options.DraftDtype = None,
    stock: options.Stock = False,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
) -> None:
    """Measure a pair's costs and traces, train H-RAD, and save the pair."""
    with progress_bars() as bars:
        profiled = analysis.profile(**options.given(invocation), progress=bars.update)
    console.show_profile(profiled, as_json)


def validate(
    invocation: typer.Context,
    *,
    target: options.Target = None,
    draft: options.Draft = None,
    pair: options.Pair = None,
    prompts: options.Prompts = None,
    limit: Annotated[int, Option(help="Prompts to time.")] = DEFAULT_VALIDATION_PROMPTS,
    profile_limit: Annotated[
        int, Option(help="Other prompts to profile on, if needed.")
    ] = DEFAULT_PROFILE_PROMPTS,
    neighbours: Annotated[
        bool, Option("--neighbours", help="Also time the fastest method at a shorter and a longer γ.")
    ] = False,
    random_weights: Annotated[
        bool,
        Option(
            "--random-weights", help="Build the models from their configs, and script acceptance at --alpha."
        ),
    ] = False,
    alpha: Annotated[
        float | None, Option(help="With --random-weights: the chance that a draft token is accepted.")
    ] = None,
    prompt_tokens: Annotated[
        int | None,
        Option(help=f"With --random-weights: the prompts' length. Default: {DEFAULT_PROMPT_TOKENS}."),
    ] = None,
    recordings: options.Recordings = None,
    concurrency: Annotated[
        str | None,
        Option(metavar="LIST", help="Also forecast and time these numbers of requests at once, as 1,4,16."),
    ] = None,
    html: Annotated[Path | None, Option(help="Also write the report as one self-contained page.")] = None,
    overwrite: options.Overwrite = False,
    max_new_tokens: options.MaxNewTokens = DEFAULT_NEW_TOKENS,
    method: options.MethodNames = None,
    temperature: options.Temperature = 0.0,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    seed: options.Seed = 0,
    raw: options.Raw = False,
    target_device: options.Device = "auto",
    draft_device: options.Device = "auto",
    dtype: options.Dtype = None,
    draft_dtype: options.DraftDtype = None,
    stock: options.Stock = False,
    trust_remote_code: options.TrustRemoteCode = False,
    details: options.Details = False,
    as_json: options.Json = False,
    **settings: Any,
) -> None:
    """Profile if needed, predict, time each method, and compare. Default pair: distilgpt2 → gpt2."""
    with progress_bars() as bars:
        report = analysis.validate(**options.given(invocation), progress=bars.update)
    console.show_report(report, as_json, details)


def check(
    invocation: typer.Context,
    *,
    method: options.MethodName,
    seed: options.Seed = 0,
    as_json: options.Json = False,
    **settings: Any,
) -> None:
    """Test that a method keeps the target's text, on tiny random models. It exits with 1 if not."""
    with progress_bars() as bars:
        found = analysis.check(**options.given(invocation), progress=bars.update)
    console.show_check(found, as_json)
    raise typer.Exit(0 if found.lossless else 1)


def app(
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Default: the first free one from 8501.")
    ] = None,
    address: Annotated[str, Option(help="The address to listen on.")] = "localhost",
    headless: Annotated[bool, Option("--headless", help="Do not open a browser.")] = False,
    method: Annotated[str | None, Option(help="A comma list of .py files with methods of your own.")] = None,
) -> None:
    """Open the app in a browser."""
    if method:
        os.environ[FILES_VARIABLE] = method
    flags = {
        "server.address": address,
        "server.port": port,
        "server.headless": "true" if headless else None,
        "server.maxUploadSize": MAX_FILE_BYTES >> 20,
        "server.showEmailPrompt": "false",
        "browser.gatherUsageStats": "false",
        "client.toolbarMode": "viewer",
    }
    script = str(Path(__file__).parents[1] / "main.py")
    settings = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "streamlit", "run", script, *settings])


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"specbranch {metadata.version('specbranch')}")
        raise typer.Exit


def _before_any(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Print the version, and exit.")
    ] = False,
) -> None:
    """Will speculative decoding pay for your model? Predict it, then measure it."""


def commands_for(own: Sequence[type[Method]] = ()) -> typer.Typer:
    """The subcommands, with a flag for each setting of the built-in methods and of these."""
    commands = typer.Typer(
        callback=_before_any,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    commands.add_typer(capacity_commands.commands)
    for command in (predict, sweep, generate, serve, profile, validate, check, paper, app):
        commands.command()(_with_flags(command, SETTINGS | own_settings(own)))
    return commands


def _with_flags(command: Callable[..., None], settings: Mapping[str, Setting]) -> Callable[..., None]:
    if "settings" not in inspect.signature(command).parameters:
        return command
    signature = signature_with(command, settings, partial(options.setting_option, is_axis=command is sweep))
    *named, _ = signature.parameters.values()
    flagged = wraps(command)(lambda **given: command(**given))
    flagged.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
    return flagged


def _own_methods_in(arguments: Sequence[str] | None) -> list[type[Method]]:
    """Their settings are flags too, so they are loaded before the rest of the command is read."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--method", nargs="?")
    found, others = parser.parse_known_args(arguments)
    return own_methods(parse_methods(found.method)) if found.method and others[:1] != ["plan"] else []


def run(arguments: Sequence[str] | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII locale cannot show γ or a model's text
    try:
        commands_for(_own_methods_in(arguments))(arguments, prog_name="specbranch")
    except (InputError, MissingExtraError, EngineError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, EngineError) else 2)
