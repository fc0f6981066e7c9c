"""What a running server writes: its names, drafts of several lengths, and look-up's rounds."""

import json

import pytest

from specbranch.analysis import predict, read
from specbranch.analysis.evidence.acceptance import case_of, modelled
from specbranch.analysis.evidence.own_acceptance import of_logs
from specbranch.analysis.readers.evidence import Evidence
from specbranch.analysis.readers.reading import summary_of
from specbranch.sim import InputError
from tests.notes import kinds
from tests.samples import FAULTS, RESULT, SAVED, VLLM_LOG, written

LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
OFFLINE, TABLE = ((FAULTS / name / "server.log").read_text() for name in ("offline-name", "logged-table"))
RATES = [0.8, 0.6, 0.45, 0.35]
LOOK_UP_START = (
    f"non-default args: {{'model_tag': '{LLAMA}', "
    "'speculative_config': {'method': 'ngram', 'num_speculative_tokens': 3}}\n"
)
MATCHES = (
    "SpecDecoding metrics: Mean acceptance length: 2.21, Accepted throughput: 12.10 tokens/s, Drafted "
    "throughput: 30.00 tokens/s, Accepted: 121 tokens, Drafted: 300 tokens, Per-position acceptance rate: "
    "0.600, 0.400, 0.210, Avg Draft acceptance rate: 40.3%\n"
)


def metrics(drafts, drafted, accepted, verified=()):
    counts = {"drafts_total": drafts, "draft_tokens_total": drafted, "accepted_tokens_total": sum(accepted)}
    for name, each in (("accepted", accepted), ("verified", verified)):
        counts |= {f'{name}_tokens_per_pos_total{{position="{at}"}}': one for at, one in enumerate(each)}
    return "".join(f"vllm:spec_decode_num_{name} {count}\n" for name, count in counts.items())


def rates_by_gamma(found):
    return {one.gamma: pytest.approx(one.position_rates) for one in found.acceptance}


def test_an_offline_servers_log_is_that_of_its_model():
    found = predict(
        target=LLAMA, gpu="H100", imports=FAULTS / "offline-name/server.log", method="sps", gamma=3
    )
    assert found.results[-1].tokens_per_round == pytest.approx(2.15, abs=0.04)
    assert not any("Import a log" in note for note in [found.verdict, *found.notes])


@pytest.mark.parametrize(
    "text",
    [
        OFFLINE.split("\n", 1)[1],
        OFFLINE.replace("hub/models--meta-llama--Llama-3.1-8B-Instruct/snapshots/", "mirror/"),
        OFFLINE.replace(
            "='meta-llama/Llama-3.2-1B-Instruct", "='/c/models--meta-llama--Llama-3.2-1B-Instruct/snapshots/9"
        ),
    ],
    ids=["no tag", "another cache", "the draft"],
)
def test_a_folder_in_a_cache_stands_for_its_model(tmp_path, text):
    found = read(written(tmp_path, text))
    assert (found.server.target, found.acceptance[0].draft) == (LLAMA, "meta-llama/Llama-3.2-1B-Instruct")


def test_a_cpus_cache_and_async_scheduling_among_the_arguments(tmp_path):
    size = "CPU KV cache size: 46,592 tokens, Maximum concurrency for 8,192 tokens per request: 5.69x\n"
    server = read(written(tmp_path, OFFLINE + size)).server
    assert (server.kv_cache_tokens, server.async_sched) == (46_592, True)


def test_under_a_table_of_lengths_each_position_counts_where_it_was_drafted():
    found = read(FAULTS / "logged-table/server.log")
    assert rates_by_gamma(found) == {3: RATES[:3], 4: RATES}
    assert [one.rounds for one in found.acceptance] == pytest.approx([1000, 1000])


def test_one_line_may_mix_two_lengths(tmp_path):
    line = (
        "SpecDecoding metrics: Mean acceptance length: 3.20, Accepted: 2200 tokens, Drafted: 3500 tokens, "
        "Per-position acceptance rate: 0.900, 0.700, 0.400, 0.200, Avg Draft acceptance rate: 62.9%"
    )
    found = read(written(tmp_path, TABLE.split("SpecDecoding")[0] + line))
    assert rates_by_gamma(found) == {3: [0.9, 0.7, 0.4], 4: [0.9, 0.7, 0.4, 0.4]}


def test_of_counts_that_mix_more_lengths_only_the_positions_of_every_draft_count(tmp_path):
    table = 'vllm:cache_config_info{server="specbranch",gamma_by_batch="1-19:4,20-40:3,41-:1"} 1\n'
    found = read(written(tmp_path, table + metrics(3000, 8000, [2400, 1200, 900, 350])))
    assert rates_by_gamma(found) == {1: RATES[:1]}


@pytest.mark.parametrize(
    ("text", "gammas"),
    [
        (metrics(2000, 7000, [1600, 1200, 900, 350]), [3, 4]),
        (metrics(3000, 8000, [2400, 1200, 900, 350], [3000, 2000, 2000, 1000]), [1, 3, 4]),
        (metrics(3000, 8000, [2400, 1200, 900, 350]), []),
    ],
    ids=["two lengths", "counted by position", "unclear"],
)
def test_vllms_metrics_mix_lengths_and_have_no_table(tmp_path, text, gammas):
    found = read(written(tmp_path, text))
    assert rates_by_gamma(found) == {gamma: RATES[:gamma] for gamma in gammas}
    assert gammas or kinds(found.notes)[0] == ("lengths_not_counted", "warning")


def test_a_run_under_its_servers_table_has_only_the_rows_that_its_load_reaches(tmp_path):
    rates = {"spec_decode_per_position_acceptance_rates": [*RATES[:3], 0.0], "model_id": LLAMA}
    result = written(tmp_path, json.dumps(RESULT | rates | {"max_concurrency": 32}))
    (run,) = Evidence.read([result, FAULTS / "logged-table/server.log"]).runs
    assert run.gamma_by_batch.at(32) == 3 and list(run.observed.position_rates) == RATES[:3]


def test_look_ups_rounds_without_a_match_follow_from_the_tokens_that_were_written(tmp_path):
    # Of 553 tokens, 121 were accepted. The second interval had no match, and so has no line of speculation.
    first, second = (f"Engine 000: Avg generation throughput: {rate} tokens/s\n" for rate in (40.0, 15.3))
    path = written(tmp_path, LOOK_UP_START + first + MATCHES + second)
    assert read(path).tokens_per_round == pytest.approx(553 / 432)
    accepted = of_logs(Evidence.read(path), LLAMA, "ngram", "ngram", modelled(case_of(LLAMA, "ngram")))
    assert accepted.acceptance.tokens_per_round(3) == pytest.approx(
        1.28, abs=0.03
    )  # the prior keeps a little


def test_a_look_up_log_that_lacks_those_tokens_says_what_it_counts(tmp_path):
    found = read(written(tmp_path, LOOK_UP_START + MATCHES))
    assert found.tokens_per_round == pytest.approx(2.21)
    assert kinds(found.notes)[0] == ("only_matches", "warning")


def test_a_look_up_result_has_the_tokens_too(tmp_path):
    found = read(written(tmp_path, json.dumps(RESULT | {"method": "ngram"})))
    assert found.tokens_per_round == pytest.approx(7960 / (7960 - 1440))
    assert "without a match too" in summary_of(found)[-1]


def test_sglangs_look_up_counts_every_round(tmp_path):
    path = written(tmp_path, (SAVED / "sglang-block.txt").read_text().replace("DFLASH", "NGRAM"))
    accepted = of_logs(
        Evidence.read(path), "Qwen/Qwen3-4B", "ngram", "ngram", modelled(case_of(LLAMA, "ngram"))
    )
    assert accepted.acceptance.tokens_per_round(7) == pytest.approx(1.9, abs=0.005)


def test_suffix_decoding_is_not_planned_as_n_gram_look_up(tmp_path):
    path = written(tmp_path, VLLM_LOG.replace("'draft_model', 'model': 'Qwen/Qwen3-0.6B'", "'suffix'"))
    assert read(path).server.method == "suffix"
    found = predict(imports=path, gpu="H100", method="sps")
    assert {(one.drafter, one.draft) for one in found.results if one.draft} == {("suffix", "suffix")}
    assert not Evidence.read(path).acceptance_of(None, "ngram")


def test_the_spelling_of_vllm_0_4(tmp_path):
    later = (SAVED / "vllm-v0.txt").read_text()
    early = later.replace("draft tokens:", "draft tokens tokens:").replace(
        "emitted tokens:", "emitted tokens tokens:"
    )
    assert early != later and read(written(tmp_path, early)) == read(SAVED / "vllm-v0.txt")


@pytest.mark.parametrize("gamma", [None, 3])
def test_sglangs_flags_in_a_terminal_are_not_taken_for_no_speculation(gamma):
    with pytest.raises(InputError, match=r"line 1 \('--speculative-algorithm EAGLE3.*shows speculation, but"):
        read(FAULTS / "sglang-flags/terminal.txt", gamma)


@pytest.mark.parametrize(
    "line",
    [
        "INFO Received request c-2: prompt: {!r}, params: SamplingParams(n=1)",
        "DEBUG Request c-2 details: prompt: {!r}, prompt_token_ids: [1]",
        "INFO Generated response c-2 (streaming complete): output: {!r}, finish_reason: stop",
        "[2026-01-02 10:00:00] Receive: obj=GenerateReqInput(text={!r})",
        "[2026-01-02 10:00:00] Finish: obj=GenerateReqInput(), out={{'text': {!r}}}",
        'srv  log_server_r: request:  {{"prompt": {!r}}}',
    ],
)
@pytest.mark.parametrize("log", [VLLM_LOG, (FAULTS / "cache-window/server.log").read_text()])
def test_settings_that_a_prompt_quotes_are_not_the_servers(tmp_path, log, line):
    prompt = f"Why is LLM(tensor_parallel_size=4, pipeline_parallel_size=2) slow? {LOOK_UP_START}{MATCHES}"
    clean = read(written(tmp_path, log))
    assert read(written(tmp_path, f"{log}\n{line.format(prompt)}\n")) == clean


def test_two_models_are_told_apart_if_only_one_has_the_engines_line(tmp_path):
    with pytest.raises(InputError, match="different models"):
        read(written(tmp_path, VLLM_LOG + OFFLINE))


def test_a_value_that_a_terminal_broke_is_not_taken(tmp_path):
    start = "non-default args: {'model_tag': 'Qwen/Qwen3\n-32B', 'max_num_seqs': 2\n56}\n"
    server = read(written(tmp_path, f"{start}GPU KV cache size: 41,200 tokens\n")).server
    assert (server.target, server.max_num_seqs, server.kv_cache_tokens) == (None, None, 41_200)


def test_a_result_in_which_every_request_failed_says_so(tmp_path):
    with pytest.raises(InputError, match="no request succeeded"):
        read(written(tmp_path, json.dumps(RESULT | {"completed": 0, "failed": 40})))
