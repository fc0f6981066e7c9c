"""Prompt look-up: what followed the text's last few tokens when they came before."""

from collections.abc import Sequence

SHORTEST_MATCH, LONGEST_MATCH = 2, 4


class NgramIndex:
    """For one text, which may only grow."""

    def __init__(self, shortest: int = SHORTEST_MATCH, longest: int = LONGEST_MATCH) -> None:
        self.lengths = range(longest, shortest - 1, -1)
        self._follows: dict[tuple[int, ...], int] = {}  # where the token after an n-gram's first use is
        self._indexed = 0

    def continuation(self, text: Sequence[int], count: int) -> list[int]:
        """Up to `count` tokens, after the longest match. Without a match there are none."""
        for end in range(self._indexed, len(text)):
            for length in self.lengths:
                if length <= end:
                    self._follows.setdefault(tuple(text[end - length : end]), end)
        self._indexed = len(text)
        for length in self.lengths:
            if (start := self._follows.get(tuple(text[-length:]))) is not None:
                return list(text[start : start + count])
        return []
