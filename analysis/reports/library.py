"""Everything stored, grouped by model pair: the user's reports and profiles beside the shipped ones."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ...data import SHIPPED
from ...sim.methods.table import METHODS
from ...sim.profiles.profile import Setup
from ...sim.profiles.store import StoredPair, list_pairs, pair_folder
from ..paper.published import PublishedPair, load_paper
from ..validation.report import ValidationReport, report_folder
from .gpu_results import hardware_of, is_on_gpu, plainest_first
from .published_runs import PublishedRuns, load_published_runs
from .stored import list_reports

Entry = ValidationReport | StoredPair | PublishedPair | PublishedRuns
OUR_GPU_RUNS = "(our GPU runs)"


class Library(NamedTuple):
    # Pair, then a label for each of its reports and of its profiles that has no report yet.
    pairs: dict[str, dict[str, Entry]]
    problems: list[str]

    @property
    def reports(self) -> list[ValidationReport]:
        entries = (entry for group in self.pairs.values() for entry in group.values())
        return [entry for entry in entries if isinstance(entry, ValidationReport)]


def load_library() -> Library:
    """The user's reports, ours on GPUs, ours on CPUs, any lone profiles, the paper's pairs, then others'."""
    reports, report_problems = list_reports()
    profiles, profile_problems = list_pairs()
    pairs: dict[str, dict[str, Entry]] = {}

    def add(entry: Entry, setup: Setup, path: Path, case: str) -> None:
        pair, origin = _pair_label(setup), _origin(path)
        if _is_our_gpu_run(path, setup):  # the same case may have run on several kinds of GPU
            pair, origin = f"{pair} {OUR_GPU_RUNS}", hardware_of(setup)
        pairs.setdefault(pair, {})[f"{case} ({origin})"] = entry

    for path, report in _in_order(reports):
        setup, task = report.measurement.setup, report.measurement.task
        load = ", under load" if report.under_load and _is_our_gpu_run(path, setup) else ""
        add(report, setup, path, f"{task.name}, {task.sampling.describe()}{load}")
    validated = {(report.measurement.pair, _is_shipped(path)) for path, report in reports.items()}
    for stored in profiles:
        profile, path = stored
        if (profile.name, _is_shipped(path)) not in validated:
            is_sampled = not profile.cost_sampling.greedy and _is_our_gpu_run(path, profile.setup)
            sampling = f", {profile.cost_sampling.describe()}" if is_sampled else ""
            add(stored, profile.setup, path, f"profile only{sampling}")
    pairs |= {f"{pair.label} (the paper's)": {"published": pair} for pair in load_paper().pairs}
    for group in load_published_runs():
        pairs.setdefault(f"{group.runs[0].pair} (published runs)", {})[group.label] = group
    return Library(pairs, report_problems + profile_problems)


def library_version() -> list[tuple[str, int]]:
    """Changes whenever the user's stored files do."""
    paths = [path for folder in (report_folder(), pair_folder()) for path in folder.glob("*.json")]
    return sorted((str(path), path.lstat().st_mtime_ns) for path in paths)


def _in_order(reports: dict[Path, ValidationReport]) -> list[tuple[Path, ValidationReport]]:
    """Among our GPU runs, the pair that has the most comes first, and within it the hardware that has."""
    on_gpus = {path: one for path, one in reports.items() if _is_our_gpu_run(path, one.measurement.setup)}
    setups = [report.measurement.setup for report in on_gpus.values()]
    by_pair, by_hardware = Counter(map(_pair_label, setups)), Counter(map(hardware_of, setups))

    def place(entry: tuple[Path, ValidationReport]) -> tuple[object, ...]:
        setup = entry[1].measurement.setup
        pair, hardware = _pair_label(setup), hardware_of(setup)
        return -by_pair[pair], pair.lower(), -by_hardware[hardware], hardware, plainest_first(entry[1])

    others = sorted((one for one in reports.items() if one[0] not in on_gpus), key=_prominence, reverse=True)
    users = sum(not _is_shipped(path) for path, _ in others)
    return others[:users] + sorted(on_gpus.items(), key=place) + others[users:]


def _prominence(entry: tuple[Path, ValidationReport]) -> tuple[str, bool, bool, float]:
    path, report = entry
    created = "" if _is_shipped(path) else report.measurement.created
    is_real = not report.measurement.is_scripted
    is_whole = len(report.results) >= len(METHODS) - 1  # older ones have no tree
    return created, is_real, is_whole, max(result.measured_speedup for result in report.results)


def _is_shipped(path: Path) -> bool:
    return path.is_relative_to(SHIPPED)


def _is_our_gpu_run(path: Path, setup: Setup) -> bool:
    return _is_shipped(path) and is_on_gpu(setup)


def _origin(path: Path) -> str:
    return "shipped" if _is_shipped(path) else f"yours: {path.stem}"


def _pair_label(setup: Setup) -> str:
    return " → ".join(name.rsplit("/", 1)[-1] for name in (setup.draft, setup.target))
