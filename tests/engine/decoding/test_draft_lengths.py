"""A draft length that follows the batch."""

from itertools import pairwise

import pytest

from specbranch.engine import Engine
from specbranch.engine.runners.base import Runner
from specbranch.sim import InputError
from tests.runner_checks import LENGTHS, RAGGED, TIGHT, assert_nothing_is_held
from tests.tiny_models import PROMPT, build, reference

TABLE = "1:4,2-3:2,4-:0"


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        yield engine


@pytest.mark.parametrize("method", ["auto", "adaedl"])
@pytest.mark.parametrize("batching", [{}, {"max_batch": 4, "max_step_tokens": 7}, TIGHT])
def test_greedy_text_stays_the_targets(engine, method, batching):
    results = engine.generate_many(RAGGED, method, LENGTHS, gamma_by_batch=TABLE, **batching)
    assert [one.token_ids for one in results] == [
        reference(build(), *one) for one in zip(RAGGED, LENGTHS, strict=True)
    ]
    assert_nothing_is_held(engine)


def test_the_length_is_that_of_the_step_befores_batch(engine):
    *_, last = engine.generate_many([PROMPT] * 4, "sps", [4, 12, 12, 60], gamma_by_batch=TABLE)
    trunks = [one.plan.trunk for one in last.run.rounds]
    assert trunks[:5] == [0, 0, 0, 0, 2] and trunks == sorted(trunks) and trunks[-1] == 4


@pytest.mark.parametrize("stock", [False, True])
def test_a_draft_that_rested_proposes_as_if_it_never_had(tiny, stock):
    """Off and on again many times, after rejections that leave stale tokens in its cache."""
    with Engine(**tiny.saved_pair(), workers="threads", stock=stock) as engine:
        prompts, lengths = [PROMPT, *RAGGED * 3], [150, *[3, 9, 5] * 6]
        varied = engine.generate_many(
            prompts, "sps", lengths, gamma_by_batch="1:3,2:0,3-:3", max_batch=3, max_step_tokens=9
        )
        checked = 0
        for prompt, result in zip(prompts, varied, strict=True):
            for one in result.run.rounds[:-1]:
                if one.plan.trunk:
                    text = [*prompt, *result.token_ids[: one.plan.position - 1]]
                    alone = engine.generate(text, "sps", 5, gamma=3)
                    assert alone.run.rounds[0].outcome.accepted == one.outcome.accepted
                    checked += 1
    trunks = [one.plan.trunk for one in varied[0].run.rounds]
    assert checked > 20 and (0, 3) in pairwise(trunks)


def test_a_draft_that_is_off_does_no_work(engine, monkeypatch):
    passes, forward = [], Runner.forward
    monkeypatch.setattr(
        Runner, "forward", lambda runner, *given: passes.append(runner) or forward(runner, *given)
    )
    engine.generate_many([PROMPT] * 2, "sps", 8, gamma_by_batch="1-2:0,3-:4")
    assert len(passes) == 8 and len(set(passes)) == 1


@pytest.mark.parametrize(
    ("options", "cause"), [({"method": "hedged"}, "such as sps"), ({"method": "sps", "gamma": 2}, "longest")]
)
def test_settings_that_contradict_the_table_are_refused(engine, options, cause):
    with pytest.raises(InputError, match=cause):
        engine.generate_many([PROMPT], gamma_by_batch=TABLE, **options)
