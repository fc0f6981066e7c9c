"""The commands `import`, `acceptance`, `forecast`, `plan` and `suggest`."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ... import analysis
from ...analysis.capacity.question import Question
from ...analysis.jobs.acceptance import DEFAULT_LIMIT
from ...analysis.suggestion.suggesting import DEFAULT_PORT
from . import capacity_console, options
from .printing import progress_bars

commands = typer.Typer()


def _search(what: str) -> Any:
    return Option(metavar="LIST", help=f"{what} A comma list. Default: all that apply.")


def _default(name: str, what: str) -> Any:
    """A flag that is left out must not replace a scenario's value, so its default is applied later."""
    return Option(help=f"{what} Default: {Question.model_fields[name].default}.")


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
def plan(
    invocation: typer.Context,
    scenario: Annotated[Path | None, Argument(help="A TOML scenario. Flags replace its values.")] = None,
    target: Annotated[str | None, Option(help="A catalogued model, a hub name or a config.json.")] = None,
    draft: Annotated[str | None, _search("Drafts, named as the target is.")] = None,
    drafter: Annotated[str | None, _search("Of model, mtp, eagle3, dflash and ngram.")] = None,
    task: Annotated[str | None, Option(help="Whose published acceptance to take, such as gsm8k.")] = None,
    alpha: Annotated[str | None, Option(help="α of every draft, or DRAFT=α,DRAFT=α.")] = None,
    rate: Annotated[
        str | None, Option(help="Requests a second, or a day's TROUGH,PEAK. A trace is stretched to it.")
    ] = None,
    burstiness: Annotated[float | None, _default("burstiness", "1 is Poisson, and less is burstier.")] = None,
    max_concurrency: Annotated[int | None, Option(help="Requests in flight, at most.")] = None,
    input_tokens: Annotated[float | None, Option(help="A prompt's mean length.")] = None,
    output_tokens: Annotated[float | None, Option(help="An answer's mean length.")] = None,
    length_spread: Annotated[float | None, _default("length_spread", "Lengths' deviation ÷ mean.")] = None,
    prefix_hit_rate: options.PrefixHitRate = None,
    ttft_ms: Annotated[float | None, Option(help="The limit on the time to the first token.")] = None,
    tpot_ms: Annotated[float | None, Option(help="The limit on the time per output token.")] = None,
    e2e_ms: Annotated[float | None, Option(help="The limit on a request's whole time.")] = None,
    percentile: Annotated[float | None, _default("percentile", "The percentile that they limit.")] = None,
    headroom: Annotated[
        float | None, _default("headroom", "The share of more traffic to be met too.")
    ] = None,
    method: Annotated[str | None, _search("Methods, beside ar.")] = None,
    gamma: Annotated[str | None, _search("Draft lengths.")] = None,
    placement: Annotated[str | None, _search("The draft's GPUs: shared or own.")] = None,
    tp: Annotated[str | None, _search("Tensor parallelism.")] = None,
    gpu: Annotated[str | None, _search("GPUs of the catalog.")] = None,
    max_gpus: Annotated[int | None, _default("max_gpus", "GPUs in all, at most.")] = None,
    vllm_only: Annotated[bool | None, Option("--vllm-only", help="Search only what vLLM can run.")] = None,
    engine: Annotated[str | None, Option(help="vllm, sglang, trtllm or specbranch. Default: vllm.")] = None,
    quantization: options.Quantization = None,
    kv_dtype: options.KvDtype = None,
    ep: options.Ep = None,
    price: Annotated[str | None, Option(help="$ an hour for every GPU, or GPU=$,GPU=$.")] = None,
    imports: options.Imports = None,
    log_gamma: Annotated[int | None, Option(help="γ, for an imported file that does not tell it.")] = None,
    measured_gpu: Annotated[str | None, Option(help="The GPU of the imported runs, or of --pair.")] = None,
    pair: Annotated[str | None, Option(help="A profile, for the models, their costs and α.")] = None,
    kv_cache_tokens: Annotated[int | None, Option(help="Each replica's cache. Default: what fits.")] = None,
    memory_utilization: Annotated[float | None, _default("memory_utilization", "Of each GPU.")] = None,
    max_batch: Annotated[int | None, Option(help="Running requests of a replica. Default: vLLM's.")] = None,
    max_step_tokens: Annotated[int | None, Option(help="Tokens in a step. Default: vLLM's.")] = None,
    router: Annotated[str | None, _default("router", "least-loaded or round-robin.")] = None,
    async_scheduling: Annotated[bool | None, Option(help="Default: as measured, or else on.")] = None,
    seed: Annotated[int | None, _default("seed", "Seed of every random draw.")] = None,
    details: options.Details = False,
    as_json: options.Json = False,
) -> None:
    """Find the cheapest deployment that meets a latency objective."""
    with progress_bars() as bars:
        answer = analysis.plan(**options.given(invocation), progress=bars.update)
    capacity_console.show_plan(answer, as_json, details)


def suggest(
    invocation: typer.Context,
    *,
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
    **of_plan: Any,
) -> None:
    """Write the few benchmark runs that would most narrow a plan."""
    with progress_bars() as bars:
        found = analysis.suggest(**options.given(invocation), progress=bars.update)
    capacity_console.show_suggestion(found, of_plan["as_json"])


_own = [one for one in inspect.signature(suggest).parameters.values() if one.kind == one.KEYWORD_ONLY]
_of_plan = [one for one in inspect.signature(plan).parameters.values() if one.name != "details"]
suggest.__signature__ = inspect.Signature([*_of_plan, *_own])  # type: ignore[attr-defined]
commands.command()(suggest)
