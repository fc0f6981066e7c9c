"""Command-line options, each declared once."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from ...sim.methods.base import Setting
from ...sim.methods.keywords import explanation
from ...sim.methods.table import ABLATIONS, METHODS

Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout, and nothing else there.")]
Details = Annotated[bool, Option("--details", help="Print every table, and not only the first.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace the output file, even if it is not this command's own result.")
]
Seed = Annotated[int, Option(help="Seed of every random draw.")]

_METHODS = f"{', '.join(METHODS)}, the ablations {' and '.join(ABLATIONS)}, or your own by its .py file"
MethodName = Annotated[str, Option(help=f"One of {_METHODS}.")]
MethodOrAuto = Annotated[
    str, Option(help=f"One of {_METHODS}. auto takes the one that is predicted fastest on these devices.")
]
MethodNames = Annotated[
    str | None, Option(help=f"A comma list of {_METHODS}. Default: the first {len(METHODS)}.")
]
Axis = Annotated[str | None, Option(metavar="VALUES", help="Values to sweep, as for predict.")]

Imports = Annotated[
    list[Path] | None, Option("--import", help="A file that `import` reads. Repeat it for more files.")
]
Task = Annotated[
    str | None,
    Option(help="Which of the pair's tasks (default: its first), or of the published ones, for --target."),
]
Tokens = Annotated[int, Option(help="Tokens to simulate from α.")]
Executor = Annotated[str, Option(help="simpy or compiled. They give the same rounds.")]
RoundOverhead = Annotated[float, Option(help="Fixed cost of a round with a draft, in draft steps.")]
SharedDevice = Annotated[bool, Option("--shared-device", help="The models take turns on one device.")]
PromptTokens = Annotated[int | None, Option(help="The length of a prompt, for --pair or --target.")]
TracedTemperature = Annotated[float | None, Option(help="Use the pair's traces at this temperature.")]

Pair = Annotated[
    str | None, Option(help="A profile's name or path. It supplies models, costs, traces and H-RAD.")
]
_MODEL = "a hub name, name@revision or a folder. For random weights, also a catalog name or a config file."
Target = Annotated[str | None, Option(help=f"The target model: {_MODEL}")]
Draft = Annotated[str | None, Option(help=f"The draft model: {_MODEL}")]
Device = Annotated[
    str,
    Option(help="auto, a torch device (cuda:1), GPUs to spread over (cuda:0-1), or cores (cpu:0-3)."),
]
Dtype = Annotated[str | None, Option(help="bfloat16, float16, float32 or float64. Default: the model's own.")]
DraftDtype = Annotated[
    str | None, Option(help="The draft's own dtype, which may be int8 on a CPU. Default: --dtype.")
]
EngineDrafter = Annotated[
    str,
    Option(
        help="model; ngram, which looks tokens up in the request's text and needs no --draft; or ngram+model."
    ),
]
Stock = Annotated[
    bool, Option("--stock", help="Run transformers' own code, without our faster runners or CUDA graphs.")
]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Allow code from a model's repository.")]

Temperature = Annotated[float, Option(help="Sampling temperature; 0 is greedy.")]
TopK = Annotated[int | None, Option(help="Sample from the k likeliest tokens.")]
TopP = Annotated[float | None, Option(help="Sample from the likeliest tokens that hold this probability.")]
MaxNewTokens = Annotated[int, Option(help="Tokens in an answer, at most.")]
Raw = Annotated[bool, Option("--raw", help="Skip the chat template.")]
Prompts = Annotated[
    Path | None, Option(help="A JSON Lines, CSV or text file. Default: the built-in prompts.")
]
Recordings = Annotated[
    Path | None, Option(help="A folder that keeps what the models wrote, for later runs and other drafts.")
]
PrefixHitRate = Annotated[
    float | None, Option(help="The share of prompt tokens that the prefix cache holds.")
]
ServingEngine = Annotated[str | None, Option(help="vllm, sglang or trtllm. Default: vllm.")]
Quantization = Annotated[str | None, Option(help="bf16, fp8, fp4 or int4. Default: as in the config.")]
KvDtype = Annotated[
    str | None, Option(help="The KV cache's precision, bf16 or fp8. Default: as in the config.")
]
Ep = Annotated[int | None, Option(help="Expert parallelism, within the tensor-parallel GPUs. Default: 1.")]
ServedTarget = Annotated[
    str | None,
    Option(help="A catalog name, a hub name or a config.json. Its shape and --gpu give the costs."),
]
ServedDraft = Annotated[
    str | None,
    Option(help="The target's draft model or head. Or which draft, if imported files cover several."),
]
Drafters = Annotated[
    str | None,
    Option(
        metavar="LIST",
        help="A comma list of model, mtp, eagle3, dflash and ngram. Default: what --target has.",
    ),
]
Gpu = Annotated[str | None, Option(help="The GPU that serves --target, such as H100.")]
Tp = Annotated[int | None, Option(help="The target's GPUs. Default: the fewest that hold it.")]
OutputTokens = Annotated[int | None, Option(help="The length of an answer, for --target.")]
OnMiss = Annotated[
    str | None,
    Option(help="After a miss, a parallel method may skip or redraft its trunk. Default: optimized."),
]


def given(invocation: Context) -> dict[str, Any]:
    """A command's options, as the arguments of its function."""
    return {name: value for name, value in invocation.params.items() if name not in ("as_json", "details")}


def setting_option(name: str, setting: Setting, is_axis: bool = False) -> Any:
    flag, text = f"--{name.replace('_', '-')}", explanation(name, setting)
    if setting.kind is bool:
        return Annotated[bool, Option(f"{flag}/--no-{flag[2:]}", help=text)]
    flags = filter(None, (flag, setting.flag))
    if is_axis:
        return Annotated[str | None, Option(*flags, metavar="VALUES", help=text)]
    return Annotated[setting.kind | None, Option(*flags, help=text)]
