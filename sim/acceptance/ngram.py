"""Prompt look-up: what followed the text's last few tokens when they came before."""

from collections.abc import Sequence

import numpy as np

SHORTEST_MATCH, LONGEST_MATCH = 2, 4


class NgramIndex:
    """For one text, which may only grow."""

    def __init__(
        self, shortest: int = SHORTEST_MATCH, longest: int = LONGEST_MATCH, latest: bool = False
    ) -> None:
        self.latest = latest
        self.lengths = range(longest, shortest - 1, -1)
        # Where the token after an n-gram's first or latest use is.
        self._follows: dict[tuple[int, ...], int] = {}
        self._indexed = 0

    def continuation(self, text: Sequence[int], count: int) -> list[int]:
        """Up to `count` tokens, after the longest match. Without a match there are none."""
        for end in range(self._indexed, len(text)):
            for length in self.lengths:
                ngram = tuple(text[end - length : end])
                if length <= end and (self.latest or ngram not in self._follows):
                    self._follows[ngram] = end
        self._indexed = len(text)
        for length in self.lengths:
            if (start := self._follows.get(tuple(text[-length:]))) is not None:
                return list(text[start : start + count])
        return []


def continuations(text: np.ndarray, latest: bool) -> np.ndarray:
    """`NgramIndex`'s answers for a text that is already whole, all at once.

    For each position: where the continuation of the text before it starts, or that position without a match.
    """
    starts, codes = np.arange(len(text)), np.zeros(len(text), np.int64)
    for length in range(1, LONGEST_MATCH + 1):
        # Two n-grams are equal if their oldest tokens are, and the shorter n-grams after those.
        ends = np.arange(length, len(text))
        keys = codes[ends] << 32 | text[ends - length]
        order = np.argsort(keys, kind="stable")
        ends, is_new = ends[order], np.diff(keys[order], prepend=-1) != 0
        codes[ends] = groups = np.cumsum(is_new) - 1
        if length >= SHORTEST_MATCH:
            earlier = np.roll(ends, 1) if latest else ends[is_new][groups]
            starts[ends[~is_new]] = earlier[~is_new]
    return starts
