"""What the release's manual shows, as far as it loads no model."""

import inspect
import pkgutil
import re
import runpy
import shlex
import sys
import tomllib

import pytest

from tests.release import interface, manual
from tests.test_layout import ROOT

SHELL = [words for block in manual.blocks("sh") for words in block.commands]
WITHOUT_MODELS = dict.fromkeys(
    shlex.join(words)
    for block in manual.blocks("sh")
    for words in block.commands
    if words[0] == "specbranch" and not manual.runs_models(block.text)
)
# Wide searches and large grids take from several seconds to a minute each.
SLOW = re.compile(r"\.toml|plan .*--(import|gpu)|suggest .*--tp|1:16|--concurrency 1,")


def cases(lines):
    return [pytest.param(one, id=one, marks=[pytest.mark.slow] if SLOW.search(one) else []) for one in lines]


@pytest.mark.parametrize(("command", "flags"), manual.recorded("flags").items(), ids=manual.recorded("flags"))
def test_every_flag_is_still_in_the_help(command, flags):
    assert set(flags) <= interface.flags_of(command)


def test_every_name_imports_and_takes_its_keywords():
    for name, keywords in manual.recorded("names").items():
        value = pkgutil.resolve_name(f"specbranch.{name}")
        if keywords:
            assert inspect.signature(value).bind_partial(**dict.fromkeys(keywords)).arguments, name


@pytest.mark.parametrize("question", manual.recorded("keys"))
def test_an_answer_still_has_its_keys(folder, question):
    answer = interface.answer_to(question, folder)
    assert answer
    assert [path for path in manual.recorded("keys")[question] if not interface.has_key(answer, path)] == []


def test_a_missing_key_is_noticed_but_a_null_part_lacks_none():
    answer = {"results": [{"method": "sps"}], "best": None}
    paths = ["results.method", "best.gpu", "results.speedup", "verdict"]
    assert [interface.has_key(answer, path) for path in paths] == [True, True, False, False]


@pytest.mark.parametrize("line", cases(WITHOUT_MODELS))
def test_a_command_runs(folder, line):
    assert interface.printed(shlex.split(line)[1:]).strip()


@pytest.mark.slow
@pytest.mark.parametrize("example", manual.examples(with_models=False))
def test_an_example_runs(folder, example):
    assert manual.output_of(sys.executable, f"examples/{example}").strip()


@pytest.mark.parametrize("page", ["README", "reference"])
def test_a_snippet_runs(folder, capsys, page):
    (text,) = [
        one.text for one in manual.blocks("python") if one.page == page and not manual.runs_models(one.text)
    ]
    exec(text, {})
    assert "sps" in capsys.readouterr().out


@pytest.mark.slow
def test_the_snippets_of_a_method_of_your_own_run(folder):
    definition, calls = [one.text for one in manual.blocks("python") if one.page == "own-method"]
    # The page takes these two imports for granted.
    script = f"from specbranch.analysis import predict, sweep\n{definition}{calls}print(JointConfidence.name)"
    assert manual.run_script(script) == "joint\n"


def test_the_gpu_catalog_is_read(folder, specbranch_home):
    (block,) = manual.blocks("toml")
    specbranch_home.mkdir(exist_ok=True)
    (specbranch_home / "gpus.toml").write_text(block.text, encoding="utf-8")
    question = "predict --target Llama-3.1-8B-Instruct --gpu mine --method sps --gamma 3 --json"
    assert interface.answer_to(question, folder)["gpu"] == "mine"


def test_every_extra_and_make_target_exists():
    """tests/install runs pip, and CI the targets."""
    installs = " ".join(" ".join(words) for words in SHELL if words[0] == "pip")
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set() < set(re.findall(r"\[(\w+)\]", installs)) <= set(extras)
    targets = {word for words in SHELL if words[0] == "make" for word in words[1:] if "=" not in word}
    assert set() < targets <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


def benchmark_of(words):
    if words[:2] == ["python", "-m"]:
        return f"{words[2].replace('.', '/')}.py"
    script = words[1] if words[0] == "python" else words[0]
    return script.replace("gpu-bundle/", "benchmarks/gpu_bundle/")


BENCHMARKS = [words for words in SHELL if words[0] not in ("specbranch", "pip", "make", "source")]
REPLACED = {"benchmarks/gpu_costs/acceptance.py": "benchmarks/acceptance/fit.py"}  # as CHANGELOG.md says


@pytest.mark.parametrize("name", sorted(set(map(benchmark_of, BENCHMARKS))))
def test_a_benchmark_still_loads(name, monkeypatch):
    """Running one takes up to hours, needs data or programs from elsewhere, and rewrites shipped files."""
    path = ROOT / REPLACED.get(name, name)
    if path.suffix == ".sh":
        assert manual.output_of("bash", "-n", path) == ""
    else:
        monkeypatch.syspath_prepend(path.parent)
        assert any(map(inspect.isfunction, runpy.run_path(str(path)).values()))
