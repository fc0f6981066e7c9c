"""Answers and plans are decided with the doubt about acceptance in view."""

import pytest

from benchmarks import every_model
from specbranch.analysis import forecast, plan, predict, sweep
from specbranch.analysis.estimate.outlook import LIKELY
from specbranch.sim import InputError
from tests.samples import FAULTS, written

QWEN = {"target": "Qwen3-8B", "gpu": "H100", "method": "ar,sps"}
BUSY = {"target": "Qwen3-32B", "gpu": "H100", "tp": 2, "method": "sps", "drafter": "eagle3", "gamma": 3}
BUSY |= {"input_tokens": 100, "output_tokens": 100, "rate": 200, "tpot_ms": 16, "ttft_ms": 1000}


def test_only_a_high_chance_gets_yes():
    answers = [predict(**QWEN, drafter="model", task="chat", concurrency=users) for users in (1, 32, 64, 256)]
    chances = [one.leader.chance_it_pays for one in answers]
    assert chances == sorted(chances, reverse=True) and chances[-1] < 0.5
    answers.append(predict(**QWEN))
    assert {one.verdict.startswith("Yes") for one in answers} == {True, False}
    for one in answers:
        assert one.leader.chance_it_pays >= LIKELY or not one.verdict.startswith("Yes")
        assert ("--speculative-config" in one.command) == (one.recommended == "sps")


def test_an_open_answer_says_what_decides_it_and_how_to_find_out():
    found = predict(**QWEN, drafter="ngram", concurrency=32)
    leader = found.leader
    assert leader.tokens_per_round_low < leader.break_even_length < leader.tokens_per_round_high
    assert found.verdict.startswith("It depends") and "--import the server's log" in found.verdict


def test_knowing_the_acceptance_narrows_the_interval():
    asked = QWEN | {"drafter": "eagle3"}
    guessed = predict(**asked, gamma=4).leader
    known = predict(**asked, gamma=4, acceptance_length=guessed.tokens_per_round).leader
    assert known.speedup == pytest.approx(guessed.speedup, rel=0.05)
    assert guessed.speedup_low < known.speedup_low and known.speedup_high < guessed.speedup_high
    assert guessed.expected_speedup < guessed.speedup and known.expected_speedup == known.speedup


def test_the_kind_of_traffic_and_the_temperature_reach_every_command():
    asked = QWEN | {"method": "sps", "drafter": "eagle3", "gamma": 3}

    def tokens(**told):
        planned = plan(**asked, **told, tp=1, rate=1, tpot_ms=50).break_even.deployment
        found = predict(**asked, **told).leader.tokens_per_round, sweep(**asked, **told).tokens_per_round[0]
        assert found == pytest.approx([planned.tokens_per_round_likely] * 2, rel=0.05)
        return found[0]

    assert tokens(task="math", temperature=0) > tokens(task="mtbench", temperature=0) + 0.2
    assert tokens(task="chat", temperature=0) > tokens(task="chat", temperature=1) + 0.05


def test_a_plan_is_sized_for_a_cautious_acceptance():
    best = plan(**BUSY).break_even.deployment
    assert best.tokens_per_round_low < best.tokens_per_round_cautious < best.tokens_per_round_likely
    assert best.metrics.tokens_per_round == pytest.approx(best.tokens_per_round_cautious)
    known = plan(**BUSY, acceptance_length=best.tokens_per_round_likely).break_even.deployment
    assert known.tokens_per_round_cautious == known.tokens_per_round_likely and known.gpus < best.gpus


def test_a_replica_is_saved_from_the_tokens_a_round_that_the_plan_names():
    found = plan(**BUSY)
    needed, plain = found.break_even.tokens_per_round_to_save, found.without_speculation.gpus
    more, fewer = (plan(**BUSY, acceptance_length=needed * factor).best.gpus for factor in (1.08, 0.92))
    assert more < plain == fewer


def test_a_sweep_stops_at_each_heads_block():
    table = sweep(**QWEN | {"method": "sps"}, drafter="dspark,ngram", gamma="7,8")
    assert list(zip(table.drafter, table.gamma, strict=True)) == [("dspark", 7), ("ngram", 7), ("ngram", 8)]


@pytest.mark.parametrize(
    "target", ["llama-68m", "Qwen2.5-7B-Instruct", "Qwen3.5-27B", "DeepSeek-V4-Pro-0813"]
)
@pytest.mark.parametrize("alpha", [None, 0.7])
def test_an_unusual_model_gets_an_answer_with_a_command(target, alpha):
    outcome, more = every_model.outcome_of(target, "H200", alpha)
    assert outcome == every_model.ANSWERED, more


def test_the_check_of_every_model_notices_a_fault():
    sound = predict(**QWEN)
    too_fast = [one.model_copy(update={"tokens_per_round": 1.0}) for one in sound.placements]
    changes = [{"command": None}, {"placements": too_fast}, {"command": "vllm serve NAME_OF_THE_HEAD"}]
    outcomes = [every_model.outcome_of_answer(sound.model_copy(update=one))[0] for one in changes]
    assert outcomes == list(every_model.FAULTS[1:])


def test_a_draft_that_is_not_advised_comes_with_a_command_to_try_it():
    found = predict(**QWEN, drafter="model", task="chat", concurrency=64)
    assert found.leader.answer == "probably not"
    assert "--speculative-config" in found.trial_command and "--speculative-config" not in found.command


def test_a_head_for_another_target_is_refused():
    with pytest.raises(InputError, match="is a head for Qwen3-4B"):
        predict(**QWEN, draft="z-lab/Qwen3-4B-DFlash-b16")


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (
            {"target": "Qwen3-32B", "draft": "RedHatAI/Qwen3-32B-speculator.eagle3", "engine": "sglang"},
            "format",
        ),
        ({"drafter": "suffix", "engine": "sglang"}, "no such method"),
        ({"target": "Llama-2-70b-hf", "drafter": "model", "max_model_len": 4096}, "draft's 2,048 tokens"),
    ],
)
def test_what_the_engine_cannot_start_gets_a_reason_and_no_command(asked, cause):
    found = predict(**QWEN | asked)
    assert "--speculative" not in (found.command or "") and any(cause in one for one in found.caveats)


def test_a_missing_mtp_layer_is_a_placeholder():
    found = predict(**QWEN, drafter="mtp")
    assert "once you have a head" in found.verdict and "NAME_OF_THE_HEAD" in found.command


def test_a_log_of_another_model_is_not_dropped_without_a_word():
    found = predict(**QWEN | {"target": "Qwen3-32B"}, imports=FAULTS / "dspark/server.log")
    assert "other_target" in {one.code for one in found.caveats}


def test_a_row_names_its_traffic_as_the_flag_does(tmp_path):
    def row(column, value):
        text = f"target,gpu,method,k,max_concurrency,{column}\nQwen3-8B,H100,eagle3,3,1,{value}"
        return forecast(None, written(tmp_path, text))

    chat, typo = row("task", "chat"), row("task", "chatt")
    assert chat.tokens_per_round[0] == row("dataset", "chat").tokens_per_round[0] < typo.tokens_per_round[0]
    assert "unknown_task" in {one.code for one in typo.attrs["notes"]}
