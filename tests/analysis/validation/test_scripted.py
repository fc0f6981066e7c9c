"""`validate --random-weights`: real passes, and acceptance by script."""

import json
from collections import Counter

import pytest

from specbranch import analysis
from specbranch.analysis.reports import figures, marks, tables
from specbranch.analysis.reports.accuracy import error_table
from specbranch.analysis.reports.stored import shipped_reports
from specbranch.analysis.validation import scripted, timed_runs
from specbranch.analysis.validation.measurement import SCRIPTED
from specbranch.app import cli
from specbranch.engine.decoding.batch import Batch
from specbranch.engine.loading.sources import ModelSource
from specbranch.engine.measure import profiling, timing
from specbranch.engine.runners.base import Runner
from specbranch.sim import InputError, Sampling, load_pair
from specbranch.sim.acceptance.statistics import trace_alpha
from tests.tiny_models import SETTINGS, WITH_DRAFT, build

pytestmark = pytest.mark.slow

SMALL = {"limit": 2, "profile_limit": 4, "prompt_tokens": 9, "max_new_tokens": 31}


@pytest.fixture(autouse=True)
def few_timings(monkeypatch):
    monkeypatch.setattr(profiling, "full_grid", lambda *size: timing.TimingGrid((1, 4), (1, 3), 1, True))


@pytest.fixture
def options(tmp_path):
    """Two configs, with no weights and no tokenizer. Every token would end a real answer."""
    build(eos_token_id=list(range(64))).config.to_json_file(tmp_path / "large.json")
    build("qwen3", vocab_size=60, head_dim=8).config.save_pretrained(tmp_path / "small")
    models = {"target": tmp_path / "large.json", "draft": tmp_path / "small", "workers": "threads"}
    return models | SMALL | {"random_weights": True, "alpha": 0.7}


@pytest.mark.parametrize("temperature", [0, 1])
def test_every_method_plays_the_scripts_rounds(options, temperature):
    report = analysis.validate(**options, **SETTINGS, temperature=temperature)
    measurement = report.measurement
    assert [result.method for result in report.results] == ["ar", *WITH_DRAFT[:6]]
    assert trace_alpha(measurement.traces) == 0.7
    assert measurement.traces[0] not in measurement.profile_traces
    for result in report.results[1:]:
        assert [run.tokens for run in measurement.runs(result.method)] == [30, 30]
        assert result.measured.alpha == 0.7 or result.method in ("sps", "adaedl", "tree")  # an untested bonus
        assert result.round_count == result.replay_round_count or result.method in ("hedged", "tree")
        assert result.identical_to_ar is None
    for method in ("specbranch", "hedged"):
        rounds = [one for run in measurement.runs(method) for one in run.rounds]
        assert any(
            outcome.hit and outcome.rejected for _, outcome, _ in rounds
        )  # by a lane of rank 1 or more
    signals = [
        (plan.signal, trace.signal[plan.position - 1])
        for run, trace in zip(measurement.runs("specbranch"), measurement.traces, strict=True)
        for plan, _, _ in run.rounds
    ]
    assert all(used == drawn for used, drawn in signals)
    for costs in (measurement.costs, *measurement.concurrent_costs):
        assert (costs.resample > 0, costs.accept_test > 0, costs.hrad > 0) == (temperature, temperature, True)
    assert analysis.load_report(report.path) == analysis.compare(measurement)


def test_every_pass_and_lane_really_runs(options, monkeypatch):
    forward, step, rows, checked = Runner.forward, Batch.step, Counter(), []

    def count_rows(runner, feeds, *arguments, **named):
        rows["target" if len(runner.embedding) == 64 else "draft"] += sum(len(feed.tokens) for feed in feeds)
        return forward(runner, feeds, *arguments, **named)

    def play_and_check(batch):
        rows.clear()
        (sequence,) = step(batch)
        if not sequence.run.rounds:
            return [sequence]
        plan = sequence.run.rounds[-1].plan
        finds_branch_point = plan.lane_steps == plan.lane_length > 0
        assert rows["target"] == plan.trunk + 1
        assert rows["draft"] == plan.alone_steps + finds_branch_point + plan.lanes * max(
            0, plan.lane_length - 1
        )
        checked.append(plan.lanes)
        return [sequence]

    monkeypatch.setattr(Runner, "forward", count_rows)
    monkeypatch.setattr(Batch, "step", play_and_check)
    analysis.validate(**options, **SETTINGS, method="specbranch,hedged")
    assert {0, 1, 6} <= set(checked)


@pytest.mark.parametrize(("alpha", "rounds"), [(0, 60), (1, 12)])
def test_alpha_at_its_ends(options, alpha, rounds):
    (result,) = analysis.validate(**options | {"alpha": alpha}, method="sps", gamma=4).results
    assert result.round_count == rounds


def test_a_seed_fixes_the_script_and_every_script_has_the_alpha_asked_for():
    scripting = scripted.ScriptedWorkload.checked(0.63, 16, 64, Sampling())
    first, again, other = (scripted.draw_scripts(scripting, 6, 4, 999, [seed]) for seed in (0, 0, 1))
    assert first == again != other
    assert [trace_alpha(one) for one in (first, other)] == pytest.approx([0.63] * 2, abs=0.002)


def test_all_that_shows_the_run_says_that_it_is_scripted(options, capsys):
    report = analysis.validate(**options, method="ar,sps", gamma=2)
    real = shipped_reports()[:1]
    shown = [
        report.verdict,
        report.acceptance,
        report.measurement.label,
        tables.conditions_sentence(report),
        *map(str, next(iter(tables.comparison_tables(report).values()))),
        str(tables.metrics_table(report.results[1], is_scripted=True)),
        marks.comparison_figure(report).to_json(),
        figures.agreement_figure([report], "replay_speedup", "replay").to_json(),
        analysis.html_report(report),
        report.path.read_text(),
    ]
    assert [SCRIPTED in text for text in shown] == [True] * len(shown)
    assert SCRIPTED not in analysis.html_report(real[0])
    rows = error_table([*real, report])
    assert rows[:-3] == error_table(real) and all(SCRIPTED in row["prediction"] for row in rows[-3:])


def test_the_command_in_the_report_repeats_the_run(options, capsys):
    report = analysis.validate(**options, method="sps", gamma=2, seed=4)
    words = [word for word in report.measurement.command.split()[1:] if word not in ("--workers", "threads")]
    with pytest.raises(SystemExit, match="0"):
        cli.main([*words, "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["acceptance"] == SCRIPTED
    assert analysis.load_report(printed["report"]).measurement.traces == report.measurement.traces


def test_costs_are_reused_only_where_they_fit_and_a_stopped_run_resumes(options, monkeypatch):
    models = {name: options[name] for name in ("target", "draft", "workers", "random_weights")}
    sampled = analysis.profile(**models, context=64, temperature=0.8).profile
    assert sampled.costs.resample > 0
    assert (
        "temperature 0.8 decoding, not greedy"
        in analysis.predict(0.8, pair=sampled.name, temperature=0, method="sps").notes[0]
    )
    options |= {"method": "sps", "gamma": 2}
    assert analysis.validate(**options, temperature=0.8).measurement.costs == sampled.costs

    timed, time_prompt = [], timed_runs._time_prompt
    monkeypatch.setattr(
        timed_runs, "_time_prompt", lambda *arguments: timed.append(1) or time_prompt(*arguments)
    )

    def interrupt(stage, done, total):
        if (stage, done) == ("Timing the methods", 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        analysis.validate(**options, pair=sampled.name, progress=interrupt)
    report = analysis.validate(**options, pair=sampled.name)
    assert len(timed) == 2
    assert load_pair(report.measurement.pair).profile.costs.resample == 0
    assert f"{sampled.name} was timed on another set-up, with other sampling" in report.notes[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"alpha": None}, "Give the acceptance with --alpha"),
        ({"alpha": 1.2}, "alpha should be less than or equal to 1"),
        ({"alpha": float("nan")}, "alpha should be a finite"),
        ({"random_weights": False}, "Add --random-weights"),
        ({"prompts": "prompts.txt"}, "read no text"),
        ({"prompt_tokens": 0}, "prompt_tokens should be"),
        ({"prompt_tokens": 240}, "the models hold 256"),
        ({"method": "sps,lookahead"}, "lookahead has no draft"),
        ({"draft": "EAGLE3-LLaMA3.3-Instruct-70B"}, "is a head for drafting"),
    ],
)
def test_bad_input_names_its_cause(options, changes, message):
    with pytest.raises(InputError, match=message):
        analysis.validate(**options | changes)


@pytest.mark.parametrize(
    ("given", "name", "catalogued"),
    [
        ("qwen3-32b", "Qwen/Qwen3-32B", True),
        ("meta-llama/Llama-3.1-8B", "meta-llama/Llama-3.1-8B", True),
        ("someone/Qwen3-32B", "someone/Qwen3-32B", False),
        ("Qwen/Qwen3-32B@main", "Qwen/Qwen3-32B@main", False),
    ],
)
def test_the_catalog_stands_in_for_its_own_models_alone(given, name, catalogued):
    source = ModelSource.of_config(given)
    assert (source.name, source.catalogued) == (name, catalogued)
