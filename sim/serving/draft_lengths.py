"""A draft length for each range of batch sizes, as vLLM's `num_speculative_tokens_per_batch_size` has it.

As in vLLM, the batch that counts is that of the step before, with the requests that only read their prompts.
"""

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, RootModel, ValidationError, model_validator

from ..methods.base import MAX_GAMMA, Method
from ..support.errors import InputError
from ..support.validated import explain

_RANGE = re.compile(r"(\d{1,9})(?:-(\d{0,9}))?:(\d{1,9})")
_NO_END = 2**31

Row = tuple[PositiveInt, PositiveInt, Annotated[int, Field(ge=0, le=MAX_GAMMA)]]


class DraftLengths(RootModel[tuple[Row, ...]], frozen=True):
    """Rows of the first batch size, the last and γ, which is 0 for off. A row holds up to the next one."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if given.lstrip().startswith("["):
            return [re.findall(r"[^\s,]+", row) for row in re.findall(r"[\[(]([^][()]*)[])]", given)]
        rows = [_RANGE.fullmatch(part) for part in re.split(r"[,;\s]+", given.strip())]
        if not all(rows):
            raise ValueError("should be ranges of batch sizes with their γ, such as 1-4:5,5-16:2,17-:0")
        return [(row[1], row[1] if row[2] is None else row[2] or _NO_END, row[3]) for row in rows if row]

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        rows = self.root
        if not rows or rows[0][0] != 1:
            raise ValueError("should start at a batch of 1")
        if any(first > last for first, last, _ in rows) or any(b[0] <= a[1] for a, b in pairwise(rows)):
            raise ValueError("should have rising ranges that do not overlap")
        if not self.longest:
            raise ValueError("should have a γ above 0. For no speculation, use the method ar")
        return self

    @classmethod
    def checked(cls, given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise InputError(f"gamma_by_batch {explain(error)}.") from None

    @classmethod
    def of(cls, gammas: Mapping[int, int], max_batch: int) -> Self:
        """Each γ holds from its batch size up to the next that is listed."""
        starts = [next(same) for _, same in groupby(sorted(gammas), gammas.__getitem__)]
        ends = [*(first - 1 for first in starts[1:]), max_batch]
        return cls(tuple((first, last, gammas[first]) for first, last in zip(starts, ends, strict=True)))

    @property
    def longest(self) -> int:
        return max(gamma for _, _, gamma in self.root)

    def at(self, batch: float) -> int:
        return self.root[max(0, bisect_right(self.root, batch, key=lambda row: row[0]) - 1)][2]

    def require_suited(self, method: type[Method] | Method, gamma: int | None) -> None:
        if method.has_lanes or method.grows_tree or not method.uses_draft:
            raise InputError(
                f"gamma_by_batch is for a method that drafts a chain and then verifies it, "
                f"such as sps, and not for {method.name}."
            )
        if gamma not in (None, self.longest):
            raise InputError(f"gamma should be the longest of gamma_by_batch, {self.longest}. Leave it out.")

    def describe(self) -> str:
        """Such as "draft length 5 up to 4 requests, 2 up to 16, then off"."""
        *early, (_, _, last) = self.root
        parts = [
            f"{gamma or 'off'} up to {after[0] - 1:,}"
            for (_, _, gamma), after in zip(early, self.root[1:], strict=True)
        ]
        if not parts:
            return f"draft length {last}"
        parts[0] += " requests" if self.root[1][0] > 2 else " request"
        return f"draft length {', '.join(parts)}, then {last or 'off'}"

    def __str__(self) -> str:
        *early, (start, _, last) = self.root
        return ",".join([*(f"{first}-{end}:{gamma}" for first, end, gamma in early), f"{start}-:{last}"])


LengthsLike = DraftLengths | str | Sequence[Sequence[int]] | None
