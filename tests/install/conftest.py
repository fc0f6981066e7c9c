import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import samples

ROOT = Path(__file__).parents[2]


def run(*command, folder, check=True):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0 or not check, f"{command}\n{result.stdout}\n{result.stderr}"
    return result


class Installation:
    """A new environment outside the checkout, and a user's folder whose files have our packages' names."""

    def __init__(self, folder):
        self.bin, self.folder = folder / "environment" / "bin", folder / "work"
        self.folder.mkdir()
        for name in ("sim", "app", "analysis", "engine", "data"):
            (self.folder / f"{name}.py").write_text("raise SystemExit('this is the user\\'s own file')")
        run(sys.executable, "-m", "venv", self.bin.parent, folder=folder)

    def __call__(self, program, *arguments, check=True):
        return run(self.bin / program, *arguments, folder=self.folder, check=check)

    def install(self, *requirements):
        self("pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", *requirements)

    def asked_for(self, extra, *arguments):
        """What the refusal of this command tells the user to install."""
        refused = self("specbranch", *arguments, check=False)
        assert refused.returncode == 2 and "Traceback" not in refused.stderr, refused.stderr
        assert f"[{extra}]" in refused.stderr
        pip, install, *requirements = shlex.split(refused.stderr.split("Run: ")[1])
        assert (pip, install) == ("pip", "install")
        return requirements


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree as one commit, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", folder=ROOT
    ).stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message", "All"]):
        run("git", *arguments, folder=folder)
    return folder


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, repository, folder=folder)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def from_wheel(wheel, tmp_path_factory):
    """With no extra, and with the files that the examples and the README name."""
    installation = Installation(tmp_path_factory.mktemp("user"))
    installation.install(wheel)
    shutil.copytree(ROOT / "examples", installation.folder / "examples")
    prompts = "".join(f"The number after {n} is\n" for n in range(12))
    samples.written(installation.folder, prompts, "prompts.txt")
    samples.written(installation.folder, samples.VLLM_LOG, "vllm.log")
    return installation
