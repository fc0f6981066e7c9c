"""`import`: read a file by its content, whatever its name."""

import os
import re
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ...sim.methods.base import MAX_GAMMA
from ...sim.support.errors import InputError
from ...sim.support.files import parse_stored
from ...sim.support.notes import Note, remark, warning
from ...sim.support.validated import require_whole
from . import benchmarks, extracts
from .answers.summary import AnswerAcceptance
from .block_hashes import RETENTION_SECONDS
from .clients import aiperf, guidellm
from .clients.datasets import sends_random_text
from .folders import is_results_folder, read_each
from .model_configs import ModelSize, is_config, model_size, read_config
from .names import named_acceptance
from .own_outputs import refuse_own_output
from .pairing import each_round_once, paired
from .request_logs import RequestTrace, trace_format, trace_of
from .servers import responses
from .servers.logs import read_log, sign_of_speculation, without_client_text
from .statistics import SYNTHETIC, BenchmarkRun, ServerSetup, Statistics
from .structured import json_records
from .table import Table, column_name, find_table
from .text import UnknownFormatError, errors_at, read_text

FORMATS = (
    "the log or Prometheus text of vLLM, SGLang or llama.cpp; the result JSON or output of vLLM's or "
    "SGLang's benchmark; the JSON report of GuideLLM or AIPerf; an SGLang or llama.cpp response; a table of "
    "benchmark runs; the result of `specbranch acceptance`; or an Azure, BurstGPT, Mooncake or Vidur trace"
)
Found = Statistics | RequestTrace | ModelSize | AnswerAcceptance
_Results = Sequence[tuple[str, dict[str, Any]]]  # each after its place in the file
_SHOWN_OF_RUNS = ("engine", "quantization", "kv_dtype", "ep", "prefix_hit_rate")
_MOST_FAILED = 0.1  # of a run's requests. With more, the server had another load than the run states
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# A comment does not belong there, but a message about JSON says so best.
_JSON_START = re.compile(r'\s*(?:(?://|#|/\*).*\n\s*)?(\[\s*)?\{\s*"')


def read(path: str | Path, gamma: int | None = None) -> Found:
    """A server's statistics, a request trace, a model's size, or the acceptance on logged answers.

    A folder of results gives the statistics of all its files. `gamma` serves a file that lacks its γ.
    """
    if gamma is not None:
        require_whole("gamma", gamma, 1, MAX_GAMMA)
    path, notes = Path(path).expanduser(), list[Note]()
    if is_results_folder(path):
        return _together(read_each(path, partial(read, gamma=gamma), notes), notes)
    if os.path.isdir(path):  # noqa: PTH112 (Path's fails on a name that is too long)
        return model_size(read_config(path, notes), path, notes)
    text = _COLOUR_CODE.sub("", read_text(path, notes)).replace("\N{NO-BREAK SPACE}", " ")
    refuse_own_output(path, text)
    found = _from_json(text, path, gamma) if _JSON_START.match(text) else None
    if found is None and (table := find_table(text, path, _is_header)):
        found = _from_table(table)
    if found is None:
        text = without_client_text(text)
    if found is None and benchmarks.PRINTED_HEADING.search(text):
        found = _from_printed(text, path, gamma)
    with errors_at(path):
        found = found or read_log(text, gamma)
    if found is None:
        raise UnknownFormatError(
            f"{path} is in no format that specbranch reads. Give {FORMATS}. "
            "A model's config.json is read too."
        )
    return found.model_copy(update={"notes": notes + found.notes})


def summary_of(found: Found) -> list[str]:
    """What a file holds, in a few sentences."""
    if isinstance(found, ModelSize | AnswerAcceptance):
        return found.summary()
    if isinstance(found, RequestTrace):
        return [
            f"{found.format}: {found.requests:,} requests in {found.duration_s:,.0f} s, with "
            f"{found.mean_input_tokens:,.0f} input and {found.mean_output_tokens:,.0f} output tokens on "
            "average.",
            *_prefix_summary(found),
        ]
    lines = [f"{found.format}{f'; benchmark runs: {len(found.runs)}' if found.runs else ''}."]
    if settings := _settings_summary([found.server], ServerSetup.model_fields):
        lines.append(f"Server: {settings}.")
    if settings := _settings_summary(found.runs, _SHOWN_OF_RUNS):
        lines.append(f"In the runs: {settings}.")
    lines += [
        f"{one.draft or 'The draft'} at γ = {one.gamma}: {one.tokens_per_round:.2f} tokens a round, so α = "
        f"{one.alpha:.3f}."
        + (
            f" Its draft acceptance rate of {one.draft_acceptance_rate:.1%} is not α."
            if one.gamma > 1
            else ""
        )
        + (" This counts the rounds without a match too." if one.counts_misses else "")
        for one in found.acceptance
    ]
    if found.failed_runs and not found.runs:
        lines.append("Too many of its requests failed for it to be used.")
    elif not found.acceptance:
        lines.append(
            "It shows speculation, but no acceptance." if found.speculates else "It shows no speculation."
        )
    return lines


def _settings_summary(setups: Sequence[ServerSetup], names: Collection[str]) -> str:
    parts = []
    for name in names:
        values = sorted({getattr(one, name) for one in setups} - {None})
        words = [f"{value:.1%}" if name == "prefix_hit_rate" else str(value) for value in values]
        if words:
            parts.append(f"{name} {' or '.join(words) if len(words) <= 3 else f'{words[0]} to {words[-1]}'}")
    return ", ".join(parts)


def _prefix_summary(trace: RequestTrace) -> list[str]:
    if trace.prefix_hit_rate is None:
        return []
    shared = np.average(trace.traffic.prefix_shares[:, 1], weights=trace.traffic.input_tokens)
    return [
        f"By its block hashes, a prefix cache that keeps blocks for {RETENTION_SECONDS / 60:g} minutes holds "
        f"{trace.prefix_hit_rate:.1%} of the prompts' tokens, which saves their prefill. Requests in flight "
        f"share {shared:.1%}, which also saves memory. A plan simulates the cache that its GPUs really have."
    ]


def _is_header(names: Collection[str]) -> bool:
    return trace_format(names) is not None or benchmarks.is_run_header(names)


def _from_table(table: Table) -> Statistics | RequestTrace:
    if trace_format(table.names):
        return trace_of(table)
    refuse_own_output(table.path, columns=table.names)
    runs = benchmarks.runs_in_table(table)
    failed, sent = (table.numbers(name, whole=True) for name in ("failed", "num_prompts"))
    results = [(f"run {at + 1}", run, failed[at], sent[at]) for at, run in enumerate(runs)]
    return _without_failed("benchmark table", results, table.path, table.notes)


def _from_json(text: str, path: Path, gamma: int | None) -> Found | None:
    records, names = [], dict[str, str]()
    for place, record in json_records(text, path):
        if not isinstance(record, dict):
            raise InputError(f"{path}, {place}: this should be a JSON object.")
        names |= {key: column_name(key) for key in record.keys() - names.keys()}
        records.append((place, {names[key]: value for key, value in record.items()}))
    header = list(records[0][1])
    if records[0][1].get("kind") == extracts.KIND:
        return extracts.read_extract(records[0][1], path, gamma)
    if records[0][1].get("kind") == "acceptance":
        return parse_stored(AnswerAcceptance, records[0][1], path, "result of `specbranch acceptance`")
    if client := next((one for one in (guidellm, aiperf) if one.is_report(header)), None):
        return _from_client(client, [record for _, record in records], path, gamma)
    if benchmarks.is_result(header):
        return _from_results(f"{benchmarks.server_of(header)} result JSON", records, path, gamma, [])
    if responses.is_response(names.values()):
        with errors_at(path):
            return responses.read([record for _, record in records], gamma)
    if not _is_header(header):
        return model_size(read_config(path), path) if is_config(header) else None
    header = sorted(set(names.values()))
    rows = [["" if one.get(name) is None else str(one[name]) for name in header] for _, one in records]
    return _from_table(Table(path, header, rows, [int(place.split()[1]) for place, _ in records]))


def _from_client(
    client: ModuleType, reports: list[dict[str, Any]], path: Path, gamma: int | None
) -> Statistics:
    try:
        results = [
            {"dataset": SYNTHETIC if sends_random_text(report) else None} | result
            for report in reports
            for result in client.results(report)
        ]
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        causes = {KeyError: f"it has no {error}", TypeError: "it has text or nothing where a number belongs"}
        cause = causes.get(type(error), str(error))
        raise InputError(f"{path} cannot be read as a report of {client.NAME}: {cause}.") from None
    if not results or not all(one["completed"] for one in results):
        raise InputError(
            f"{path} has a benchmark in which no request succeeded, or none at all. Run it again."
        )
    # A client sees no speculation, so to say nothing here would pass such a run off as one without.
    untold = [one for one in results if {"k", "method", "spec_decode_num_drafts"}.isdisjoint(one)]
    for one in untold:
        one |= {"k": gamma or 0, "k_is_assumed": True}
    notes, taken = [], f"{client.NAME} does not record the server's speculation, which is taken to be"
    if untold and gamma:
        notes.append(remark("assumed_gamma", f"{taken} γ = {gamma}."))
    elif untold:
        notes.append(warning("assumed_gamma", f"{taken} none. {client.HOW_TO_TELL}", "gamma"))
    numbered = [(f"benchmark {n}", one) for n, one in enumerate(results, 1)]
    return _from_results(f"{client.NAME} report", numbered, path, gamma, notes)


def _together(files: dict[Path, Found], notes: list[Note]) -> Statistics:
    statistics = {path: one for path, one in files.items() if isinstance(one, Statistics)}
    notes += [
        remark("not_in_figures", f"{path.name} is not in these figures. Import it alone to see it.")
        for path in files
        if path not in statistics
    ]
    every = list(statistics.values())
    statistics = {path: paired(path.name, one, every, notes) for path, one in statistics.items()}
    notes += [note for path, one in statistics.items() for note in notes_on(path, one)]
    logs = [one for one in every if one.is_of_a_server]
    runs = [run for one in statistics.values() for run in one.runs]
    values = {name: {getattr(one.server, name) for one in logs} - {None} for name in ServerSetup.model_fields}
    return Statistics.of(
        "folder of 1 file" if len(every) == 1 else f"folder of {len(every)} files",
        each_round_once([(one.format, observed) for one in logs for observed in named_acceptance(one)], runs),
        runs,
        ServerSetup(**{name: found.pop() for name, found in values.items() if len(found) == 1}),
        notes,
        any(one.speculates for one in logs),
        failed_runs=sum(one.failed_runs for one in every),
    )


def notes_on(path: Path, found: Found) -> list[Note]:
    """For a file among others, so that each note names it. Its own headline figures are then not shown."""
    kept = (note for note in found.notes if note.code != "headline_gamma")
    return [note if note.code == "not_unicode" else note.about(path.name) for note in kept]


def _from_printed(text: str, path: Path, gamma: int | None) -> Statistics:
    results = [(f"result {n}", one) for n, one in enumerate(benchmarks.printed_results(text), 1)]
    found = _from_results(f"{benchmarks.server_of(results[0][1])} benchmark output", results, path, gamma, [])
    if found.runs and not found.speculates and (sign := sign_of_speculation(text)):
        raise InputError(
            f"{path}: {sign} shows speculation, but the benchmark's results do not. "
            "Put them in a benchmark table, with the k of each."
        )
    return found


def _from_results(
    format: str, results: _Results, path: Path, gamma: int | None, notes: list[Note]
) -> Statistics:
    runs = []
    for place, result in results:
        with errors_at(f"{path}, {place}"):
            if not benchmarks.is_result(result):
                raise InputError("it lacks the completed requests or the output throughput.")
            if result["completed"] == 0:
                raise InputError("no request succeeded. Run the benchmark again.")
            run = benchmarks.run_in_result(result, gamma, notes)
        runs.append((place, run, result.get("failed"), result.get("num_prompts")))
    return _without_failed(format, runs, path, notes)


def _without_failed(
    format: str, runs: Sequence[tuple[str, BenchmarkRun, Any, Any]], path: Path, notes: list[Note]
) -> Statistics:
    """Each run comes after its place in the file, and before its counts of failed and of sent requests."""
    kept = []
    for place, run, *counts in runs:
        with errors_at(f"{path}, {place}"):
            if (failed := benchmarks.failed_requests(run, *counts)) and not run.requests:
                raise InputError("some requests failed. Give those that did not, as requests.")
        sent = failed + (run.requests or 0)
        if failed > _MOST_FAILED * sent:
            text = f"In {place}, {failed:,} of {sent:,} requests failed, so that run is left out."
            notes.append(warning("run_left_out", text))
            continue
        kept.append(run)
        if failed:
            text = f"In {place}, {failed:,} requests failed. Its figures are of the others."
            notes.append(remark("failed_requests", text))
    server = None if kept else ServerSetup(target=runs[-1][1].target)
    return Statistics.of(format, runs=kept, server=server, notes=notes, failed_runs=len(runs) - len(kept))
