"""Add the archive that the GPU bundle left to the shipped data.

python benchmarks/gpu_bundle/add.py ARCHIVE [--data FOLDER]
"""

import argparse
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))  # as a script, it has only its own folder

from benchmarks.gpu_bundle.figures import Figures
from specbranch.analysis import load_report
from specbranch.data import SHIPPED
from specbranch.sim import InputError, load_pair
from specbranch.sim.profiles.profile import PairProfile
from specbranch.sim.support.files import Stored, load, load_folders, save, slug
from specbranch.sim.support.validated import Record

_DESCRIPTION = "record of a GPU bundle's run"


class Host(Record):
    gpus: list[str]
    python: str
    cuda: str | None
    torch: str
    transformers: str


class Stage(Record):
    status: Literal["passed", "failed", "out of time"]
    seconds: int
    date: str
    sdpa: bool = False  # whether it was forced in place of the paged kernel

    @property
    def rank(self) -> tuple[bool, bool]:
        """Archives may be added in any order, so a failure never replaces a pass."""
        return self.status == "passed", not self.sdpa


class BundleRun(Stored):
    bundle: str  # a digest of its code
    toy: bool
    host: Host
    stages: dict[str, Stage]
    figures: Figures = Figures()

    @property
    def hardware(self) -> str:
        gpus = self.host.gpus
        return "CPU" if not gpus else gpus[0] if len(gpus) == 1 else f"{len(gpus)} × {gpus[0]}"


def shipped_runs() -> list[BundleRun]:
    return list(load_folders(BundleRun, [SHIPPED / "gpu_runs"], _DESCRIPTION)[0].values())


def add(archive: Path, data: Path) -> list[Path]:
    """Files are named by their hardware. They replace those of the same case on it, and no others."""
    with TemporaryDirectory() as unpacked:
        folder = Path(unpacked)
        try:
            with tarfile.open(archive) as files:
                files.extractall(folder, filter="data")
        except (OSError, EOFError, tarfile.TarError) as error:
            raise InputError(
                f"Cannot unpack {archive}: {error}. Give the archive that run.py left."
            ) from None
        if not (folder / "run.json").is_file():
            raise InputError(f"{archive} has no run.json. Give the archive that run.py left.")
        run = load(BundleRun, folder / "run.json", _DESCRIPTION)
        run = run.model_copy(update={"figures": Figures.under(folder)})
        profiles = [load_pair(path).profile for path in sorted(folder.glob("pairs/*.json"))]
        reports = [load_report(path) for path in sorted(folder.glob("reports/*.json"))]
    if run.toy and data.resolve() == SHIPPED.resolve():
        raise InputError(
            f"{archive} is from a run with --toy, which says nothing about a GPU, so it is not shipped."
        )

    hardware, records = slug(run.hardware), dict[Path, Stored]()
    names = {}
    for profile in sorted(profiles, key=_longest_context):
        models = [profile.setup.draft, profile.setup.target]
        sampling = [] if profile.cost_sampling.greedy else [profile.cost_sampling.describe()]
        parts = [*(model.rpartition("/")[2] for model in models), "random-weights", hardware, *sampling]
        name = names[profile.name] = "--".join(map(slug, parts))
        path = data / "pairs" / f"{name}.json"
        if not (path.exists() and _covers_more(load_pair(path).profile, profile)):
            records[path] = profile.model_copy(update={"name": name})
    for report in reports:
        measurement = report.measurement.model_copy(update={"pair": names[report.measurement.pair]})
        path = data / "reports" / f"{measurement.pair}--{slug(measurement.task.name)}.json"
        records[path] = report.model_copy(update={"measurement": measurement})
    path = data / "gpu_runs" / f"{hardware}--{slug(run.bundle)}.json"
    if path.exists():  # a host that is lent briefly takes several runs, each with some of the stages
        earlier = load(BundleRun, path, _DESCRIPTION)
        figures = Figures.newest([earlier.figures, run.figures])
        better = {
            name: one for name, one in earlier.stages.items() if one.rank > run.stages.get(name, one).rank
        }
        run = run.model_copy(update={"stages": earlier.stages | run.stages | better, "figures": figures})
    records[path] = run
    for path, record in records.items():
        save(record, path)
    return list(records)


def _covers_more(added: PairProfile, new: PairProfile) -> bool:
    """On a host that kept nothing, a validation times its own costs, and only at its own short contexts."""
    return added.setup == new.setup and _longest_context(added) > _longest_context(new)


def _longest_context(profile: PairProfile) -> int:
    return profile.costs.target.contexts[-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--data", type=Path, default=SHIPPED, help="Another folder to add it to.")
    try:
        print(*add(**vars(parser.parse_args())), sep="\n")
    except InputError as error:
        sys.exit(f"Error: {error}")
