"""Benchmark runs: a table of them, or what vLLM's and SGLang's benchmarks save or print."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import pairwise
from math import isinf
from typing import Any

from ...sim.costs.constants import ENGINE_NAMES
from ...sim.methods.table import METHODS
from ...sim.support.errors import InputError
from ...sim.support.notes import Note
from ..options import COLUMNS, engine_named
from . import optional_fields
from .servers import sglang
from .servers.counts import gamma_of_counts, required
from .servers.settings import other_parallelism, precisions_and_ep
from .statistics import SSD, BenchmarkRun, is_random_text
from .table import EMPTY, Table
from .text import errors_at

RESULTS = ("output_throughput", "mean_tpot_ms", "p99_tpot_ms", "mean_ttft_ms", "p99_ttft_ms")
_TEXTS = ("target", "gpu", "engine_version", "method", "draft", "dataset", "async_sched", "gamma_by_batch")
_COUNTS = ("tp", "k", "kv_cache_tokens", "max_num_seqs", "max_num_batched_tokens", "max_concurrency")
_RANKS = ("dp_attention", "prefill_dp_attention")  # a number, or true or false
_POOLS = ("decode_replicas", "prefill_replicas", "prefill_tp", "prefill_ep")
_COUNTS_OF_REQUESTS = ("requests", "total_input_tokens", "total_output_tokens")
_REALS = ("alpha", "request_rate", "burstiness", "kv_cache_gib")
# Servers' methods that draft some tokens and then verify them, as `sps` does. Only a table is held to
# these, because a person typed it. A server may have any name.
_SERIAL = (
    *("draft_model", "eagle", "eagle3", "mtp", "dflash", "dspark", "dfly", "medusa", "mlp_speculator"),
    *("ngram", "suffix", "standalone", "nextn"),
)
_SERIAL_FAMILY = re.compile(r"\w+_mtp|ngram[-_][\w-]+|draft(-[\w-]+)?")
_ABOUT_SPECULATION = re.compile(r"spec_dec|specul|accept|draft")
_OFF = ("", "-", "0", "0.0", "[]", "{}", "n/a", "none", "null", "false", "no", "off")
PRINTED_HEADING = re.compile(r"=+\s*Serving\s+Benchmark\s+Result\s*=+", re.IGNORECASE)
# By their names in vLLM's JSON.
_PRINTED = {
    "completed": "Successful requests",
    "failed": "Failed requests",
    "max_concurrency": "Maximum request concurrency",
    "request_rate": "Request rate configured (RPS)",
    "total_input_tokens": "Total input tokens",
    "total_output_tokens": "Total generated tokens",
    "output_throughput": "Output token throughput (tok/s)",
    "mean_ttft_ms": "Mean TTFT (ms)",
    "p99_ttft_ms": "P99 TTFT (ms)",
    "mean_tpot_ms": "Mean TPOT (ms)",
    "p99_tpot_ms": "P99 TPOT (ms)",
    "spec_decode_acceptance_rate": "Acceptance rate (%)",
    "spec_decode_acceptance_length": "Acceptance length",
    "spec_decode_num_drafts": "Drafts",
    "spec_decode_draft_tokens": "Draft tokens",
    "spec_decode_accepted_tokens": "Accepted tokens",
}
_PRINTED_BY_SGLANG = {
    "backend": "Backend",
    "request_rate": "Traffic request rate",
    "max_concurrency": "Max request concurrency",
    "accept_length": "Accept length",
    "total_output_tokens_retokenized": "Total generated tokens (retokenized)",
}
_OWN_COUNT = ("generated-shared-prefix", "mooncake")  # SGLang's data sets whose size other options set
# These are printed before a run starts.
_ANNOUNCED = {
    "request_rate": "Traffic request rate",
    "burstiness": "Burstiness factor",
    "max_concurrency": "Maximum request concurrency",
}


def is_run_header(names: Collection[str]) -> bool:
    return not {"method", "k"}.isdisjoint(names) and not {"max_concurrency", "request_rate"}.isdisjoint(names)


def is_result(names: Collection[str]) -> bool:
    return "output_throughput" in names and "completed" in names


def server_of(result: Collection[str]) -> str:
    """Whose benchmark wrote a result."""
    is_sglang = not {"accept_length", "total_output_tokens_retokenized", "server_info"}.isdisjoint(result)
    return "SGLang" if is_sglang else "vLLM"


def runs_in_table(table: Table, with_results: bool = True) -> list[BenchmarkRun]:
    """Without results, those that the table holds are not even read. Warnings go to the table's notes."""
    reals = [*_REALS, *RESULTS, "acceptance_length"] if with_results else _REALS
    renamed = COLUMNS | {"task": "dataset"}
    as_options = {column: name for name, column in renamed.items() if column not in table.names}
    columns: dict[str, Any] = {name: table.cells(as_options.get(name, name)) for name in _TEXTS}
    columns |= {
        name: table.numbers(as_options.get(name, name), whole=True) for name in _COUNTS + _COUNTS_OF_REQUESTS
    }
    columns |= {name: table.numbers(name) for name in reals}
    columns |= {name: table.numbers(name, whole=True) for name in _POOLS}
    for name in _RANKS:
        are_words = any(cell.isalpha() and cell.lower() not in (*EMPTY, "nan") for cell in table.cells(name))
        columns[name] = table.cells(name) if are_words else table.numbers(name, whole=True)
    rows = [{name: values[row] for name, values in columns.items()} for row in range(len(table.rows))]
    optional, runs = optional_fields.in_table(table, rows), []
    for row, percentages in enumerate(table.cells("per_position_pct")):
        with errors_at(table.place(row)):
            fields = rows[row] | optional[row]
            runs.append(_run_in_row(fields, table.rows[row][0], percentages if with_results else ""))
    return runs


def _run_in_row(fields: dict[str, Any], first_cell: str, percentages: str) -> BenchmarkRun:
    if first_cell.lower() in ("total", "sum") or (not fields["method"] and fields["k"] is None):
        raise InputError("this is not a run. Give its method or k, or remove the row.")
    method, known = fields["method"].lower(), ("none", *_SERIAL, SSD, *METHODS)
    if method and method not in known and not _SERIAL_FAMILY.fullmatch(method):
        raise InputError(f"method should be one of {', '.join(known)}, but is {method!r:.40}.")
    if fields["k"]:
        fields["position_rates"] = _fractions(percentages)
    elif percentages.lower() not in _OFF:
        raise InputError("per_position_pct shows speculation. Give the run's k.")
    if fields["draft"].lower() in ("-", "none", "n/a"):
        fields["draft"] = None
    return _run(fields)


def run_in_result(result: Mapping[str, Any], gamma: int | None, notes: list[Note]) -> BenchmarkRun:
    """From a saved result. `--metadata` can add any column of a benchmark table to it."""
    result = {**result, **_tagged(result.get("tag"))}
    known = (*_RANKS, *_POOLS, *_TEXTS, *_COUNTS, *_COUNTS_OF_REQUESTS, *_REALS, *RESULTS)
    server = sglang.settings_in(result.get("server_info"))
    fields = {"target": result.get("model_id"), "requests": result.get("completed")}
    fields["k_is_assumed"] = result.get("k_is_assumed")
    if is_random_text(dataset := str(result.get("dataset_name"))):
        fields["dataset"] = dataset
    fields |= {name: value for name, value in server.items() if name in known}
    fields |= {name: result[name] for name in known if name in result}
    fields |= {"engine": _engine_of(result)} | precisions_and_ep(server)
    fields["other_parallelism"] = other_parallelism(server, notes)
    (optional,) = optional_fields.usable([result], [fields], notes)
    fields |= {name: value for name, value in optional.items() if value is not None}
    try:
        if not fields.get("k") and "method" in server:
            fields["k"] = required(sglang.gamma_of(server) or gamma, "SGLang")
            fields["tree_topk"], fields["verified_tokens"] = sglang.tree_of(server)
        fields |= _speculation(result, fields.get("k"), gamma)
    except InputError:  # which is a ValueError too
        raise
    except (TypeError, ValueError, OverflowError):
        raise InputError("its figures of speculation should be numbers.") from None
    if (run := _run(fields)).k:
        notes += sglang.tree_notes(server)
    return run


def failed_requests(run: BenchmarkRun, failed: Any, sent: Any) -> int:
    """Older results have only the requests that were sent, and those that were completed."""
    try:
        if failed is not None:
            return int(float(failed))
        return max(0, int(float(sent or 0)) - run.requests) if run.requests else 0
    except (TypeError, ValueError, OverflowError):
        raise InputError("its failed requests should be a count.") from None


def _tagged(tag: Any) -> dict[str, Any]:
    """SGLang's benchmark takes no metadata, but its `--tag` may be a JSON object."""
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(fields := json.loads(tag), dict):
            return fields
    return {}


def _engine_of(result: Mapping[str, Any]) -> str | None:
    """Either benchmark can load any server, and only SGLang's tells which it was."""
    if server_of(result) != "SGLang":
        return None
    engine = engine_named(str(result.get("backend") or "sglang").partition("-")[0])
    return engine if engine in ENGINE_NAMES else None


def _speculation(result: Mapping[str, Any], k: Any, gamma: int | None) -> dict[str, Any]:
    """The run's γ and acceptance, from whichever figures the result has. `k` is what it says outright."""
    drafts, drafted, accepted, percent, length = (
        float(result.get(f"spec_decode_{name}") or 0)
        for name in ("num_drafts", "draft_tokens", "accepted_tokens", "acceptance_rate", "acceptance_length")
    )
    length = length or float(result.get("accept_length") or result.get("acceptance_length") or 0)
    rates = result.get("spec_decode_per_position_acceptance_rates") or ()
    has_signs = any(
        _ABOUT_SPECULATION.search(name) and str(value).lower() not in _OFF
        for name, value in result.items()
        if value and name not in optional_fields.NAMES
    )
    is_off = str(k) == "0" or str(result.get("method", "")).lower() in ("none", "ar")
    if not (drafts or drafted or length or rates or percent or (has_signs and not is_off)):
        return {}
    by_counts = gamma_of_counts(drafted, drafts) if drafts else None
    k = len(rates) or k or result.get("num_speculative_tokens") or by_counts or gamma
    k = float(required(k, server_of(result)))
    if accepted and (drafts or (drafted and not length)):
        length = 1 + accepted / (drafts or drafted / k)
    elif not length and (percent or drafts):
        length = 1 + k * percent / 100
    return {"k": k, "position_rates": rates, "acceptance_length": length or None, "drafts": drafts or None}


def printed_results(text: str) -> list[dict[str, Any]]:
    """Each result in a benchmark's output, as its JSON would have it."""
    parts, results = PRINTED_HEADING.split(re.sub(r"[ \t]+", " ", text)), []
    for before, block in pairwise(parts):
        block = re.split(r"={30,}", block)[0]
        result: dict[str, Any] = {}
        announced = re.split(r"={30,}", before)[-1]
        for labels, part in ((_ANNOUNCED, announced), (_PRINTED, block), (_PRINTED_BY_SGLANG, block)):
            for name, label in labels.items():
                # Where a label ends another, a word comes before it. Digits there are a time stamp's.
                pattern = rf"(?<![a-z] ){re.escape(label)} ?: ?(not set|\d{{1,3}}(?: \d{{3}})+\b\S*|\S+)"
                if found := re.findall(pattern, part, re.IGNORECASE):
                    result[name] = None if found[-1].lower() in ("not set", "none") else found[-1]
        if models := re.findall(r"\bmodel='([^']+)'", before):
            result["model_id"] = models[-1]
        if datasets := re.findall(r"\bdataset[-_]name[= ]['\"]?([\w-]+)", before):
            result["dataset_name"] = datasets[-1]
        sent = re.findall(r"\bnum[-_]prompts[= ](\d+)", before)
        if sent and result.get("dataset_name") not in _OWN_COUNT:
            result["num_prompts"] = sent[-1]
        rates = re.findall(r"Position \d+ ?: ?(\d+(?:[.,]\d+)?)", block, re.IGNORECASE)
        fractions = [float(one.replace(",", ".")) / 100 for one in rates]
        results.append(result | {"spec_decode_per_position_acceptance_rates": fractions})
    return results


def _fractions(percentages: str) -> list[float]:
    words = re.split(r"[\s;|%]+|,(?=\s)", percentages.strip("[] "))
    try:
        values = [float(word.replace(",", ".")) for word in words if word]
    except ValueError:
        raise InputError("per_position_pct should be numbers with spaces between them.") from None
    if values and 0 < max(values) <= 1:
        raise InputError("per_position_pct looks like fractions. Give percentages, such as 72.1 50.5.")
    return [value / 100 for value in values]


def _run(fields: Mapping[str, Any]) -> BenchmarkRun:
    given = {name: value for name, value in fields.items() if value is not None and value != ""}
    with suppress(TypeError, ValueError):
        if isinf(rate := float(given.get("request_rate", 0))) and rate > 0:
            del given["request_rate"]
    return BenchmarkRun.checked(**given)
