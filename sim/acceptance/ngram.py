"""Prompt look-up: what followed the text's last few tokens when they came before."""

from collections.abc import Sequence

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
