"""The rounds that plain speculation would have played on answers that are already written.

A greedy draft's token passes exactly where it equals the answer's, so the target need not run again.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from operator import eq
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from ..methods.base import MAX_GAMMA
from ..support.validated import Record
from .ngram import NgramIndex

GAMMAS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16)

Share = Annotated[float, Field(ge=0, le=1)]
# For each position of an answer: how many tokens a drafter would propose there, and how many of them pass.
Proposals = Sequence[tuple[int, int]]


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
    runs = [0]
    for is_match in reversed(matches):
        runs.append(runs[-1] + 1 if is_match else 0)
    return [(GAMMAS[-1], run) for run in runs[:0:-1]]


def of_look_up(prompt: Sequence[int], answer: Sequence[int], as_in_vllm: bool) -> Proposals:
    """vLLM takes the latest match, and fills a short draft up with the newest token."""
    index, text, found = NgramIndex(latest=as_in_vllm), list(prompt), []
    for position, token in enumerate(answer):
        draft = index.continuation(text, GAMMAS[-1])
        if as_in_vllm:
            draft += text[-1:] * (GAMMAS[-1] - len(draft))
        agreements = map(eq, draft, answer[position : position + len(draft)])
        found.append((len(draft), sum(takewhile(bool, agreements))))
        text.append(token)
    return found


def tally(answers: Iterable[Proposals], gamma: int) -> Tally:
    rounds = tokens = drafted = 0
    tested, accepted = np.zeros(gamma), np.zeros(gamma)
    for answer in answers:
        position = 1
        while (left := len(answer) - position) > 0:
            proposed, run = (min(count, gamma) for count in answer[position])
            # What lies past an answer's end was neither accepted nor rejected.
            tested[: min(run + 1, left)] += 1
            accepted[:run] += 1
            committed = min(run + 1, left)
            rounds, tokens, drafted = rounds + 1, tokens + committed, drafted + proposed
            position += committed
    return Tally(
        gamma=gamma,
        rounds=rounds,
        tokens=tokens,
        draft_tokens=drafted,
        accepted_tokens=int(accepted.sum()),
        tokens_per_round=tokens / rounds,
        alpha=accepted.sum() / tested.sum(),
        position_rates=tuple(np.cumprod(accepted / np.maximum(tested, 1))),
    )
