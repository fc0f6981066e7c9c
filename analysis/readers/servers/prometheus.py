"""Prometheus text of vLLM, SGLang and llama.cpp."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from math import inf
from typing import Any

from ....sim.serving.draft_lengths import DraftLengths
from ....sim.support.errors import InputError
from ....sim.support.notes import Note, warning
from ...options import OWN_ENGINE
from ..observed import Observed
from ..statistics import Statistics
from . import sglang
from .counts import CUT_SHORT, gamma_of_counts, required
from .mixed_lengths import DraftCounters, by_length, of_counts, under_table
from .settings import setup_of

_SERVERS = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama.cpp"}
# Collectors may add a prefix, and turn the colon into an underscore.
_SAMPLE = re.compile(rf"^ ?(?:\w+_)?({'|'.join(_SERVERS)})[:_]((?:spec_|cache_config_info).*)$", re.M | re.I)
_PREFIX_SAMPLE = re.compile(
    r"^ ?(?:\w+_)?(vllm|sglang)[:_]((?:gpu_)?(?:prefix_cache_(?:hits|queries)|(?:prefix_)?cache_hit_rate"
    r"|cached_tokens|prompt_tokens)(?:_total)?[ {].*)$",
    re.M | re.I,
)
# The prompts' tokens that the cache held, and all of them.
_PREFIX_COUNTERS = (("prefix_cache_hits", "prefix_cache_queries"), ("cached_tokens", "prompt_tokens"))
_Labels = frozenset[tuple[str, str]]
_Metrics = Mapping[str, Mapping[_Labels, float]]


def read(text: str, gamma: int | None) -> Statistics | None:
    metrics: dict[str, dict[_Labels, float]] = defaultdict(dict)
    server = None
    for prefix, line in _SAMPLE.findall(text):
        name, labels, value = _sample(line)
        server = _SERVERS[prefix.lower()]
        name = re.sub(r"^spec_(decode_)?(num_)?", "", name)
        # Counters only grow, so of several scrapes the last one counts.
        if not name.endswith("_created"):
            metrics[name][labels] = value
    notes: list[Note] = []
    settings = _settings(metrics, notes)
    cache = _prefix_cache(text, settings.get("target"), notes)
    if server is None:
        return Statistics.of("Prometheus text", server=setup_of(cache, notes), notes=notes) if cache else None
    settings["prefix_hit_rate"] = cache.get("prefix_hit_rate")
    settings.setdefault("engine", None if server == "llama.cpp" else server)
    setup = setup_of(settings, notes)
    names = metrics.keys() - {"cache_config_info"}
    observed = _gauged(metrics, gamma) if "accept_length" in names else _counted(metrics, gamma, server)
    if not observed and (unread := [name for name in sorted(names) if _shows_drafts(metrics, name)]):
        raise InputError(
            f"its {unread[0]} shows speculation, but the metrics that give the tokens per round are missing. "
            "Give the whole of /metrics"
        )
    table = DraftLengths.checked(settings["lengths"]) if settings.get("lengths") else None
    if observed and (table or setup.engine == "vllm" or "verified_tokens_per_pos" in metrics):
        observed = _by_length(observed[0], metrics, table, notes)
    # vLLM has these metrics only with speculation on. The others always have them.
    is_on = server == "vLLM" and bool(names)
    return Statistics.of(
        "Prometheus text", observed, server=setup, notes=notes, speculates=is_on, gamma_by_batch=table
    )


def _sample(line: str) -> tuple[str, _Labels, float]:
    from prometheus_client.parser import text_string_to_metric_families  # slow to import

    try:
        (sample,) = next(iter(text_string_to_metric_families(line.strip()))).samples
    except ValueError:
        raise InputError(f"{line!r:.80} is not a Prometheus sample") from None
    if not 0 <= sample.value < inf:
        raise InputError(f"{sample.name} is {sample.value}")
    labels = frozenset((label.lower(), value) for label, value in sample.labels.items())
    return sample.name.lower().removesuffix("_total"), labels, sample.value


def _prefix_cache(text: str, target: str | None, notes: list[Note]) -> dict[str, Any]:
    """The hit rate with its engine and its model, or nothing."""
    metrics: dict[str, dict[_Labels, float]] = defaultdict(dict)
    servers = set()
    for prefix, line in _PREFIX_SAMPLE.findall(text):
        with suppress(InputError):
            name, labels, value = _sample(line)
            if (model := dict(labels).get("model_name")) is None or target in (None, model):
                metrics[re.sub(r"^gpu_(prefix_(?=cache_hit_rate))?", "", name)][labels] = value
                servers.add((prefix.lower(), model))
    if len(servers) > 1:
        notes.append(warning("several_models", "It has several models, so no prefix hit rate is taken."))
    if len(servers) != 1:
        return {}
    server = dict(zip(("engine", "target"), servers.pop(), strict=True))
    for hits, queries in _PREFIX_COUNTERS:
        if hits in metrics and 0 < _sum(metrics, queries) >= _sum(metrics, hits):
            return server | {"prefix_hit_rate": _sum(metrics, hits) / _sum(metrics, queries)}
    if gauges := [value for value in metrics.get("cache_hit_rate", {}).values() if value <= 1]:
        doubt = "The prefix hit rate is from a gauge, and may be that of the last batch. Prefer the log's."
        notes.append(warning("hit_rate_from_gauge", doubt))
        return server | {"prefix_hit_rate": sum(gauges) / len(gauges)}
    return {}


def _settings(metrics: _Metrics, notes: list[Note]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for labels in (dict(pairs) for series in metrics.values() for pairs in series):
        if (model := labels.get("model_name")) and settings.setdefault("target", model) != model:
            raise InputError("it holds the metrics of several models. Keep those of one")
        if labels.get("server") == OWN_ENGINE:
            settings |= {"engine": OWN_ENGINE, "lengths": labels.get("gamma_by_batch")}
        if "cache_dtype" in labels:
            settings["kv_dtype"] = labels["cache_dtype"]
        if labels.get("mamba_block_size", "").isdecimal():
            text = "The model has state layers, so its metrics do not tell the cache's size. Its log does."
            notes.append(warning("cache_size_unknown", text))
        elif labels.get("kv_cache_size_tokens", "").isdecimal():
            settings["kv_cache_tokens"] = labels["kv_cache_size_tokens"]
        elif all(labels.get(label, "").isdecimal() for label in ("num_gpu_blocks", "block_size")):
            settings["kv_cache_tokens"] = int(labels["num_gpu_blocks"]) * int(labels["block_size"])
    return settings


def _counted(metrics: _Metrics, gamma: int | None, server: str) -> list[Observed]:
    rounds, drafted, emitted = (_sum(metrics, name) for name in ("drafts", "draft_tokens", "emitted_tokens"))
    by_position = _by_position(metrics, "accepted_tokens_per_pos")
    if not (rounds or drafted) or not (emitted or by_position or "accepted_tokens" in metrics):
        return []
    if not rounds and (efficiency := metrics.get("efficiency")) and all(efficiency.values()) and emitted:
        # Efficiency is the emitted tokens over γ + 1 a round, and γ a round are drafted.
        most = sum(metrics["emitted_tokens"].get(labels, 0) / share for labels, share in efficiency.items())
        gamma = round(drafted / (most - drafted)) if most > drafted else gamma
    told = len(by_position) or (gamma_of_counts(drafted, rounds) if rounds else None)
    gamma = required(told or gamma or None, server)
    rounds = rounds or drafted / gamma
    # Where there is a count of emitted tokens, "accepted" includes those after a rejection.
    tokens = emitted or rounds + (_sum(metrics, "accepted_tokens") or sum(by_position))
    rates = [count / rounds for count in by_position]
    return [Observed.of(gamma, tokens / rounds, rounds, rates, None)]


def _by_position(metrics: _Metrics, name: str) -> list[float]:
    counts: dict[int, float] = defaultdict(float)
    for labels, value in metrics.get(name, {}).items():
        if (position := dict(labels).get("position", "")).isdecimal():
            counts[int(position)] += value
    return [counts[position] for position in sorted(counts)]


def _by_length(
    whole: Observed, metrics: _Metrics, table: DraftLengths | None, notes: list[Note]
) -> list[Observed]:
    """vLLM's own metrics do not have its table of lengths, but their counts show that it had one."""
    counted = DraftCounters(whole, _sum(metrics, "draft_tokens") or whole.gamma * whole.rounds)
    mean = counted.draft_tokens / whole.rounds
    if table:
        return under_table([counted], table, notes)
    if not whole.position_rates or whole.gamma - mean < CUT_SHORT:
        return [whole]
    verified = _by_position(metrics, "verified_tokens_per_pos")
    if len(verified) == whole.gamma and sum(verified) == counted.draft_tokens:
        return of_counts(whole, [count / whole.rounds for count in verified])
    found = by_length(counted, range(1, whole.gamma + 1))
    taken = "They are taken to have had the nearest lengths" if found else "So their acceptance is left out"
    text = f"The drafts had {mean:.1f} of {whole.gamma} tokens on average, and are not counted by length."
    notes.append(warning("lengths_not_counted", f"{text} {taken}. The server's log tells more."))
    return found


def _gauged(metrics: _Metrics, gamma: int | None) -> list[Observed]:
    shape = {name: max(metrics.get(name, {}).values(), default=0) for name in ("steps", "draft_tokens")}
    gamma = sglang.gamma_of(shape) or gamma
    lengths = filter(None, metrics["accept_length"].values())
    return [Observed.of(required(gamma, "SGLang"), length, 1, (), None).counted(False) for length in lengths]


def _shows_drafts(metrics: _Metrics, name: str) -> bool:
    """SGLang's gauges of its settings have values before its first draft, and without speculation."""
    is_setting = "accept_length" in metrics and name in ("steps", "draft_tokens")
    return not is_setting and _sum(metrics, name) > 0


def _sum(metrics: _Metrics, name: str) -> float:
    return sum(metrics.get(name, {}).values())
