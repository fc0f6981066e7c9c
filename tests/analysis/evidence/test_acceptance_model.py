"""Acceptance follows from what the user tells, and its doubt from what nobody has published."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.acceptance.fit import HeldOut, fit_model, tokens_per_round
from specbranch.analysis import predict
from specbranch.analysis.evidence.acceptance import case_of, modelled
from specbranch.analysis.evidence.acceptance_model import Case
from specbranch.analysis.evidence.tasks import kind_of
from tests.samples import VLLM_LOG, written

LLAMA = "meta-llama/Llama-3.3-70B-Instruct"
HEAD, SMALL = (
    ("eagle3", "yuhuili/EAGLE3-LLaMA3.3-Instruct-70B"),
    ("model", "meta-llama/Llama-3.2-1B-Instruct"),
)


def tokens(draft, target=LLAMA, **told):
    return modelled(case_of(target, *draft, **told)).acceptance.tokens_per_round(3)


def doubt(draft, target=LLAMA, **told):
    return modelled(case_of(target, *draft, **told)).deviations[0]


@pytest.mark.parametrize("draft", [HEAD, SMALL])
def test_code_beats_chat_and_greedy_beats_sampled(draft):
    assert tokens(draft, task="code") > 1.1 * tokens(draft, task="chat")
    assert tokens(draft, temperature=0) > tokens(draft) > tokens(draft, temperature=1)


def test_a_head_collapses_past_its_context_and_a_draft_model_holds():
    assert tokens(HEAD, context=1000) > 2 and tokens(HEAD, context=8500) == pytest.approx(1.2, abs=0.1)
    assert tokens(SMALL, context=8500) == tokens(SMALL, context=1000)


def test_look_up_gains_most_where_the_answer_copies_the_prompt():
    assert tokens(["ngram"], task="code_edit") > 1.2 * tokens(["ngram"], task="math")


def test_doubt_grows_with_all_that_is_not_known():
    told = {"task": "chat", "temperature": 0}
    assert doubt(HEAD, **told) < doubt(HEAD, task="chat") < doubt(HEAD)
    assert doubt(HEAD, **told) < doubt(("eagle3", "someone/head"), **told)
    assert doubt(["eagle3"], **told) < doubt(["eagle3"], "someone/model", **told)


@pytest.mark.parametrize(
    ("task", "kind"),
    [
        ("mtbench", "chat"),
        ("MT-Bench", "chat"),
        ("openai/gsm8k", "math"),
        ("Code edit", "code_edit"),
        ("x", None),
    ],
)
def test_a_benchmark_stands_for_its_kind_of_traffic(task, kind):
    assert kind_of(task) == kind


def test_a_log_takes_over_as_it_grows(tmp_path):
    def from_log(rounds):
        line = (
            f"INFO SpecDecoding metrics: Mean acceptance length: 1.30, Accepted: {3 * rounds // 10} tokens, "
            f"Drafted: {2 * rounds} tokens, Per-position acceptance rate: 0.200, 0.100, "
            "Avg Draft acceptance rate: 15.0%"
        )
        log = [written(tmp_path, "\n".join([VLLM_LOG.splitlines()[0], line]))] if rounds else []
        asked = {"target": "Qwen3-32B", "draft": "Qwen3-0.6B", "gpu": "H100", "tp": 2, "gamma": 2}
        return predict(**asked, method="sps", imports=log).leader

    none, few, many = map(from_log, (0, 100, 100_000))
    assert none.tokens_per_round > few.tokens_per_round + 0.1 > many.tokens_per_round + 0.2
    assert many.tokens_per_round == pytest.approx(1.3, abs=0.02)
    assert many.tokens_per_round_high - many.tokens_per_round_low < 0.05
    assert none.tokens_per_round_high - none.tokens_per_round_low > 0.5


@pytest.fixture(scope="module")
def invented():
    """Each publisher has an offset and a head of its own, and code adds 1 to the log-odds."""
    random, rows = np.random.default_rng(0), []
    for publisher in "abcdef":
        offset = random.normal(0, 0.2)
        for drafter, level in (("eagle3", 0.5), ("ngram", -1.0)):
            for kind, k in ((kind, k) for kind in ("chat", "code") for k in (1, 3, 5)):
                log_odds = np.full((1, k), level + offset + (kind == "code") + random.normal(0, 0.05))
                case = Case(LLAMA, drafter, f"{publisher}/head", kind, temperature=0, publisher=publisher)
                length = tokens_per_round(log_odds, np.array([k]))[0]
                rows.append((publisher, drafter, kind, k, length, case))
    return pd.DataFrame(rows, columns=["publisher", "drafter", "task_kind", "k", "acceptance_length", "case"])


def test_the_fit_finds_the_effects_that_made_its_figures(invented):
    model = fit_model(invented)
    for drafter, level in (("eagle3", 0.5), ("ngram", -1.0)):
        chat, code = (
            model.log_odds(Case(LLAMA, drafter, None, one, temperature=0)) for one in ("chat", "code")
        )
        assert chat.means[:5] == pytest.approx(level, abs=0.25)
        assert code.means[0] - chat.means[0] == pytest.approx(1, abs=0.2)


def test_a_publisher_that_is_left_out_has_no_part_in_its_model(invented):
    is_out = invented["publisher"] == "a"
    changed = invented.assign(acceptance_length=invented["acceptance_length"].mask(is_out, 1.05))
    before, after = (HeldOut.of(one) for one in (invented, changed))
    assert before.without("a").trained.levels == after.without("a").trained.levels
    assert before.without("b").trained.levels != after.without("b").trained.levels
