"""When CI runs a release suite, in a toy repository whose suites only say that they ran."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SUITES = tomllib.loads((ROOT / ".ci/suites.toml").read_text())["suites"]
BOTH = ["one", "two"]
TOY = {
    ".ci/suites.toml": 'common = ["pins.txt"]\n[suites]\none = ["one"]\ntwo = ["two.py"]\n',
    ".gitignore": "*.pyc\n",
    "Makefile": 'test-%:\n\t@echo "ran $*$$PYTEST_ADDOPTS"; eval "$$MEANWHILE"; test "$$FAILING" != $*\n',
    "one/page.md": "prose\n```sh\ncommand\n```\nprose\n",
} | dict.fromkeys(["pins.txt", "one/a.py", "one/b.py", "two.py", "other.py"], "text\n")


def shell(command, folder):
    subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)


def commit(folder):
    shell("git add --all && git -c user.name=test -c user.email=test@localhost commit -m All", folder)


def release(folder, *arguments, status=0, **variables):
    """The suites that ran."""
    command = [sys.executable, folder / ".ci/release.py", *arguments]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return re.findall(r"^ran (.*)", result.stdout, re.MULTILINE)


@pytest.fixture
def passed(tmp_path):
    folder = tmp_path / "toy"
    for name, text in TOY.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    shutil.copy(ROOT / ".ci/release.py", folder / ".ci")
    shell("git init", folder)
    assert release(folder, "--changed") == BOTH
    commit(folder)
    return folder


@pytest.mark.parametrize(
    ("change", "due"),
    [
        ("echo more >> other.py", []),
        ("touch one/a.py one/ignored.pyc", []),
        ("echo more >> one/a.py", ["one"]),
        ("perl -pi -e s/prose/words/ one/page.md", []),
        ("perl -pi -e s/command/another/ one/page.md", ["one"]),
        ("touch one/new.py", ["one"]),
        ("rm one/a.py", ["one"]),
        ("mv one/b.py one/c.py", ["one"]),
        ("echo more >> pins.txt", BOTH),
        ("rm .ci/passed/two", ["two"]),
        ("echo '=======' >> .ci/passed/two", ["two"]),
        ("echo 'three = []' >> .ci/suites.toml", ["three"]),
    ],
)
def test_a_fresh_clone_runs_the_suites_that_an_earlier_commit_touched(passed, tmp_path, change, due):
    for command in (change, "echo later >> other.py"):
        shell(f"{command} && echo . >> log", passed)  # so that there is always something to commit
        commit(passed)
    shell(f"git clone --depth 1 {passed.as_uri()} clone", tmp_path)
    for folder in (tmp_path / "clone", passed):
        assert release(folder, "--changed") == due
        assert release(folder, "--changed") == []


def test_a_release_runs_them_all_or_those_named(passed):
    assert release(passed) == BOTH
    assert release(passed, "two") == ["two"]
    assert release(passed, "two", "six", status=2) == []


def test_a_failure_lets_the_others_run_and_stays_due(passed):
    assert release(passed, status=1, FAILING="one") == BOTH
    assert release(passed, "--changed") == ["one"]


def test_an_edit_during_the_run_is_not_recorded(passed):
    release(passed, "one", MEANWHILE="echo more >> one/a.py")
    assert release(passed, "--changed") == ["one"]


def test_the_callers_flags_neither_narrow_a_suite_nor_hide_its_failure(passed):
    assert release(passed, status=1, FAILING="two", MAKEFLAGS="i", PYTEST_ADDOPTS="-k few") == BOTH


def test_a_covered_file_that_was_renamed_fails_the_run(passed):
    shell("git mv two.py second.py", passed)
    assert release(passed, "--changed", status=1) == []


def test_ci_has_every_target_and_every_test_of_an_installation():
    makefile = (ROOT / "Makefile").read_text()
    with_recipes = re.findall(r"^test-([\w-]+):.*\n\t", makefile, re.MULTILINE)
    always = re.findall(r"\btest-([\w-]+)", (ROOT / ".ci/run").read_text())
    assert set(with_recipes) - {*always, "gpu"} == set(SUITES)
    files = {path.name for path in (ROOT / "tests/install").glob("test_*.py")}
    assert files == set(re.findall(r"tests/install/(\S+)", makefile))


@pytest.mark.parametrize(
    ("folder", "sign", "suites"),
    [
        ("tests", r"mark\.slow", ["slow-sim", "slow-engine"]),
        ("engine", r"(import|from) transformers", ["oldest"]),
    ],
)
def test_no_file_that_a_suite_is_for_is_missing_from_its_list(folder, sign, suites):
    paths = [path for path in (ROOT / folder).rglob("*.py") if re.search(sign, path.read_text())]
    covered = {ROOT / one for suite in suites for one in SUITES[suite]}
    assert paths and [path for path in paths if covered.isdisjoint([path, *path.parents])] == []
