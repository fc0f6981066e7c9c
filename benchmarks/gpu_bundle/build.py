"""Write the GPU bundle: a folder that checks the engine on a host with no network.

python benchmarks/gpu_bundle/build.py FOLDER
"""

import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # as a script, it has only its own folder

from benchmarks.gpu_bundle.calls import SHIPPED_RUNS, instructions

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PROJECT = ("sim", "engine", "analysis", "app", "data", "pyproject.toml", "README.md", "LICENSE")
# All that the stages import beyond torch, transformers, numba, scipy, pandas and pytest.
PURE = (
    "accelerate",
    "annotated-types",
    "beautifulsoup4",
    "cloudpickle",
    "narwhals",
    "nvidia-ml-py",
    "platformdirs",
    "plotly",
    "prometheus-client",
    "pydantic",
    "simpy",
    "soupsieve",
    "tomli-w",
    "typing-extensions",
    "typing-inspection",
)
COMPILED = ("psutil", "pydantic-core")
PYTHONS = ("3.11", "3.12", "3.13")
PROCESSORS = ("x86_64", "aarch64")


def build(folder: Path) -> None:
    """What an earlier run left in `folder`/results stays."""
    if ROOT.is_relative_to(folder.resolve()):
        sys.exit(f"The bundle would replace folders of {folder}. Give it a folder of its own.")
    if folder.is_file():
        sys.exit(f"{folder} is a file. Give the bundle a folder of its own.")
    wheels = folder / "wheels"
    shutil.rmtree(wheels, ignore_errors=True)
    with TemporaryDirectory() as clean:  # a build in the checkout would pick up an older one's files
        _copy(ROOT, PROJECT, Path(clean))
        _pip("wheel", "--wheel-dir", wheels, clean)
    download = (
        "download",
        "--dest",
        wheels,
        "--only-binary",
        ":all:",
        "--constraint",
        ROOT / "constraints.txt",
    )
    _pip(*download, *PURE)
    for python in PYTHONS:
        for processor in PROCESSORS:
            platforms = [f"--platform={name}_{processor}" for name in ("manylinux2014", "manylinux_2_28")]
            _pip(*download, "--python-version", python, *platforms, *COMPILED)
    copy_sources(folder)


def copy_sources(folder: Path, runs: Path = ROOT / "data" / "gpu_runs") -> None:
    """All but the wheels. The modules keep their places, so that they import each other as they do here."""
    for old in ("benchmarks", "tests", SHIPPED_RUNS):
        shutil.rmtree(folder / old, ignore_errors=True)
    _copy(HERE, ["run.py"], folder)
    modules = _names(HERE, "*.py") - {"run.py", "build.py", "add.py"}
    _copy(HERE, [*modules, "jobs"], folder / HERE.relative_to(ROOT))
    (folder / "benchmarks" / "__init__.py").touch()  # or a host's package of that name would come first
    helpers = _names(ROOT / "tests", "*.py") - _names(ROOT / "tests", "test_*.py")
    _copy(ROOT / "tests", [*helpers, "gpu"], folder / "tests")
    _copy(runs, _names(runs, "*.json"), folder / SHIPPED_RUNS)


def _names(folder: Path, pattern: str) -> set[str]:
    return {path.name for path in folder.glob(pattern)}


def _copy(source: Path, names: Iterable[str], destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (source / name).is_dir():
            shutil.copytree(source / name, destination / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source / name, destination)


def _pip(command: str, *arguments: object) -> None:
    subprocess.run(
        [sys.executable, "-m", "pip", command, "--quiet", "--no-deps", *map(str, arguments)], check=True
    )


if __name__ == "__main__":
    (destination,) = sys.argv[1:]
    build(Path(destination))
    print(f"# Copy {destination} to the GPU host.", instructions(Path(destination)), sep="\n")
