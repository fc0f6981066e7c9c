"""Whether a load client made up its prompts."""

import re
from collections.abc import Mapping
from typing import Any

# Where GuideLLM, in three generations, and AIPerf keep the description of their data.
_PLACES = (
    ("config", "spec", "data"),
    ("args", "data"),
    ("benchmarks", 0, "request_loader", "data"),
    ("input_config", "datasets"),
)
_MADE_UP = re.compile(r"'(kind|type)': 'synthetic(_text)?'|\bprompt_tokens['\"]? ?[:=] ?\d")


def sends_random_text(report: Mapping[str, Any]) -> bool:
    return any(_MADE_UP.search(str(_at(report, place))) for place in _PLACES)


def _at(value: Any, place: tuple[str | int, ...]) -> Any:
    try:
        for key in place:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value
