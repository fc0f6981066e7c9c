import json
import shlex
from pathlib import Path

import pytest

from specbranch.analysis import plan
from specbranch.analysis.capacity.problem import Problem
from specbranch.analysis.capacity.question import Question
from specbranch.analysis.capacity.saved import save_scenario
from specbranch.app.cli import main
from specbranch.sim import InputError
from specbranch.sim.support.progress import silent
from tests import samples
from tests.samples import written

EXAMPLE = Path(__file__).parents[3] / "examples" / "llama_70b.toml"
SMALL = {"target": "Qwen3-32B", "gpu": "H100", "tp": 1, "method": "sps", "gamma": "2,4", "rate": 10}
SMALL |= {"input_tokens": 100, "output_tokens": 40, "ttft_ms": 400, "tpot_ms": 40}


def test_the_shipped_example_is_answered_in_full():
    found = plan(EXAMPLE)
    prices = [one.price_per_hour for one in (found.best, *found.runners_up)]
    assert found.feasible and len(prices) > 3 and prices == sorted(prices)
    assert found.best.latencies_ms["ttft"] <= 500 and found.best.latencies_ms["tpot"] <= 40
    assert found.best.metrics.goodput == pytest.approx(20, rel=0.03)
    assert found.without_speculation.method == "ar" and found.without_speculation.price_per_hour >= prices[0]
    assert [one.change for one in found.sensitivity] == ["α -10%", "α +10%", "traffic -10%", "traffic +10%"]
    assert found.sensitivity[0].latencies_ms["tpot"] > found.sensitivity[1].latencies_ms["tpot"]
    assert found.best.cost_source == "roofline" and "an estimate from public runs" in found.verdict
    words = shlex.split(found.best_in_vllm.command)
    assert json.loads(words[words.index("--speculative-config") + 1]) == found.best_in_vllm.speculative_config


def test_one_replica_fewer_would_not_do():
    found = plan(**SMALL | {"rate": 120})
    tighter = plan(**SMALL | {"rate": 120, "max_gpus": found.best.gpus - 1})
    assert found.best.replicas > 1 and not tighter.feasible
    assert (tighter.shortfall.binding, tighter.shortfall.nearest.gpus) == ("max_gpus", found.best.gpus)


@pytest.mark.parametrize(
    "job", [{}, {"rate": None, "ttft_ms": None, "tpot_ms": None, "requests": 500, "max_gpus": 2}]
)
def test_with_fewer_parts_the_rest_of_the_answer_is_the_same(job):
    whole, tables, summary = (plan(**SMALL | job, parts=parts) for parts in ("all", "tables", "summary"))
    assert whole.frontier and tables == whole.model_copy(update={"curves": [], "frontier": []})
    assert job or (tables.sensitivity and tables.break_even)
    assert summary == tables.model_copy(update={"sensitivity": [], "break_even": None})


def test_parts_that_do_not_exist_are_refused():
    with pytest.raises(InputError, match="one of summary, tables, all"):
        plan(**SMALL, parts="charts")


@pytest.mark.parametrize(("methods", "sized"), [("adaedl", {"ar", "adaedl"}), ("sps,adaedl", {"ar", "sps"})])
def test_what_only_our_engine_runs_is_sized_if_nothing_else_speculates(methods, sized):
    problem = Problem(
        Question.of(None, SMALL | {"method": methods, "draft": "Qwen3-0.6B", "alpha": 0.05}), silent
    )
    found = problem.search.cheapest(problem.families, finalists=1)
    assert {one.option.settings.method for one in found} == sized


def test_a_poor_draft_is_not_recommended():
    found = plan(**SMALL, alpha=0.05)
    assert (found.best.method, found.break_even.load) == ("ar", 0)
    assert found.verdict.startswith("Do not speculate")


def test_the_break_even_load_is_where_the_latencies_cross():
    loose = SMALL | {"gamma": 4, "ttft_ms": None, "tpot_ms": 10_000, "max_gpus": 1, "rate": None}
    loose |= {"drafter": "model"}
    load = plan(**loose, max_concurrency=4).break_even.load

    def gain(factor):
        found = plan(**loose, max_concurrency=round(factor * load))
        latencies = {one.method: one.metrics.e2e_ms.mean for one in (found.best, *found.runners_up)}
        return latencies["ar"] / latencies["sps"]

    assert gain(0.7) > 1 > gain(1.4)


def test_a_parallel_method_is_marked_as_this_engines_and_not_validated():
    found = plan(**SMALL | {"method": "hedged", "tpot_ms": 22, "alpha": 0.85})
    assert (found.best.placement, found.best.runs_in, found.best.validated) == ("own", "specbranch", False)
    assert found.best.speculative_config is None and found.without_speculation is None
    assert "not yet validated" in found.verdict


@pytest.mark.parametrize(("change", "binding"), [({"tpot_ms": 2}, "tpot"), ({"ttft_ms": 5}, "ttft")])
def test_an_objective_out_of_reach_gets_its_binding_limit_and_the_nearest_one(change, binding):
    shortfall = plan(**SMALL | change).shortfall
    assert shortfall.binding == binding
    assert plan(**SMALL | dict(shortfall.nearest_objective)).best == shortfall.nearest


def test_weights_that_fit_nowhere():
    found = plan(**SMALL | {"gpu": "rtx 4090"})
    assert found.shortfall.binding == "memory" and "tp" in found.verdict


def test_prices_and_gpus_of_ones_own(specbranch_home):
    specbranch_home.mkdir()
    own = "[mine]\nmemory_gib = 192\nbandwidth_gb_s = 5300\ntflops = 1300\nwatts = 750\nprice = 2\n"
    written(specbranch_home, own, "gpus.toml")
    assert plan(**SMALL | {"gpu": "H100,mine"}).best.gpu == "mine"
    assert plan(**SMALL | {"gpu": "H100,mine", "price": "h100=0.5"}).best.price_per_hour == 0.5


def test_imported_files_give_costs_acceptance_and_traffic(tmp_path):
    rows = "".join(f"{at / 2},{90 + at % 20},50\n" for at in range(300))
    trace = written(tmp_path, "arrived_at,num_prefill_tokens,num_decode_tokens\n" + rows, "trace")
    best = plan(imports=[written(tmp_path, samples.RUNS), trace], tpot_ms=25, gamma=2, method="sps").best
    assert (best.cost_source, best.draft, best.kv_cache_tokens) == ("calibration", "Qwen/Qwen3-0.6B", 40_000)
    assert best.metrics.requests == 300 and best.metrics.tpot_ms.mean == pytest.approx(15.5, rel=0.1)


def test_a_profile_gives_costs_and_says_that_it_saw_no_batch():
    options = {
        "rate": 0.05,
        "input_tokens": 50,
        "output_tokens": 40,
        "tpot_ms": 2000,
        "method": "sps",
        "gamma": 3,
    }
    best = plan(pair="smollm2-135m-instruct--smollm2-1.7b-instruct", **options).best
    assert best.cost_source == "profile" and any("a batch of" in one for one in best.extrapolations)


def test_any_config_can_be_planned(tmp_path):
    config = {"n_embd": 1600, "n_layer": 48, "n_head": 25, "vocab_size": 50257, "model_type": "gpt2"}
    found = plan(**SMALL | {"target": str(written(tmp_path, json.dumps(config), "config.json"))})
    assert (
        found.without_speculation.weight_gib == pytest.approx(2.9, abs=0.05)
        and found.notes[0].code == "head_assumed"
    )


def test_a_saved_scenario_keeps_its_files_and_replaces_no_other(tmp_path):
    log = written(tmp_path, samples.VLLM_LOG)
    question = Question.of(None, SMALL | {"name": "Café", "imports": log, "price": {"H100": 2}})
    first, second = save_scenario(question), save_scenario(question)
    log.unlink()
    assert first != second
    assert dict(Question.of(second, {})) | {"imports": ()} == dict(question) | {"imports": ()}
    assert plan(second, rate=5).best.draft == "Qwen/Qwen3-0.6B"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_scenario_reads_the_same_however_it_was_saved(tmp_path, encoding):
    untidy = EXAMPLE.read_text().replace("rate =", "\n  RATE  =").replace("tpot_ms", "Tpot-Ms") + "# café"
    assert Question.of(written(tmp_path, untidy.replace("\n", "\r\n"), "s", encoding), {}) == Question.of(
        EXAMPLE, {}
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rate": float("nan")}, "rate"),
        ({"rate": None}, "needs traffic"),
        ({"tpot_ms": -1}, "tpot_ms"),
        ({"tpot_ms": None, "ttft_ms": None}, "needs an objective"),
        ({"target": None}, "needs a model"),
        ({"gpu": "H900"}, "no GPU 'H900'"),
        ({"alpha": "Qwen3-4B=0.8", "draft": "Qwen3-0.6B"}, "not among the drafts"),
        ({"ttft": 5}, "no setting 'ttft'"),
        ({"input_tokens": 90_000}, "context"),
        ({"hardware": {"mine": {"price": 1}}}, "GPU mine"),
    ],
)
def test_a_bad_question_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        plan(**SMALL | change)


@pytest.mark.parametrize("method", ["adaedl", "specbranch", "hedged"])
def test_a_method_that_only_our_engine_runs_gets_a_command_that_serve_takes(method, monkeypatch):
    best, given = plan(**SMALL | {"method": method, "tp": 1, "tpot_ms": 24, "alpha": 0.85}).best, {}
    monkeypatch.setattr("specbranch.app.server.running.serve", given.update)
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(best.serve_command)[1:])
    assert (given["method"], given["gamma"], given["max_batch"]) == (method, best.gamma, best.max_batch)
    assert (given["draft"], given["draft_device"]) == (best.draft, f"cuda:{best.draft_gpus}")
    assert given["hrad"] == (method != "specbranch")


def test_our_engine_has_no_tensor_parallelism_to_offer():
    best = plan(**SMALL | {"method": "hedged", "tp": 2, "tpot_ms": 13, "alpha": 0.85}).best
    assert (best.method, best.serve_command) == ("hedged", None)
