"""A run's optional fields, whose names users' own files may use for something else.

A value that cannot have our meaning is left out with a warning, and the rest of its file is read.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...sim.support.errors import InputError
from ...sim.support.notes import Note, warning
from ..options import ConversationOptions, HostCacheOptions, RequestOptions, ServerOptions, declared
from .servers.settings import told_precision
from .statistics import BenchmarkRun
from .table import EMPTY, Table

_PRECISIONS = ("quantization", "kv_dtype")
# A server's cache, like its batch limits, must be right where it is given.
_SHARED = {
    name: one.kind
    for name, one in declared(ServerOptions, RequestOptions, ConversationOptions, HostCacheOptions).items()
    if name != "kv_cache_tokens"
}
_KINDS = _SHARED | {"on_miss": str, "router": str} | dict.fromkeys(("input_tokens", "output_tokens"), float)
_KINDS |= dict.fromkeys(
    ("draft_gpus", "draft_layers", "lanes", "fan_out", "tree_topk", "verified_tokens"), int
)
NAMES = tuple(_KINDS)
_TEXTS = [name for name in NAMES if _KINDS[name] in (str, bool)]
_VERSION = re.compile(r"v?\d[\d.]*", re.IGNORECASE)  # such as vLLM's V1, or the number of an engine
_SHORTEST_MEAN = 32  # tokens. A figure that would leave each request fewer is no total
_ABSENT = (*EMPTY, "nan")
_AGREEMENT = 1.25
_NOT_READ = "column_not_read"

Fields = Mapping[str, Any]


def in_table(table: Table, runs: Sequence[Fields]) -> list[dict[str, Any]]:
    """For each row. `runs` are the rows' other fields, and warnings go to the table's notes."""
    columns = {}
    for name in NAMES:
        try:
            columns[name] = _column(table, name)
        except InputError as error:
            table.notes.append(warning(_NOT_READ, f"The column {name} is not read.").quoting(str(error)))
    rows = [{name: values[row] for name, values in columns.items()} for row in range(len(runs))]
    return usable(rows, runs, table.notes)


def usable(rows: Sequence[Fields], runs: Sequence[Fields], notes: list[Note]) -> list[dict[str, Any]]:
    """The optional fields of `rows` that have our meaning. `runs` are their other fields."""
    kept: list[dict[str, Any]] = [{} for _ in rows]
    found = []
    for name in NAMES:
        given = {at: row[name] for at, row in enumerate(rows) if str(row.get(name)).lower() not in _ABSENT}
        values = {}
        for at, value in given.items():
            try:
                values[at] = _checked(name, value)
            except InputError as error:
                found.append(warning(_NOT_READ, f"{name} is not read.").quoting(f"It {error}."))
                if name not in _TEXTS:  # one number of another kind puts the others in doubt
                    values = {}
                    break
        if name in ("input_tokens", "output_tokens"):
            values = _means(name, values, runs, found)
        for at, value in values.items():
            kept[at][name] = value
    notes += dict.fromkeys(found)
    return kept


def _column(table: Table, name: str) -> Sequence[Any]:
    cells = table.cells(name)
    if name in _TEXTS:
        return cells
    if name != "prefix_hit_rate" or not any(cell.endswith("%") for cell in cells):
        return table.numbers(name, whole=_KINDS[name] is int)
    bare = replace(table, header=[name], rows=[[cell.removesuffix("%").strip()] for cell in cells])
    return [
        number and number / (100 if cell.endswith("%") else 1)
        for cell, number in zip(cells, bare.numbers(name), strict=True)
    ]


def _checked(name: str, value: Any) -> Any:
    if isinstance(value, list | dict) or (isinstance(value, bool) and _KINDS[name] is not bool):
        raise InputError(f"should be one {'name' if name in _TEXTS else 'number'}, but is {value!r:.40}")
    if name == "engine" and _VERSION.fullmatch(str(value)):
        raise InputError(f"should be a server's name, such as vllm, but is {value!r:.40}")
    if name in _PRECISIONS and (told := told_precision(name, value)):
        return told
    try:
        return getattr(BenchmarkRun.checked(**{name: value}), name)
    except InputError as error:
        if name in _PRECISIONS:
            known = "bf16 or fp8" if name == "kv_dtype" else "bf16, fp8, fp4 or int4"
            raise InputError(
                f"should be {known}, but is {value!r:.40}, so the model's config decides"
            ) from None
        raise InputError(str(error).removeprefix(name).lstrip(": ")) from None


def _means(
    name: str, values: dict[int, float], runs: Sequence[Fields], notes: list[Note]
) -> dict[int, float]:
    """Those that may be a request's mean, of the runs that have no total."""
    total, no_mean = f"total_{name}", f"{name} is not read: it should be a request's mean, but"
    requests = {at: count for at in values if (count := _positive(runs[at].get("requests")))}
    totals = {at: tokens for at in values if (tokens := _positive(runs[at].get(total)))}
    if any(not _agree(values[at] * requests[at], totals[at]) for at in requests.keys() & totals.keys()):
        notes.append(warning(_NOT_READ, f"{no_mean} is not {total} ÷ requests."))
        return {}
    each = [values[at] / count for at, count in requests.items() if at not in totals]
    if each and min(each) >= _SHORTEST_MEAN:
        remedy = f"If it is a run's total, name it {total}."
        if _agree(*each) and max(requests.values()) >= 2 * min(requests.values()):
            notes.append(warning(_NOT_READ, f"{no_mean} grows with requests. {remedy}"))
            return {}
        notes.append(warning("read_as_mean", f"{name} is read as a request's mean. {remedy}"))
    return {at: value for at, value in values.items() if at not in totals}


def _agree(*values: float) -> bool:
    return max(values) <= _AGREEMENT * min(values)


def _positive(value: Any) -> float | None:
    try:
        return float(value) if float(value) > 0 else None
    except (TypeError, ValueError, OverflowError):
        return None
