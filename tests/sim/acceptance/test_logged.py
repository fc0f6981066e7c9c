"""Whole answers at once, against playing them token by token."""

from itertools import takewhile
from operator import eq

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specbranch.sim.acceptance.logged import GAMMAS, of_look_up, of_matches, tally
from specbranch.sim.acceptance.ngram import NgramIndex

TOKENS = st.sampled_from([0, 0, 0, 1, 2**31 - 1])


def leading(flags):
    return sum(takewhile(bool, flags))


@given(st.lists(TOKENS, max_size=20), st.lists(TOKENS, max_size=60), st.booleans())
def test_look_up_proposes_what_the_engines_index_does(prompt, answer, as_in_vllm):
    index, expected = NgramIndex(latest=as_in_vllm), []
    for position in range(len(answer)):
        text = prompt + answer[:position]
        draft = index.continuation(text, 16)
        draft += text[-1:] * (16 - len(draft)) if as_in_vllm else []
        expected.append([len(draft), leading(map(eq, draft, answer[position:]))])
    assert of_look_up(prompt, answer, as_in_vllm)[1:].tolist() == expected[1:]


@given(st.lists(st.lists(st.sampled_from([True, True, False]), max_size=40)), st.sampled_from(GAMMAS))
def test_a_tally_counts_the_rounds_of_each_answer(answers, gamma):
    answers, rounds = [*answers, [True] * 20], []
    for matches in answers:
        left = matches[1:]
        while left:
            accepted = leading(left[:gamma])
            rounds.append((accepted, min(accepted + 1, len(left), gamma)))
            left = left[accepted + 1 :]
    accepted, tested = map(sum, zip(*rounds, strict=True))
    found = tally(list(map(of_matches, answers)), gamma)
    assert (found.rounds, found.accepted_tokens) == (len(rounds), accepted)
    assert found.draft_tokens == gamma * len(rounds)
    assert found.tokens == sum(len(one[1:]) for one in answers)
    assert found.alpha == pytest.approx(accepted / tested)
