"""Methods that take turns on one prompt do just what each does alone."""

import gc
import os
import time
from pathlib import Path

import pytest

from specbranch.engine import Engine
from specbranch.engine.decoding.batch import Batch
from specbranch.engine.decoding.sequence import Request, Sequence
from specbranch.engine.measure import turns
from specbranch.sim import Sampling, Settings
from tests.runner_checks import check_turns
from tests.tiny_models import PROMPT, build, perturbed


@pytest.mark.parametrize(
    ("dtype", "backend", "prompt", "sampling"),
    [
        ("float64", "stock", PROMPT[:1], Sampling()),
        ("float64", "stock", PROMPT, Sampling(temperature=1)),
        ("float64", "lean", PROMPT, Sampling(temperature=1)),
        ("bfloat16", "tuned", PROMPT * 5, Sampling()),  # the answer crosses a panel of keys
    ],
)
def test_turns_change_no_token_and_no_round(tiny, monkeypatch, dtype, backend, prompt, sampling):
    target = build()
    with tiny.engine(target, perturbed(target), dtype=dtype, stock=backend == "stock") as engine:
        assert engine.models.target_info.backend.startswith(backend)
        check_turns(engine, monkeypatch, prompt, sampling)


def test_a_clock_stands_still_between_turns_and_the_last_goes_first(tiny, monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 0)
    clock, skipped, order = time.perf_counter, [0], []
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + skipped[0])
    with tiny.engine(build(), build()) as engine:
        decoding = Sequence(
            engine.models, Request(PROMPT, 8, Sampling(), 0), Settings(method="ar").schedule, ()
        )

        def days():
            for share in (0.3, 0.6, 1.0):
                skipped[0] += 86_400
                order.append(len(decoding.tokens))
                yield share

        turns.share_prompt(engine.models, [decoding])
        batch = Batch.of(decoding)
        ar = turns.contender_of(batch, turns.lone_steps(batch, 8), False)
        turns.take_turns(engine.models, {"ar": ar, "slow": turns.Contender(days(), [])})
    assert order == [2, 3, 5]
    assert decoding.run.duration < 86_400


def test_a_race_streams_each_method_and_gives_what_each_would_alone(tiny, monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", 0)
    shown = []
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        found = engine.race("w5 w9", ["ar", "hedged"], 24, on_text=lambda *update: shown.append(update))
        alone = engine.generate("w5 w9", "ar", 24)
    order = [method for method, *_ in shown]
    assert [one.token_ids for one in found.values()] == [alone.token_ids] * 2
    assert {method: text for method, text, *_ in shown} == dict.fromkeys(found, alone.text)
    assert order != sorted(order)


def collector_is_on(model):
    return gc.isenabled()


def grow(model):
    model.runner.store.hold(4096)


@pytest.mark.slow
def test_worker_processes_hold_their_collectors_off_too_and_report_their_stalls(tiny, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=os.pathsep)
    with tiny.engine(build(), build(), workers="processes") as engine:
        models = engine.models
        with models.undisturbed() as stalls:
            assert [call.value for call in models.call_both(collector_is_on)] == [False, False]
            models.call_both(grow)
        assert [call.value for call in models.call_both(collector_is_on)] == [True, True]
    assert stalls == {"cache_growths": 2}
