"""Lookahead decoding (Fu et al., arXiv 2402.02057): the target guesses ahead for itself, with no draft.

Each pass takes one Jacobi step on a window of future positions. The window's columns are n-grams, which go
into a pool, and the same pass verifies the pooled n-grams that start with the newest token.
"""

from collections import defaultdict
from itertools import cycle, islice
from typing import NamedTuple

from ...sim.methods.lookahead import LookaheadShape


class JacobiTree(NamedTuple):
    """One pass as a tree. Row 0 is the newest token, the guesses follow, and then the window."""

    tokens: list[int]
    parents: list[int]  # rows; row 0 has -1
    guess_rows: dict[tuple[int, int], int]  # by parent row and token
    frontier: list[int]  # the rows of the window's last level, whose outputs are the Jacobi step


class JacobiWindow:
    def __init__(self, shape: LookaheadShape, prompt: list[int]) -> None:
        self.shape = shape
        # Any tokens will do as a first guess. The prompt's never enter the pool as n-grams of their own.
        filler = cycle(reversed(prompt))
        # [level][column]: a token `level + column` positions past the newest, which is [0][0].
        self.levels = [list(islice(filler, shape.window)) for _ in range(shape.ngram - 1)]
        # By first token, the n-grams' other tokens, oldest first.
        self.pool: defaultdict[int, dict[tuple[int, ...], None]] = defaultdict(dict)

    def layout(self, newest: int) -> JacobiTree:
        tokens, parents, guess_rows = [newest], [-1], {}

        def add(token: int, parent: int) -> int:
            tokens.append(token)
            parents.append(parent)
            return len(tokens) - 1

        for guess in self.pool[newest]:
            row = 0
            for token in guess:
                if (row, token) not in guess_rows:  # guesses that start alike share their rows
                    guess_rows[row, token] = add(token, row)
                row = guess_rows[row, token]

        self.levels[0][0], rows = newest, [0]
        for token in self.levels[0][1:]:
            rows.append(add(token, rows[-1]))
        for level in self.levels[1:]:
            rows = [add(token, row) for token, row in zip(level, rows, strict=True)]
        return JacobiTree(tokens, parents, guess_rows, rows)

    def step(self, predicted: list[int]) -> None:
        """Take the frontier's likeliest next tokens: pool each column, and move the window on by one."""
        for first, *rest in zip(*self.levels, predicted, strict=True):
            guesses = self.pool[first]
            guesses.pop(tuple(rest), None)
            guesses[tuple(rest)] = None
            if len(guesses) > self.shape.guesses:
                del guesses[next(iter(guesses))]
        self.levels = [*self.levels[1:], list(predicted)]
