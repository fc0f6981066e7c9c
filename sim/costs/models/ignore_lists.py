"""Whether a quantization config names a module: by a part of its path, a glob or a regular expression."""

import fnmatch
import re
from functools import cache
from itertools import product
from typing import Any

from ...support.errors import InputError

_ROOTS = ("model.", "model.language_model.", "language_model.model.", "backbone.")
# What checkpoints call the modules that `blocks` names.
_SYNONYMS = {
    "self_attn": ("attn", "attention", "mixer"),
    "mamba": ("mixer",),
    "mlp": ("feed_forward", "block_sparse_moe", "ffn", "mixer"),
    "shared_experts": ("shared_expert", "shared_mlp"),
    "gate_proj": ("gate_up_proj", "w1"),
    "up_proj": ("gate_up_proj", "w3"),
    "down_proj": ("w2",),
    "in_proj_qkv": ("in_proj_qkvz",),
    "in_proj_z": ("in_proj_qkvz",),
    "in_proj_a": ("in_proj_ba",),
    "in_proj_b": ("in_proj_ba",),
}


class ModuleList:
    def __init__(self, entries: Any) -> None:
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"its quantization should list modules by name, but has {entries!r:.40}")
        patterns = [entry for entry in entries if entry.startswith("re:") or "*" in entry]
        self._names = set(entries).difference(patterns)
        sources = (one[3:] if one.startswith("re:") else fnmatch.translate(one) for one in patterns)
        try:
            self._pattern = re.compile("|".join(f"(?:{one})" for one in sources)) if patterns else None
        except re.error as error:
            raise InputError(f"its quantization lists modules by a faulty pattern: {error.msg}") from None

    def covers(self, layer: int, module: str) -> bool:
        """A list that names a module covers all that is within it."""
        if not self._names and not self._pattern:
            return False
        paths, parts = _spellings(module)
        if not self._names.isdisjoint(parts):
            return True
        whole = [f"{root}layers.{layer}{path}" for root in (*_ROOTS, "") for path in paths]
        if not self._names.isdisjoint(whole):
            return True
        return self._pattern is not None and any(map(self._pattern.match, whole))


@cache
def _spellings(module: str) -> tuple[frozenset[str], frozenset[str]]:
    """The paths from its layer down to it and to each of its parents, and every stretch of those."""
    names = list(product(*((part, *_SYNONYMS.get(part, ())) for part in module.split("."))))
    ends = range(len(names[0]) + 1)
    paths = frozenset("".join(f".{part}" for part in name[:end]) for name in names for end in ends)
    return paths, frozenset(
        ".".join(name[start:end]) for name in names for end in ends for start in range(end)
    )
