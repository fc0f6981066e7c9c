"""The commands `import`, `acceptance`, `forecast`, `plan` and `suggest`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ... import analysis
from ...analysis.capacity.answer import Parts
from ...analysis.capacity.question import Question
from ...analysis.commands.suggesting import DEFAULT_PORT
from ...analysis.jobs.acceptance import DEFAULT_LIMIT
from . import capacity_console, options
from .printing import progress_bars

commands = typer.Typer()
_ScenarioFile = Annotated[Path | None, Argument(help="A TOML scenario. Flags replace its values.")]


@commands.command("import")
def read(
    file: Annotated[
        Path,
        Argument(
            help="A benchmark's result or a folder of them, a log or metrics, a trace, or a config.json."
        ),
    ],
    gamma: Annotated[int | None, Option(help="γ, for a file that does not tell it.")] = None,
    as_json: options.Json = False,
) -> None:
    """Read a server's statistics, a request trace or a model's config, and say what it holds."""
    capacity_console.show_import(analysis.read(file, gamma), as_json)


@commands.command()
def acceptance(
    invocation: typer.Context,
    log: Annotated[Path, Argument(help="Logged prompts with their answers.")],
    target: Annotated[str, Option(help="The model that answered. Only its tokenizer is read.")],
    draft: Annotated[str | None, Option(help="A small model to try, beside n-gram look-up.")] = None,
    out: Annotated[
        Path | None, Option(help="The .json file to write, for predict and plan to import.")
    ] = None,
    overwrite: options.Overwrite = False,
    tokenizer: Annotated[
        str | None, Option(help="A model or folder with the tokenizer. Default: the target.")
    ] = None,
    engine: Annotated[str, Option(help="Whose rule look-up follows: specbranch or vllm.")] = "specbranch",
    limit: Annotated[int, Option(help="Answers to read, at most. They are drawn at random.")] = DEFAULT_LIMIT,
    raw: Annotated[bool, Option("--raw", help="The prompts were sent without the chat template.")] = False,
    device: Annotated[str, Option(help="Where the draft runs.")] = "cpu",
    dtype: options.Dtype = None,
    seed: options.Seed = 0,
    trust_remote_code: options.TrustRemoteCode = False,
    as_json: options.Json = False,
) -> None:
    """Measure acceptance on your logged answers, without the target or a GPU."""
    with progress_bars() as bars:
        found = analysis.acceptance(**options.given(invocation), progress=bars.update)
    capacity_console.show_acceptance(found, out, as_json)


@commands.command()
def forecast(
    invocation: typer.Context,
    configs: Annotated[Path, Option(help="A table of the runs to predict.")],
    out: Annotated[Path, Option(help="The .csv file to write.")],
    measured: Annotated[
        list[Path] | None, Option(help="Benchmark runs to calibrate on. Repeat it for more files.")
    ] = None,
    imports: options.Imports = None,
    gamma: Annotated[int | None, Option(help="γ, for an imported file that does not tell it.")] = None,
    gpu: Annotated[str | None, Option(help="The GPU of the rows that name none.")] = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Predict benchmark runs, from a few measured ones or from none."""
    with progress_bars() as bars:
        rows = analysis.forecast(**options.given(invocation), progress=bars.update)
    capacity_console.show_forecast(rows, out, as_json)


@commands.command()
@options.with_flags(Question, rate="RATE")
def plan(
    invocation: typer.Context,
    scenario: _ScenarioFile = None,
    *,
    imports: options.Imports = None,
    details: options.Details = False,
    as_json: options.Json = False,
    **_: Any,
) -> None:
    """Find the cheapest deployment that meets a latency objective, or that ends a batch job in time."""
    parts: Parts = "all" if as_json else "tables" if details else "summary"
    with progress_bars() as bars:
        answer = analysis.plan(**options.given(invocation), parts=parts, progress=bars.update)
    capacity_console.show_plan(answer, as_json, details)


@commands.command()
@options.with_flags(Question, rate="RATE")
def suggest(
    invocation: typer.Context,
    scenario: _ScenarioFile = None,
    *,
    imports: options.Imports = None,
    out: Annotated[Path, Option(help="The script to write.")] = Path("benchmark.sh"),
    overwrite: options.Overwrite = False,
    client: Annotated[str | None, Option(help="vllm, sglang or guidellm. Default: the engine's own.")] = None,
    runs: Annotated[
        int | None, Option(help="How many. Default: 5, or the next one if some are imported.")
    ] = None,
    prompts: Annotated[Path | None, Option(help="Your prompts, for the runs. Default: random text.")] = None,
    requests: Annotated[int | None, Option(help="The fewest in a run. Default: up to 50.")] = None,
    temperature: options.Temperature = 0.0,
    port: Annotated[int, Option(help="Where the script starts its servers.")] = DEFAULT_PORT,
    as_json: options.Json = False,
    **_: Any,
) -> None:
    """Write the few benchmark runs that would most narrow a plan."""
    with progress_bars() as bars:
        found = analysis.suggest(**options.given(invocation), progress=bars.update)
    capacity_console.show_suggestion(found, as_json)
