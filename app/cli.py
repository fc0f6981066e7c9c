"""The `specbranch` command. Each subcommand passes its options to the function of the same name."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from .. import analysis
from ..analysis.profiling import DEFAULT_NEW_TOKENS, DEFAULT_PROFILE_PROMPTS
from ..analysis.validation import DEFAULT_VALIDATION_PROMPTS
from ..sim.errors import EngineError, InputError, MissingExtraError
from ..sim.simulation import DEFAULT_TOKENS
from . import console, options

commands = typer.Typer(
    help="Will speculative decoding pay for your model pair? Predict it, then measure it.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@commands.command()
def predict(
    context: typer.Context,
    alpha: Annotated[float | None, Option(help="α: the chance that a draft token is accepted.")] = None,
    latency_ratio: Annotated[float | None, Option(help="c: target pass time ÷ draft step time.")] = None,
    pair: options.Pair = None,
    task: Annotated[str | None, Option(help="Which of the pair's tasks. Default: its first.")] = None,
    method: options.Methods = None,
    gamma: options.Gamma = None,
    k_max: options.KMax = None,
    epsilon: options.Epsilon = None,
    hrad: options.Hrad = True,
    tokens: Annotated[int, Option(help="Tokens to simulate from α.")] = DEFAULT_TOKENS,
    seed: options.Seed = 0,
    round_overhead: Annotated[float, Option(help="Fixed cost of a speculative round, in draft steps.")] = 0.0,
    shared_device: Annotated[
        bool, Option("--shared-device", help="The models take turns on one device.")
    ] = False,
    prompt_tokens: Annotated[int | None, Option(help="Ask about the pair at this prompt length.")] = None,
    temperature: Annotated[float | None, Option(help="Use the pair's traces at this temperature.")] = None,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    as_json: options.Json = False,
) -> None:
    """Simulate each method, from α and c or from a profiled pair."""
    console.show_prediction(analysis.predict(**_arguments(context)), as_json)


@commands.command()
def generate(
    context: typer.Context,
    prompt: Annotated[str, Option(help="The user's message, or with --raw the text to continue.")],
    target: options.Target = None,
    draft: options.Draft = None,
    pair: options.Pair = None,
    method: Annotated[str, Option(help="ar, sps, pearl or specbranch.")] = "specbranch",
    max_new_tokens: options.MaxNewTokens = 128,
    gamma: options.Gamma = None,
    k_max: options.KMax = None,
    epsilon: options.Epsilon = None,
    hrad: options.Hrad = True,
    temperature: options.Temperature = 0.0,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    seed: options.Seed = 0,
    raw: options.Raw = False,
    target_device: options.Device = "auto",
    draft_device: options.Device = "auto",
    dtype: options.Dtype = None,
    stock: options.Stock = False,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
) -> None:
    """Decode one prompt with real models, and stream the answer."""
    with console.progress_bars() as bars:
        on_text = None if as_json else bars.stream
        generation = analysis.generate(**_arguments(context), on_text=on_text, progress=bars.update)
    console.show_generation(generation, as_json)


@commands.command()
def profile(
    context: typer.Context,
    target: options.Target = None,
    draft: options.Draft = None,
    pair: options.Pair = None,
    prompts: options.Prompts = None,
    limit: Annotated[int, Option(help="Prompts to use, at most.")] = DEFAULT_PROFILE_PROMPTS,
    max_new_tokens: options.MaxNewTokens = DEFAULT_NEW_TOKENS,
    gamma: Annotated[int | None, Option(help="The γ to train H-RAD for. Default: optimized.")] = None,
    hrad: Annotated[bool, Option("--hrad/--no-hrad", help="Train H-RAD.")] = True,
    temperature: options.Temperature = 0.0,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    seed: options.Seed = 0,
    raw: options.Raw = False,
    target_device: options.Device = "auto",
    draft_device: options.Device = "auto",
    dtype: options.Dtype = None,
    stock: options.Stock = False,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
) -> None:
    """Measure a pair's costs and traces, train H-RAD, and save the pair."""
    with console.progress_bars() as bars:
        profiled = analysis.profile(**_arguments(context), progress=bars.update)
    console.show_profile(profiled, as_json)


@commands.command()
def validate(
    context: typer.Context,
    target: options.Target = None,
    draft: options.Draft = None,
    pair: options.Pair = None,
    prompts: options.Prompts = None,
    limit: Annotated[int, Option(help="Prompts to time.")] = DEFAULT_VALIDATION_PROMPTS,
    profile_limit: Annotated[
        int, Option(help="Other prompts to profile on, if needed.")
    ] = DEFAULT_PROFILE_PROMPTS,
    max_new_tokens: options.MaxNewTokens = DEFAULT_NEW_TOKENS,
    method: options.Methods = None,
    gamma: options.Gamma = None,
    k_max: options.KMax = None,
    epsilon: options.Epsilon = None,
    hrad: options.Hrad = True,
    temperature: options.Temperature = 0.0,
    top_k: options.TopK = None,
    top_p: options.TopP = None,
    seed: options.Seed = 0,
    raw: options.Raw = False,
    target_device: options.Device = "auto",
    draft_device: options.Device = "auto",
    dtype: options.Dtype = None,
    stock: options.Stock = False,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
) -> None:
    """Profile if needed, predict, time each method, and compare. Default pair: distilgpt2 → gpt2."""
    with console.progress_bars() as bars:
        report = analysis.validate(**_arguments(context), progress=bars.update)
    console.show_report(report, as_json)


@commands.command()
def app(
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Default: the first free one from 8501.")
    ] = None,
    address: Annotated[str, Option(help="The address to listen on.")] = "localhost",
) -> None:
    """Open the app in a browser."""
    flags = {
        "server.address": address,
        "server.port": port,
        "server.showEmailPrompt": "false",
        "browser.gatherUsageStats": "false",
        "client.toolbarMode": "viewer",
    }
    script = str(Path(__file__).with_name("main.py"))
    settings = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "streamlit", "run", script, *settings])


def _arguments(context: typer.Context) -> dict[str, Any]:
    return {name: value for name, value in context.params.items() if name != "as_json"}


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # an ASCII locale cannot show γ or a model's text
    try:
        commands(arguments, prog_name="specbranch")
    except (InputError, MissingExtraError, EngineError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, EngineError) else 2)
