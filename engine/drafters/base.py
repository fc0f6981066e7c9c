"""A drafter proposes for a batch of sequences, and is told what they committed."""

from abc import ABC, abstractmethod
from typing import Any

from ..decoding.sequence import Sequence, Turn
from ..workers.draft import Fork
from ..workers.loaded_model import Reading
from ..workers.worker import Call


class Drafter(ABC):
    """Each method gets the turns that need it, and there is at least one. A `Call` may still be running."""

    def roll_back(self, turns: list[Turn]) -> Call[None] | None:
        """Take in what the last round committed."""
        return None

    @abstractmethod
    def draft(self, turns: list[Turn]) -> Call[Any]:
        """Work alone until each turn's `trunk` is known, and is at the start of its sequence's `ahead`.

        A turn may get a `tree` instead.
        """

    def branch(self, turns: list[Turn], chunks: list[tuple[Sequence, Reading]]) -> Call[list[Fork]] | None:
        """Start on the turns' lanes and on chunks of prompts, beside the target's pass."""
        return None

    def post(self, positions: list[tuple[int, int]]) -> None:  # noqa: B027
        """Send the target q at each of these caches' offsets. Looked-up tokens are not among them."""
