import json
import shutil
import tomllib
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from specbranch.analysis import plan, read
from specbranch.analysis.capacity import saved as scenarios
from specbranch.analysis.capacity.question import Question
from specbranch.analysis.jobs.uploads import keep_beside, keep_upload
from specbranch.analysis.readers.evidence import Evidence
from specbranch.analysis.reports import plan_tables
from specbranch.analysis.scenario.catalogs import load_architecture
from specbranch.sim import InputError
from specbranch.sim.costs.model_catalog import catalogued_config
from tests import samples
from tests.analysis.capacity.test_plan import SMALL
from tests.analysis.readers.test_clients import guidellm
from tests.samples import written

SECRET = "hf_private"
CONFIG = catalogued_config("Qwen/Qwen3-32B") | {"token": SECRET, "extra": {"system_prompt": SECRET}}
PRIVATE = {
    "env.sh": f"export HF_TOKEN={SECRET}\n",
    "prompts.jsonl": json.dumps({"prompt": SECRET}),
    "broken.log": f"accept length: 3 {SECRET}",
    "server.log": samples.VLLM_LOG.replace("'tensor_", f"'api_key': ['{SECRET}'], 'tensor_", 1)
    + f"INFO Received request 1: prompt: '{SECRET}'\n",
    "detailed.json": json.dumps(samples.RESULT | {"generated_texts": [SECRET], "output_tokens": [SECRET]}),
    "guidellm.json": json.dumps(guidellm({"k": 0, "owner": SECRET}) | {"requests": [{"output": SECRET}]}),
    "runs.csv": f"k,max_concurrency,output_throughput,input_tokens,note\n0,1,30,{SECRET},{SECRET}\n",
    "trace.jsonl": samples.TRACES["Mooncake trace"].replace("{", f'{{"text": "{SECRET}", '),
}


def asked(**changes):
    return Question.of(None, SMALL | changes)


@pytest.fixture(params=["saved", "downloaded"])
def kept(request, tmp_path):
    """It gives the scenario's path, and the text of all that goes with it."""

    def keep(question):
        if request.param == "downloaded":
            path = written(tmp_path, scenarios.with_its_files(question), "download.toml")
            return path, path.read_text()
        path = scenarios.save_scenario(question)
        return path, "".join(one.read_text() for one in path.parent.rglob("*") if one.is_file())

    return keep


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "results").mkdir()
    return tmp_path / "results"


def test_only_what_was_read_of_a_folder_goes_with_a_scenario(folder, kept):
    for name, text in PRIVATE.items():
        written(folder, text, name)
    before = Evidence.read(folder)
    path, text = kept(asked(imports=folder))
    assert SECRET not in text and str(folder) not in text
    shutil.rmtree(folder)
    (copy,) = Question.of(path, {}).imports
    assert {one.name for one in Path(copy).iterdir()} == {*PRIVATE} - {
        "env.sh",
        "prompts.jsonl",
        "broken.log",
    }
    after = Evidence.read(copy)
    assert (after.runs, after.logged, after.setups) == (before.runs, before.logged, before.setups)
    assert len(after.runs) == 3 and after.trace.prefix_hit_rate == before.trace.prefix_hit_rate
    np.testing.assert_equal(asdict(after.trace.traffic), asdict(before.trace.traffic))
    assert any("input_tokens is not read" in note for note in after.notes)


@pytest.mark.parametrize("text", [*samples.STATISTICS.values(), samples.RUNS], ids=lambda text: text[:20])
def test_an_extract_reads_as_its_file_did_also_when_it_is_kept_again(tmp_path, kept, text):
    question = original = asked(imports=written(tmp_path, text), log_gamma=2)
    for _ in range(2):
        question = Question.of(kept(question)[0], {})
        assert read(question.imports[0], 2) == read(original.imports[0], 2)


def test_a_scenario_gives_the_same_plan_without_the_originals(folder, kept):
    files = [written(folder, PRIVATE[name], name) for name in ("server.log", "trace.jsonl")]
    question = asked(imports=files, tp=2).model_copy(update={"input_tokens": None, "output_tokens": None})
    before, (path, _) = plan(question), kept(question)
    shutil.rmtree(folder)
    assert plan(path).model_dump(exclude={"question"}) == before.model_dump(exclude={"question"})
    assert (
        "It uses trace.jsonl, server.log. Acceptance of Qwen3-0.6B: measured"
        in plan_tables.question_sentence(before)
    )


def test_a_note_that_quoted_the_file_is_still_a_sentence(tmp_path, kept):
    path = written(tmp_path, json.dumps(samples.RESULT | {"quantization": SECRET}))
    (copy,) = Question.of(kept(asked(imports=path))[0], {}).imports
    (note,) = read(copy).notes
    assert note == "quantization is not read. The scenario does not keep its value."
    assert note.severity == "warning"


@pytest.mark.parametrize("whole", [True, False], ids=["folder", "files"])
def test_a_log_apart_from_runs_on_random_text_counts_also_in_a_scenario(tmp_path, folder, kept, whole):
    stem = "qwen3-32b-gamma2-concurrency4-0123456789"
    files = [
        written(folder, json.dumps(samples.RESULT | {"dataset": "synthetic"}), f"{stem}.json"),
        written(folder, samples.VLLM_LOG, f"{stem}.log"),
    ]
    own = written(tmp_path, samples.VLLM_LOG, "prod.log")
    question = asked(imports=[own, *([folder] if whole else files)])
    for imports in (question.imports, Question.of(kept(question)[0], {}).imports):
        evidence = Evidence.read(imports)
        (one,) = evidence.acceptance()
        assert (one.tokens_per_round, one.rounds) == pytest.approx((2.44, 1000))
        assert [f"{stem}.log" in note for note in evidence.notes if "set aside" in note] == [True]


def test_another_gamma_is_refused_only_by_the_extract_of_a_file_that_lacked_it(tmp_path, kept):
    files = [written(tmp_path, samples.VLLM_LOG, "a.log"), written(tmp_path, samples.SGLANG_LOG, "b.log")]
    own, told = Question.of(kept(asked(imports=files, log_gamma=3))[0], {}).imports
    assert (read(own, 4).gamma, read(told).gamma) == (2, 3)
    with pytest.raises(InputError, match="which were read with a draft length of 3"):
        read(told, 4)


def test_files_of_one_name_stay_apart(tmp_path, folder, kept):
    files = [written(tmp_path, samples.VLLM_LOG, "a.log"), written(folder, samples.PROMETHEUS, "a.log")]
    copies = Question.of(kept(asked(imports=files))[0], {}).imports
    assert [read(one).format for one in copies] == ["vLLM server log", "Prometheus text"]

    references = []
    for content in (b"one", b"two", b"one", b"two"):
        references.append(keep_beside(references, "a.log", content))
    assert [Path(one).name for one in references] == ["a.log", "a (2).log"] * 2


def test_an_uploaded_config_outlives_the_uploads_and_keeps_only_its_size(kept, specbranch_home):
    path, text = kept(asked(target=str(keep_upload("config.json", json.dumps(CONFIG).encode()))))
    shutil.rmtree(specbranch_home / "uploads")
    assert SECRET not in text
    assert load_architecture(Question.of(path, {}).target) == load_architecture("Qwen/Qwen3-32B")
    assert plan(path, method="ar").best.command.startswith("vllm serve FOLDER_OF_THE_MODEL ")


@pytest.mark.parametrize("part", ["", "/config.json"])
def test_a_downloaded_model_keeps_the_name_that_its_log_knows_it_by(tmp_path, part):
    (tmp_path / "Qwen3-32B").mkdir()
    written(tmp_path / "Qwen3-32B", json.dumps(CONFIG), "config.json")
    text = scenarios.with_its_files(asked(target=f"{tmp_path}/Qwen3-32B{part}"))
    fields = tomllib.loads(text)
    assert (fields["target"], list(fields["files"])) == (f"Qwen3-32B{part}", ["Qwen3-32B/config.json"])


@pytest.mark.parametrize(
    "damage", [{"arrivals": "soon"}, {"input_tokens": [1.5, 2, 3]}, {"prefix_shares": [[0, 0]] * 2}, {"x": 1}]
)
def test_a_damaged_extract_is_refused(tmp_path, damage):
    question = asked(imports=written(tmp_path, samples.TRACES["Vidur trace"], "a.csv"))
    extract = json.loads(tomllib.loads(scenarios.with_its_files(question))["files"]["a.csv"])
    extract["record"]["traffic"] |= damage
    with pytest.raises(InputError, match="is damaged"):
        read(written(tmp_path, json.dumps(extract)))


def test_a_calibration_ends_at_the_report_of_progress_that_cancels_it(tmp_path):
    def cancel(stage, done, total):
        if stage.startswith("Fitting"):
            raise InterruptedError(done)

    with pytest.raises(InterruptedError, match=r"^1$"):
        plan(asked(imports=written(tmp_path, samples.RUNS)), progress=cancel)


def test_a_url_loses_its_password_and_its_signature(folder, kept):
    dataset = f"https://mé:{SECRET}@example.invalid/é.jsonl?sig={SECRET}"
    written(folder, json.dumps(samples.RESULT | {"dataset": dataset}), "result.json")
    path, text = kept(asked(imports=folder))
    assert SECRET not in text
    assert Evidence.read(Question.of(path, {}).imports).runs[0].dataset == "https://example.invalid/é.jsonl"
