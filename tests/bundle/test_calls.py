"""run.py and the calls that it prints, with stand-ins for the stages."""

import json
import shlex
import shutil
import subprocess
import sys
import tarfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from benchmarks.gpu_bundle import calls
from benchmarks.gpu_bundle.build import ROOT, build, copy_sources
from benchmarks.gpu_bundle.stages import ATTENTION_VARIABLE, ON_SDPA, STAGES


class Host:
    def __init__(self, folder):
        self.bundle, self.out, self.work = (folder / name for name in ("the bundle", "out", "work"))
        self.archive, self.shipped = self.out / "gpu-results.tar.gz", folder / "gpu_runs"
        self.build()

    def build(self):
        copy_sources(self.bundle, self.shipped)
        shutil.copy(Path(__file__).with_name("stand_in.py"), self.bundle / "benchmarks/gpu_bundle/perform.py")

    def shell(self, line, **orders):
        environment = {"PATH": str(Path(sys.executable).parent), "STAND_IN": json.dumps(orders)}
        environment |= {"OUT": str(self.out), "TMPDIR": str(self.work)}
        return subprocess.run(line, shell=True, env=environment, capture_output=True, text=True)

    def start(self, *arguments, prefix="", **orders):
        return self.shell(
            f"{prefix} {shlex.join(['python', *map(str, (self.bundle / 'run.py', *arguments))])}", **orders
        )

    def run(self, *stages, options=(), **orders):
        named = [word for stage in stages for word in ("--stage", stage)]
        return self.start("--out", self.out, "--work", self.work, *named, *options, **orders)

    def forget(self):
        shutil.rmtree(self.work)


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.delenv(ATTENTION_VARIABLE, raising=False)
    return Host(tmp_path)


def stages_in(archive):
    with tarfile.open(archive) as files:
        stages = json.load(files.extractfile("run.json"))["stages"]
        passed = {f"reports/{name}.json" for name, one in stages.items() if one["status"] == "passed"}
        assert {*passed, *(f"logs/{name}.log" for name in stages)} <= set(files.getnames())
    return stages


def statuses(archive):
    return {name: one["status"] for name, one in stages_in(archive).items()}


def printed_calls(text):
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def stages_of(call):
    words = shlex.split(call)
    return [name for flag, name in pairwise(words) if flag == "--stage"]


def test_it_outlives_bad_stages_and_goes_on_with_them_alone(host):
    first = host.start("--toy", peers="fail", step="crash")
    archive, broken = host.bundle / "gpu-results.tar.gz", ["peers", "step"]
    assert statuses(archive) == {name: "failed" if name in broken else "passed" for name in STAGES}
    assert first.returncode == 1 and "the cause of peers's failure" in first.stdout

    second = host.start("--toy")
    assert [name for name in STAGES if f"{name}: " in second.stdout] == broken
    assert second.returncode == 0 and "the summary" in second.stdout
    assert set(statuses(archive).values()) == {"passed"}
    assert [path.name for path in host.bundle.glob("*.gz*")] == [archive.name]


def test_a_stage_that_hangs_is_stopped_with_its_children(host):
    assert host.run("peers", options=["--stage-minutes", 0.03], peers="hang").returncode == 1
    assert statuses(host.archive) == {"peers": "out of time"}
    for path in host.work.glob("*/child"):  # a slow machine may not have come so far
        with suppress(psutil.NoSuchProcess):
            assert psutil.Process(int(path.read_text())).status() == psutil.STATUS_ZOMBIE
    assert host.run("peers").returncode == 0


def test_the_calls_limit_stops_a_stage_and_starts_no_other(host):
    done = host.run("peers", "step", options=["--minutes", 0.53], peers="hang")
    assert "step: not started" in done.stdout and "Not passed: peers, step." in done.stdout


def test_no_time_goes_to_a_stage_that_could_not_end(host):
    done = host.run("step", "peers", "attention", options=["--minutes", 2])
    assert "peers: not started" in done.stdout
    assert statuses(host.archive) == {"step": "passed", "attention": "passed"}


def test_a_failed_smoke_stage_ends_the_call(host):
    done = host.run(smoke="fail")
    assert statuses(host.archive) == {"smoke": "failed"}
    assert done.returncode == 1 and "name them without smoke" in done.stdout


def test_a_host_that_kept_nothing_goes_on_from_the_archive(host):
    host.run("smoke", "peers", peers="fail")
    host.forget()
    assert "smoke: " not in host.run("smoke", "step").stdout
    assert statuses(host.archive) == {"smoke": "passed", "peers": "failed", "step": "passed"}
    assert list(host.out.iterdir()) == [host.archive]


@pytest.mark.parametrize("change", ["gpu", "toy", "kernel", "code", "work", "cut"])
def test_an_archive_that_cannot_be_gone_on_from_is_set_aside(host, change):
    host.run("smoke")
    host.forget()
    if change == "code":
        (host.bundle / "tests" / "new.py").write_text("mended = True")
    if change == "work":
        host.run("attention", options=["--archive", "other.tar.gz"])
    if change == "cut":
        host.archive.write_bytes(host.archive.read_bytes()[:-40])
    earlier = host.archive.read_bytes()
    other = {"gpu": {"gpu": "B"}, "toy": {"options": ["--toy"]}, "kernel": {"prefix": ON_SDPA}}
    assert "held other results" in host.run("step", **other.get(change, {})).stdout
    assert (host.out / "gpu-results-earlier-1.tar.gz").read_bytes() == earlier
    assert "smoke" not in statuses(host.archive)
    assert stages_in(host.archive)["step"].get("sdpa", False) == (change == "kernel")


def test_a_work_folder_of_another_host_is_refused(host):
    host.run("smoke")
    assert "another host" in host.run("step", gpu="B").stderr
    assert host.run("step", host="fail").returncode == 2
    assert statuses(host.archive) == {"smoke": "passed"}


def test_the_printed_calls_run_every_stage_in_order_on_hosts_that_keep_nothing(host):
    printed = host.start("--calls").stdout
    lines = printed_calls(printed)
    assert [name for line in lines for name in stages_of(line)] == list(STAGES)
    assert stages_of(lines[0])[0] == "smoke" and printed.count("(assumed: ") == len(lines)
    for line in lines:
        words = shlex.split(line)
        assert sum(STAGES[name].seconds for name in stages_of(line)) < 60 * float(words[3]) < 60 * 9
        assert words[2] == "--minutes" and host.shell(line).returncode == 0
        host.forget()
    assert sorted(list(statuses(path)) for path in host.out.iterdir()) == sorted(map(stages_of, lines))
    assert not (host.bundle / "results").exists()


def test_a_validation_shares_a_call_with_its_profile_whatever_is_left_out():
    for count in range(len(STAGES)):
        for call in calls.share_out(list(STAGES)[:count]):
            profiles = [name for name in call if name.startswith("profile-")]
            assert {name.replace("profile-", "validate-") for name in profiles} <= set(call)


def test_the_calls_leave_out_what_ships_as_passed(host):
    def ship(name, stages):
        host.shipped.mkdir(exist_ok=True)
        (host.shipped / f"{name}.json").write_text(json.dumps({"stages": stages}))
        host.build()

    def due(prefix=""):
        lines = printed_calls(host.start("--calls", "--out", "o", "--work", "/w", prefix=prefix).stdout)
        assert all(
            line.startswith(prefix) and " --out o " in line and " --work /w " in line for line in lines
        )
        return {name for line in lines for name in stages_of(line)}

    passed = {"status": "passed"}
    ship("first", {"smoke": {"status": "failed"}, "peers": {"status": "out of time"}, "retired": passed})
    ship("second", {"smoke": passed, "step": passed | {"sdpa": True}})
    assert STAGES.keys() - due() == {"smoke"}
    assert STAGES.keys() - due(ON_SDPA) == {"smoke", "step"}
    ship("third", dict.fromkeys(STAGES, passed))
    assert "No stage is left" in host.start("--calls").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--minutes", "0.5"], "--minutes should be above 0.5"),
        (["--stage-minutes", "0"], "--stage-minutes above 0"),
        (["--archive", "out/results.tar.gz"], "--out is its folder"),
        (["--calls", "--work", "{}/results"], "outside the bundle"),
        (["--calls", "--stage", "step"], "--calls chooses the stages"),
    ],
)
def test_bad_options_are_refused(host, arguments, message):
    refused = host.start(*(one.format(host.bundle) for one in arguments))
    assert refused.returncode == 2 and message in refused.stderr


@pytest.mark.parametrize("flag", ["--out", "--work"])
def test_a_folder_that_cannot_be_written_is_refused_before_any_stage(host, flag):
    refused = host.start("--stage", "step", flag, host.bundle / "run.py")
    assert f"Give another {flag}" in refused.stderr and not refused.stdout


def test_an_unknown_kernel_is_refused(host):
    assert "should be auto or sdpa" in host.start("--calls", prefix=f"{ATTENTION_VARIABLE}=SDPA").stderr


def test_the_bundle_is_not_built_over_the_project(tmp_path, monkeypatch):
    monkeypatch.setitem(build.__globals__, "ROOT", tmp_path / ROOT.name)
    with pytest.raises(SystemExit, match="a folder of its own"):
        build(tmp_path / ROOT.name)
