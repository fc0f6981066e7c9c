import shlex

import pytest

from specbranch.analysis import forecast, plan, predict, read, sweep
from specbranch.sim import InputError

HEAD = {"target": "Llama-3.1-8B-Instruct", "gpu": "H100", "drafter": "eagle3"}
COLUMNS = "target,gpu,tp,engine,method,k,tree_topk,verified_tokens,max_concurrency,input_tokens,output_tokens"
SERVER = "Llama-3.1-8B-Instruct,H100,1,sglang"


def flags(command):
    words = shlex.split(command)
    return [
        int(words[words.index(f"--speculative-{one}") + 1])
        for one in ("num-steps", "eagle-topk", "num-draft-tokens")
    ]


def table(path, rows, more=""):
    path.write_text("\n".join([COLUMNS + more, *(f"{SERVER},{row}" for row in rows)]))
    return path


def test_predict_searches_a_heads_trees_for_sglang_alone_and_prints_its_flags():
    tried = {
        engine: {one.method for one in predict(**HEAD, engine=engine).results}
        for engine in ("vllm", "sglang")
    }
    assert tried == {"vllm": {"ar", "sps"}, "sglang": {"ar", "sps", "tree"}}
    found = predict(**HEAD, engine="sglang", method="tree")
    (tree,) = found.results
    assert tree.deployable and tree.lanes > 1
    assert flags(found.command) == [tree.gamma, tree.lanes, tree.verified_tokens]
    assert "tree" in found.verdict and any(one.code == "tree_fitted" for one in found.caveats)


def test_in_sglang_one_lane_is_the_chain_and_more_verified_tokens_than_nodes_gain_nothing():
    asked = HEAD | {"engine": "sglang", "gamma": 3}
    chain, tree = predict(**asked, method="sps,tree", lanes=1).results
    assert tree.speedup == pytest.approx(chain.speedup, rel=0.005)
    whole, more = (predict(**asked, method="tree", lanes=4, verified_tokens=n).results[0] for n in (0, 30))
    assert more.tokens_per_round == whole.tokens_per_round and more.speedup < whole.speedup


def test_a_setting_that_no_simulated_method_reads_gets_a_warning():
    for found in (predict(**HEAD, lanes=4), predict(0.7, 9, method="sps", lanes=4, gamma=3)):
        assert [one.text for one in found.notes if one.code == "not_read"] == [
            "No method that was simulated reads --lanes."
        ]
    assert "not_read" not in {one.code for one in predict(0.7, 9, method="tree", lanes=4, gamma=3).notes}


def test_under_load_the_tree_is_smaller():
    alone, busy = (
        predict(**HEAD, engine="sglang", method="tree", concurrency=n).results[0] for n in (1, 128)
    )
    assert busy.verified_tokens < alone.verified_tokens / 2


@pytest.mark.parametrize(
    "given",
    [
        {"engine": "vllm"},
        {"engine": "sglang", "epsilon": 0.1},
        {"engine": "sglang", "gpu": "MI300X"},
        {"engine": "sglang", "gamma": 2, "lanes": 2, "verified_tokens": 9},
        {"engine": "sglang", "target": "DeepSeek-R1", "gpu": "B200", "drafter": "mtp"},
    ],
)
def test_a_tree_that_the_engine_would_not_run_gets_no_command(given):
    found = predict(**HEAD | {"gamma": 3, "lanes": 2} | given, method="tree")
    assert not found.results[0].deployable and "eagle-topk" not in (found.command or "")


def test_a_tree_is_never_surer_than_its_chain():
    given = {"alpha": 0.75, "engine": "sglang", "gamma": 4, "method": "sps,tree"}
    chain, tree = predict(**HEAD, **given).results
    assert chain.tokens_per_round_low == chain.tokens_per_round_high
    assert tree.tokens_per_round_low < 0.9 * tree.tokens_per_round_high
    assert tree.alpha == pytest.approx(chain.alpha)


def test_a_plan_for_sglang_tries_trees_and_one_for_vllm_says_why_not():
    load = HEAD | {"rate": 2, "tpot_ms": 15, "method": "tree", "separate_prefill": False}
    found = plan(**load, engine="sglang")
    tree = next(one for one in [found.best, found.sooner, *found.runners_up] if one and one.method == "tree")
    gamma, lanes, verified = flags(tree.command)
    assert tree.settings == f"γ={gamma}, lanes={lanes}, ε=0, verified_tokens={verified}" and lanes > 1
    assert any(one.code == "not_planned" for one in plan(**load).notes)


def test_a_forecast_takes_a_tree_from_its_chain_or_from_a_run_of_that_tree(tmp_path):
    results = ",output_throughput,acceptance_length"
    runs = ["none,0,,,1,200,300,150,", "eagle3,5,1,6,1,200,300,400,4.0"]
    asked = table(tmp_path / "asked.csv", [f"eagle3,5,{one},2,200,300" for one in ("1,6", "3,6", "8,32")])
    chain, small, large = forecast(table(tmp_path / "chain.csv", runs, results), asked)["tokens_per_round"]
    assert chain == pytest.approx(4.0, rel=0.03)
    assert 2.8 < small < 0.9 * chain and large > 1.15 * small

    both = table(tmp_path / "both.csv", [*runs, "eagle3,5,3,6,1,200,300,390,4.2"], results)
    chain, small, better = forecast(both, asked)["tokens_per_round"]
    assert (chain, small) == pytest.approx((4.0, 4.2), rel=0.03) and better > 1.15 * large


def test_a_trees_own_acceptance_length_is_taken_as_it_is(tmp_path):
    asked = table(
        tmp_path / "asked.csv",
        ["eagle3,5,4,8,1,200,600,3.3", "tree,5,4,8,1,200,600,3.3"],
        ",acceptance_length",
    )
    asked.write_text(
        asked.read_text().replace("acceptance_length", "acceptance_length,draft").replace("3.3", "3.3,eagle3")
    )
    assert list(forecast(None, asked)["tokens_per_round"]) == pytest.approx([3.3, 3.3], rel=0.03)


def test_a_log_of_a_tree_gives_that_tree_its_tokens_a_round(tmp_path):
    log = tmp_path / "sglang.log"
    arguments = (
        "model_path='meta-llama/Llama-3.1-8B-Instruct', tp_size=1, speculative_algorithm='EAGLE3', "
        "speculative_num_steps=5, speculative_eagle_topk=4, speculative_num_draft_tokens=8"
    )
    log.write_text(f"server_args=ServerArgs({arguments})\nDecode batch, #running-req: 4, accept len: 3.40,\n")
    assert read(log).acceptance[0].tree == (5, 4, 8)
    found = predict(imports=log, gpu="H100", method="tree", gamma=5, lanes=4, verified_tokens=8)
    assert found.results[0].tokens_per_round == pytest.approx(3.4, rel=0.04)
    assert not any(one.code == "tree_fitted" for one in found.notes)


def test_a_head_beside_the_target_is_answered_as_hypothetical_and_never_recommended():
    assert not any(one.hypothetical for one in predict(**HEAD).placements)
    found = predict(**HEAD, method="hedged")
    assert found.verdict.startswith("Hypothetical") and found.recommended == "ar"
    (own,), (shared,) = found.placements, predict(**HEAD, method="hedged", shared_device=True).placements
    assert (own.gpus, shared.gpus) == (2, 1) and own.speedup > shared.speedup
    assert all(one.hypothetical and not one.deployable for one in found.placements)
    assert not found.command and not found.trial_command

    beside = predict(**HEAD, method="sps,hedged")
    assert beside.recommended == "sps" and "Hypothetical" in beside.verdict
    assert list(sweep(0.7, **HEAD, method="sps,pearl", gamma=4)["hypothetical"]) == [False, True]


@pytest.mark.parametrize("drafter", ["ngram", "dflash"])
@pytest.mark.parametrize("method", ["tree", "pearl"])
def test_a_draft_that_comes_in_one_piece_is_refused_for_other_methods(drafter, method):
    with pytest.raises(InputError, match=f"{method} does not run with"):
        predict(**HEAD | {"drafter": drafter}, method=method)
