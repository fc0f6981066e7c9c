"""`profile` and `validate` end to end, on tiny models."""

import pytest

from specbranch import analysis
from specbranch.analysis import validation
from specbranch.engine import Engine, profiling, timing
from specbranch.sim import InputError, load_pair
from tests.tiny_models import METHODS

FIXED = {"gamma": 3, "k_max": 3, "epsilon": 0.2}


@pytest.fixture(autouse=True)
def few_timings(monkeypatch):
    monkeypatch.setattr(profiling, "full_grid", lambda prompts: timing.Grid((1, 4), (1, 3), 1, True))


def prompt_file(path, count, first=3):
    path.write_text("".join(f"w{first + number} w{60 - number} w7\n" for number in range(count)))
    return path


@pytest.fixture
def options(tiny, tmp_path):
    prompts = prompt_file(tmp_path / "words.txt", 12)
    return tiny.saved_pair() | {"workers": "threads", "prompts": prompts, "max_new_tokens": 16}


def stages(call, **options):
    """The stages that a call went through, and its result."""
    seen = set()
    result = call(**options, progress=lambda stage, done, total: seen.add(stage))
    return seen, result


def test_validate_profiles_predicts_and_measures(options, specbranch_home):
    report = analysis.validate(**options, limit=3, **FIXED)
    assert [result.method for result in report.results] == METHODS
    for result in report.results:
        assert result.identical_to_ar == 3
        assert result.round_count == result.replay_round_count
        assert result.measured.tokens_per_round == result.replay.tokens_per_round
        assert result.measured_interval[0] <= result.measured_speedup <= result.measured_interval[1]
    assert report.results[-1].hrad
    assert (report.results[0].measured_speedup, report.results[1].overlap) == (1, 0)

    # Each prompt's methods lie between two runs of ar, in an order that rotates.
    assert [list(runs)[1] for runs in report.measurement.timed] == METHODS[1:]
    assert {(next(iter(runs)), list(runs)[-1]) for runs in report.measurement.timed} == {("ar", "ar_again")}

    profile = load_pair(report.measurement.pair).profile
    groups = [
        profile.hrad.prompt_digests,
        profile.workloads[0].prompt_digests,
        report.measurement.prompt_digests,
    ]
    assert list(map(len, groups)) == [6, 3, 3]
    assert len(set().union(*groups)) == 12

    assert analysis.load_report(report.path) == analysis.compare(report.measurement)
    assert str(options["prompts"].parent) not in report.measurement.command
    assert list((specbranch_home / "unfinished").iterdir()) == []


def test_ctrl_c_keeps_finished_steps_and_the_same_call_resumes(options, monkeypatch):
    calls = {"record": 0, "measure_costs": 0, "train_hrad": 0, "_time_prompt": 0}

    def count(module, name):
        original = getattr(module, name)

        def counted(*args):
            calls[name] += 1
            return original(*args)

        monkeypatch.setattr(module, name, counted)

    for name in calls:
        count(validation if name == "_time_prompt" else profiling, name)
    for stop in [("Recording traces", 0), ("Timing the methods", 2)]:

        def interrupt(stage, done, total, stop=stop):
            if (stage, done) == stop:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            analysis.validate(**options, limit=3, **FIXED, progress=interrupt)
    report = analysis.validate(**options, limit=3, **FIXED)
    assert calls == {"record": 3, "measure_costs": 1, "train_hrad": 1, "_time_prompt": 3}
    assert report.results[-1].round_count == report.results[-1].replay_round_count


def test_a_profile_is_reused_extended_and_never_replaced(options, tmp_path):
    first = analysis.profile(**options, gamma=3)
    saved = first.path.read_bytes()
    quick = {"limit": 1, "method": "sps", "gamma": 2}
    seen, one = stages(analysis.validate, **options, **quick)
    assert seen.isdisjoint({"Recording traces", "Timing passes"})
    assert first.path.read_bytes() == saved

    other = options | {"prompts": prompt_file(tmp_path / "other.txt", 6, first=20), "temperature": 0.8}
    seen, two = stages(analysis.validate, **other, **quick)
    assert "Training H-RAD" not in seen
    assert [workload.task.name for workload in load_pair(first.path).profile.workloads] == ["words", "other"]
    assert two.results[0].identical_to_ar is None
    assert "greedy decoding, not temperature 0.8" in two.notes[0]

    assert analysis.validate(**options, **quick).path != one.path
    assert analysis.profile(**options, hrad=False, limit=1).path != first.path


def test_a_profile_from_another_set_up_says_so(options):
    name = analysis.profile(**options, gamma=3, limit=4).profile.name
    elsewhere = {"pair": name, "dtype": "float32", "workers": "threads"}
    with Engine(**elsewhere) as engine:
        result = engine.generate("w5", max_new_tokens=4)
    assert (result.settings.gamma, result.settings.hrad) == (3, True)
    assert "target dtype float64, not float32" in result.notes[0]
    seen, report = stages(analysis.validate, **options | elsewhere, limit=1, method="ar")
    assert "Timing passes" in seen
    assert "target dtype float64, not float32" in report.notes[0]


def test_a_short_file_is_all_timed_and_the_profile_uses_the_default_prompts(options, tmp_path):
    short = options | {"prompts": prompt_file(tmp_path / "short.txt", 2)}
    report = analysis.validate(**short, limit=2, profile_limit=2, **FIXED)
    assert len(report.measurement.traces) == 2
    assert "rests on the default prompts" in report.notes[0]
    assert any("no trained H-RAD" in note for note in report.notes)


def test_prompts_that_the_profile_saw_are_never_timed(options, tmp_path):
    seen = options | {"prompts": prompt_file(tmp_path / "seen.txt", 2)}
    analysis.profile(**seen, hrad=False)
    with pytest.raises(InputError, match="used by the pair's profile"):
        analysis.validate(**seen)


def test_damaged_hrad_weights_stop_only_those_who_ask_for_that_pair(options, tiny):
    profiled = analysis.profile(**options, gamma=3, limit=4)
    profiled.path.with_name(profiled.profile.hrad.weights_file).write_bytes(b"damaged")
    with pytest.raises(InputError, match="H-RAD weights are damaged"):
        Engine(pair=profiled.path, workers="threads")
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        assert "was not used" in engine.generate("w5", "ar", 2).notes[0]
