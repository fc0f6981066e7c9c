"""Choose by simulation what the caller left open: settings, and for "auto" the method and its cores."""

from typing import Any, NamedTuple

from ..sim.acceptance.alpha_model import Acceptance, AlphaModel
from ..sim.acceptance.statistics import mean_context, recorded_passes, trace_alpha
from ..sim.costs.tables import Costs
from ..sim.methods.base import Method
from ..sim.methods.lookup import AUTO, MethodLike, method_named, parse_decoder
from ..sim.methods.settings import Choices, Settings, in_order
from ..sim.methods.sps import Sps
from ..sim.methods.table import METHODS
from ..sim.pipeline.compiling import compile_notes
from ..sim.pipeline.search import SEARCH_TOKENS, best_settings
from ..sim.pipeline.simulation import simulate
from ..sim.profiles.profile import NO_HRAD, Timings
from ..sim.profiles.store import StoredPair
from ..sim.sampling import Sampling
from ..sim.serving.draft_lengths import DraftLengths, LengthsLike
from ..sim.support.notes import Note, warning
from .decoding.length_tuner import LONGEST_DRAFT
from .measure.timing import PROBE, TimingGrid, measure_costs
from .workers.pair import WorkerPair

_PROBE_CONTEXT = 16
# To rank methods and placements, a probe must also show how much the models slow each other.
_RANKING_PROBE = PROBE._replace(side_by_side=True, all_cores=True, baseline_passes=3)
# A simpler method, which comes earlier, stays unless it is beaten by more than any run's noise.
_CLEAR_LEAD = 1.01


class MethodChoice(NamedTuple):
    settings: Settings
    on_all_cores: bool = False
    reason: str | None = None  # for "auto": what was chosen, and on what evidence
    notes: tuple[Note, ...] = ()


class Chooser:
    """For one profile, or for none. It remembers its choices and its timings."""

    def __init__(self, models: WorkerPair, pair: StoredPair | None) -> None:
        self.models, self.profile = models, pair.profile if pair else None
        self._searched: dict[tuple[type[Method], Choices, Sampling, bool], Settings] = {}
        self._fastest: dict[tuple[Choices, Sampling], MethodChoice] = {}
        self._probed: dict[tuple[Sampling, TimingGrid], Timings] = {}

    def choose(
        self, method: str, choices: Choices, sampling: Sampling, all_cores: bool = False
    ) -> MethodChoice:
        """With `all_cores`, a method without lanes gets the draft's cores and the target's alike."""
        if self.models.drafter == "ngram" and (method == AUTO or method_named(method).uses_draft):
            return _for_look_up(method, choices)
        if method == AUTO:
            if (choices, sampling) not in self._fastest:
                self._fastest[choices, sampling] = self._find_fastest(choices, sampling)
            return self._fastest[choices, sampling]
        all_cores = all_cores and self._can_use_all_cores(method)
        return MethodChoice(self._settings(method, choices, sampling, all_cores), all_cores)

    def acceptance(self, sampling: Sampling) -> Acceptance:
        if self.profile and self.profile.workloads:
            return self.profile.workload(sampling=sampling).traces
        return AlphaModel()

    def alpha(self, sampling: Sampling) -> float:
        acceptance = self.acceptance(sampling)
        return acceptance.alpha if isinstance(acceptance, AlphaModel) else trace_alpha(acceptance)

    def notes(self, settings: Settings, choices: Choices, times_itself: bool = False) -> list[Note]:
        """A server that `times_itself` needs no profile's costs."""
        if self.models.drafter == "ngram":
            return []
        given = choices.for_method(settings.method)
        notes = compile_notes([settings]) if None in given.values() else []  # only the search simulates
        if self.profile is None:
            return [*notes, NO_HRAD] if given["hrad"] else notes
        notes += self.profile.hrad_caveats(settings, choices)
        if settings.schedule.uses_draft and self._setup_differences and not times_itself:
            notes.append(
                warning(
                    "profiled_on_another_setup",
                    f"The pair was profiled on another set-up ({'; '.join(self._setup_differences)}), "
                    "so its costs were not used.",
                )
            )
        return notes

    def _settings(self, method: str, choices: Choices, sampling: Sampling, all_cores: bool) -> Settings:
        found = method_named(method)
        if found.replays_passes:
            recorded = self.profile.lookahead_shape if self.profile else None
            shape = choices.lookahead_shape_or(recorded or self.models.lookahead_shape)
            return Settings(method=method, **shape._asdict())
        choices = choices.model_copy(update={"hrad": choices.hrad and self.models.has_hrad})
        if None not in (given := choices.for_method(method)).values():
            return Settings(method=method, **given)
        key = (found, choices, sampling, all_cores)
        if key not in self._searched:
            costs = self._costs(sampling, all_cores)
            self._searched[key] = best_settings(method, choices, costs, self.acceptance(sampling))
        return self._searched[key]

    def _find_fastest(self, choices: Choices, sampling: Sampling) -> MethodChoice:
        best, best_speedup = MethodChoice(Settings(method="ar")), 1.0
        if not self.models.has_draft:
            reason = "auto chose ar: there is no draft, and no recording to predict lookahead from."
            return best._replace(reason=reason)
        acceptance = self.acceptance(sampling)
        traces = [] if isinstance(acceptance, AlphaModel) else acceptance
        # Asked first, so that this one probe serves all that follows.
        timings = self._timings(sampling, to_rank=True)
        context = mean_context(traces) if traces else _PROBE_CONTEXT
        ar_speedups = {False: 1.0, True: timings.ar_all_cores_speedup(context) or 1.0}
        for method in METHODS:
            for all_cores in (False, True) if self._can_use_all_cores(method) else (False,):
                settings = self._settings(method, choices, sampling, all_cores)
                if settings.schedule.replays_passes and not recorded_passes(traces, settings.lookahead_shape):
                    continue
                costs = self._costs(sampling, all_cores)
                simulation = simulate(settings, costs, acceptance, SEARCH_TOKENS, executor="compiled")
                if (speedup := simulation.speedup * ar_speedups[all_cores]) > best_speedup * _CLEAR_LEAD:
                    best, best_speedup = MethodChoice(settings, all_cores), speedup
        return best._replace(reason=self._reason(best, best_speedup / max(ar_speedups.values()), sampling))

    def _reason(self, choice: MethodChoice, speedup: float, sampling: Sampling) -> str:
        settings, acceptance = choice.settings, self.acceptance(sampling)
        chosen = f"{settings.method} ({settings.describe()})" if settings.describe() else settings.method
        if choice.on_all_cores:
            chosen += " on all the cores"
        gain = f"it should be {speedup:.2f}× as fast as no speculation on the same hardware"
        if settings.method == "ar":
            gain = "no other method should be faster"
        elif settings.schedule.uses_draft and self.models.devices == 2 and not self.models.all_cores:
            gain = f"it should be {speedup:.2f}× as fast as no speculation, which leaves a device idle"
        costs = "a few timed passes" if self._probed else "the profile's costs"
        if isinstance(acceptance, AlphaModel):
            basis = f"{costs} and an assumed α of {acceptance.alpha:.2f}; `specbranch profile` measures α"
        else:
            basis = f"{costs} and the profile's traces"
        return f"auto chose {chosen}: {gain} (simulated from {basis})."

    def _can_use_all_cores(self, method: str) -> bool:
        return bool(self.models.all_cores) and not method_named(method).has_lanes

    @property
    def _setup_differences(self) -> list[str]:
        return self.profile.setup.differences(self.models.setup) if self.profile else []

    def _costs(self, sampling: Sampling, all_cores: bool) -> Costs:
        if not all_cores and self.profile and not self._setup_differences:
            return self.profile.costs
        timings = self._timings(sampling, to_rank=all_cores)
        return timings.all_cores_costs if all_cores and timings.all_cores_costs else timings.costs

    def _timings(self, sampling: Sampling, to_rank: bool) -> Timings:
        """The profile's, if it has all that this set-up needs, and else those of a quick probe."""
        profile = self.profile
        if profile and not self._setup_differences and (profile.all_cores_costs or not self.models.all_cores):
            return profile.timings
        grid = _RANKING_PROBE if to_rank or (sampling, _RANKING_PROBE) in self._probed else PROBE
        if (sampling, grid) not in self._probed:
            self._probed[sampling, grid] = measure_costs(
                self.models, [_PROBE_CONTEXT], sampling, grid, meter_power=False
            )
        return self._probed[sampling, grid]


def with_lengths(
    given: LengthsLike, method: MethodLike, settings: dict[str, Any]
) -> tuple[DraftLengths | None, MethodLike, dict[str, Any]]:
    """The table, and the method and the settings that go with it. "auto" then means plain speculation."""
    if given is None:
        return None, method, settings
    lengths, (name, _) = DraftLengths.checked(given), parse_decoder(method)
    name = Sps.name if name == AUTO else name
    lengths.require_suited(method_named(name), settings.get("gamma"))
    return lengths, name, settings | {"gamma": lengths.longest}


def by_load(
    models: WorkerPair, method: MethodLike, settings: dict[str, Any]
) -> tuple[str, dict[str, Any]] | None:
    """The method and the settings of a server that chooses its draft length, or None if this one does not.

    "auto" means plain speculation, unless a setting of another method is given.
    """
    name, _ = parse_decoder(method)
    given = {key for key, value in settings.items() if value is not None and key != "hrad"}
    if "gamma" in given or (name == AUTO and given) or not (models.has_draft or models.drafter == "ngram"):
        return None
    found = Sps if name == AUTO else method_named(name)
    if models.drafter != "ngram" and (found.has_lanes or found.grows_tree):
        return None
    if not found.uses_draft or found.settings.get("gamma") is not Sps.settings["gamma"]:
        return None
    return found.name, settings | {"gamma": LONGEST_DRAFT}


def _for_look_up(method: str, choices: Choices) -> MethodChoice:
    """No recording could simulate it, so open settings take the values that a search starts at."""
    asked = Sps if method == AUTO else method_named(method)
    found = Sps if asked.has_lanes or asked.grows_tree else asked
    given = choices.model_copy(update={"hrad": False}).for_method(found.name)
    starts = {name: one.starts[0] for name, one in found.settings.items() if given[name] is None}
    settings = Settings(method=found.name, **in_order(found.settings, given | starts, given))
    if asked.grows_tree:
        reason = f"A look-up finds one continuation, so there is no tree to grow: it runs as {found.name}."
        return MethodChoice(settings, notes=(warning("look_up_has_no_tree", reason),))
    reason = f"A look-up takes no time, so lanes have nothing to hide: it runs as {found.name}."
    if method == AUTO:
        return MethodChoice(settings, reason=reason)
    return MethodChoice(settings, notes=() if found is asked else (warning("look_up_has_no_lanes", reason),))
