"""Request traces: Azure, BurstGPT, Mooncake and Vidur."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, SkipValidation

from ...sim.serving.traffic import MAX_REQUEST_TOKENS, Traffic
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, remark
from ...sim.support.numbers import rounded
from ...sim.support.validated import Record
from .block_hashes import block_tree, hashes_in, prefix_shares
from .table import Table
from .times import seconds_of_dates, seconds_of_numbers


class _TraceFormat(NamedTuple):
    columns: tuple[str, str, str]  # the time, input tokens and output tokens
    seconds: float | None  # in one unit of its time; None for dates


_FORMATS = {
    "Azure trace": _TraceFormat(("timestamp", "contexttokens", "generatedtokens"), None),
    "BurstGPT trace": _TraceFormat(("timestamp", "request_tokens", "response_tokens"), 1.0),
    "Mooncake trace": _TraceFormat(("timestamp", "input_length", "output_length"), 0.001),
    "Vidur trace": _TraceFormat(("arrived_at", "num_prefill_tokens", "num_decode_tokens"), 1.0),
}
FEWEST_FOR_PAUSES = 30  # requests. Fewer have long gaps by chance
# Among this share of the requests at either end, a pause is closed if it is longer than both of these:
_END_SHARE = 0.01
_LONG_PAUSE_SHARE, _LONG_PAUSE_GAPS = 0.05, 20  # a share of the others' time, and so many of their mean gaps


class RequestTrace(Record):
    kind: Literal["trace"] = "trace"
    format: str
    requests: int
    duration_s: float  # from the first arrival to the last
    mean_input_tokens: float
    mean_output_tokens: float
    failed_requests: int  # with no input or no output, which the other figures leave out
    prefix_hit_rate: float | None = None  # of the prompts' tokens, where the trace has block hashes
    notes: list[Note]
    traffic: SkipValidation[Any] = Field(exclude=True, repr=False)  # a `Traffic`


def trace_format(names: Collection[str]) -> str | None:
    squeezed = {name.replace("_", "") for name in names}
    fits = (name for name, one in _FORMATS.items() if {c.replace("_", "") for c in one.columns} <= squeezed)
    return next(fits, None)


def trace_of(table: Table) -> RequestTrace:
    name = trace_format(table.names)
    assert name is not None
    spelled = {column.replace("_", ""): column for column in table.names}
    time, *lengths = (spelled[column.replace("_", "")] for column in _FORMATS[name].columns)
    unit = _FORMATS[name].seconds
    inputs, outputs = (table.filled_numbers(column, whole=True) for column in lengths)
    times = seconds_of_dates(table, time) if unit is None else seconds_of_numbers(table, time, unit)
    for row in np.flatnonzero(np.maximum(inputs, outputs) > MAX_REQUEST_TOKENS)[:1]:
        raise InputError(f"{table.place(row)}: a request may have at most {MAX_REQUEST_TOKENS:,} tokens.")
    served = np.flatnonzero((inputs > 0) & (outputs > 0))
    if not len(served):
        raise InputError(f"{table.path} has no request with both input and output tokens.")
    # Lengths and then hashes break ties, so that the order of the rows never matters.
    if hashes := hashes_in(table, inputs):
        served = np.array(sorted(served, key=hashes.__getitem__))
    served = served[np.lexsort((outputs[served], inputs[served], times[served]))]
    arrivals = np.round(_without_stray_pauses(table, served, times[served]), 7)
    traffic = Traffic(arrivals, inputs[served].astype(np.int64), outputs[served].astype(np.int64))
    hit_rate = None
    if hashes:
        hashes = [hashes[row] for row in served]
        shares = prefix_shares(arrivals, inputs[served], outputs[served], hashes)
        traffic = replace(traffic, prefix_shares=shares, **block_tree(traffic.input_tokens, hashes))
        hit_rate = float(np.average(shares[:, 0], weights=traffic.input_tokens))
    if failed := len(times) - len(served):
        text = f"{failed:,} requests have 0 input or output tokens, and are left out as failed."
        table.notes.append(remark("failed_requests", text))
    return RequestTrace(
        format=name,
        requests=len(traffic),
        duration_s=arrivals[-1],
        mean_input_tokens=traffic.input_tokens.mean(),
        mean_output_tokens=traffic.output_tokens.mean(),
        failed_requests=failed,
        prefix_hit_rate=hit_rate,
        notes=table.notes,
        traffic=traffic,
    )


def _without_stray_pauses(table: Table, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Seconds after the first. One test request long before the rest would lower the whole trace's rate."""
    ends, gaps = max(1, int(_END_SHARE * len(times))), np.diff(times)
    inner = gaps[ends:-ends]
    if len(times) < FEWEST_FOR_PAUSES or not inner.any():
        return times - times[0]
    is_long = gaps > max(_LONG_PAUSE_SHARE * inner.sum(), _LONG_PAUSE_GAPS * inner.mean())
    is_long[ends:-ends] = False
    for at in np.flatnonzero(is_long)[:1]:
        line = table.lines[rows[at if at < ends else at + 1]]
        text = f"The request in line {line} lies {rounded(gaps[at])} s apart from the rest."
        why = "Such pauses at a trace's ends are closed, or they would lower its rate."
        table.notes.append(remark("pause_closed", f"{text} {why}"))
    return times - times[0] - np.append(0, np.cumsum(is_long * (gaps - inner.mean())))
