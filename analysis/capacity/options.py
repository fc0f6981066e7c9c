"""The ways to build one replica that `plan` chooses among."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ...sim.acceptance.recorded import UNLIMITED
from ...sim.costs.constants import shipped_fit
from ...sim.costs.gpus import Gpu
from ...sim.costs.model_catalog import short_name
from ...sim.costs.models.architecture import Architecture
from ...sim.methods.base import Method
from ...sim.methods.lookup import parse_methods
from ...sim.methods.sps import Sps
from ...sim.methods.table import ABLATIONS, BUILT_IN, METHODS
from ...sim.profiles.store import load_pair
from ...sim.serving import Deployment
from ...sim.serving.admission import BLOCK_TOKENS
from ...sim.serving.deployment import OnMiss
from ...sim.support.errors import InputError
from ...sim.support.progress import Progress, silent
from ...sim.support.validated import require_once
from ..readers.evidence import Evidence
from ..readers.names import model_key, same_model
from ..readers.statistics import LOOK_UP, ServerSetup
from ..replicas import catalogs, own_engine, vllm
from ..replicas.acceptance import match_share, require_task
from ..replicas.benchmarking import settings_for
from ..replicas.calibration import Calibration
from ..replicas.logged_cache import unused_caches
from ..replicas.measured import Calibrations
from ..replicas.pricing import Priced, by_calibration, by_guess, by_profile, by_roofline, measured_draft
from ..replicas.replica import Launch, Replica
from .drafts import Draft, DraftFinder, Wanted
from .load import Load
from .question import Question

UNNAMED_GPU = "measured device"
_GAMMAS = (1, 2, 3, 4, 5, 6, 8)
_BLOCK_GAMMAS = (3, 5, 7, 11, 15)  # where a longer draft takes no more steps
_TPS = (1, 2, 4, 8, 16)
_UNNAMED_PRICE = 1.0
_NO_REAL_TEXT = "no run measured the acceptance on real text"


@dataclass(frozen=True, eq=False)
class Option:
    gpu: str
    draft: Draft | None
    priced: Priced
    replica: Deployment
    sure_cache_tokens: int
    parts: Replica
    memory_gib: float | None  # of one GPU

    @cached_property
    def in_vllm(self) -> bool:
        """Or in the engine that was asked for."""
        if self.parts.is_own:
            return own_engine.serves(self.parts)
        takes_draft = self.draft is None or (self.draft.in_vllm and not self.replica.draft_gpus)
        return BUILT_IN[self.replica.settings.method].in_vllm and takes_draft

    @cached_property
    def longest_request(self) -> int:
        """vLLM keeps one block of its cache empty."""
        sure = self.replica.model_copy(update={"kv_cache_tokens": self.sure_cache_tokens})
        return sure.longest_request - BLOCK_TOKENS

    def is_kin_of(self, other: "Option") -> bool:
        """Whether they differ only in their settings."""
        return self.priced is other.priced and self.replica.settings.method == other.replica.settings.method

    def launch(self, load: Load, question: Question) -> Launch:
        # A server will not start if its cache cannot hold the longest request that it is to accept.
        longest = self.longest_request if self.longest_request < min(load.longest, UNLIMITED) else None
        if longest and load.longest == UNLIMITED:  # the model's own limit is not known
            longest = min(longest, load.longest_request)
        is_counted = bool(self.draft and self.draft.drafter == LOOK_UP and self.draft.accepted.proposed_share)
        caches = True if load.lengths.cached else None
        return Launch(
            self.parts,
            self.replica,
            question.memory_utilization,
            self.memory_gib,
            longest,
            caches,
            is_counted,
        )

    def variants(self) -> Iterator[list["Option"]]:
        """Ways to change one setting other than γ. Each is a list of steps that go further and further."""
        settings, method = self.replica.settings, BUILT_IN[self.replica.settings.method]
        chosen = {name: getattr(settings, name) for name in method.assumed}

        def changed(values: dict[str, float], on_miss: OnMiss = self.replica.on_miss) -> "Option":
            new = settings_for(method.name, settings.gamma or 0, **chosen | values)
            return replace(
                self, replica=self.replica.model_copy(update={"settings": new, "on_miss": on_miss})
            )

        for name in method.assumed if method.uses_draft else ():
            setting = method.settings[name]
            values = [one for one in setting.candidates if not setting.below or one < (settings.gamma or 0)]
            for steps in (
                [v for v in values if v > chosen[name]],
                [v for v in values if v < chosen[name]][::-1],
            ):
                yield [changed({name: value}) for value in steps[1::2] or steps]
        if method.in_a_batch is not Method.in_a_batch:
            restart: dict[str, float] = {"restart": (settings.gamma or 1) - 1} if "restart" in chosen else {}
            yield [changed(restart, "redraft")]


# Options that differ only in γ, from the shortest up.
Family = list[Option]


class SearchSpace:
    """A question's names, resolved to models, GPUs, acceptance and costs."""

    def __init__(
        self, question: Question, evidence: Evidence, may_guess: bool = False, progress: Progress = silent
    ) -> None:
        self.question, self.evidence, self.notes = question, evidence, list[str]()
        self.profile = None if question.pair is None else load_pair(question.pair).profile
        self.target = self._target()
        self.runs = [run for run in evidence.runs if same_model(run.target, self.target)]
        self.logs = [server for server, _ in evidence.servers if same_model(server.target, self.target)]
        if self.profile and self.profile.costs.spread != (1, 1):
            raise InputError(
                "The pair was spread over GPUs by layers, and a plan splits a model by tensor parallelism, "
                "which has other costs. Leave out --pair, or import your server's runs."
            )
        if self.profile and self.runs:
            raise InputError("Costs come from --pair or from imported runs. Give one of them.")
        self.known_gpus = catalogs.load_gpus(question.hardware, self.notes)
        self.calibrations = Calibrations(evidence, self.known_gpus, shipped_fit(), progress)
        self.parts = self._parts()
        self.notes += unused_caches([*self.runs, *self.logs], self.target)
        require_task(question.task)
        require_once(question.price, catalogs.gpu_key)
        self.prices = {
            name if name == "*" else catalogs.gpu_name(name, self.known_gpus): price
            for name, price in question.price.items()
        }
        self.gpus, self.measured_gpus = self._gpus()
        self.is_guessed = UNNAMED_GPU in self.gpus and not (self.profile or self.runs)
        if self.is_guessed and not may_guess:
            raise InputError(
                "Nothing has timed this machine. Import the runs that `specbranch suggest` writes with the "
                "same options, or give --pair or --gpu."
            )
        self.methods = self._methods()
        fits = [self._calibration(gpu, None) for gpu in self.measured_gpus if self.runs]
        finder = DraftFinder(
            Wanted(question.draft, question.drafter, question.alpha, question.task),
            self.target,
            evidence,
            self.profile,
            fits,
            self.notes,
        )
        self.drafts = finder.drafts() if any(BUILT_IN[name].uses_draft for name in self.methods) else []
        self.notes += evidence.unused(
            [(self.target, None), *((self.target, one.name) for one in self.drafts)]
        )

    @cached_property
    def architecture(self) -> Architecture | None:
        """The target's. Measured costs can do without it."""
        needs_config = set(self.gpus) - set(self.measured_gpus)
        return (catalogs.load_architecture if needs_config else catalogs.architecture_at_hand)(self.target)

    @cached_property
    def context_limit(self) -> int:
        if target := self.architecture:
            self.notes += [f"For {short_name(self.target)}, {one}." for one in target.simplifications]
        return target.context_limit if target else UNLIMITED

    def families(self) -> list[Family]:
        """Those whose weights fit."""
        found = []
        for gpu in self.gpus:
            for tp in self._tps(gpu):
                for method in self.methods:
                    for draft, draft_gpus in self._placed_drafts(method, gpu, tp):
                        found.append(self.family(gpu, tp, method, draft, draft_gpus))
        return [family for family in found if family]

    def family(
        self, gpu: str, tp: int, method: str, draft: Draft | None = None, draft_gpus: int = 0
    ) -> Family:
        question, spec = self.question, self.known_gpus.get(gpu)
        parts = self.parts._replace(tp=tp, is_async=self._is_async(draft))
        if draft:
            parts = parts._replace(draft=draft.name, draft_gpus=draft_gpus, drafter=draft.drafter)
        priced = self._priced(gpu, parts)
        if (question.kv_cache_tokens or priced.cache.tokens) < BLOCK_TOKENS or not priced.cache.tokens:
            return []
        if draft and draft.accepted.ends and priced.source == "calibration":
            priced = priced._replace(extrapolations=(*priced.extrapolations, _NO_REAL_TEXT))
        costs = priced.costs
        if draft and draft.drafter == LOOK_UP:
            costs = costs._replace(
                verified_share=draft.accepted.proposed_share or match_share(draft.acceptance)
            )
        power = shipped_fit().platform(spec).power if spec and priced.source != "profile" else None
        busy, idle = (spec.watts, spec.idle_watts) if spec else (0.0, 0.0)
        if self.profile and (footprint := self.profile.costs.target_footprint):
            busy, idle = footprint.busy_watts, footprint.idle_watts
        replica = Deployment(
            settings=settings_for("ar", 0),
            costs=costs,
            kv_cache_tokens=question.kv_cache_tokens or priced.cache.tokens,
            lane_share=priced.cache.lane_share,
            target_gpus=tp,
            draft_gpus=draft_gpus,
            router=question.router,
            **self._batch_limits(gpu)._asdict(),
            async_scheduling=parts.is_async,
            price_per_gpu_hour=self.prices.get(gpu)
            or self.prices.get("*")
            or (spec.price if spec else _UNNAMED_PRICE),
            busy_watts=busy,
            idle_watts=idle,
            power=power,
            cache_shape=priced.cache.shape,
            lazy_draft=parts.is_own,
        )
        gammas = (
            sorted(set(question.gamma or (_BLOCK_GAMMAS if draft.drafter == "dflash" else _GAMMAS)))
            if draft
            else [0]
        )
        sure = question.kv_cache_tokens or priced.cache.sure_tokens
        options = [
            Option(
                gpu,
                draft,
                priced,
                replica.model_copy(update={"settings": settings_for(method, gamma)}),
                sure,
                parts,
                spec.memory_gib if spec else None,
            )
            for gamma in gammas
            if gamma < replica.max_step_tokens
        ]
        # `ar` is what all else is compared with. Our own engine has no other to fall back on.
        only_deployable = (question.vllm_only or parts.is_own) and method != "ar"
        return [option for option in options if option.in_vllm or not only_deployable]

    def _parts(self) -> Replica:
        """What all the options share: as given, or else as on the user's server."""
        setups = (self.question, *self.runs, *self.logs)
        names = ("engine", "quantization", "kv_dtype", "ep")
        known = {name: next(filter(None, (getattr(one, name) for one in setups)), None) for name in names}
        if self.question.tp and known["ep"] not in self.question.tp:  # the server's does not suit these
            known["ep"] = self.question.ep
        return Replica.of(ServerSetup(target=self.target, **known), speculates=False)

    def _is_async(self, draft: Draft | None) -> bool:
        if self.parts.is_own:
            return False
        if draft and not vllm.runs_async(draft.drafter) and self.parts.engine == "vllm":
            return False
        if self.question.async_scheduling is not None:
            return self.question.async_scheduling
        alike = (
            run for run in self.runs if (same_model(run.draft, draft.name) and run.k if draft else not run.k)
        )
        usual = not self.profile  # vLLM's default, which this engine lacks
        return next((run.async_sched for run in alike if run.async_sched is not None), usual)

    def _batch_limits(self, gpu: str) -> vllm.BatchLimits:
        """As given, or as on the user's server, or else vLLM's."""
        given = self.question.max_batch, self.question.max_step_tokens
        if not any(given):
            used = ((one.max_num_seqs, one.max_num_batched_tokens) for one in (*self.runs, *self.logs))
            given = next(filter(any, used), given)
        return vllm.batch_limits(
            None if gpu in self.measured_gpus else self.known_gpus[gpu], *given, self.parts.is_own
        )

    def _calibration(self, gpu: str, tp: int | None) -> Calibration:
        name = self.measured_gpus[gpu] or (gpu if gpu in self.known_gpus else None)
        calibration = self.calibrations.nearest(
            ServerSetup(
                target=self.target,
                tp=tp,
                gpu=name,
                engine=self.question.engine,
                quantization=self.question.quantization,
            )
        )
        assert calibration is not None
        return calibration

    def _priced(self, gpu: str, replica: Replica) -> Priced:
        spec, utilization = self.known_gpus.get(gpu), self.question.memory_utilization
        if gpu not in self.measured_gpus:
            return by_roofline(
                replica, shipped_fit().platform(self.known_gpus[gpu], replica.engine), utilization, self.logs
            )
        if self.profile:
            return by_profile(self.profile, replica, spec, utilization)
        if self.is_guessed:
            return by_guess(replica)
        calibration = self._calibration(gpu, replica.tp)
        key = measured_draft(calibration, replica.draft) if replica.draft else None
        return by_calibration(calibration, replica, key, spec, utilization)

    def _target(self) -> str:
        given = self.question.target
        if self.profile:
            if not same_model(given, self.profile.setup.target):
                raise InputError(f"The pair's target is {self.profile.setup.target}. Leave out --target.")
            return self.profile.setup.target
        named = {model_key(one.target): one.target for _, one in self.evidence.setups if one.target}
        if not given and len(named) > 1:
            models = ", ".join(sorted(named.values()))
            raise InputError(f"The files are about several models: {models}. Choose one as the --target.")
        if not given and not named:
            raise InputError(
                "A plan needs a model. Give --target, such as meta-llama/Llama-3.3-70B-Instruct."
            )
        return catalogs.full_name(given or named.popitem()[1], self.notes)

    def _gpus(self) -> tuple[list[str], dict[str, str | None]]:
        """Those to search, and for those that were measured, their name in the runs."""
        question, known = self.question, self.known_gpus
        asked = list(dict.fromkeys(catalogs.gpu_name(name, known) for name in question.gpu))
        measured: dict[str, str | None] = {
            catalogs.find_gpu(run.gpu, known) or run.gpu: run.gpu for run in self.runs if run.gpu
        }
        if (self.profile or self.runs) and not measured:
            if not question.measured_gpu and len(asked) > 1:
                raise InputError("Say with --measured-gpu which of the GPUs the measurements are from.")
            name = question.measured_gpu or next(iter(asked), None)
            measured = {catalogs.gpu_name(name, known) if name else UNNAMED_GPU: None}
        if self.parts.is_own and not (asked or measured):
            measured = {UNNAMED_GPU: None}
        searched = asked or list(measured or known)
        if set(searched) - set(known) and "*" not in self.prices:
            self.notes.append(
                f"The measured device is assumed to cost {_UNNAMED_PRICE:g} an hour. Set --gpu or --price."
            )
        return searched, measured

    @property
    def _is_own_cpu(self) -> bool:
        return self.parts.is_own and self.gpus == [UNNAMED_GPU] and not self.profile

    def _methods(self) -> list[str]:
        # On a CPU a serial method has all the cores, so its runs say nothing of a method that splits them.
        asked = self.question.method or (Sps.name,) * self._is_own_cpu
        named = [name.lower() for name in asked]
        # Before any look-up, which would run a file that a scenario names.
        if unknown := [name for name in named if name not in (*BUILT_IN, "all")]:
            raise InputError(
                f"There is no method {unknown[0]!r} that plans cover. Choose from {', '.join(METHODS)}."
            )
        if ablations := set(named) & set(ABLATIONS):
            raise InputError(f"{min(ablations)} is an ablation, which plans do not cover.")
        methods = [
            name
            for name in parse_methods(asked or None)
            if name in named or not BUILT_IN[name].replays_passes
        ]
        self.notes += [
            f"{name} is assumed to gain as many tokens a pass as on the shipped SmolLM2 target."
            for name in methods
            if BUILT_IN[name].replays_passes
        ]
        return list(dict.fromkeys(["ar", *methods]))

    def _tps(self, gpu: str) -> list[int]:
        if self.parts.is_own and (
            set(self.question.tp) - {1} or not own_engine.serves(self.parts._replace(tp=1))
        ):
            raise InputError("specbranch serves a target of 16 bits on one device. Choose another --engine.")
        if self.parts.is_own or (self.profile and gpu in self.measured_gpus):
            return [1]
        if gpu in self.measured_gpus and not all(run.tp for run in self.runs):
            if len(set(self.question.tp)) > 1:
                raise InputError(
                    "The imported runs do not give their tensor parallelism. Give it as one --tp."
                )
            if not self.question.tp:
                self.notes.append("The imported runs are taken to have used one GPU. If not, give --tp.")
        target, spec, asked = self.architecture, self.known_gpus.get(gpu), sorted(set(self.question.tp))
        if target and (uneven := [tp for tp in asked if not vllm.splits(target, tp)]):
            reason = _uneven(self.target, target, uneven[0])
            if uneven == asked:
                even = ", ".join(str(tp) for tp in _TPS if vllm.splits(target, tp))
                raise InputError(f"{reason} Choose --tp from {even}.")
            self.notes.append(reason)
        if (
            not asked
            and gpu in self.measured_gpus
            and not (target and spec and all(run.tp for run in self.runs))
        ):
            return sorted({run.tp or 1 for run in self.runs})
        ep = self.parts.ep
        if ep > 1:
            if target and not target.experts:
                raise InputError(f"{short_name(self.target)} has no experts. Leave out --ep.")
            # vLLM spreads the experts over all of a replica's GPUs, or not at all.
            usable = [
                tp for tp in asked or [ep] if (tp == ep if self.parts.engine == "vllm" else tp % ep == 0)
            ]
            if not usable:
                raise InputError(
                    f"--ep {ep} needs --tp {ep} in vLLM, and a multiple of it in the other engines."
                )
            asked = usable if asked or not spec or ep <= spec.max_tp else []
            if not asked:
                return []
        return [
            tp for tp in asked or [tp for tp in _TPS if spec and tp <= spec.max_tp] if vllm.splits(target, tp)
        ]

    def _placed_drafts(self, method: str, gpu: str, tp: int) -> Iterator[tuple[Draft | None, int]]:
        """Each draft with the GPUs of its own that it gets."""
        if not BUILT_IN[method].uses_draft:
            yield None, 0
            return
        placements, spec = self.question.placement or ("shared",) * self._is_own_cpu, self.known_gpus.get(gpu)
        for draft in self.drafts:
            if self.profile and gpu in self.measured_gpus:
                yield draft, self.profile.costs.devices - 1
                continue
            is_head = draft.drafter != "model"  # which needs the target's pass before it can draft
            parts = self.parts._replace(tp=tp, draft=draft.name, drafter=draft.drafter)
            model = parts.placement.draft if gpu not in self.measured_gpus or parts.is_at_hand else None
            if is_head:
                shares = BUILT_IN[method].in_vllm and placements != ("own",)
            else:  # on shared GPUs the models take turns, which a parallel method gains nothing from
                shares = "shared" in placements or (not placements and not BUILT_IN[method].has_lanes)
            if shares and model and not vllm.splits(model, tp):
                self.notes.append(_uneven(draft.name, model, tp))
            elif shares:
                yield draft, 0
            if (
                model
                and not is_head
                and "own" in (placements or ["own"])
                and (gpus := _own_gpus(model, spec))
            ):
                yield draft, gpus


def _own_gpus(draft: Architecture, spec: Gpu | None) -> int:
    """The fewest that leave at least as much memory for the draft's cache as its weights take."""
    roomy = (tp for tp in _TPS if not spec or 2 * draft.stored_bytes <= tp * spec.memory_gib * 2**30)
    return next((tp for tp in roomy if vllm.splits(draft, tp)), 0)


def _uneven(name: str, model: Architecture, tp: int) -> str:
    return (
        f"{short_name(name)} cannot run at tp = {tp}: its {model.heads} heads and {model.kv_heads} KV "
        "heads do not split evenly."
    )
