"""The rounds that plain speculation would have played on answers that are already written.

A greedy draft's token passes exactly where it equals the answer's, so the target need not run again.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from ..methods.base import MAX_GAMMA
from ..support.validated import Record
from .ngram import continuations

GAMMAS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16)
_LONGEST = GAMMAS[-1]

Share = Annotated[float, Field(ge=0, le=1)]
# A row for each position of an answer: how many tokens a drafter would propose there, and how many pass.
Proposals = np.ndarray


class Exchange(NamedTuple):
    prompt: str | Sequence[Mapping[str, Any]] | Sequence[int]
    answer: str | Sequence[int]
    has_ended: bool = False  # at an end token, which its text does not show
    reasoning: str = ""  # written before the answer
    # As the server counted them, or 0.
    input_tokens: int = 0
    output_tokens: int = 0


class Tally(Record):
    """At one γ. An answer's first token comes from the prefill, and is in no round."""

    gamma: int = Field(ge=1, le=MAX_GAMMA)
    rounds: PositiveInt
    tokens: PositiveInt
    draft_tokens: NonNegativeInt
    accepted_tokens: NonNegativeInt
    tokens_per_round: float = Field(ge=1, le=MAX_GAMMA + 1)
    alpha: Share  # accepted ÷ tested, where a position that nothing was proposed for counts as rejected
    position_rates: tuple[Share, ...] = Field(min_length=1)  # unconditional, in answers that go on for ever


def of_matches(matches: Sequence[bool]) -> Proposals:
    """A draft model's, from whether its likeliest token is the answer's at each position."""
    positions = np.arange(len(matches))
    misses = np.append(np.flatnonzero(np.logical_not(matches)), len(matches))
    runs = np.minimum(misses[np.searchsorted(misses, positions)] - positions, _LONGEST)
    return _proposals(np.full(len(matches), _LONGEST), runs)


def of_look_up(prompt: Sequence[int], answer: Sequence[int], as_in_vllm: bool) -> Proposals:
    """vLLM takes the latest match, and fills a short draft up with the newest token."""
    text = np.array([*prompt, *answer], np.int64)
    ends, starts = np.arange(len(prompt), len(text)), continuations(text, as_in_vllm)[len(prompt) :]
    held = np.minimum(ends - starts, _LONGEST)
    proposed = np.full(len(answer), _LONGEST) if as_in_vllm else held
    runs, passing = np.zeros(len(answer), np.int64), np.flatnonzero((proposed > 0) & (ends > 0))
    for offset in range(_LONGEST):
        passing = passing[(offset < proposed[passing]) & (passing + offset < len(answer))]
        drafted = text[np.minimum(starts[passing] + offset, ends[passing] - 1)]
        passing = passing[drafted == text[ends[passing] + offset]]
        runs[passing] += 1
    return _proposals(proposed, runs)


def _proposals(proposed: np.ndarray, runs: np.ndarray) -> Proposals:
    return np.column_stack((proposed, runs)).astype(np.int16)


def tally(answers: Iterable[Proposals], gamma: int) -> Tally:
    # No round reaches past its answer's end, so the answers are played as one text.
    decoded = [np.asarray(one)[1:] for one in answers if len(one) > 1]
    proposed, runs = np.minimum(np.concatenate(decoded), gamma).T
    committed, ends = runs + 1, np.cumsum(list(map(len, decoded)))
    # What lies past an answer's end was neither accepted nor rejected.
    for left in range(1, gamma + 1):
        last = (ends - left)[np.diff(ends, prepend=0) >= left]
        committed[last] = np.minimum(committed[last], left)
    starts = _starts_a_round(committed)
    proposed, runs, committed = proposed[starts], runs[starts], committed[starts]
    tested, accepted = (
        np.array([np.count_nonzero(counts > position) for position in range(gamma)])
        for counts in (committed, runs)
    )
    return Tally(
        gamma=gamma,
        rounds=len(committed),
        tokens=len(starts),
        draft_tokens=int(proposed.sum()),
        accepted_tokens=int(accepted.sum()),
        tokens_per_round=len(starts) / len(committed),
        alpha=accepted.sum() / tested.sum(),
        position_rates=tuple(np.cumprod(accepted / np.maximum(tested, 1))),
    )


def _starts_a_round(committed: np.ndarray) -> np.ndarray:
    """For each position, given the tokens that a round there would commit."""
    # Only a round of several tokens passes over positions, so only those are followed one by one.
    long = np.flatnonzero(committed > 1)
    ends = long + committed[long]
    following, played, index = np.searchsorted(long, ends).data, [], 0
    while index < len(long):
        played.append(index)
        index = following[index]
    chosen, edges = np.array(played, np.int64), np.zeros(len(committed) + 1, np.int8)
    edges[long[chosen] + 1], edges[ends[chosen]] = 1, -1
    return np.cumsum(edges[:-1], dtype=np.int8) == 0
