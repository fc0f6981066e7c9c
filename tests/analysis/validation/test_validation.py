"""`profile` and `validate` end to end, on tiny models."""

import pytest

from specbranch import analysis
from specbranch.analysis.reports import tables
from specbranch.analysis.validation import timed_runs
from specbranch.engine import Engine
from specbranch.engine.measure import profiling, recording, timing
from specbranch.sim import METHODS, InputError, load_pair
from specbranch.sim.acceptance.statistics import trace_alpha
from tests.tiny_models import build, perturbed, word_tokenizer

FIXED = {"gamma": 3, "k_max": 3, "epsilon": 0.2}


@pytest.fixture(autouse=True)
def few_timings(monkeypatch):
    monkeypatch.setattr(profiling, "full_grid", lambda *size: timing.TimingGrid((1, 4), (1, 3), 1, True))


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
    assert [result.method for result in report.results] == list(METHODS)
    for result in report.results:
        assert result.identical_to_ar == 3
        if result.method not in ("hedged", "tree"):  # which depend on what the draft shows past a rejection
            assert result.round_count == result.replay_round_count
            assert result.measured.tokens_per_round == result.replay.tokens_per_round
        assert result.measured_interval[0] <= result.measured_speedup <= result.measured_interval[1]
    assert [result.method for result in report.results if result.hrad] == ["specbranch"]
    assert [result.method for result in report.results if result.theory_speedup is None] == [
        "adaedl",
        "lookahead",
        "hedged",
        "tree",
    ]
    assert (report.results[0].measured_speedup, report.results[1].overlap) == (1, 0)

    assert [next(iter(runs)) for runs in report.measurement.timed] == list(METHODS[:3])  # the order rotates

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
    calls = {"_trace": 0, "measure_costs": 0, "train_hrad": 0, "_time_prompt": 0}

    def count(module, name):
        original = getattr(module, name)

        def counted(*args):
            calls[name] += 1
            return original(*args)

        monkeypatch.setattr(module, name, counted)

    for name in calls:
        count({"_time_prompt": timed_runs, "_trace": recording}.get(name, profiling), name)
    for stop in [("Recording traces", 0), ("Timing the methods", 2)]:

        def interrupt(stage, done, total, stop=stop):
            if (stage, done) == stop:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            analysis.validate(**options, limit=3, **FIXED, progress=interrupt)
    report = analysis.validate(**options, limit=3, **FIXED)
    recorded = len(load_pair(report.measurement.pair).profile.seen_prompts) + 3
    assert calls == {"_trace": recorded, "measure_costs": 1, "train_hrad": 1, "_time_prompt": 3}
    assert report.results[-2].round_count == report.results[-2].replay_round_count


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


def test_kept_answers_serve_another_draft_without_the_target(options, tiny, tmp_path, monkeypatch):
    options |= {"limit": 4, "gamma": 3}
    analysis.profile(**options, recordings=tmp_path / "kept")
    options["draft"] = tiny.save(perturbed(build(), noise=0.1), word_tokenizer())
    fresh = analysis.profile(**options).profile
    monkeypatch.setattr(recording._RecordingBatch, "step", None)
    recalled = analysis.profile(**options, recordings=tmp_path / "kept").profile

    def unsignalled(profile):  # H-RAD's thresholds follow the timed costs
        return [trace.with_signal(None) for trace in profile.workloads[0].traces]

    assert unsignalled(recalled) == unsignalled(fresh)
    assert 0 < trace_alpha(unsignalled(fresh)) < 1


def test_a_damaged_recording_is_made_again(options, tmp_path):
    options |= {"limit": 2, "hrad": False, "recordings": tmp_path / "kept"}
    whole = analysis.profile(**options).profile
    for kind in ("answer", "trace", "passes"):
        next((tmp_path / "kept").glob(f"{kind}-*")).write_bytes(b"damaged")
    assert analysis.profile(**options).profile.workloads == whole.workloads


def test_extend_adds_traces_and_nothing_else(options, tmp_path):
    with pytest.raises(InputError, match="Give --pair"):
        analysis.profile(**options, extend=True)
    first = analysis.profile(**options, gamma=3, limit=4, context=100).profile
    assert first.costs.target.contexts[-1] == 100
    options["prompts"] = prompt_file(tmp_path / "other.txt", 4, first=20)
    extended = analysis.profile(**options, pair=first.name, extend=True).profile
    assert extended == first.model_copy(update={"workloads": extended.workloads})
    assert [workload.task.name for workload in extended.workloads] == ["words", "other"]
    assert all(trace.signal for trace in extended.workloads[1].traces)


def test_neighbours_are_timed_and_a_sampled_replay_has_the_engines_rounds(options):
    quick = {"limit": 2, "profile_limit": 1, "method": "sps", "gamma": 3, "temperature": 1.0}
    report = analysis.validate(**options, **quick, neighbours=True)
    assert [one.gamma for one in report.results + report.neighbours] == [3, 2, 4]
    assert [row["method"] for row in next(iter(tables.comparison_tables(report).values()))] == [
        "plain speculation" + one for one in ("", " γ=2", " γ=4")
    ]
    for result in report.results + report.neighbours:
        assert result.round_count == result.replay_round_count


def test_a_prompt_that_nearly_fills_the_context_is_timed(options, tmp_path):
    (tmp_path / "long.txt").write_text("w5 " * 250)
    options["prompts"] = tmp_path / "long.txt"
    report = analysis.validate(**options, profile_limit=1, method="sps,pearl", gamma=2)
    assert [result.identical_to_ar for result in report.results] == [1, 1]


def test_lookahead_is_recorded_again_for_another_shape_alone(options):
    name = analysis.profile(**options, hrad=False, limit=2).profile.name
    for window, records in ((None, False), (5, True), (None, False)):
        seen, report = stages(analysis.validate, **options, limit=1, method="lookahead", window=window)
        assert ("Recording lookahead" in seen) == records
    assert report.results[0].window == analysis.predict(pair=name, method="lookahead").results[0].window == 5
    assert "assumes" in analysis.predict(pair=name, method="lookahead", window=4).notes[-1]


def test_a_profile_of_random_weights_never_stands_in_for_a_real_one(options, tiny):
    timed = analysis.profile(**tiny.saved_pair(), workers="threads", random_weights=True, context=16).profile
    with Engine(**tiny.saved_pair(), workers="threads") as engine:
        assert engine.pair is None
    report = analysis.validate(**options, pair=timed.name, limit=1, profile_limit=2, method="sps", gamma=2)
    assert "profiled anew" in report.notes[0]


def test_a_profile_from_another_set_up_says_so(options):
    name = analysis.profile(**options, gamma=3, limit=4).profile.name
    elsewhere = {"pair": name, "dtype": "float32", "workers": "threads"}
    with Engine(**elsewhere) as engine:
        result = engine.generate("w5", max_new_tokens=4)
    assert result.settings.hrad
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


def test_the_same_command_twice_at_once_saves_two_profiles(options):
    options |= {"limit": 2, "hrad": False}
    others = []

    def run_another(stage, done, total):
        if (stage, done) == ("Recording traces", total) and not others:
            others.append(analysis.profile(**options))

    first = analysis.profile(**options, progress=run_another)
    assert first.path != others[0].path
    assert load_pair(first.path).profile.workloads == load_pair(others[0].path).profile.workloads


def test_extending_a_task_adds_other_prompts_to_its_traces(options):
    first = analysis.profile(**options, limit=2, hrad=False).profile
    (before,), (after,) = (
        first.workloads,
        analysis.profile(**options, limit=3, pair=first.name, extend=True).profile.workloads,
    )
    assert after.traces[:2] == before.traces and after.prompt_digests[:2] == before.prompt_digests
    assert len(set(after.prompt_digests)) == len(after.traces) == 5
