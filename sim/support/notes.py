"""What an answer says beside its figures."""

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, PlainSerializer, TypeAdapter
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
    quotation = ""  # the part of `text` that may repeat what is in a user's file

    def __new__(cls, code: str, severity: Severity, text: str, remedy: Iterable[str] = ()) -> Self:
        remedy = tuple(remedy)
        note = super().__new__(cls, _worded(text, map(flag_of, remedy)))
        note.code, note.severity, note.text, note.remedy = code, severity, text, remedy
        return note

    def worded(self, name: Callable[[str], str]) -> str:
        """With each option of the remedy as `name` calls it."""
        return _worded(self.text, map(name, self.remedy))

    def about(self, file: str) -> Self:
        """With the name of its file in front."""
        return type(self)(self.code, self.severity, f"{file}: {self.text}", self.remedy)

    def quoting(self, quotation: str) -> Self:
        """With a `quotation` after its text, which is left out of whatever is passed on to others."""
        note = type(self)(self.code, self.severity, f"{self.text} {quotation}", self.remedy)
        note.quotation = quotation
        return note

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


_FIELDS = TypeAdapter(tuple[str, Severity, str, tuple[str, ...]])


def _from_fields(given: Any) -> Any:
    return Note(*_FIELDS.validate_python(given)) if isinstance(given, list | tuple) else given


# For files that only specbranch reads, where a note is stored as the list of its fields.
WholeNote = Annotated[Note, BeforeValidator(_from_fields), PlainSerializer(Note.__getnewargs__)]


def warning(code: str, text: str, *remedy: str) -> Note:
    return Note(code, "warning", text, remedy)


def remark(code: str, text: str, *remedy: str) -> Note:
    return Note(code, "remark", text, remedy)


def by_severity(notes: Iterable[Note]) -> tuple[list[Note], list[Note]]:
    """The warnings and the remarks, each of them once."""
    notes = list(dict.fromkeys(notes))
    warnings = [one for one in notes if one.severity == "warning"]
    return warnings, [one for one in notes if one.severity == "remark"]


def with_remedies(notes: Iterable[Note], names: Mapping[str, str | None]) -> list[Note]:
    """Each note once, for a command that has other `names` for some options. None is one that it lacks."""
    return [
        Note(one.code, one.severity, one.text, filter(None, (names.get(name, name) for name in one.remedy)))
        for one in dict.fromkeys(notes)
    ]


def _worded(text: str, options: Iterable[str]) -> str:
    return f"{text} Set {either}." if (either := " or ".join(options)) else text
