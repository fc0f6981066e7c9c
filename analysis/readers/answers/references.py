"""A data set's right answer must not be replayed in place of a model's text that has an unknown name."""

import re
from collections.abc import Mapping
from typing import Any

from ....sim.support.errors import InputError
from ..prompt_fields import FIELDS, REQUEST_FIELDS, filled
from ..saved_values import saved_value
from .messages import MESSAGE_FIELDS

# Data sets have the right answer under this name, beside the one that a model wrote.
REFERENCE = "answer"

_WRITTEN = r"resps?|responses?|generat(?:ed|ions?)|pred(?:s|icted|ictions?)?|outputs?|completions?|reply"
_NAMED_AS_WRITTEN = re.compile(rf"(?:\w+_)?(?:{_WRITTEN}|answer)(?:_text|_?\d+)?")
_LABEL_OR_REFERENCE = re.compile(
    r"(?:\w+_)?(?:id|at|time|timestamp|date|created|model|name|category|categories|subcategory|subject|topic"
    r"|type|task|tags?|title|source|url|agent|error|aliases)"
    r"|(?:reference|ref|gold|correct|expected|ground_truth|target)s?(?:_\w+)?"
)
_INPUT = re.compile(
    r"(?:retrieved_)?(?:context|passage|article|document|choice|option|tool|function|instruction)s?"
    r"|history|system(?:_\w+)?"
)
_NOT_TEXT = re.compile(r"[\d\s.,:/+TZ-]*|[Tt]rue|[Ff]alse")  # numbers, times and flags, as a table has them
_SENTENCE = re.compile(r"(?:\S+\s+){3}\S|[^\x00-\u2e7f]{10}")  # four words, or a script without spaces


def require_no_rival(given: Mapping[str, Any], request: Mapping[str, Any]) -> None:
    """`given` has the record's known answer fields, and `request` the others."""
    if list(given) not in ([REFERENCE], ["output"]):  # the second is Alpaca's name for a reference
        return
    [(name, answer)] = given.items()
    read = {*FIELDS, *REQUEST_FIELDS, *MESSAGE_FIELDS}
    if any(one in request for one in FIELDS if one != "text"):
        read.remove("text")
    rivals = [
        other
        for other, value in request.items()
        if other not in read
        # Logs call a model's text `output` too, so there only a rival's name raises doubt.
        and (name == REFERENCE or _NAMED_AS_WRITTEN.fullmatch(other))
        and _may_be_written(other, value, str(answer).strip())
    ]
    if rivals:
        raise InputError(
            f"which did the model write, {' or '.join([name, *rivals])}? Rename that field to "
            f"response, throughout the file. A reference may stay beside it, under the name {REFERENCE}."
        )


def _may_be_written(name: str, value: Any, answer: str) -> bool:
    if _LABEL_OR_REFERENCE.fullmatch(name) or _INPUT.fullmatch(name):
        return False
    if isinstance(value, str) and value.strip() == answer:
        return False
    value = saved_value(value)
    if isinstance(value, list):
        return any(_may_be_written(name, one, answer) for one in value)
    is_named = bool(_NAMED_AS_WRITTEN.fullmatch(name))
    if isinstance(value, dict):
        inner = filled({str(key): one for key, one in value.items()})
        return is_named or any(
            _may_be_written(key, one, answer)
            for key, one in inner.items()
            if key == "text" or key not in FIELDS
        )
    if not isinstance(value, str) or _NOT_TEXT.fullmatch(value):
        return False
    return is_named or bool(_SENTENCE.match(value.strip()))
