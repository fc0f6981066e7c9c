"""A user's benchmark runs by set-up, each group with its calibration."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...sim.costs.constants import Fit
from ...sim.costs.gpus import Gpu
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, warning
from ...sim.support.progress import Progress, silent
from ..readers.evidence import Evidence
from ..readers.names import model_key, same_model
from ..readers.statistics import BenchmarkRun, ServerSetup
from ..scenario.catalogs import find_gpu, gpu_key
from ..scenario.scenario import ServerConfig
from .calibration import Calibration, calibrate

_POOR_FIT = 0.08


class _Setup(NamedTuple):
    """What the runs do not tell is empty."""

    model: str
    gpu: str
    engine: str
    quantization: str
    tp: int

    @classmethod
    def of(cls, one: ServerSetup | ServerConfig) -> "_Setup":
        return cls(
            model_key(one.target or ""),
            gpu_key(one.gpu or ""),
            one.engine or "",
            one.quantization or "",
            one.tp or 0,
        )


class Calibrations:
    """Each group is fitted when first needed."""

    def __init__(
        self, evidence: Evidence, gpus: Mapping[str, Gpu], fit: Fit, progress: Progress = silent
    ) -> None:
        self.groups: dict[_Setup, list[BenchmarkRun]] = defaultdict(list)
        for run in evidence.runs:
            self.groups[_Setup.of(run)].append(run)
        self.fitted: dict[tuple[_Setup, str | None], Calibration] = {}
        self._evidence, self._gpus, self._fit, self._progress = evidence, gpus, fit, progress

    def nearest(self, setup: ServerConfig) -> Calibration | None:
        """The runs of this target on this GPU whose set-up is most alike. What it leaves out fits any."""
        wanted = _Setup.of(setup)
        keys = [
            key
            for key in self.groups
            if same_model(key.model, setup.target) and (key.gpu == wanted.gpu or "" in (key.gpu, wanted.gpu))
        ]
        if len({key.model for key in keys} - {""}) > 1 or len({key.gpu for key in keys} - {""}) > 1:
            raise InputError("The measured runs cover several targets or GPUs. Say which is meant.")
        if not keys:
            return None

        def distance(key: _Setup) -> tuple[object, ...]:
            others = key.engine != wanted.engine, key.quantization != wanted.quantization
            return not key.model, *others, abs(key.tp - (wanted.tp or 1)) if key.tp else 0, key

        key = min(keys, key=distance)
        # Versions differ by more than a calibration's error, so runs of the wanted one replace all others.
        alike = [run for run in self.groups[key] if setup.engine_version in {run.engine_version} - {None}]
        version = setup.engine_version if 0 < len(alike) < len(self.groups[key]) else None
        if (key, version) not in self.fitted:
            spec = self._gpus.get(find_gpu(key.gpu or wanted.gpu, self._gpus) or "")
            runs = [
                run.model_copy(update={"target": run.target or setup.target})
                for run in alike or self.groups[key]
            ]
            self.fitted[key, version] = calibrate(runs, self._evidence, self._fit, spec, self._progress)
        return self.fitted[key, version]

    def notes(self) -> list[Note]:
        """Reasons to doubt the fits that have been made."""
        notes = []
        for calibration in self.fitted.values():
            name, runs = calibration.runs[0].target or "the target", calibration.runs
            if (miss := np.nanmax(np.abs(calibration.errors()[:, :2]))) > _POOR_FIT:
                text = f"The fit misses a measured throughput or TPOT of {name} by {miss:.0%}."
                notes.append(warning("poor_fit", text))
            if len({run.max_concurrency or run.request_rate for run in runs}) < 3:
                text = f"{name} was measured at fewer than 3 loads, so how it slows is mostly assumed."
                notes.append(warning("few_loads", text))
        return notes
