"""What our engine measured on GPUs and ships, by hardware. All of it has scripted acceptance."""

import re
from typing import NamedTuple

from ...data import SHIPPED
from ...sim.profiles.profile import PairProfile, Setup
from ...sim.profiles.store import list_pairs
from ..validation.report import ValidationReport
from .stored import shipped_reports

CPUS = "CPUs"
SCRIPT_EXPLAINED = (
    "The models had random weights and scripted acceptance: every pass was run and timed, but a script with "
    "an assumed acceptance rate (α) decided which of the draft's tokens the target accepted."
)


class GpuResults(NamedTuple):
    hardware: str
    reports: list[ValidationReport]  # none, if only costs were timed
    profiles: list[PairProfile]

    @property
    def pair_count(self) -> int:
        return len({report.measurement.setup.short_label for report in self.reports})


def shipped_gpu_results() -> list[GpuResults]:
    """The hardware with the most reports comes first."""
    found: dict[str, GpuResults] = {}

    def results_on(setup: Setup) -> GpuResults:
        hardware = hardware_of(setup)
        return found.setdefault(hardware, GpuResults(hardware, [], []))

    for report in sorted(shipped_reports(scripted=True), key=plainest_first):
        if is_on_gpu(report.measurement.setup):
            results_on(report.measurement.setup).reports.append(report)
    for profile, path in list_pairs()[0]:
        if path.is_relative_to(SHIPPED) and is_on_gpu(profile.setup):
            results_on(profile.setup).profiles.append(profile)
    return sorted(found.values(), key=lambda one: (-len(one.reports), one.hardware))


def plainest_first(report: ValidationReport) -> tuple[str, bool, bool, str]:
    """By pair, and never by speedup, since that follows from the α that the script was given."""
    measurement = report.measurement
    is_sampled = not measurement.task.sampling.greedy
    return measurement.setup.short_label.lower(), is_sampled, bool(report.under_load), measurement.label


def is_on_gpu(setup: Setup) -> bool:
    return not setup.target_device.startswith("cpu")


def shares_a_gpu(setup: Setup) -> bool:
    return bool(_gpus(setup.target_device) & _gpus(setup.draft_device))


def hardware_of(setup: Setup) -> str:
    """Results are pooled only where this is the same."""
    if not is_on_gpu(setup):
        return CPUS
    count = len(_gpus(setup.target_device) | _gpus(setup.draft_device))
    return f"{count} × {setup.hardware}" if count > 1 and " and " not in setup.hardware else setup.hardware


def _gpus(device: str) -> set[str]:
    return set() if device.startswith("cpu") else set(re.findall(r"\d+", device))
