"""Each form in which a server tells of its speculation gives the right figures, or asks for what it lacks."""

import json

import pytest

from specbranch.analysis import read
from specbranch.analysis.readers.reading import summary_of
from specbranch.sim import InputError
from tests import samples
from tests.samples import SAVED, written


def saved(name):
    return (SAVED / name).read_text()


def without(text, word):
    return "".join(line for line in text.splitlines(keepends=True) if word not in line)


def result(**fields):
    plain = {name: value for name, value in samples.RESULT.items() if not name.startswith("spec")}
    return json.dumps(plain | fields) + "\n"


V0, EARLY, MODERN = saved("vllm-v0.txt"), saved("vllm-early-v1.txt"), saved("vllm-method.txt")
NO_BONUS, NO_DRAFTS = saved("vllm-no-bonus.txt"), saved("prometheus-no-drafts.txt")
BLOCK, TOTALS = saved("sglang-block.txt"), saved("llamacpp-stats.txt")
ARGUMENTS = {
    "model_path": "Qwen/Qwen3-4B",
    "tp_size": 2,
    "speculative_algorithm": "DFLASH",
    "speculative_draft_model_path": "acme/draft",
    "speculative_num_steps": 1,
    "speculative_eagle_topk": 1,
    "speculative_num_draft_tokens": 8,
}
OFF = {"speculative_algorithm": None, "speculative_draft_model_path": None}
TREE = {"speculative_algorithm": "EAGLE3", "speculative_num_steps": 3, "speculative_eagle_topk": 4}


def sglang_log(**changes):
    return f"server_args={ARGUMENTS | changes}\n{BLOCK.splitlines()[1]}\n"


# The text, the γ that it needs from the user, and then its γ and tokens per round.
FORMS = {
    "vllm, mean without the bonus token": (NO_BONUS, None, 3, 2.5),
    "vllm, short drafts, mean without it": (NO_BONUS.replace("3000", "2000"), None, 3, 2.5),
    "vllm, short drafts, mean with it": (MODERN.replace("3000", "2000"), None, 3, 2.5),
    "vllm, counts only": (EARLY, 3, 3, 2.5),
    "vllm, counts and a config": (MODERN.splitlines()[0] + "\n" + EARLY, None, 3, 2.5),
    "vllm, verified tokens": (MODERN.replace("Per-pos", "Verified: 2800 tokens, Per-pos"), None, 3, 2.5),
    "vllm, any method": (MODERN.replace("dflash", "my_plugin.Proposer"), None, 3, 2.5),
    "vllm V0": (V0, None, 4, 2.6),
    "vllm V0, restarted": (V0 + V0.splitlines()[0], None, 4, (5200 + 1400) / 2500),
    "prometheus, efficiency": (NO_DRAFTS, None, 4, 2.6),
    "prometheus, emitted": (without(NO_DRAFTS, "efficiency"), 4, 4, 2.6),
    "prometheus, accepted": (without(without(NO_DRAFTS, "efficiency"), "emitted"), 4, 4, 3.7),
    "prometheus, other counts by position": (
        samples.PROMETHEUS + 'vllm:spec_decode_num_verified_tokens_per_pos_total{position="0"} 1000\n',
        None,
        2,
        2.44,
    ),
    "prometheus, through Ray": (samples.PROMETHEUS.replace("vllm:", "ray_vllm_"), None, 2, 2.44),
    "prometheus, llama.cpp": (
        without(samples.PROMETHEUS, "per_pos").replace("vllm", "llamacpp"),
        None,
        2,
        2.44,
    ),
    "prometheus, sglang": ("sglang:spec_accept_length 2.5\n", 3, 3, 2.5),
    "prometheus, sglang's shape": (
        "sglang:spec_accept_length 2.5\nsglang:spec_num_steps 1.0\nsglang:spec_num_draft_tokens 8.0\n",
        None,
        7,
        2.5,
    ),
    "sglang, a block": (BLOCK, None, 7, 1.9),
    "sglang, a dict": (sglang_log(), None, 7, 1.9),
    "sglang, a tree": (sglang_log(**TREE), None, 3, 1.9),
    "sglang, a look-up": (
        sglang_log(speculative_algorithm="NGRAM", speculative_num_steps=None),
        None,
        7,
        1.9,
    ),
    "sglang, printed": (saved("sglang-bench.txt"), 3, 3, 2.65),
    "sglang, result": (result(accept_length=2.65), 3, 3, 2.65),
    "sglang, result with its server": (result(accept_length=2.65, server_info=ARGUMENTS), None, 7, 2.65),
    "sglang, response": ('{"meta_info": {"completion_tokens": 250, "spec_verify_ct": 100}}', 3, 3, 2.5),
    "llama.cpp, totals": (TOTALS, 16, 16, 2.5),
    "llama.cpp, totals twice": (TOTALS.replace("200", "50").replace("400", "399") + TOTALS, 16, 16, 2.5),
    "llama.cpp, rates": (saved("llamacpp-gamma.txt"), None, 3, 2.5),
    "llama.cpp, a request's rates": (saved("llamacpp-gamma.txt").splitlines()[0], None, 3, 2.5),
    "llama.cpp, output tokens": (
        "prompt eval time = 9.00 ms / 900 tokens\n   eval time = 90.00 ms /   500 tokens\n"
        + TOTALS.splitlines()[0],
        16,
        16,
        2.5,
    ),
    "llama.cpp, response": (saved("llamacpp-response.json"), 3, 3, 2.5),
    "llama.cpp, response with short drafts": (saved("llamacpp-response.json"), 16, 16, 2.5),
    "vllm, result with a length": (result(spec_decode_acceptance_length=2.5), 3, 3, 2.5),
    "vllm, result with a rate": (result(spec_decode_acceptance_rate=50, k="3"), None, 3, 2.5),
}


@pytest.mark.parametrize("form", FORMS)
def test_gamma_and_tokens_per_round(tmp_path, form):
    text, needed, gamma, tokens_per_round = FORMS[form]
    path = written(tmp_path, text)
    # A γ that is given for another file does not override one that this file tells.
    found = read(path, needed or 11)
    assert (found.gamma, found.tokens_per_round) == (gamma, pytest.approx(tokens_per_round))
    if needed:
        with pytest.raises(InputError, match=r"shows speculation.*--gamma"):
            read(path)
    else:
        assert read(path) == found


def test_a_block_drafters_alpha():
    assert read(SAVED / "sglang-block.txt").alpha == pytest.approx(0.475, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (MODERN, ("Qwen/Qwen3-4B", "acme/block-draft", 1, "dflash")),
        (saved("vllm-mtp.txt"), ("Qwen/Qwen3-4B", "Qwen/Qwen3-4B", 1, "mtp")),
        (
            "non-default args: {'speculative_config': {'method': 'qwen3_next_mtp'}}\n"
            + saved("vllm-mtp.txt"),
            ("Qwen/Qwen3-4B", "Qwen/Qwen3-4B", 1, "mtp"),
        ),
        (
            "non-default args: {'speculative_config': {'model': 'a/draft'}, 'model': 'a/target'}\n"
            + NO_BONUS,
            ("a/target", "a/draft", None, None),
        ),
        (BLOCK, ("Qwen/Qwen3-4B", "acme/draft", 2, "dflash")),
        (sglang_log(**TREE), ("Qwen/Qwen3-4B", "acme/draft", 2, "eagle3")),
        (
            "srv load_model: loading model 'big.gguf'\nsrv load_model: loading draft model 'small.gguf'\n"
            + saved("llamacpp-gamma.txt"),
            ("big.gguf", "small.gguf", None, "draft-eagle3"),
        ),
    ],
    ids=range(7),
)
def test_a_log_names_its_server(tmp_path, text, expected):
    found = read(written(tmp_path, text))
    assert (found.server.target, found.server.draft, found.server.tp, found.server.method) == expected
    assert found.acceptance[0].draft == expected[1]


def test_sglangs_benchmark_has_its_load():
    found = read(SAVED / "sglang-bench.txt", 3)
    assert found.format == "SGLang benchmark output"
    assert [(run.max_concurrency, run.request_rate, run.output_throughput) for run in found.runs] == [
        (4, None, 750)
    ]
    runs = read(SAVED / "sglang-bench-rates.txt", 3).runs
    assert [(run.max_concurrency, run.request_rate, run.k) for run in runs] == [(None, 2, 0), (None, 4, 0)]


def test_sglangs_json_lines_have_a_server_each(tmp_path):
    text = result(accept_length=None, server_info=ARGUMENTS | OFF, request_rate=float("inf"))
    text += result(accept_length=2.65, server_info=ARGUMENTS | TREE, request_rate=2.0)
    found = read(written(tmp_path, text))
    assert (found.format, found.notes[0].code) == ("SGLang result JSON", "tree_as_chain")
    assert [(run.target, run.tp, run.method, run.k, run.request_rate) for run in found.runs] == [
        ("Qwen/Qwen3-4B", 2, None, 0, None),
        ("Qwen/Qwen3-4B", 2, "eagle3", 3, 2),
    ]


def test_a_result_may_name_any_method_but_a_table_may_not_have_a_typo(tmp_path):
    (run,) = read(written(tmp_path, json.dumps(samples.RESULT | {"method": "Brand_New"}))).runs
    assert (run.method, run.our_method) == ("brand_new", "sps")
    assert read(written(tmp_path, samples.RUNS.replace("draft_model", "DFlash"))).runs[2].method == "dflash"
    with pytest.raises(InputError, match=r"line 4: method should be one of.*nonee"):
        read(written(tmp_path, samples.RUNS.replace("draft_model", "nonee")))


def test_of_several_drafters_the_busiest_is_taken_and_named(tmp_path):
    rare = (
        "statistics ngram-mod: #gen drafts = 4, #acc drafts = 4, #gen tokens = 256, #acc tokens = 47, dur\n"
    )
    found = read(written(tmp_path, rare + saved("llamacpp-gamma.txt")))
    assert (found.gamma, found.tokens_per_round) == (3, 2.5)
    assert found.notes == ["The figures are those of draft-eagle3, which drafted more often than ngram-mod."]


@pytest.mark.parametrize("whole", [MODERN, NO_BONUS, V0.splitlines()[1]], ids=range(3))
def test_a_line_that_is_cut_anywhere_never_changes_the_figures(tmp_path, whole):
    last, expected = whole.splitlines()[-1], read(written(tmp_path, whole))
    for end in range(last.index("metrics:") + 8, len(last)):
        found = read(written(tmp_path, f"{whole}\n{last[:end]}"))
        assert (found.gamma, len(found.acceptance)) == (expected.gamma, 1), last[:end]
        assert found.tokens_per_round == pytest.approx(expected.tokens_per_round), last[:end]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EARLY.replace("Accepted:", "Kept:"), "line 2.*shows speculation"),
        (without(without(NO_DRAFTS, "_total"), "efficiency"), "shows speculation"),
        ('data: {"timings": {"draft_n": 300, "draft_n_accepted": 150}}', "line 1.*shows speculation"),
        (BLOCK.splitlines()[1].replace("1.90", "1,90"), "shows speculation"),
        (MODERN + saved("sglang-bench-rates.txt"), "shows speculation, but the benchmark's results do not"),
        (result(speculative_config="{'method': 'eagle'}"), "shows speculation"),
        (samples.RUNS.replace("45.5,30.5,", "45.5,30.5,80 60"), "line 2: per_position_pct shows speculation"),
        (BLOCK + BLOCK.replace("tokens=8", "tokens=16"), "draft differently"),
        (MODERN + MODERN.replace("dflash", "eagle"), "different models or methods"),
        (saved("sglang-bench-rates.txt").replace("2.0  ", "trace"), "result 1: request_rate"),
    ],
    ids=range(10),
)
def test_speculation_that_cannot_be_read_is_never_taken_for_none(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "speculates"),
    [
        (without(MODERN, "SpecDecoding"), True),
        (BLOCK.splitlines()[0], True),
        ("vllm:spec_decode_num_drafts_total 0.0\n", True),
        (EARLY.splitlines()[0], False),
        (
            f"server_args={ARGUMENTS | OFF}",
            False,
        ),
        ("sglang:spec_accept_length 0.0\n", False),
        ('{"timings": {"predicted_n": 250}}', False),
        (result(speculative="off"), False),
    ],
    ids=range(8),
)
def test_a_file_without_acceptance_says_whether_speculation_was_on(tmp_path, text, speculates):
    found = read(written(tmp_path, text))
    assert (found.acceptance, found.speculates, len(found.notes)) == ([], speculates, speculates)
    assert (summary_of(found)[-1] == "It shows no speculation.") != speculates
