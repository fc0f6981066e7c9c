"""A target on a GPU, under one load. Each figure is that of a benchmark row, which `forecast` can repeat."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ...sim.acceptance.alpha_model import AlphaModel
from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import Drafter
from ...sim.methods.settings import Choices, Settings
from ...sim.methods.table import BUILT_IN
from ...sim.support.errors import InputError
from ..capacity.drafts import Draft, DraftFinder, Wanted
from ..capacity.estimating import Estimate, Estimator
from ..readers.evidence import Evidence
from ..readers.names import same_model
from ..readers.statistics import BenchmarkRun
from ..replicas import catalogs, launching, vllm
from ..replicas.benchmarking import settings_for, settings_of
from ..replicas.pricing import ESTIMATED
from ..replicas.replica import DRAFTER_NAMES, Launch, Replica, draft_label
from .answer import GpuResult
from .closed_forms import Theory
from .drafters import PASSES_A_ROUND
from .from_files import agreed
from .gpu_inputs import GpuInputs, require_concurrency
from .gpu_search import LANE_SETTINGS, Values, best_values, open_values

_GPU_COUNTS = (1, 2, 4, 8, 16)
# A search compares candidates on the same few requests.
_SEARCH_REQUESTS, _SEARCH_REQUESTS_PER_PLACE = 32, 2


class Candidate(NamedTuple):
    method: str
    draft: Draft | None = None
    draft_gpus: int = 0


class GpuScenario:
    def __init__(
        self, inputs: GpuInputs, evidence: Evidence, alpha: float | None, concurrency: int = 1
    ) -> None:
        require_concurrency(concurrency)
        if alpha is not None:
            AlphaModel.checked(alpha=alpha)
        self.inputs, self.alpha, self.concurrency = inputs, alpha, concurrency
        self._notes: list[str] = []
        self._estimates: dict[tuple[str, str | None, int], Estimate] = {}  # by method, draft and its GPUs
        self.misfits: list[str] = []  # why a placement cannot run
        self.target = catalogs.full_name(inputs.target, self._notes)
        self._estimator = Estimator(evidence, inputs.gpu, inputs.seed, inputs.task)
        self._require_layout()
        trace, own = evidence.trace, evidence.with_answers_of(self.target)
        self._row: dict[str, Any] = inputs.model_dump(
            include={"gpu", "tp", "engine", "quantization", "kv_dtype", "ep"}
        ) | {
            "target": self.target,
            "max_concurrency": concurrency,
            "input_tokens": inputs.prompt_tokens
            or (trace.mean_input_tokens if trace else own.logged_tokens("input")),
            "output_tokens": inputs.output_tokens
            or (trace.mean_output_tokens if trace else own.logged_tokens("output")),
        }
        # A log with speculation would give these to the rows with speculation alone.
        logs = [server for server, _ in evidence.servers if same_model(server.target, self.target)]
        self._row |= {
            name: agreed(logs, name) for name in ("prefix_hit_rate", "max_num_seqs", "max_num_batched_tokens")
        }
        self.ar = self._estimate(Candidate("ar"), {}, Choices())
        assert self.ar.run is not None
        self.run = self.ar.run
        self.tp = self._row["tp"] = self.run.tp or 1
        self._note_limits(self.ar, "no speculation")

    def drafts(self, name: str | None, drafters: Sequence[Drafter]) -> list[Draft]:
        """Those that were asked for, or else what the target has."""
        alphas = {} if self.alpha is None else {"*": self.alpha}
        wanted = Wanted([str(name)] if name else [], drafters, alphas, self.inputs.task)
        nearest = self._estimator.calibrations.nearest(self.run)
        fits = [nearest] if nearest else []
        drafts = DraftFinder(wanted, self.target, self._estimator.evidence, None, fits, self._notes).drafts()
        if name and drafters and drafts[0].drafter not in drafters:
            raise InputError(
                f"{short_name(str(name))} is {DRAFTER_NAMES[drafts[0].drafter]}, and not "
                f"{DRAFTER_NAMES[drafters[0]]}. Leave out --draft or --drafter."
            )
        return drafts

    def candidates(self, method: str, draft: Draft) -> list[Candidate]:
        """The placements that can run, the method's usual one first. A note tells why another cannot."""
        if not BUILT_IN[method].uses_draft:
            return [Candidate(method)]
        counts: list[Sequence[int]] = [(0,)]
        if draft.drafter == "model" and not self.inputs.shared_device:
            counts.insert(0 if BUILT_IN[method].has_lanes else 1, _GPU_COUNTS)
        found = (self._first_that_fits(Candidate(method, draft), some) for some in counts)
        return [one for one in found if one]

    def result(self, candidate: Candidate, choices: Choices) -> GpuResult:
        """With the open settings at their best."""
        method, draft, draft_gpus = candidate
        values = best_values(
            open_values(BUILT_IN[method], draft, choices, self.inputs.on_miss, self.concurrency),
            lambda values: self._speed(self._estimate(candidate, values, choices, is_brief=True)),
        )
        estimate = self.ar if method == "ar" else self._estimate(candidate, values, choices)
        assert estimate.services and estimate.tokens_per_round is not None
        self._estimates[method, draft and draft.name, draft_gpus] = estimate
        settings, gamma = estimate.services[0].deployment.settings, values.get("gamma", 0)
        self._note_limits(estimate, "speculation")
        speedup, gpus = self._speed(estimate) / self._speed(self.ar), self.tp + draft_gpus
        faster, slower = (1.0, 1.0) if method == "ar" else estimate.speedup_factors
        is_serial, c = BUILT_IN[method].in_vllm, estimate.latency_ratio
        deployable = is_serial and not draft_gpus and (draft is None or draft.in_vllm)
        accepted = estimate.accepted
        rates = accepted.acceptance.rates(gamma) if accepted else None
        alpha = None if rates is None else alpha_of(rates)
        # The serving simulator counts no draft tokens, but where every round tests γ of them the rates do.
        kept = float(rates.mean()) if rates is not None and is_serial else None
        misses = 1 - float(rates[-1]) if rates is not None and is_serial else 0.0
        in_steps = draft and draft.drafter not in PASSES_A_ROUND  # as the closed forms assume
        theory = Theory(theory_speedup=None, theorem1_speedup=None)
        return GpuResult(
            **vars(settings),
            **vars(Theory.of(settings, alpha, c) if alpha is not None and c and in_steps else theory),
            speedup=speedup,
            speedup_stderr=speedup * self._noise(estimate),
            speedup_low=speedup / slower,
            speedup_high=speedup / faster,
            speedup_per_device=speedup * self.tp / gpus,
            alpha=alpha,
            draft_acceptance_rate=kept,
            tokens_per_round=estimate.tokens_per_round,
            mean_accepted_length=estimate.tokens_per_round / misses if misses > 1e-6 else None,
            rollback_rate=None if kept is None else 1 - kept,
            target_utilization=fmean(one.metrics.target_utilization for one in estimate.services),
            draft_utilization=fmean(one.metrics.draft_utilization for one in estimate.services),
            peak_kv_bytes=None,
            joules_per_token=estimate.joules_per_token,
            drafter=draft and draft.drafter,
            draft=draft and draft.name,
            placement="own" if draft_gpus else "shared",
            gpus=gpus,
            draft_gpus=draft_gpus,
            on_miss=values.get("on_miss"),
            deployable=deployable,
            tokens_per_second=self._speed(estimate),
            output_throughput=estimate.results.output_throughput,
            mean_tpot_ms=estimate.results.mean_tpot_ms,
            mean_ttft_ms=estimate.results.mean_ttft_ms,
            latency_ratio=c,
            acceptance_source=accepted and accepted.source,
            acceptance_is_typical=bool(accepted and accepted.is_typical),
            break_even_length=(
                self._break_even(candidate, values, choices, estimate)
                if draft and is_serial and not draft_gpus
                else None
            ),
        )

    def alpha_and_c(self, draft: Draft, result: GpuResult) -> tuple[float, float]:
        """Those of a result, or for one without a draft, those that this draft would have."""
        if result.alpha is not None and result.latency_ratio is not None:
            return result.alpha if self.alpha is None else self.alpha, result.latency_ratio
        candidate = Candidate("sps", draft, _GPU_COUNTS[0] if draft.drafter == "model" else 0)
        c = self._estimate(candidate, {"gamma": 1}, Choices(), is_brief=True).latency_ratio
        return alpha_of(draft.acceptance.rates(1)) if self.alpha is None else self.alpha, c or 0.0

    def command(self, result: GpuResult) -> str | None:
        """That starts a server with a result's settings, if its engine runs them."""
        estimate = self._estimates[result.method, result.draft, result.draft_gpus]
        assert estimate.run and estimate.services
        parts, replica = Replica.of(estimate.run, bool(result.draft)), estimate.services[0].deployment
        model, memory = catalogs.architecture_at_hand(self.target), self._estimator.gpus[self.inputs.gpu]
        # A server will not start if its cache cannot hold the longest request that it is to accept. The
        # cache's size is an estimate, so only half is counted on.
        room = replica.longest_request // 2
        longest = room if model and room < model.context_limit else None
        launch = Launch(parts, replica, estimate.memory_utilization, memory.memory_gib, longest, None)
        return launching.command_of(launch) if result.deployable else None

    @property
    def notes(self) -> list[str]:
        estimator = self._estimator
        return list(dict.fromkeys(estimator.evidence.notes + self._notes + estimator.notes + self.misfits))

    def _estimate(
        self, candidate: Candidate, values: Values, choices: Choices, is_brief: bool = False, **changes: Any
    ) -> Estimate:
        method, draft, draft_gpus = candidate
        row = self._row | {"method": method}
        if draft:
            row |= {
                "method": method if draft.drafter == "model" else draft.drafter,
                "draft": draft.name,
                "draft_gpus": draft_gpus,
                "alpha": self.alpha,
                "k": values["gamma"],
                "lanes": next((values[name] for name in LANE_SETTINGS if name in values), None),
                "on_miss": values.get("on_miss"),
            }
        if is_brief:
            row["requests"] = max(_SEARCH_REQUESTS, _SEARCH_REQUESTS_PER_PLACE * self.concurrency)
        run = BenchmarkRun.checked(**row | changes)
        estimate = partial(self._estimator.estimate, run, settings=_settings(run, choices))
        return estimate(effort=1) if is_brief else estimate()

    def _speed(self, estimate: Estimate) -> float:
        """Tokens a second. In a batch, prefills mix with decoding and cannot be left out."""
        results = estimate.results
        return 1000 / results.mean_tpot_ms if self.concurrency == 1 else results.output_throughput

    def _noise(self, estimate: Estimate) -> float:
        """The standard error of a speed, as a share of it: over the repeats, or else over the requests."""
        services = estimate.services or []
        if estimate is self.ar:
            return 0.0
        times = np.array([one.mean_ms("tpot") for one in services])
        if len(times) == 1:
            times = services[0].latencies_ms["tpot"]
        return float(np.nanstd(times, ddof=1) / np.nanmean(times) / np.sqrt(len(times)))

    def _break_even(
        self, candidate: Candidate, values: Values, choices: Choices, estimate: Estimate
    ) -> float | None:
        """A token's time is linear in its rounds, so a run that accepts nothing gives the line."""
        worst = self._estimate(candidate, values, choices, alpha=0.0)
        rounds = 1 / (estimate.tokens_per_round or 1)
        now, at_worst, wanted = (1 / self._speed(one) for one in (estimate, worst, self.ar))
        if at_worst <= wanted:
            return 1.0
        if rounds > 0.99 or now >= at_worst:  # the two runs are too alike
            return at_worst / wanted
        needed = 1 - (1 - rounds) * (at_worst - wanted) / (at_worst - now)
        return 1 / needed if needed > 0 else None

    def _first_that_fits(self, candidate: Candidate, counts: Sequence[int]) -> Candidate | None:
        assert candidate.draft is not None
        name, problem = candidate.draft.name, ""
        model = catalogs.architecture_at_hand(name) if candidate.draft.drafter == "model" else None
        for count in counts:
            if not vllm.splits(model, count or self.tp):
                problem = problem or f"Its heads do not split over {count or self.tp} GPUs."
                continue
            try:
                placed = candidate._replace(draft_gpus=count)
                self._estimate(placed, {"gamma": 1}, Choices(), is_brief=True, requests=1)
                return placed
            except InputError as error:
                problem = str(error)
        where = "on GPUs of its own" if counts[0] else "on the target's GPUs"
        self.misfits.append(f"Drafting with {draft_label(name)} {where} was not evaluated. {problem}")
        return None

    def _note_limits(self, estimate: Estimate, what: str) -> None:
        assert estimate.services is not None
        peak = max(one.metrics.peak_batch for one in estimate.services)
        if peak < self.concurrency or any(one.metrics.preemptions for one in estimate.services):
            self._notes.append(
                f"With {what}, the KV cache or the batch limit does not always hold {self.concurrency:,} "
                "requests, so some wait. A larger --tp gives more room."
            )
        # The verdict tells where costs and acceptance come from, and one note covers all the methods.
        told = (ESTIMATED, "acceptance is ", f"{estimate.services[0].deployment.settings.method} is ")
        self._notes += [
            f"Beyond the evidence: {one}." for one in estimate.extrapolations if not one.startswith(told)
        ]
        if self.concurrency > 1 and not estimate.services[0].deployment.settings.schedule.in_vllm:
            self._notes.append("Under load, all methods but plain speculation rest on few public runs.")

    def _require_layout(self) -> None:
        inputs, name = self.inputs, short_name(self.target)
        is_measured = self._estimator.evidence.runs
        model = (catalogs.architecture_at_hand if is_measured else catalogs.load_architecture)(self.target)
        if inputs.tp and not vllm.splits(model, inputs.tp):
            even = ", ".join(str(tp) for tp in _GPU_COUNTS if vllm.splits(model, tp))
            raise InputError(
                f"The heads of {name} do not split over {inputs.tp} GPUs. Choose --tp from {even}."
            )
        if model and (inputs.ep or 1) > 1 and not model.experts:
            raise InputError(f"{name} has no experts. Leave out --ep.")
        tokens = (inputs.prompt_tokens or 0) + (inputs.output_tokens or 0)
        if model and tokens > model.context_limit:
            self._notes.append(f"A request of {tokens:,} tokens is past {name}'s {model.context_limit:,}.")


def alpha_of(rates: np.ndarray) -> float:
    """Accepted ÷ tested tokens. A token is tested only if those before it were accepted."""
    return float(rates.sum() / (1 + rates[:-1].sum()))


def _settings(run: BenchmarkRun, choices: Choices) -> Settings:
    """Those that the row implies, but for any that the user fixed."""
    implied, method = settings_of(run), BUILT_IN[run.our_method]
    given = choices.keywords
    chosen = {name: getattr(implied, name) if given[name] is None else given[name] for name in method.assumed}
    return settings_for(method.name, run.k, **chosen)
