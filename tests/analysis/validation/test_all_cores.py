"""Where the draft has CPU cores of its own, `ar` and the serial methods are also timed on all the cores."""

import json
import os

import pytest
from bs4 import BeautifulSoup

from benchmarks.manual import cases, headlines
from specbranch import analysis
from specbranch.analysis.reports import tables
from specbranch.analysis.reports.accuracy import report_table
from specbranch.analysis.reports.library import load_library
from specbranch.analysis.validation import accuracy
from specbranch.analysis.validation.report import report_folder
from specbranch.app.cli import console
from specbranch.engine import Engine
from specbranch.engine.decoding.batch import Batch
from specbranch.engine.measure import profiling, timing, turns
from specbranch.sim import Costs, InputError, load_pair
from specbranch.sim.records.rounds import Span
from specbranch.sim.support.files import save
from tests.analysis.validation.test_validation import FIXED, prompt_file
from tests.app.views.pages import answer, page

CORES = sorted(os.sched_getaffinity(0))[:2] if hasattr(os, "sched_getaffinity") else []
pytestmark = [pytest.mark.slow, pytest.mark.skipif(len(CORES) < 2, reason="pins two cores")]
DEVICES = dict(zip(("target_device", "draft_device"), (f"cpu:{core}" for core in CORES), strict=False))
NEW_FIELDS = ("ranking", "forecast_ranking", "all_cores_results", "all_cores_neighbours")


def cores_of(models):
    return tuple(len(os.sched_getaffinity(worker.process.pid)) for worker in models.workers)


def few_timings(patch):
    patch.setattr(profiling, "full_grid", lambda *size: timing.TimingGrid((1, 4), (1, 3), 2, True))


@pytest.fixture(scope="module")
def validated(tiny, tmp_path_factory):
    """A report, its profile, and the cores that each run's workers had in its rounds."""
    cores, step = {}, Batch.step

    def play_and_watch(batch):
        cores.setdefault(batch, set()).add(cores_of(batch.models))
        return step(batch)

    folder = tmp_path_factory.mktemp("all-cores")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPECBRANCH_HOME", str(folder))
        patch.setattr(Batch, "step", play_and_watch)
        patch.setattr(turns, "_TURN_SECONDS", 0)
        few_timings(patch)
        report = analysis.validate(
            **tiny.saved_pair() | DEVICES | FIXED,
            dtype="bfloat16",
            prompts=prompt_file(folder / "words.txt", 8),
            max_new_tokens=12,
            limit=2,
            profile_limit=2,
            method="ar,sps,lookahead,hedged",
            neighbours=True,
        )
        pair = load_pair(report.measurement.pair)
    timed = report.measurement.timed[-1]
    return report, pair, dict(zip(timed, list(cores.values())[-len(timed) :], strict=True))


def with_speeds(measurement, **speeds):
    """Each run takes a second a token, or as many tokens a second as `speeds` says."""

    def paced(timed, speed):
        rounds, clock = [], 0.0
        for one in timed.run.rounds:
            start, clock = clock, clock + one.outcome.committed / speed
            rounds.append(one._replace(times=one.times._replace(whole=Span(start, clock))))
        return timed.model_copy(update={"run": timed.run._replace(rounds=rounds)})

    timed = [{name: paced(one, speeds.get(name, 1)) for name, one in by.items()} for by in measurement.timed]
    return measurement.model_copy(update={"timed": timed})


def test_both_models_have_all_the_cores_in_just_those_runs(validated):
    report, _, cores = validated
    assert {name for name, seen in cores.items() if seen == {(2, 2)}} == {
        f"{name}_all_cores" for name in ("ar", "sps", "lookahead", "sps γ=2", "sps γ=4")
    }
    assert all(seen == {(1, 1)} for name, seen in cores.items() if not name.endswith("all_cores"))
    for result in report.all_cores_cells:
        assert (result.identical_to_ar, result.round_count) == (2, result.replay_round_count)
    assert analysis.load_report(report.path) == analysis.compare(report.measurement)


def test_the_profile_has_both_sets_of_costs_and_predict_uses_them(validated):
    report, pair, _ = validated
    costs = pair.profile.all_cores_costs
    assert (costs.devices, costs.take_turns, costs.draft.sizes) == (1, True, [1, 2, 3])
    assert costs.target.alone != pair.profile.costs.target.alone
    assert len(pair.profile.all_cores_cost_sweeps) == 2
    prediction = analysis.predict(pair=pair.path, method="ar,sps", gamma=3)
    assert prediction.ar_all_cores_speedup == pytest.approx(report.forecast_ar_all_cores_speedup)
    assert prediction.all_cores_results[1].speedup == pytest.approx(
        report.all_cores_results[1].forecast_speedup
    )


@pytest.mark.parametrize(
    ("speeds", "recommended", "words"),
    [
        (
            {"sps_all_cores": 3},
            "sps",
            "pays: plain speculation (draft length 3) on both cores is 2.00× as fast as "
            "no speculation on both cores",
        ),
        (
            {"hedged": 3},
            "hedged",
            "split between the models, is 2.00× as fast as no speculation on both cores",
        ),
        ({"hedged": 1.35}, "ar", "Speculation does not pay, so leave it off"),
        ({"hedged": 1.35, "ar_all_cores": 0.5}, "hedged", "is 1.35× as fast as no speculation (measured)"),
    ],
)
def test_the_verdict_follows_the_fastest_on_the_same_cores(validated, speeds, recommended, words):
    before = validated[0]
    report = analysis.compare(with_speeds(before.measurement, **{"ar_all_cores": 1.5} | speeds))
    assert (report.recommended, words in report.verdict) == (recommended, True)
    assert report.results[-1].measured_speedup == pytest.approx(speeds.get("hedged", 1))
    assert report.forecast_ranking == before.forecast_ranking  # which reads no timed run
    assert [one.replay_speedup for one in report.all_cores_results] == [
        one.replay_speedup for one in before.all_cores_results
    ]


def test_all_that_shows_a_report_shows_both_placements(validated, capsys):
    report = analysis.compare(with_speeds(validated[0].measurement, ar_all_cores=1.5, sps_all_cores=3))
    console.show_report(report, as_json=False, details=True)
    html = BeautifulSoup(analysis.html_report(report), "html.parser").get_text()
    shown = capsys.readouterr().out, html, "".join(cases.results([report]))
    assert all(tables.ALL_CORES in text for text in shown)
    assert tables.outcome_table(report)[0]["runs on"] == "all the cores"
    assert report_table([report])[0]["best measured"] == "plain speculation γ=3, all cores"
    assert len(accuracy.timed_cells([report])) == 5 + 4
    assert " of 1 cases" in headlines.recommendations([report])
    assert "best serial method, on both cores, gives 2.0×" in headlines.gains([report])

    save(report, report_folder() / "mine.json")
    app = page("pairs")
    assert answer(app).startswith(report.verdict.partition(". ")[0])
    assert any(tables.ALL_CORES in one.value for one in app.markdown)


def test_a_report_from_before_these_timings_stays_on_disk_and_gets_a_true_verdict(validated):
    measurement = with_speeds(validated[0].measurement, ar_all_cores=1.44, hedged=1.34)
    timed = [
        {name: one for name, one in runs.items() if name == "ar_all_cores" or "all_cores" not in name}
        for runs in measurement.timed
    ]
    old = analysis.compare(measurement.model_copy(update={"timed": timed, "all_cores": None}))
    fields = old.model_dump(mode="json", exclude={*NEW_FIELDS, "forecast_ar_all_cores_speedup"})
    del fields["measurement"]["all_cores"]
    content = json.dumps(fields | {"verdict": "Speculation pays: hedged.", "recommended": "hedged"})
    report_folder().mkdir(parents=True)
    path = report_folder() / "old.json"
    path.write_text(content)

    report = analysis.load_report(path)
    assert report in load_library().reports
    assert report.recommended == "ar"
    assert (
        "Speculation pays" not in report.verdict
        and "0.93× as fast as no speculation on both cores" in report.verdict
    )
    assert (
        "Not timed on both cores, where they may be faster: plain speculation, Lookahead." in report.verdict
    )
    assert accuracy.regret(report) is None
    assert "not evaluated" in headlines.recommendations([report])
    assert path.read_text() == content


def test_retime_gives_an_older_profile_its_costs_on_all_the_cores(validated, tmp_path, monkeypatch):
    few_timings(monkeypatch)
    old = validated[1].profile.model_copy(update={"all_cores_costs": None, "all_cores_cost_sweeps": []})
    save(old, tmp_path / "old.json")
    assert "not also on all the cores" in old.cost_differences(old.setup, old.cost_sampling)[0]
    with pytest.raises(InputError, match="Give --pair"):
        analysis.profile(pair=tmp_path / "old.json", retime=True, temperature=1)
    new = analysis.profile(pair=tmp_path / "old.json", retime=True, **DEVICES).profile
    assert (new.workloads, new.all_cores_costs.target.contexts) == (old.workloads, old.costs.target.contexts)
    assert new.cost_differences(old.setup, old.cost_sampling) == []


def test_auto_runs_a_serial_method_on_all_the_cores_and_gives_them_back(validated):
    pair = validated[1]
    unit = Costs.unit

    with Engine(pair=pair.path, **DEVICES) as engine:

        def generate(all_cores_costs, on_text):
            changes = {"costs": unit(40), "all_cores_costs": all_cores_costs}
            engine.use_pair(pair._replace(profile=pair.profile.model_copy(update=changes)))
            return engine.generate("w5 w9", "auto", 12, on_text=on_text, **FIXED)

        expected, seen = engine.generate("w5 w9", "ar", 12).token_ids, set()
        fast = unit(20, shared_device=True)
        result = generate(fast, lambda text: seen.add(cores_of(engine.models)))
        assert (result.token_ids, result.on_all_cores, seen) == (expected, True, {(2, 2)})
        assert result.settings.method != "ar" and not result.settings.schedule.has_lanes
        assert f"auto chose {result.settings.method}" in result.choice and "all the cores" in result.choice

        with pytest.raises(ZeroDivisionError):
            generate(fast, lambda text: 1 / 0)
        assert cores_of(engine.models) == (1, 1)
        assert not generate(unit(400, shared_device=True), None).on_all_cores
        assert "a few timed passes" in generate(None, None).choice

        raced = engine.race("w5 w9", ["ar", "pearl"], 12, all_cores=True)
        assert [(one.token_ids, one.on_all_cores) for one in raced.values()] == [
            (expected, True),
            (expected, False),
        ]
