"""SGLang's log, and what its arguments mean."""

import re
from collections.abc import Mapping
from typing import Any

from ....sim.support.errors import InputError
from ....sim.support.notes import Note, remark, warning
from ..observed import Observed, tree_shape
from ..statistics import Statistics
from .counts import figure, required
from .settings import logged_settings, setup_of

# By our names.
_ARGUMENTS = {
    "target": "model_path",
    "tp": "tp_size",
    "method": "speculative_algorithm",
    "draft": "speculative_draft_model_path",
    "steps": "speculative_num_steps",
    "topk": "speculative_eagle_topk",
    "draft_tokens": "speculative_num_draft_tokens",
    "quantization": "quantization",
    "kv_dtype": "kv_cache_dtype",
    "ep": "ep_size",
    "pp": "pp_size",
    "dp": "dp_size",
}
_SHAPE = ("steps", "topk", "draft_tokens")
# As `ServerArgs(name='value')`, or as a dict.
_SETTINGS = {
    name: (
        rf"\b{argument}(?:=|['\"]: ?)"
        + (r"(\d+)" if name in ("tp", "ep", "pp", "dp", *_SHAPE) else r"(?:<[\w.]+: )?['\"]([^'\"\n]+)['\"]"),
    )
    for name, argument in _ARGUMENTS.items()
} | {
    "max_model_len": (r"\bcontext_length(?:=|['\"]: ?)([1-9]\d{2,7})\b",),  # only where it was given
    # The scheduler logs these as it resolved them.
    "kv_cache_tokens": (r"\bmax_total_num_tokens=(\d+)",),
    "max_num_seqs": (r"\bmax_total_num_tokens=.*\bmax_running_requests=(\d+)",),
}
_OWN_LINE = re.compile(r"server_args ?=|ServerArgs\(|max_total_num_tokens=", re.IGNORECASE)
_PREFILL = re.compile(r"#new-token ?: ?(\d+), ?#cached-token ?: ?(\d+)(?![.,]?\d)", re.IGNORECASE)
_ACCEPTANCE = re.compile(r"\baccept len ?:", re.IGNORECASE)


def read(text: str, gamma: int | None) -> Statistics | None:
    lines = [line for line in text.split("\n") if _ACCEPTANCE.search(line)]
    prefills = [(int(new), int(cached)) for new, cached in _PREFILL.findall(text)]
    if not lines and not prefills and not _OWN_LINE.search(text):
        return None
    settings, notes = logged_settings(text, _SETTINGS)
    settings["engine"] = "sglang"
    if tokens := sum(map(sum, prefills)):
        settings["prefix_hit_rate"] = sum(cached for _, cached in prefills) / tokens
    setup = setup_of(settings, notes)
    if lines and any(len(set(re.findall(_SETTINGS[name][0], text))) > 1 for name in _SHAPE):
        raise InputError("it covers servers that draft differently. Split it at each start")
    lengths, observed = [figure("accept len", line) for line in lines], []
    gamma = gamma_of(settings) or gamma
    for line, length in zip(lines, lengths, strict=True):
        if length:
            # Each line covers the same number of steps, and each running request has a round in each.
            running = figure("#running-req", line) or 1
            found = Observed.of(required(gamma, "SGLang"), length, running, (), settings.get("draft"))
            observed.append(found.counted(False).of_tree(tree_shape(found.gamma, *tree_of(settings))))
    if unread := lengths.count(None):
        text = f"{unread} lines with an accept len are cut short or altered, and are left out."
        notes.append(warning("lines_left_out", text))
    notes += tree_notes(settings) if observed else []
    if setup.looks_up:  # SGLang verifies a draft in every round, with a match or without
        observed = [one.with_misses() for one in observed]
    return Statistics.of("SGLang log", observed, server=setup, notes=notes)


def settings_in(server_info: Any) -> dict[str, Any]:
    """By our names, from the arguments as the server reports them to a client."""
    if not isinstance(server_info, dict):
        return {}
    arguments = {name.lower(): value for name, value in server_info.items()}
    names = _ARGUMENTS | {"kv_cache_tokens": "max_total_num_tokens"}
    return {name: arguments[key] for name, key in names.items() if arguments.get(key)}


def gamma_of(settings: Mapping[str, Any]) -> int | None:
    """The most draft tokens that a round can accept. SGLang's own count includes the last token committed."""
    steps, topk, tokens = (int(settings.get(name) or 0) for name in _SHAPE)
    method = str(settings.get("method")).lower()
    # A block drafter proposes all its tokens in one step, and a look-up takes no steps.
    is_block = method in ("dflash", "dspark", "dfly", "ngram") or not steps or (steps == 1 and topk <= 1)
    if tokens > 1:
        return tokens - 1 if is_block else min(steps, tokens - 1)
    return None if is_block else steps


def tree_of(settings: Mapping[str, Any]) -> tuple[int | None, int | None]:
    """Its tokens in a draft step and in a pass, if it drafted a tree."""
    _, topk, tokens = (int(settings.get(name) or 0) for name in _SHAPE)
    return (topk, tokens or None) if topk > 1 else (None, None)


def tree_notes(settings: Mapping[str, Any]) -> list[Note]:
    text = "SGLang drafted a tree, so α is that of a chain with the same tokens per round."
    return [remark("tree_as_chain", text)] if any(tree_of(settings)) else []
