"""No command changes a file of the user's, unless it is its own earlier result or --overwrite is given."""

import ast
import inspect
import os
import re
import shutil
import stat
import tempfile
from contextlib import chdir, nullcontext
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
import typer
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from specbranch.analysis import forecast, load_report
from specbranch.analysis.commands import suggesting, validating
from specbranch.analysis.outputs import Output, blank_seal, sealed
from specbranch.analysis.reports import html
from specbranch.analysis.reports.printed import exhibit, index, result_exhibits, theory_exhibits
from specbranch.analysis.validation.validating import Validation
from specbranch.app.cli.commands import commands_for
from specbranch.sim import InputError
from tests import samples
from tests.app.cli.test_cli import models  # noqa: F401 (a fixture)
from tests.samples import written

ROOT = Path(__file__).parents[3]
STORED = ROOT / "tests" / "formats" / "v1"
COMMANDS = typer.main.get_command(commands_for())
SWEEP = "sweep --pair {input} --method sps --gamma 2,3 --workers 1 --out {out}"
SUGGEST = (
    "suggest --target Qwen3-8B --gpu H100 --tp 1 --method ar --rate 1 --tpot-ms 50 --runs 1 "
    "--import {folder} --prompts {input} --out {out}"
)
PROMPTS = "Why?\nHow?\n"


class Writer(NamedTuple):
    command: str
    input: str  # the text of the file that it reads
    out: str  # the name that it is given
    file: str  # the one under test: that, or one that it writes beside it
    folder: bool = False  # whether it reads a whole folder
    reads_input: bool = True


WRITERS = {
    "forecast": Writer(
        "forecast --configs {input} --import {folder} --gpu H100 --out {out}",
        "target,k,max_concurrency\nQwen3-8B,0,1\n",
        "out.csv",
        "out.csv",
        folder=True,
    ),
    **{
        name: Writer(SWEEP, (STORED / "profile.json").read_text(), out, file)
        for name, out, file in (
            ("sweep", "out.csv", "out.csv"),
            ("sweep as Parquet", "out.parquet", "out.parquet"),
            ("sweep's journal", "out.parquet", "out.parquet.unfinished.csv"),
        )
    },
    "sweep's plot": Writer(
        SWEEP.replace("--out", "--plot"), (STORED / "profile.json").read_text(), "out.png", "out.png"
    ),
    "paper": Writer("paper --out {out}", PROMPTS, ".", "accepted-length.pdf", reads_input=False),
    "suggest": Writer(SUGGEST, PROMPTS, "out.sh", "out.sh", folder=True),
    "suggest's prompts": Writer(SUGGEST, PROMPTS, "out.sh", "out-prompts.jsonl", folder=True),
    "acceptance": Writer(
        "acceptance {input} --target {tokenizer} --out {out}",
        '{"prompt": "w5 w6", "response": "w5 w6 w5 w6"}\n',
        "out.json",
        "out.json",
    ),
    "validate": Writer("validate --prompts {input} --html {out}", PROMPTS, "out.html", "out.html"),
}
# What is at the path before the command runs.
USERS = ("bytes", "runs", "another's result", "changed", "lengthened")
STATES = (*USERS, "own result", "input", "folder", "nothing")


def on_disk(folder):
    return {
        path: os.readlink(path) if path.is_symlink() else path.is_dir() or path.read_bytes()  # noqa: PTH115
        for path in folder.rglob("*")
    }


def run(command):
    """Whether it was carried out, and not refused."""
    try:
        COMMANDS.main(command.split(), standalone_mode=False)
    except InputError as error:
        assert re.search("would be lost|is a folder|has edits", str(error), re.IGNORECASE)
        return False
    return True


@pytest.fixture(scope="module")
def run_writer(tiny):
    """In a folder that has the writer's input. Long work that writes no file of the user's is done once."""
    report, advisers, adviser = load_report(STORED / "report.json"), [], suggesting.Adviser

    def first_adviser(*arguments, **keywords):
        advisers[:] = advisers or [adviser(*arguments, **keywords)]
        return advisers[0]

    def run_in(root, writer, place, *flags):
        names = {"input": "input", "folder": "imported", "out": f"{place}/{writer.out}"}
        with chdir(root):
            return run(" ".join([writer.command.format(**names, tokenizer=tokenizer), *flags]))

    tokenizer = tiny.saved_pair()["target"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(suggesting, "Adviser", first_adviser)
        patch.setattr(validating, "open_engine", lambda *arguments: nullcontext())
        patch.setattr(Validation, "of_prompts", lambda *arguments: nullcontext(report.measurement))
        patch.setattr(validating, "compare", lambda measurement: report)
        patch.setattr(html, "_body", lambda report: ["<h1>A report</h1>"])
        patch.setattr(html, "get_plotlyjs", str)
        patch.setattr(theory_exhibits, "EXHIBITS", {"accepted-length": theory_exhibits.accepted_length})
        patch.setattr(result_exhibits, "EXHIBITS", {})
        patch.setattr(exhibit, "all_cases", lambda: None)
        patch.setattr(index, "_body", lambda *arguments: [])
        yield run_in


def users_folder(parent, writer):
    root = Path(tempfile.mkdtemp(dir=parent))
    for name in ("imported", "elsewhere", "linked"):
        (root / name).mkdir()
        written(root / name, "My notes", "out.txt")
    written(root / "imported", samples.TRACES["Vidur trace"], "trace.csv")
    written(root, writer.input, "input")
    return root


@pytest.fixture(scope="module")
def result_of(run_writer, tmp_path_factory):
    @cache
    def result(name):
        writer = WRITERS["sweep" if name == "sweep's journal" else name]
        root = users_folder(tmp_path_factory.mktemp("result"), writer)
        assert run_writer(root, writer, "elsewhere")
        return (root / "elsewhere" / writer.file).read_bytes()

    return result


def each_state(test):
    for state in STATES:
        test = example(state, "elsewhere", False, False, b"mine", 50)(test)
    for state, place in (("runs", "elsewhere"), ("runs", "imported"), ("input", "elsewhere")):
        test = example(state, place, False, True, b"mine", 50)(test)
    return test


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=20, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    state=st.sampled_from(STATES),
    place=st.sampled_from(["elsewhere", "imported"]),
    is_link=st.booleans(),
    overwrite=st.booleans(),
    text=st.binary(max_size=40).map(b"mine".__add__),
    percent=st.integers(0, 99),
)
@each_state
def test_no_file_of_the_users_changes(
    name, run_writer, result_of, tmp_path, state, place, is_link, overwrite, text, percent
):
    writer, own = WRITERS[name], result_of(name)
    state = "bytes" if state == "input" and not writer.reads_input else state
    root, at = users_folder(tmp_path, writer), len(own) * percent // 100
    path = root / place / writer.file
    real = root / "linked" / "file" if is_link else path
    contents = {
        "bytes": text,
        "runs": samples.RUNS.encode(),
        "another's result": result_of("forecast" if name == "acceptance" else "acceptance"),
        "changed": own[:at] + text + own[at + 1 :],
        "lengthened": own + text,
        "own result": own,
    }
    if state in contents:
        real.write_bytes(contents[state])
    elif state == "folder":
        shutil.copytree(root / "linked", real)
    elif state == "input":
        real.hardlink_to(root / "input")
    if is_link:
        path.symlink_to(real)

    before = on_disk(root)
    was_run = run_writer(root, writer, place, *(["--overwrite"] if overwrite else []))
    after = on_disk(root)

    is_input = state == "input" or (writer.folder and place == "imported" and state in USERS[:3])
    may_change = state == "own result" or (overwrite and state in USERS and not is_input)
    changed = {one for one in before if after.get(one) != before[one]}
    if name == "sweep's journal" and was_run and not may_change and state == "changed":
        # A sweep goes on from rows whose results were edited, and keeps those in its Parquet file.
        assert changed <= {real, path} and (root / place / writer.out).exists()
        return
    assert changed <= ({real, path} if may_change else set())
    if not was_run:
        assert after == before
    if state in ("own result", "nothing") or (overwrite and state in USERS and place == "elsewhere"):
        assert was_run
    if was_run and name != "sweep's journal":
        assert path.is_symlink() == is_link and path.is_file()
    if was_run and overwrite and state in USERS:
        assert real in changed or path in changed


def test_profile_leaves_the_users_recordings_folder_and_profile_as_they_are(models, tmp_path):  # noqa: F811
    (folder := tmp_path / "mine").mkdir()
    for name in ("answer-1.safetensors", "trace-1.json", "passes-1.json", "lock"):
        written(folder, "mine", name)
    before = on_disk(folder)
    assert run(f"profile {models} --limit 1 --max-new-tokens 4 --no-hrad --recordings {folder}")
    assert before.items() < on_disk(folder).items()


def test_every_option_that_names_an_output_is_tested_here():
    read_only = {"file", "log", "configs", "measured", "imports", "scenario", "prompts"}

    def is_path(command, name):
        return "Path" in str(inspect.signature(command.callback).parameters.get(name))

    paths = {
        (name, option.opts[0])
        for name, command in COMMANDS.commands.items()
        for option in command.params
        if is_path(command, option.name) and option.name not in read_only
    }
    tested = {(one.command.split()[0], one.command.split()[-2]) for one in WRITERS.values()}
    assert paths == tested | {("profile", "--recordings"), ("validate", "--recordings")}
    can_overwrite = {
        name for name, one in COMMANDS.commands.items() if any("--overwrite" in o.opts for o in one.params)
    }
    assert can_overwrite == {name for name, _ in tested}


def test_no_other_module_writes_a_file():
    """A new writer goes through `Output` and into WRITERS, or else writes only into the data folder."""
    through_output = {
        "analysis/outputs.py",
        "analysis/commands/forecasting.py",
        "analysis/jobs/acceptance.py",
        "analysis/suggestion/script.py",
        "analysis/sweeps/output.py",
        "analysis/commands/validating.py",
        "analysis/commands/sweeping.py",
        "analysis/commands/reproducing.py",
    }
    into_own_folders = {
        "sim/support/files.py",
        "sim/profiles/store.py",
        "engine/measure/checkpoint.py",
        "engine/measure/losslessness.py",
        "engine/measure/recording_store.py",
        "analysis/capacity/saved.py",
        "analysis/jobs/background.py",
        "analysis/jobs/background_main.py",
        "analysis/jobs/uploads.py",
    }
    writing = re.compile(
        r"from \S*outputs import .*\bOutput\b|(write_atomically|replacing|save)\(|shutil\.(copy|move|rmtree)"
        r"|.*\.(write_(text|bytes|html)|to_(csv|parquet|json)|save_pretrained|unlink)\((?!\)$)"
        r"|(.*\.)?open\(.*'[wax]b?\+?b?'"
    )
    found = {
        path.relative_to(ROOT).as_posix()
        for package in ("sim", "engine", "analysis", "app")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call | ast.ImportFrom) and writing.match(ast.unparse(node))
    }
    assert through_output <= found <= through_output | into_own_folders


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("pipe", "a pipe"),
        ("loop", "symbolic links"),
        ("file/out.csv", "not a folder"),
        ("x" * 300, "too long"),
    ],
)
def test_a_path_that_cannot_be_written_is_refused_before_the_work(tmp_path, name, cause):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match=cause):
        forecast(None, written(tmp_path, "no table", "file"), tmp_path / name, overwrite=True)


def test_a_result_keeps_its_permissions_and_an_edit_made_during_the_work(tmp_path):
    (path := tmp_path / "out.csv").touch(0o600)  # an empty file has nothing to lose
    output = Output.checked(path, "forecast", False, [])
    output.write(result := sealed("forecast", blank_seal("forecast").encode()))
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (result, 0o600)
    path.write_bytes(result + b",mine")
    with pytest.raises(InputError, match="has edits"):
        output.write(result)
