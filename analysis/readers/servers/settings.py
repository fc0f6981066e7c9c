"""A server's set-up, from the lines that it logs as it starts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ....sim.support.errors import InputError
from ....sim.support.notes import Note, warning
from ..names import hub_name
from ..statistics import CACHE_SIZES, SAME_CACHE, ServerSetup

# With two values of any of these, the log's figures belong to no one set-up.
_IDENTITY = ("target", "draft", "method")
_GOES_ON = re.compile(r"\n\d+[,})]")
_OTHER_PARALLELISM = {"pp": "pipeline", "dp": "data", "dcp": "context"}
# Names such as compressed-tensors, modelopt and gptq tell a format, whose precision only the config has.
_PRECISIONS = {
    "quantization": {
        "fp8": r"(fbgemm_|modelopt_|w8a8_|ptpc_)?(mx)?fp8(_per_\w+|_e\dm\d)?",
        "fp4": r"(modelopt_|gpt_oss_|petit_)?(nv|mx)?fp4(_\w+)?",
        "int4": r"(auto_)?awq(_marlin)?|w4afp8",
    },
    "kv_dtype": {"fp8": r"fp8(_\w+)?", "bf16": r"b?f(loat|p)?16"},
}


def logged_settings(text: str, patterns: Mapping[str, Sequence[str]]) -> tuple[dict[str, Any], list[Note]]:
    """Each setting by the first of its patterns that the log has, and notes on those that changed."""
    settings, changed = {}, []
    for name, choices in patterns.items():
        found = [_whole_values(pattern, text) for pattern in choices]
        if name in ("target", "draft"):
            found = [set(map(hub_name, values)) for values in found]
        # Of two starts, only one may have the line that the first pattern reads.
        conflicts = [values for values in found if len(values) > 1 and name in _IDENTITY]
        values: set[Any] = next(filter(None, conflicts + found), set())
        if name in CACHE_SIZES and values:
            sizes = {float(one.replace(",", "")) for one in values}
            values = {min(sizes)} if max(sizes) <= SAME_CACHE * min(sizes) else sizes
        if len(values) == 1:
            settings[name] = values.pop()
        elif values and name in _IDENTITY:
            raise InputError(
                f"it covers servers with different models or methods ({', '.join(sorted(values))}). "
                "Split it at each start"
            )
        elif values:
            changed.append(name)
    notes = [
        warning("setting_changed", f"The log has several values of {name}, so none is taken.")
        for name in changed
    ]
    if {"tp", *_OTHER_PARALLELISM}.intersection(changed) and settings.keys() & CACHE_SIZES:
        settings = {name: value for name, value in settings.items() if name not in CACHE_SIZES}
        text = "The cache's size depends on that, so it is left out. Split the log at each start."
        notes.append(warning("cache_size_unknown", text))
    return settings, notes


def _whole_values(pattern: str, text: str) -> set[str]:
    """A terminal that wraps a line breaks it within a name or a number too."""
    return {
        found[1]
        for found in re.finditer(pattern, text)
        if "\n" not in found[1] and not _GOES_ON.match(text, found.end(1))
    }


def setup_of(settings: Mapping[str, Any], notes: list[Note]) -> ServerSetup:
    """`notes` gets a warning for each setting that specbranch does not model."""
    fields = {name: settings.get(name) for name in ServerSetup.model_fields} | precisions_and_ep(settings)
    for field in _PRECISIONS:
        if not fields[field] and str(name := settings.get(field)).lower() not in ("none", "auto"):
            text = f"The server's {field} {name} is no precision that specbranch knows."
            notes.append(warning("unknown_precision", f"{text} The model's config decides."))
    if spread := other_parallelism(settings, notes):
        fields |= {"other_parallelism": spread} | dict.fromkeys((*CACHE_SIZES, "max_model_len"))
    return ServerSetup.checked(**fields)


def other_parallelism(settings: Mapping[str, Any], notes: list[Note]) -> str | None:
    """Such as "pipeline parallelism of 2"."""
    spread = " and ".join(
        f"{kind} parallelism of {size}"
        for name, kind in _OTHER_PARALLELISM.items()
        if (size := str(settings.get(name))).isdecimal() and int(size) > 1
    )
    if spread:
        text = (
            f"The server has {spread}, and specbranch reads only its tensor parallelism. Its cache's size is "
            "left out, and its runs are only a rough guide to a replica that lacks it."
        )
        notes.append(warning("other_parallelism", text))
    return spread or None


def precisions_and_ep(settings: Mapping[str, Any]) -> dict[str, Any]:
    """By our names. What a server has and we do not model is None."""
    ep, tp = (int(text) if (text := str(settings.get(name))).isdecimal() else 0 for name in ("ep", "tp"))
    precisions = {name: told_precision(name, settings.get(name)) for name in _PRECISIONS}
    return precisions | {"ep": ep if ep and tp and tp % ep == 0 else None}


def told_precision(field: str, name: Any) -> str | None:
    """Our name for a server's `quantization` or `kv_dtype`, if its own tells the precision."""
    name = str(name).lower().replace("-", "_")
    return next((ours for ours, pattern in _PRECISIONS[field].items() if re.fullmatch(pattern, name)), None)
