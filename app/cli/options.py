"""Command-line options, each declared once."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel
from typer import Context, Option

from ...analysis.options import ServingOptions, declared, with_keywords
from ...sim.methods.base import Setting
from ...sim.methods.keywords import Function, explanation
from ...sim.methods.table import ABLATIONS, METHODS
from ...sim.support.notes import flag_of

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

Imports = Annotated[
    list[Path] | None, Option("--import", help="A file that `import` reads. Repeat it for more files.")
]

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


def given(invocation: Context) -> dict[str, Any]:
    """A command's options, as the arguments of its function."""
    return {name: value for name, value in invocation.params.items() if name not in ("as_json", "details")}


def with_flags(options: type[BaseModel], **as_text: str) -> Callable[[Function], Function]:
    """A flag for each of the declared options. Those `as_text` take several values, and have this metavar."""
    flags = {}
    own_first = sorted(declared(options).items(), key=lambda one: one[0] in ServingOptions.model_fields)
    for name, one in own_first:
        default = one.unset or one.default
        text = (
            one.about if default in (None, {}) or one.default is False else f"{one.about} Default: {default}."
        )
        names = [flag_of(name)] if one.default is False else []
        metavar = as_text.get(name) or ("LIST" if one.default == () else None)
        kind: Any = str if name in as_text else one.kind
        # A flag that is left out must not replace a scenario file's value, so its default is applied later.
        flags[name] = Annotated[kind | None, Option(*names, metavar=metavar, help=text)], None

    def decorate(command: Function) -> Function:
        signature = with_keywords(command, flags)
        named = [one for one in signature.parameters.values() if one.name != "_"]
        command.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
        return command

    return decorate


def setting_option(name: str, setting: Setting, is_axis: bool = False) -> Any:
    flag, text = f"--{name.replace('_', '-')}", explanation(name, setting)
    if setting.kind is bool:
        return Annotated[bool, Option(f"{flag}/--no-{flag[2:]}", help=text)]
    flags = filter(None, (flag, setting.flag))
    if is_axis:
        return Annotated[str | None, Option(*flags, metavar="VALUES", help=text)]
    return Annotated[setting.kind | None, Option(*flags, help=text)]
