"""What a reader took from a file, which stands for that file in a scenario.

A log or a report may also hold prompts, answers and keys. An extract is made from the reader's record and
never from the file's text, so it has none of them.
"""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from ...sim.serving.traffic import Traffic
from ...sim.support.errors import InputError
from ...sim.support.files import Stored, parse_stored
from ...sim.support.notes import Note, WholeNote
from .answers.summary import AnswerAcceptance
from .request_logs import RequestTrace
from .statistics import Statistics

KIND = "extract"
Extracted = Statistics | RequestTrace | AnswerAcceptance
# Of a URL in JSON text: the user and password before its host, and its query, which may be a signature.
_IN_URL = r'(?:[^\s"\\]|\\u)'
_CREDENTIALS = re.compile(rf"(://)(?:(?:(?!/){_IN_URL})*@)?((?:(?![?#]){_IN_URL})*){_IN_URL}*")
_UNQUOTED = "The scenario does not keep its value."


class Extract(Stored):
    kind: Literal["extract"] = "extract"
    lacks_gamma: bool  # whether the file needed to be told its γ
    gamma: int | None  # that it was told
    record: Annotated[Extracted, Field(discriminator="kind")]
    notes: list[WholeNote] = Field(default_factory=list)  # the record's, which would store only their words

    @field_validator("record")
    @classmethod
    def _with_arrays(cls, record: Extracted) -> Extracted:
        if isinstance(record, RequestTrace) and not isinstance(record.traffic, Traffic):
            return record.model_copy(update={"traffic": _traffic_of(record.traffic)})
        return record


def extract_text(record: Extracted, gamma: int | None, lacks_gamma: bool) -> str:
    """`record` was read with `gamma`."""
    bare, notes = record.model_copy(update={"notes": []}), list(map(_unquoted, record.notes))
    extract = Extract(lacks_gamma=lacks_gamma, gamma=gamma, record=bare, notes=notes).model_dump()
    extract["record"] = bare.model_dump(exclude_unset=True) | {"kind": record.kind}
    if isinstance(record, RequestTrace):
        extract["record"]["traffic"] = asdict(record.traffic)
    return _CREDENTIALS.sub(r"\1\2", json.dumps(extract, default=np.ndarray.tolist, separators=(",", ":")))


def is_extract(text: str) -> bool:
    return bool(re.match(rf'\{{"format_version":\d+,"kind":"{KIND}"', text))


def read_extract(stored: Any, path: Path, gamma: int | None) -> Extracted:
    extract = parse_stored(Extract, stored, path, "scenario's extract of a file")
    if extract.lacks_gamma and gamma not in (None, extract.gamma):
        told = f"a draft length of {extract.gamma}" if extract.gamma else "no draft length"
        raise InputError(
            f"The scenario keeps only the figures of {path.name}, which were read with {told}. "
            f"To read it with {gamma}, give the original file in its place."
        )
    return extract.record.model_copy(update={"notes": extract.record.notes + extract.notes})


def _unquoted(note: Note) -> Note:
    text = note.text.replace(note.quotation, _UNQUOTED) if note.quotation else note.text
    return Note(note.code, note.severity, text, note.remedy)


def _traffic_of(stored: Any) -> Traffic:
    try:
        arrays: dict[str, Any] = {
            name: np.array(one) for name, one in stored.items() if isinstance(one, list)
        }
        traffic = Traffic(**stored | arrays)
        if traffic.input_tokens.dtype == traffic.output_tokens.dtype == traffic.prefix_tokens.dtype:
            return traffic
    except (AttributeError, TypeError) as error:
        raise ValueError("its requests cannot be read") from error
    raise ValueError("its requests should have whole numbers of tokens")
