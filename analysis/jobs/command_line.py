"""The command line that gives an answer again."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...sim.support.notes import flag_of
from ..options import ServingOptions

_FILES = ("prompts", "imports")
_NEGATED = (
    "hrad",
    "dp_attention",
    "separate_prefill",
    *ServingOptions.model_fields,
)  # which are not simply off when they are left out


def command_line(command: str, options: Mapping[str, Any]) -> str:
    """From the arguments of the command's function. It leaves out the folders of the user's files."""
    words = ["specbranch", command]
    for name, value in options.items():
        flag = flag_of(name)
        if value is None or value in ("auto", [], (), {}) or (name == "hrad" and value):
            continue
        if isinstance(value, bool):
            words += [flag] if value else [f"--no-{flag[2:]}"] if name in _NEGATED else []
        elif name in _FILES:
            paths = value if isinstance(value, list | tuple) else [value]
            words += [word for path in paths for word in (flag, Path(path).name)]
        else:
            words += [flag, _text(value)]
    return shlex.join(words)


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(_text(one) if name == "*" else f"{name}={_text(one)}" for name, one in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
