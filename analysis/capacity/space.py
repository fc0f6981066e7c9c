"""The scenarios that `plan` chooses among. Each is one replica, at a cautious acceptance."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ...sim.costs.model_catalog import short_name
from ...sim.methods.lookahead import Lookahead
from ...sim.methods.lookup import is_method_name, method_named, own_methods, parse_methods
from ...sim.methods.sps import Sps
from ...sim.methods.table import ABLATIONS, METHODS
from ...sim.methods.tree import Tree
from ...sim.pipeline.compiling import ADVICE, obstacle
from ...sim.profiles.store import load_pair
from ...sim.serving.deployment import Role
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, flag_of, remark, warning
from ...sim.support.progress import Progress, silent
from ...sim.support.validated import require_once
from ..estimate.candidates import own_gpus, suited, useful_gammas, with_gamma
from ..estimate.checks import DoesNotFitError, UnevenSplitError, UnsupportedGpuError, require_even
from ..estimate.drafts import DraftFinder
from ..estimate.resolved import Resolved
from ..estimate.resolving import UNNAMED_PRICE, resolve
from ..estimate.server import as_in_files
from ..estimate.sources import Sources
from ..evidence.tasks import require_task
from ..options import OWN_ENGINE
from ..readers.evidence import Evidence
from ..readers.names import same_model
from ..readers.statistics import LOOK_UP
from ..scenario import catalogs
from ..scenario.drafters import DRAFTER_NAMES
from ..scenario.engines import GPU_COUNTS, own_engine_serves, splits
from ..scenario.scenario import Scenario, Speculation, scenario_of, settings_for
from .question import Question

# Scenarios that differ only in γ, from the shortest up.
Family = list[Resolved]
_RANK_COUNTS = (2, 4, 8, 16, 32, 64)
_MOST_OVER_A_NETWORK = 32
_DRAFT_TREES = ("sglang", OWN_ENGINE)


class Layout(NamedTuple):
    """Of one replica."""

    gpu: str | None
    tp: int | None
    has_ranks: bool = False  # one on each GPU, which also has its own experts
    role: Role = "both"

    @classmethod
    def of(cls, option: Resolved) -> "Layout":
        server = option.scenario.server
        return cls(server.gpu, server.tp, server.ranks > 1, server.role)


class SearchSpace:
    """Its GPUs are by name, and None is a device that was measured and not named."""

    def __init__(self, question: Question, progress: Progress = silent) -> None:
        self.question, self.notes = question, list[Note]()
        files = Evidence.read(question.imports, question.log_gamma)
        profile = None if question.pair is None else load_pair(question.pair).profile
        self.sources = sources = Sources(files, profile, hardware=question.hardware, progress=progress)
        self.target = self._target()
        self.runs = sources.runs_of(self.target)
        if profile and profile.costs.spread != (1, 1):
            raise InputError(
                "The pair was spread over GPUs by layers, and a plan splits a model by tensor parallelism, "
                "which has other costs. Leave out --pair, or import your server's runs."
            )
        if profile and self.runs:
            raise InputError("Costs come from --pair or from imported runs. Give one of them.")
        require_task(None if profile and profile.workloads else question.task)
        if profile and profile.workloads and not question.alphas and question.temperature is not None:
            traced = profile.workload(question.task).task.sampling.temperature
            if question.temperature != traced:
                raise InputError(
                    f"A plan takes the pair's newest traces, at temperature {traced:g}. Leave out "
                    "--temperature, or give the acceptance as --alpha."
                )
        require_once(question.price, catalogs.gpu_key)
        self.prices: dict[str | None, float] = {
            name if name == "*" else catalogs.gpu_name(name, sources.gpus): price
            for name, price in question.price.items()
        }
        self.asked = scenario_of(question, question.seed).changed(
            target=self.target, rate=question.rate, task=question.task
        )
        if question.requests:  # the batch's limit follows them, and a trace gives them only its lengths
            self.asked = self.asked.changed(max_concurrency=question.requests, replays_trace=False)
        self.usual = as_in_files(self.asked, sources)  # which decides what is worth trying
        self.gpus, self.measured_gpus = self._gpus()
        sources.measured_gpus = self.measured_gpus
        self.is_guessed = None in self.gpus and not (profile or self.runs)
        self.architecture = sources.architecture(self.target, set(self.gpus) <= set(self.measured_gpus))
        self._is_own_cpu = self.usual.server.is_own and self.gpus == [None] and not profile
        self.methods = self._methods()
        finder = DraftFinder(
            self.target,
            question.draft,
            question.drafter,
            question.alphas,
            sources,
            self.notes,
            question.engine,
            question.gamma,
        )
        self.drafts = finder.found() if any(method_named(name).uses_draft for name in self.methods) else []
        self.notes += self._unplanned()
        self.notes += files.unused([(self.target, None), *((self.target, one.draft) for one in self.drafts)])
        self._unsupported: set[str | None] = set()
        self._resolved, self._families = cache(self._resolve), cache(self._family)
        self._require_layouts()

    def families(self, role: Role = "both") -> list[Family]:
        """Those whose weights fit."""
        found = (
            self.family(layout, method, speculation)
            for gpu in self.gpus
            for layout in self.layouts(gpu, role)
            for method in self.methods
            if method_named(method).in_vllm or not (layout.has_ranks or role != "both")
            for speculation in self._placed(self.asked.changed(gpu=gpu, tp=layout.tp), method)
            if not (speculation and speculation.draft_gpus and (layout.has_ranks or role != "both"))
        )
        return list(filter(None, found))

    def layouts(self, gpu: str | None, role: Role) -> list[Layout]:
        """Data-parallel attention that is asked for is that of the replicas which decode."""
        wanted = self.question.dp_attention
        if role != "both" and not self._is_modelled(gpu):
            return []
        layouts = (
            [] if wanted and role != "prefill" else [Layout(gpu, tp, False, role) for tp in self._tps(gpu)]
        )
        return layouts + [Layout(gpu, tp, True, role) for tp in self._rank_counts(gpu) if wanted is not False]

    def resolved(self, layout: Layout, speculation: Speculation | None = None) -> Resolved | None:
        return self._resolved(layout, speculation or Speculation())

    def paired(self, family: Family, layout: Layout) -> Family:
        """With prefill replicas in this layout, which hold the draft too, since it needs the prompts."""
        speculation = family[0].scenario.speculation
        is_alike = (
            one for one in self.drafts if (one.drafter, one.draft) == (speculation.drafter, speculation.draft)
        )
        asked = next(is_alike, speculation if speculation.drafter else None)
        if not (pool := self.resolved(layout, asked)):
            return []
        options = (replace(one, prefill=pool.changed(settings=one.settings)) for one in family)
        return [one for one in options if one.deployable]

    def family(self, layout: Layout, method: str, speculation: Speculation | None = None) -> Family:
        """The same objects each time, so that what was simulated of them is found again."""
        return self._families(layout, method, speculation)

    def _family(self, layout: Layout, method: str, speculation: Speculation | None) -> Family:
        if not (first := self.resolved(layout, speculation)):
            return []
        gammas = sorted(set(self.question.gamma or useful_gammas(first, method))) if speculation else [0]
        usable = (gamma for gamma in gammas if gamma < first.deployment.max_step_tokens)
        options = [with_gamma(first, method, gamma).cautious for gamma in usable]
        # `ar` is what all else is compared with. Our own engine has no other to fall back on.
        is_ours = first.scenario.speculation.drafter in ("model", LOOK_UP)  # it runs no heads
        is_ours &= not layout.has_ranks and layout.role == "both"
        only_deployable = (
            self.question.vllm_only or first.scenario.server.is_own or not is_ours
        ) and method != "ar"
        return [option for option in options if not only_deployable or option.deployable]

    def _resolve(self, layout: Layout, speculation: Speculation) -> Resolved | None:
        if speculation.drafter and not self.resolved(layout):
            return None
        gpu, tp, has_ranks, role = layout
        price = self.prices.get(gpu) or self.prices.get("*")
        scenario = self.asked._replace(speculation=speculation).changed(
            gpu=gpu, tp=tp, price_per_gpu_hour=price, role=role
        )
        if has_ranks:
            scenario = scenario.changed(dp_attention=tp, ep=tp)
        elif tp == self.usual.server.ep:
            scenario = scenario.filled(ep=tp)
        if role == "decode":
            scenario = scenario.changed(cpu_cache_gib=None)
        try:
            found = resolve(scenario, self.sources)
        except UnevenSplitError as error:
            self.notes.append(warning("uneven_split", str(error)))
            return None
        except UnsupportedGpuError as error:
            self._unsupported.add(gpu)
            if self._unsupported >= set(self.gpus):
                raise
            self.notes.append(warning("unsupported_gpu", str(error)))
            return None
        except DoesNotFitError:
            return None
        # That an engine refuses a draft in some layout is no news, unless that layout was asked for.
        is_asked = (self.question.dp_attention or not has_ranks) and (
            self.question.separate_prefill or role == "both"
        )
        self.notes += found.notes if is_asked else []
        return found.cautious

    def _is_modelled(self, gpu: str | None) -> bool:
        """Whether layouts other than tensor parallelism can be costed on it."""
        is_measured = gpu in self.measured_gpus
        is_unknown = is_measured and (self.sources.profile or not all(run.tp for run in self.runs))
        return bool(
            self.architecture and gpu in self.sources.gpus and not (is_unknown or self.usual.server.is_own)
        )

    def _rank_counts(self, gpu: str | None) -> list[int]:
        question, target = self.question, self.architecture
        # A cache's size that is given is that of a whole replica.
        is_sized = question.kv_cache_tokens and not question.dp_attention
        if not (self._is_modelled(gpu) and target and target.experts) or is_sized:
            return []
        spec = self.sources.gpus[gpu or ""]
        most = max(spec.max_tp, _MOST_OVER_A_NETWORK if spec.has_network else 0)
        counts = sorted(set(question.tp)) or [one for one in _RANK_COUNTS if one <= most]
        return [one for one in counts if 1 < one <= target.experts and question.ep in (None, one)]

    def _require_layouts(self) -> None:
        question, target = self.question, self.architecture
        for name in ("dp_attention", "separate_prefill"):
            if getattr(question, name) and not any(map(self._is_modelled, self.gpus)):
                raise InputError(
                    f"{flag_of(name)} needs vLLM, SGLang or TensorRT-LLM, a --gpu of the catalog and the "
                    "target's config. Imported runs must give their tp, and a --pair cannot serve."
                )
        if question.dp_attention and target and not target.experts:
            raise InputError(
                f"{short_name(self.target)} has no experts, and data-parallel attention is for a mixture of "
                "them. Leave out --dp-attention."
            )
        has_other_ep = question.ep and set(question.tp) != {question.ep}
        if question.dp_attention and (has_other_ep or not any(map(self._rank_counts, self.gpus))):
            raise InputError(
                "--dp-attention spreads the experts over all of a replica's GPUs, of which it needs two "
                "or more. Set their number with --tp, and leave out --ep."
            )

    def _unplanned(self) -> Iterator[Note]:
        """A method that was asked for by name must not go missing without a word."""
        kinds, named = [one.drafter for one in self.drafts], {name.lower() for name in self.question.method}
        for method in (method_named(name) for name in self.methods if name in named):
            if (
                kinds
                and method.uses_draft
                and not suited(kinds, method.name, False, self.usual.server.engine)
            ):
                text = f"This engine does not run {method.name} with {DRAFTER_NAMES[kinds[0] or 'model']}."
                if method.is_sglangs_tree:
                    yield warning("not_planned", f"{text} SGLang drafts trees with a head.", "engine")
                else:
                    yield warning("not_planned", f"{text} It needs a draft model.", "draft")
        for method in () if self.usual.server.is_own else own_methods(self.methods):
            text = f"No serving engine runs {method.name}, so it is planned only for comparison."
            yield remark("own_method", text)

    def _target(self) -> str:
        given, profile = self.question.target, self.sources.profile
        if profile and not same_model(given, profile.setup.target):
            raise InputError(f"The pair's target is {profile.setup.target}. Leave out --target.")
        if not (target := self.sources.named_target() if profile or not given else given):
            raise InputError(
                "A plan needs a model. Give --target, such as meta-llama/Llama-3.3-70B-Instruct."
            )
        return catalogs.full_name(target, self.notes)

    def _gpus(self) -> tuple[list[str | None], list[str | None]]:
        """Those to search, and those that were measured."""
        question, known = self.question, self.sources.gpus
        asked: list[str | None] = [*dict.fromkeys(catalogs.gpu_name(name, known) for name in question.gpu)]
        named = (catalogs.find_gpu(run.gpu, known) or run.gpu for run in self.runs if run.gpu)
        measured: list[str | None] = [*dict.fromkeys(named)]
        if (self.sources.profile or self.runs) and not measured:
            if not question.measured_gpu and len(asked) > 1:
                raise InputError("Say with --measured-gpu which of the GPUs the measurements are from.")
            name = question.measured_gpu or next(iter(asked), None)
            measured = [name and catalogs.gpu_name(name, known)]
        if self.usual.server.is_own and not (asked or measured):
            measured = [None]
        usual = [name for name, gpu in known.items() if gpu.searched or name in self.prices]
        searched = asked or measured or [*usual]
        if set(searched) - set(known) and "*" not in self.prices:
            text = f"The measured device is assumed to cost {UNNAMED_PRICE:g} an hour."
            self.notes.append(warning("price_assumed", text, "gpu", "price"))
        return searched, measured

    def _methods(self) -> list[str]:
        # On a CPU a serial method has all the cores, so its runs say nothing of a method that splits them.
        asked = self.question.method or ((Sps.name,) if self._is_own_cpu else ())
        named = [name.lower() for name in asked]
        # Before any look-up, which would run a file that a scenario names.
        if unknown := [name for name in named if name != "all" and not is_method_name(name)]:
            raise InputError(
                f"There is no method {unknown[0]!r} that plans cover. Choose from {', '.join(METHODS)}. A "
                "scenario runs no file, so give that of your own method with --method."
            )
        if ablations := set(named) & set(ABLATIONS):
            raise InputError(f"{min(ablations)} is an ablation, which plans do not cover.")
        unasked = {Lookahead.name, *(() if self.usual.server.runs_in in _DRAFT_TREES else [Tree.name])}
        methods = [name for name in parse_methods(asked or None) if name in named or name not in unasked]
        for name in (name for name in methods if method_named(name).replays_passes):
            text = f"{name} is assumed to gain as many tokens a pass as on the shipped SmolLM2 target."
            self.notes.append(warning("passes_assumed", text))
        for own in own_methods(methods):
            if cause := obstacle(settings_for(own.name, own.gamma.starts[0]).schedule):
                raise InputError(
                    f"numba cannot compile {own.name} ({cause}), and a plan has too many rounds for "
                    f"Python. {ADVICE}"
                )
        return list(dict.fromkeys(["ar", *methods]))

    def _tps(self, gpu: str | None) -> list[int]:
        server, target, spec = self.usual.server, self.architecture, self.sources.gpus.get(gpu or "")
        asked, is_measured = sorted(set(self.question.tp)), gpu in self.measured_gpus
        if server.is_own and (set(asked) - {1} or not own_engine_serves(self.usual.changed(tp=1))):
            raise InputError("specbranch serves a target of 16 bits on one device. Choose another --engine.")
        if server.is_own or (self.sources.profile and is_measured):
            return [1]
        runs_tell = all(run.tp for run in self.runs)
        if is_measured and not runs_tell and len(asked) > 1:
            raise InputError("The imported runs do not give their tensor parallelism. Give it as one --tp.")
        if is_measured and not runs_tell and not asked:
            self.notes.append(
                warning("tp_assumed", "The imported runs are taken to have used one GPU.", "tp")
            )
        if asked and not any(splits(target, tp) for tp in asked):
            if self.question.dp_attention:  # which splits no heads
                return []
            require_even(self.target, target, asked[0])
        if not asked and is_measured and not (target and spec and runs_tell):
            return sorted({run.tp or 1 for run in self.runs})
        # The experts of an imported server lie on its own GPUs, which need not be those that are asked for.
        ep = (server.ep if not asked or server.ep in asked else self.question.ep) or 1
        if ep == 1:
            return asked or [tp for tp in GPU_COUNTS if spec and tp <= spec.max_tp and splits(target, tp)]
        if target and not target.experts:
            raise InputError(f"{short_name(self.target)} has no experts. Leave out --ep.")
        # vLLM spreads the experts over all of a replica's GPUs, or not at all.
        usable = [
            tp for tp in asked or [ep] if (tp == ep if server.fitted_engine == "vllm" else tp % ep == 0)
        ]
        if not usable:
            raise InputError(f"--ep {ep} needs --tp {ep} in vLLM, and a multiple of it in the other engines.")
        return usable if asked or not spec or ep <= spec.max_tp else []

    def _placed(self, scenario: Scenario, method: str) -> Iterator[Speculation | None]:
        """Each draft, on the target's GPUs or on its own."""
        found = method_named(method)
        if not found.uses_draft:
            yield None
            return
        profile, wanted = self.sources.profile, self.question.placement
        # On shared GPUs the models take turns, which a parallel method gains nothing from.
        usual = ["shared"] if self._is_own_cpu else ["own"] if found.has_lanes else ["shared", "own"]
        kinds = suited([one.drafter for one in self.drafts], method, False, self.usual.server.engine)
        for draft in (one for one in self.drafts if one.drafter in kinds):
            if profile and scenario.server.gpu in self.measured_gpus:
                yield draft.model_copy(update={"draft_gpus": profile.costs.devices - 1})
                continue
            if "shared" in (wanted or usual):
                yield draft
            if "own" in (wanted or usual) and (
                gpus := own_gpus(scenario._replace(speculation=draft), self.sources)
            ):
                yield draft.model_copy(update={"draft_gpus": gpus})
