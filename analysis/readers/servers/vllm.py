"""vLLM's log, in the forms that its versions have had."""

import re
from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import Any

from ....sim.serving.draft_lengths import DraftLengths
from ....sim.support.notes import Note, warning
from ..observed import Observed, over_all_rounds
from ..statistics import Statistics
from .counts import NUMBER, figure, figures, last_before_each_restart, required
from .mixed_lengths import DraftCounters, under_table
from .settings import logged_settings, setup_of

_ARGUMENT = r"'speculative_config': \{[^}\n]*?"
# Past any nested arguments, because the draft has a quantization of its own.
_OWN_ARGUMENT = r"non-default args: \{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]*\})*\})*?"
# What the engine resolved comes before what it was given, which may be an alias.
_SETTINGS = {
    "target": (
        r"engine .{0,60}with config: model='([^']+)'",
        r"'model_tag': '([^']+)'",
        r"non-default args: \{(?:[^{}\n]|\{[^{}\n]*\})*?'model': '([^']+)'",
    ),
    "engine_version": (r"LLM engine \(v(\d[\w.+-]{0,60})\)",),
    "tag": (r"'model_tag': '([^']+)'",),
    "tp": (r"tensor_parallel_size(?<!_tensor_parallel_size)(?:': |=)(\d+)",),
    "method": (r"SpeculativeConfig\(method='([^']+)'", _ARGUMENT + r"'method': '([^']+)'"),
    "draft": (r"SpeculativeConfig\([^)\n]*?model='([^']+)'", _ARGUMENT + r"'model': '([^']+)'"),
    "gamma": (r"num_spec_tokens=(\d+)", r"num_speculative_tokens(?:': |=)(\d+)"),
    "lengths": (r"num_speculative_tokens_per_batch_size(?:': |=)(\[(?:[\[(][\d, ]+[\])],? ?)+\])",),
    "kv_cache_tokens": (r"GPU KV cache size: (\d[\d,]*) tokens", r"PU KV cache size: (\d[\d,]*) tokens"),
    "kv_cache_gib": (rf"Available KV cache memory: ({NUMBER}) ?GiB",),
    "kv_cache_bytes": (r"'kv_cache_memory_bytes': (\d{1,15})\b",),
    "async_sched": (
        r"Async(?:hronous)? scheduling is (enabled|disabled)",
        r"'async_scheduling': (True|False)",
    ),
    "memory_utilization": (r"'gpu_memory_utilization': (0?\.\d*[1-9]\d*|1(?:\.0)?)\b",),
    # Only as given. What the engine resolves is the model's limit, or what fits, and no need of the user's.
    "max_model_len": (_OWN_ARGUMENT + r"'max_model_len': ([1-9]\d{2,7})\b",),
    "max_num_seqs": (r"'max_num_seqs': (\d+)",),
    "max_num_batched_tokens": (r"max_num_batched_tokens(?:': |=)(\d+)",),
    "quantization": (
        r"with config: .*?, quantization=([\w-]+)",
        _OWN_ARGUMENT + r"'quantization': '([^']+)'",
    ),
    "kv_dtype": (
        r"with config: .*?, kv_cache_dtype=([\w-]+)",
        _OWN_ARGUMENT + r"'kv_cache_dtype': '([^']+)'",
    ),
    "has_ep": (r"enable_expert_parallel(?:': |=)(True|False)",),
    # A pattern that starts with its word, and not with \b, is sought many times faster.
    "pp": (r"pipeline_parallel_size(?<!_pipeline_parallel_size)(?:': |=)(\d+)",),
    "dcp": (r"decode_context_parallel_size(?<!_decode_context_parallel_size)(?:': |=)(\d+)",),
    "dp": (r"data_parallel_size(?<!_data_parallel_size)(?:': |=)(\d+)",),
}
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_HIT_RATE = re.compile(r"(?<!external )Prefix cache hit rate ?: ?(?:GPU: ?)?(\d+(?:[.,]\d+)?) ?%", re.I)
_METRICS = re.compile(r"SpecDecoding metrics|Speculative metrics|Drafted: \d|Number of emitted")
_COUNTS = re.compile(r"Accepted: (\d+) tokens, Drafted: (\d+) tokens", re.I)
_RATES = re.compile(rf"Per-position acceptance rate: ({NUMBER}(?:, ?{NUMBER})*)(, Avg)?", re.I)
_COUNTS_ONLY = re.compile(r"Draft acceptance rate: \S+, Accepted: ", re.I)
_CUMULATIVE = re.compile(
    r"Number of speculative tokens: (\d+),.*Number of draft tokens(?: tokens)?: (\d+), "
    r"Number of emitted tokens(?: tokens)?: (\d+)\.",
    re.I,
)
# Counts, and figures that are rounded to two or three decimals, agree at least this well.
_ROUNDING = 0.02


def read(text: str, gamma: int | None) -> Statistics | None:
    settings, notes = logged_settings(text, _SETTINGS)
    gamma, draft = int(settings.get("gamma", 0)) or gamma, settings.get("draft")
    lines = [line for line in text.split("\n") if _METRICS.search(line)]
    if (hit_rate := _hit_rate(text)) is not None:
        settings["prefix_hit_rate"] = hit_rate
    telling = ("target", "kv_cache_tokens", "kv_cache_gib", "method", "draft", "prefix_hit_rate")
    if not lines and settings.keys().isdisjoint(telling):
        return None
    settings |= {"engine": "vllm", "ep": _ep(settings, notes)}
    counted, cumulative, unread = [], [], 0
    for line in lines:
        counts = _COUNTS.search(line)
        if found := _CUMULATIVE.search(line):
            cumulative.append(tuple(map(int, found.groups())))
        elif counts and not int(counts[2]):
            continue
        elif counts and (one := _interval(line, int(counts[1]), int(counts[2]), gamma, draft)):
            counted.append(DraftCounters(one, int(counts[2])))
        else:
            unread += 1
    table = DraftLengths.checked(settings["lengths"]) if "lengths" in settings else None
    observed = under_table(counted, table, notes) if table else [one.observed for one in counted]
    for at in last_before_each_restart([drafted for _, drafted, _ in cumulative]):
        # The V0 engine's "accepted" includes tokens after a rejection, and only "emitted" tells the output.
        length, drafted, emitted = cumulative[at]
        if length and drafted:
            observed.append(Observed.of(length, emitted * length / drafted, drafted / length, (), draft))
    if unread:
        lost = f"{unread} lines of speculation metrics are cut short or altered, and are left out."
        notes.append(warning("lines_left_out", lost))
    if "kv_cache_bytes" in settings:
        settings["kv_cache_gib"] = int(settings["kv_cache_bytes"]) / 2**30
    # An offline server logs the folder that it found for the name that it was given.
    if settings.get("target", "").startswith("/") and _HUB_NAME.fullmatch(settings.get("tag", "")):
        settings["target"] = settings["tag"]
    if "async_sched" in settings:
        settings["async_sched"] = settings["async_sched"] in ("enabled", "True")
    setup = setup_of(settings, notes)
    # Where a table turns speculation off, or lines are lost, not every other round is one without a match.
    is_always_on = not table or all(length for _, _, length in table.root)
    if setup.looks_up and is_always_on and not unread and (written := _written_tokens(text, lines)):
        observed = over_all_rounds(observed, written)
    # Lines that are all unreadable are left for the caller to refuse.
    is_on = len(lines) > unread or "gamma" in settings
    return Statistics.of(
        "vLLM server log", observed, server=setup, notes=notes, speculates=is_on, gamma_by_batch=table
    )


def _hit_rate(text: str) -> float | None:
    """A line's rate is that of the last 1,000 requests, and an idle server repeats it."""
    rates, weights = [], []
    for line in text.split("\n"):
        if (found := _HIT_RATE.search(line)) and (percent := float(found[1].replace(",", "."))) <= 100:
            rates.append(percent / 100)
            # The prompt throughput would not do: some versions leave the cached tokens out of it.
            weights.append(figure("Avg generation throughput", line) or 0)
    if not any(weights):  # as in the V0 engine, whose rate is since its start
        return rates[-1] if rates else None
    return min(1.0, sum(rate * weight for rate, weight in zip(rates, weights, strict=True)) / sum(weights))


def _written_tokens(text: str, metrics: Sequence[str]) -> float | None:
    """The log gives them as a throughput for each interval, whose length the lines of `metrics` tell."""
    seconds = [
        drafted / throughput
        for line in metrics
        if (drafted := figure("Drafted", line)) and (throughput := figure("Drafted throughput", line))
    ]
    throughputs = [figure("Avg generation throughput", line) or 0 for line in text.split("\n")]
    return sum(throughputs) * median_low(seconds) if seconds else None


def _ep(settings: Mapping[str, Any], notes: list[Note]) -> str | None:
    """vLLM spreads the experts over all of its GPUs, or not at all."""
    if settings.get("has_ep") != "True":
        return None
    if int(settings.get("dp", 1)) > 1:
        text = "The experts are spread over data-parallel replicas, which specbranch does not model."
        notes.append(warning("experts_over_replicas", text))
        return None
    return settings.get("tp")


def _interval(
    line: str, accepted: int, drafted: int, gamma: int | None, draft: str | None
) -> Observed | None:
    """One of the V1 engine's lines, or None if it has lost a part."""
    if _COUNTS_ONLY.search(line):
        gamma = required(gamma, "vLLM")
        return Observed.of(gamma, 1 + accepted * gamma / drafted, drafted / gamma, (), draft)
    if not (found := _RATES.search(line)):
        return None
    rates, mean = figures(found[1]), figure("Mean acceptance length", line)
    if max(rates) > 1:
        return None
    # These are the accepted tokens of a round if every draft was full. Some methods draft fewer.
    by_counts, by_rates = accepted * len(rates) / drafted, sum(rates)
    if found[2] and mean:  # the line goes on after its rates, so they are all there
        per_round = by_counts if abs(1 + by_counts - mean) <= _ROUNDING else mean - 1
    elif by_rates > by_counts + _ROUNDING:
        return None
    # Older versions leave the bonus token out of the mean.
    elif mean is None or min(abs(mean - by_rates), abs(mean - 1 - by_rates)) <= _ROUNDING:
        per_round = by_counts if by_counts - by_rates <= _ROUNDING else by_rates
    else:
        return None
    rounds = accepted / per_round if accepted and per_round > 0 else drafted / len(rates)
    return Observed.of(len(rates), 1 + per_round, rounds, rates, draft)
