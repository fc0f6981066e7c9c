"""The prompts of conversations, each of which repeats the one before it and adds to it."""

from typing import NamedTuple

import numpy as np

from .admission import NOBODY

_PAUSE_SHAPE = 2.0  # of the gamma distribution of the time between two turns. Assumed


class Turns(NamedTuple):
    """Requests in their order."""

    conversation: np.ndarray  # numbered from 0 on
    turn: np.ndarray  # from 1 on


def interleaved(requests: int, turns: int, between: float, rng: np.random.Generator) -> Turns:
    """On average, `between` others come between two turns. Some conversations are under way at the start."""
    # Time is counted in requests. Those that begin before `lead` are over by the start, nearly all.
    lead = 2 * turns * between
    count = int((lead + 2 * requests) / turns) + turns
    times = rng.gamma(_PAUSE_SHAPE, between / _PAUSE_SHAPE, (count, turns))
    times[:, 0] = turns * (np.arange(count) + rng.random(count)) - lead
    times = times.cumsum(axis=1).ravel()
    later = np.flatnonzero(times >= 0)
    conversation, turn = np.divmod(later[np.argsort(times[later])[:requests]], turns)
    return Turns(np.unique(conversation, return_inverse=True)[1], turn + 1)


def blocks_of(
    order: Turns, turn_tokens: np.ndarray, turns: int, shared: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As in `Traffic`: the last blocks, the parents and the ends. Block 0 is the prefix that all share.

    Each turn is a block of its conversation's `turn_tokens`.
    """
    numbers = 1 + np.arange(len(turn_tokens) * turns).reshape(-1, turns)
    parents = numbers - 1
    parents[:, 0] = 0 if shared else NOBODY
    ends = shared + np.ceil(np.outer(np.maximum(turn_tokens, 1), np.arange(1, turns + 1))).astype(np.int64)
    return numbers[order.conversation, order.turn - 1], np.append(NOBODY, parents), np.append(shared, ends)
