"""What an answer says beside its figures."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

from pydantic_core import CoreSchema, core_schema

# A warning says that the answer may be wrong or incomplete. A remark says how it was reached.
Severity = Literal["warning", "remark"]
_FLAGS = {"imports": "--import"}


def flag_of(option: str) -> str:
    return _FLAGS.get(option, f"--{option.replace('_', '-')}")


class Note(str):
    """Code tells notes apart by `code`, and never by their words.

    `remedy` has the options that would settle it, as keywords, so `text` names no flag. As a string, in JSON
    and in the terminal, it is the text with the remedy's flags.
    """

    code: str
    severity: Severity
    text: str
    remedy: tuple[str, ...]

    def __new__(cls, code: str, severity: Severity, text: str, remedy: Iterable[str] = ()) -> Self:
        remedy = tuple(remedy)
        note = super().__new__(cls, _worded(text, map(flag_of, remedy)))
        note.code, note.severity, note.text, note.remedy = code, severity, text, remedy
        return note

    def worded(self, name: Callable[[str], str]) -> str:
        """With each option of the remedy as `name` calls it."""
        return _worded(self.text, map(name, self.remedy))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.code, self.severity, self.text, self.remedy

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        """A stored file has only the string."""

        def validated(given: Any, as_text: Callable[[Any], str]) -> Note:
            return given if isinstance(given, Note) else remark("stored", as_text(given))

        return core_schema.no_info_wrap_validator_function(
            validated,
            core_schema.str_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(str, when_used="json"),
        )


def warning(code: str, text: str, *remedy: str) -> Note:
    return Note(code, "warning", text, remedy)


def remark(code: str, text: str, *remedy: str) -> Note:
    return Note(code, "remark", text, remedy)


def _worded(text: str, options: Iterable[str]) -> str:
    return f"{text} Set {either}." if (either := " or ".join(options)) else text
