"""Checks of users' values: an immutable record that validates itself, and bounds on single numbers."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, Self

from pydantic import VERSION, BaseModel, ConfigDict, ValidationError

from .errors import InputError

# A command uses few of the records. Building each at its first use is safe in threads from this version on.
_DEFERS_BUILD = tuple(map(int, VERSION.split(".")[:2])) >= (2, 14)


class Record(BaseModel):
    """An immutable, validated value."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid", defer_build=_DEFERS_BUILD)

    @classmethod
    def checked(cls, **fields: Any) -> Self:
        """Build from user input, with an `InputError` for a bad value."""
        try:
            return cls(**fields)
        except ValidationError as error:
            raise InputError(explain(error)) from None


def explain(error: ValidationError) -> str:
    """The first problem in one line: the field, the rule and the value."""
    problem = error.errors()[0]
    field = ".".join(str(part) for part in problem["loc"])
    rule = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not field:
        return rule
    if isinstance(problem["input"], dict | list):
        return f"{field}: {rule}"
    return f"{field} {rule}, but is {problem['input']!r:.60}"


def require_whole(name: str, value: int, low: int, high: int) -> None:
    if not isinstance(value, Integral) or not low <= value <= high:
        raise InputError(f"{name} should be a whole number from {low:,} to {high:,}, but is {value!r}")


def require_once(names: Iterable[str], key: Callable[[str], str]) -> None:
    """Refuse two spellings of one name, of which the later would silently win."""
    seen: dict[str, str] = {}
    for name in names:
        if key(name) in seen:
            raise InputError(f"{seen[key(name)]} is given twice, the second time as {name}. Remove one.")
        seen[key(name)] = name


def require_seed(seed: int) -> None:
    require_whole("seed", seed, 0, 2**64 - 1)
