"""All that the estimates for one question may rest on."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ...sim.costs.constants import Fit, shipped_fit
from ...sim.costs.gpus import Gpu
from ...sim.costs.models.architecture import Architecture
from ...sim.profiles.profile import PairProfile
from ...sim.serving import StepCosts
from ...sim.support.errors import InputError
from ...sim.support.notes import Note
from ...sim.support.progress import Progress, silent
from ..evidence.acceptance_model import AcceptanceModel
from ..evidence.measured import Calibrations
from ..evidence.trees import TreeFit, shipped_tree_fit
from ..readers.evidence import Evidence
from ..readers.names import model_key, same_model
from ..readers.statistics import BenchmarkRun, ServerSetup
from ..scenario import catalogs


@dataclass(eq=False)
class Sources:
    files: Evidence = field(default_factory=Evidence)
    profile: PairProfile | None = None
    timed: StepCosts | None = None  # on this machine, for the very scenario
    fit: Fit = field(default_factory=shipped_fit)
    acceptance_model: AcceptanceModel | None = None  # in place of the shipped one
    tree_fit: TreeFit = field(default_factory=shipped_tree_fit)
    hardware: Mapping[str, Mapping[str, Any]] | None = None  # changes to the catalog of GPUs
    measured_gpus: Collection[str | None] | None = (
        None  # those that the runs or the profile are from, if known
    )
    progress: Progress = silent

    @cached_property
    def gpus(self) -> dict[str, Gpu]:
        return catalogs.load_gpus(self.hardware, self.files.notes)

    @cached_property
    def calibrations(self) -> Calibrations:
        return Calibrations(self.files, self.gpus, self.fit, self.progress)

    @property
    def notes(self) -> list[Note]:
        return [*self.calibrations.notes(), *self.files.notes]

    def runs_of(self, target: str | None) -> list[BenchmarkRun]:
        return [run for run in self.files.runs if same_model(run.target, target)]

    def logs_of(self, target: str | None) -> list[ServerSetup]:
        return [server for server, _ in self.files.servers if same_model(server.target, target)]

    def setups_of(self, target: str | None) -> list[ServerSetup]:
        return [*self.runs_of(target), *self.logs_of(target)]

    def named_target(self, draft: str | None = None) -> str | None:
        """The one that the profile is of, or that the files with this draft name."""
        if self.profile:
            return self.profile.setup.target
        setups = (one for _, one in self.files.setups if same_model(one.draft, draft))
        named = {model_key(one.target): one.target for one in setups if one.target}
        if len(named) > 1:
            models = ", ".join(sorted(named.values()))
            raise InputError(f"The files are about several targets: {models}. Choose one as the --target.")
        return next(iter(named.values()), None)

    def architecture(self, model: str, has_run: bool) -> Architecture | None:
        """What was measured can do without a config, so the hub is not asked for it."""
        return (catalogs.architecture_at_hand if has_run else catalogs.load_architecture)(model)
