"""A sweep's grid: its axes, its cells in a fixed order, and its columns."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import to_json

from ... import sim
from ...data import SHIPPED
from ...sim.costs.placement import Drafter
from ...sim.methods.base import Method
from ...sim.methods.keywords import choices_for, only_settings
from ...sim.methods.lookup import Methods, fingerprint, method_named, own_methods, own_settings, parse_methods
from ...sim.methods.settings import out_of_order
from ...sim.methods.table import SETTINGS
from ...sim.profiles.profile import PairProfile
from ...sim.profiles.store import load_pair
from ...sim.support.errors import InputError
from ..estimate.candidates import suited
from ..estimate.sources import Sources
from ..evidence.acceptance import alpha_for
from ..prediction.answer import GpuResult, MethodPrediction
from ..prediction.drafters import are_named, methods_for
from ..prediction.gpu_prediction import require_served
from ..prediction.on_gpus import GpuPredictor
from ..prediction.options import PredictOptions
from ..prediction.rounds import RoundSimulator
from ..scenario import catalogs

# A number, numbers, or text such as "2,5,10" or "0.3:0.95:0.05".
Axis = str | float | Iterable[float] | None

MAX_CELLS = 100_000_000
EQUAL_HARDWARE = "equal_hardware_speedup"
_MAX_AXIS_VALUES = 100_000
_LEADING = ("method", "alpha", "latency_ratio", "gamma", "speedup", "speedup_stderr")
_RESULTS = tuple(
    name for name in MethodPrediction.model_fields if name not in (*_LEADING, "own", EQUAL_HARDWARE)
)
_ON_GPUS = tuple(
    name
    for name in GpuResult.model_fields
    if name not in (*_LEADING, *_RESULTS, "own", "drafter", EQUAL_HARDWARE)
)
INPUT_AXES = ("alpha", "latency_ratio", "concurrency")
# `alpha` is the input here, so the metric of that name gets another.
_TRAILING = ("simulated_alpha", "assumed", EQUAL_HARDWARE, "swept", "sweep_id")


class GridCell(NamedTuple):
    alpha: float | None
    latency_ratio: float | None
    method: str
    settings: dict[str, Any]  # those that the sweep fixes
    drafter: Drafter | None = None
    concurrency: int | None = None


class SweptDraft(NamedTuple):
    name: str | None = None
    longest: int | None = None  # a block head has no cells past it


@dataclass(frozen=True)
class SweepGrid:
    options: PredictOptions  # without the axes
    profile: PairProfile | None
    methods: list[str]
    hrad: bool
    axes: dict[str, list[Any]]  # [None] where the user left one out
    own: list[type[Method]]  # the user's own among the methods, which a worker must be sent
    drafts: dict[Drafter | None, SweptDraft]
    are_named: bool  # the methods, as opposed to all of them by default

    @classmethod
    def of(cls, method: Methods = None, **keywords: Any) -> "SweepGrid":
        """From the arguments of `sweep`. Every bad value is refused here, before any work."""
        methods = parse_methods(method)
        axes = {name: parse_axis(name, keywords.pop(name, None)) for name in INPUT_AXES}
        options, settings = PredictOptions.split(keywords)
        given, own = only_settings(settings, methods), own_methods(methods)
        counts = [1] if options.target and axes["concurrency"] == [None] else axes["concurrency"]
        axes["concurrency"] = [PredictOptions.checked(concurrency=one).concurrency for one in counts]
        for name, setting in (SETTINGS | own_settings(own)).items():
            if setting.kind is not bool:
                values = parse_axis(name, given.get(name))
                for value in values:
                    choices_for({name: value}, methods)
                axes[name] = [None if value is None else setting.kind(value) for value in values]
        if options.acceptance_length is not None:
            gamma = axes["gamma"][0] if len(axes["gamma"]) == 1 else None
            axes["alpha"] = [alpha_for(options.acceptance_length, gamma, axes["alpha"] != [None])]
        # Trying each end of the axes refuses their bad values.
        ends = [{name: end(axes[name]) for name in INPUT_AXES} for end in (min, max)]
        corners = [PredictOptions.split(keywords | one)[0] for one in ends]
        corners[0].require_consistent()
        profile = None if options.pair is None else load_pair(options.pair).profile
        drafts = _drafts(corners, profile, min(axes["gamma"]))
        are_asked_for, methods = (
            are_named(methods),
            methods_for(methods, list(drafts), options.engine, bool(options.target)),
        )
        if options.target:
            require_served(methods)
        grid = cls(options, profile, methods, given.get("hrad", True), axes, own, drafts, are_asked_for)
        if grid.size > MAX_CELLS:
            raise InputError(
                f"This grid has {grid.size:,} cells. Use coarser steps, for {MAX_CELLS:,} at most."
            )
        if grid.size == 0:
            name, setting = next(
                one for method in methods for one in method_named(method).settings.items() if one[1].below
            )
            raise InputError(f"No cell of this grid can run: {name} should be at most {setting.below} − 1.")
        return grid

    @property
    def files(self) -> list[Path]:
        """Those that it reads."""
        names = filter(None, (self.options.pair, self.options.target, self.options.draft))
        return list(filter(os.path.isfile, (Path(name).expanduser() for name in names)))

    @property
    def shares_rounds(self) -> bool:
        """Whether several cells are priced from one play. SimPy plays each for itself."""
        return len(self.axes["latency_ratio"]) > 1 and self.options.executor != "simpy"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        if self.options.target:
            return (
                *_LEADING,
                "drafter",
                "concurrency",
                *_RESULTS,
                *_ON_GPUS,
                *own_settings(self.own),
                *_TRAILING,
            )
        drafter = [] if None in self.drafts else ["drafter"]
        return *_LEADING, *drafter, *_RESULTS, *own_settings(self.own), *_TRAILING

    @cached_property
    def size(self) -> int:
        """Without going through the cells, which may be too many."""
        axes, per_point = self.axes, 0
        for method in self.methods:
            names, declared = self._axes_of(method), method_named(method).settings
            bound = [
                name
                for name in names
                if name == "gamma"
                or any(one.below and name in (key, one.below) for key, one in declared.items())
            ]
            if math.prod(len(axes[name]) for name in bound) > MAX_CELLS:
                return math.prod(map(len, axes.values()))
            allowed = sum(1 for drafter in self.drafts for _ in self._allowed(method, drafter, bound))
            per_point += allowed * math.prod(len(axes[name]) for name in names if name not in bound)
        return math.prod(len(axes[name]) for name in INPUT_AXES) * per_point

    @cached_property
    def identity(self) -> str:
        """Equal for two sweeps only if they give the same rows."""
        code = [version_digest(), *map(fingerprint, self.own)]
        options = self.options.model_dump(exclude={"pair"})  # a profile counts by its content
        inputs: list[Any] = [
            code,
            options,
            self.profile,
            self.methods,
            self.hrad,
            self.are_named,
            self.axes,
            [*self.drafts.items()],
        ]
        if target := self.options.target:
            gpus = catalogs.load_gpus()
            models = (catalogs.architecture_at_hand(one.name) for one in self.drafts.values())
            gpu = gpus[catalogs.gpu_name(self.options.gpu or "", gpus)]
            inputs += [gpu, *map(repr, [catalogs.load_architecture(target), *models])]
        return "s" + hashlib.sha256(to_json(inputs)).hexdigest()[:11]  # a letter first keeps it text

    def cells(self) -> Iterator[GridCell]:
        for alpha, latency_ratio, concurrency, drafter, method in product(
            self.axes["alpha"],
            self.axes["latency_ratio"],
            self.axes["concurrency"],
            self.drafts,
            self.methods,
        ):
            for settings in self._allowed(method, drafter, self._axes_of(method)):
                yield GridCell(alpha, latency_ratio, method, settings, drafter, concurrency)

    def swept_by(self, method: str) -> list[str]:
        """The axes with several values. A row alone cannot tell them from settings that were optimized."""
        return [name for name in (*INPUT_AXES, *self._axes_of(method)) if len(self.axes[name]) > 1]

    def _allowed(
        self, method: str, drafter: Drafter | None, names: Sequence[str]
    ) -> Iterator[dict[str, Any]]:
        declared, longest = method_named(method).settings, self.drafts[drafter].longest or math.inf
        for combination in (
            product(*map(self.axes.__getitem__, names)) if drafter in self._drafters(method) else ()
        ):
            values = dict(zip(names, combination, strict=True))
            if (values["gamma"] or 0) <= longest and not out_of_order(declared, values):
                yield values

    def _drafters(self, method: str) -> list[Drafter | None]:
        return suited(self.drafts, method, self.are_named, self.options.engine)

    def _axes_of(self, method: str) -> list[str]:
        """Every method has a row for each γ, so that rows line up. Other axes count where they are read."""
        found = method_named(method)
        return ["gamma", *(name for name in found.settings if name != "gamma" and name not in found.fixed)]


def _drafts(
    corners: Sequence[PredictOptions], profile: PairProfile | None, shortest: int | None
) -> dict[Drafter | None, SweptDraft]:
    """The drafter axis, for draft lengths from `shortest` up."""
    first = corners[0]
    if first.target:
        found = GpuPredictor(first.model_copy(update={"concurrency": 1}), Sources(), shortest).drafts
        return {
            one.drafter: SweptDraft(None if one.draft == one.drafter else one.draft, one.longest_draft)
            for one in found
        }
    if first.draft is not None:
        raise InputError("--draft names the draft of a target. Add --target and --gpu.")
    kinds: list[Drafter | None] = [*first.drafter] or [None]
    for corner, kind in product(corners, kinds):
        RoundSimulator(corner.model_copy(update={"drafter": (kind,) if kind else ()}), profile)
    return dict.fromkeys(kinds, SweptDraft())


@cache
def version_digest() -> str:
    """Of all the code and the shipped figures that a row may depend on."""
    from ...sim.support.jit import source_digest  # numba is slow to import

    code = source_digest([Path(sim.__file__).parent, Path(__file__).parents[1]])
    figures = sorted(path for folder in ("catalog", "published") for path in (SHIPPED / folder).glob("[!.]*"))
    return hashlib.sha256(b"".join([code.encode(), *map(Path.read_bytes, figures)])).hexdigest()


def parse_axis(name: str, given: Axis) -> list[Any]:
    """The values in order, each once. A range includes its end, if a step lands on it."""
    if given is None:
        return [None]
    parts = given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
    values: dict[float, None] = {}
    for part in parts:
        values |= dict.fromkeys(_expand(name, str(part)))
        if len(values) > _MAX_AXIS_VALUES:
            raise _too_many(name)
    if not values:
        raise InputError(f"{name} has no values. Give some, or leave it out.")
    return list(values)


def _expand(name: str, text: str) -> list[float]:
    try:
        # Decimals, because in binary 0.3 + 13 × 0.05 is past 0.95.
        numbers = [Decimal(piece) for piece in text.split(":")]
    except InvalidOperation:
        numbers = []
    if not 1 <= len(numbers) <= 3 or not all(one.is_finite() and one.copy_abs() < 1e15 for one in numbers):
        raise InputError(
            f"Cannot read {name} {text[:60]!r}. Give numbers like 2,5,10, or a range like 1:16:3."
        )
    if len(numbers) == 1:
        return [float(numbers[0])]
    start, stop, step = (*numbers, Decimal(1))[:3]
    if step <= 0 or stop < start:
        raise InputError(
            f"The range {text!r} of {name} is empty. Write start:stop:step, with a positive step."
        )
    if len(numbers) == 2 and 0 < stop - start < 1:
        raise InputError(f"The range {text!r} of {name} needs a step, as in {text}:0.05.")
    if stop - start > step * _MAX_AXIS_VALUES:
        raise _too_many(name)
    return [float(start + index * step) for index in range(int((stop - start) / step) + 1)]


def _too_many(name: str) -> InputError:
    return InputError(f"{name} has more than {_MAX_AXIS_VALUES:,} values. Use a coarser step.")
