"""A target on a GPU, under one load: each method's scenario at its best settings, against no speculation."""

from collections.abc import Sequence
from functools import cache
from itertools import chain

import numpy as np

from ...sim.costs.model_catalog import short_name
from ...sim.costs.placement import Drafter
from ...sim.methods.lookup import method_named
from ...sim.methods.settings import Choices
from ...sim.methods.sps import Sps
from ...sim.pipeline.compiling import compile_notes
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, warning, with_remedies
from ...sim.support.threads import side_by_side
from ..estimate.candidates import own_gpus, tree_sizes
from ..estimate.checks import DoesNotFitError
from ..estimate.drafts import TYPICAL_HEAD, DraftFinder
from ..estimate.evaluation import Estimate, evaluate, latency_ratio, without_acceptance
from ..estimate.outlook import expected_time, outlook
from ..estimate.resolved import Resolved
from ..estimate.resolving import resolve
from ..estimate.server import set_up_notes
from ..estimate.sources import Sources
from ..scenario.catalogs import full_name, gpu_name
from ..scenario.drafters import DRAFTER_NAMES, draft_label
from ..scenario.rows import SET_LENGTH_SPREAD
from ..scenario.scenario import Speculation, scenario_of, settings_for
from ..scenario.simulation import Results
from ..scenario.tree_support import tree_obstacle
from .answer import GpuResult
from .baseline import baseline
from .closed_forms import Theory
from .drafters import PASSES_A_ROUND
from .gpu_search import Values, best_values, open_values
from .options import PredictOptions

# A search compares settings on the same few requests. Their lengths are alike, or their end would weigh most.
_SEARCH_REQUESTS, _SEARCH_REQUESTS_PER_PLACE = 32, 2
# The verdict tells where costs and acceptance come from, and one note covers all the methods.
_TOLD = ("public_costs", "typical_acceptance", "unvalidated_method")
_TREE_SIZES = (1, 6, 8, 12, 16, 24, 32, 48, 64)  # each stands for the nearest that its tree can have
_ALWAYS_TOLD = ("engine_refuses", "hypothetical", "not_compiled")


class GpuPredictor:
    def __init__(self, options: PredictOptions, sources: Sources, gamma: int | None = None) -> None:
        """Drafts that cannot be as long as a given `gamma` are left out."""
        self.options, self.sources, self.concurrency = options, sources, options.concurrency or 1
        self.misfits: list[Note] = []  # why a placement cannot run
        self.chosen: dict[GpuResult, Resolved] = {}
        self._notes_on: dict[Resolved, list[Note]] = {}
        asked = scenario_of(options, options.seed).changed(
            **options.model_dump(include={"target", "tp", "task"}),
            gpu=gpu_name(options.gpu or "", sources.gpus),
            max_concurrency=self.concurrency,
            input_tokens=options.prompt_tokens,
            replays_trace=False,
        )
        self._notes = set_up_notes(asked, sources)
        target, gammas = full_name(options.target or "", self._notes), [gamma] if gamma else []
        self.drafts = self._drafts(target, options.drafter, gammas)
        self._asked, changes = baseline(asked, self.drafts, sources)
        self._notes += changes
        self.ar = self._evaluated(resolve(self._asked, sources))
        self.server, self.workload = self.ar.resolved.scenario.server, self.ar.resolved.scenario.workload
        self._placed = cache(self._resolve)
        # An α stands for one draft. If we chose one that the engine cannot run, a head is tried too.
        is_our_choice = options.alpha is not None and not (
            options.draft or options.drafter or sources.files.setups
        )
        if is_our_choice and not any(one.deployable for one in self.placements(Sps.name, self.drafts[0])):
            self.drafts += [
                one for one in self._drafts(target, [TYPICAL_HEAD], gammas) if one not in self.drafts
            ]
        self._notes += sources.files.unused([(target, None), *((target, one.draft) for one in self.drafts)])

    @property
    def notes(self) -> list[Note]:
        return self._with_common([*chain(*self._notes_on.values()), *self.misfits])

    def notes_on(self, result: GpuResult) -> list[Note]:
        """Without those that are only about other drafts and methods."""
        own = [*self._notes_on[self.ar.resolved], *self._notes_on[self.chosen[result]]]
        # A draft that the engine refuses is in no table, and would go missing without a word.
        refused = (one for one in chain(*self._notes_on.values()) if one.code in _ALWAYS_TOLD)
        return self._with_common([*own, *refused])

    def _with_common(self, notes: list[Note]) -> list[Note]:
        return with_remedies([*self.sources.notes, *self._notes, *notes], {"input_tokens": "prompt_tokens"})

    def _drafts(self, target: str, drafters: Sequence[Drafter], gammas: Sequence[int]) -> list[Speculation]:
        """Those that were asked for, or else what the target has."""
        name, alpha = self.options.draft, self.options.alpha
        alphas = {} if alpha is None else {"*": alpha}
        found = DraftFinder(
            target,
            [name] if name else [],
            drafters,
            alphas,
            self.sources,
            self._notes,
            self.options.engine,
            gammas,
        ).found()
        if name and drafters and (drafter := found[0].drafter) and drafter not in drafters:
            raise InputError(
                f"{short_name(name)} is {DRAFTER_NAMES[drafter]}, and not {DRAFTER_NAMES[drafters[0]]}. "
                "Leave out --draft or --drafter."
            )
        return found

    def placements(self, method: str, draft: Speculation) -> list[Resolved]:
        """Those that can run, the method's usual one first."""
        found = method_named(method)
        if not found.uses_draft:
            return [self.ar.resolved]
        if found.has_lanes and draft.drafter != "model":  # hypothetical, and a head fits on any GPU
            draft = draft.model_copy(update={"settings": settings_for(method, max(found.gamma.starts))})
            return list(filter(None, [self._placed(draft, 0 if self.options.shared_device else 1)]))
        own = (
            None
            if self.options.shared_device
            else own_gpus(self._asked._replace(speculation=draft), self.sources)
        )
        counts = [0] if not own else [own, 0] if found.has_lanes else [0, own]
        return list(filter(None, (self._placed(draft, count) for count in counts)))

    def results(self, asked: Sequence[tuple[str, Resolved]], choices: Choices) -> list[GpuResult]:
        """The `result` of each method in its placement, on several cores."""
        earlier, found = list(self._notes_on), side_by_side(lambda one: self.result(*one, choices), asked)
        # Whichever thread ended first, the notes come in the order of the question.
        self._notes_on = {
            one: self._notes_on[one] for one in (*earlier, *map(self.chosen.__getitem__, found))
        }
        return found

    def result(self, method: str, placed: Resolved, choices: Choices) -> GpuResult:
        """With the open settings at their best."""
        speculation, given, found = placed.scenario.speculation, choices.keywords, method_named(method)
        fixed = {name: given[name] for name in found.usual() if given.get(name) is not None}

        def with_values(values: Values) -> Resolved:
            on_miss = values.get("on_miss") or "skip"
            chosen: Values = {"gamma": 0} | values | {"on_miss": on_miss} | fixed
            if "verified_tokens" in values.keys() - fixed.keys():
                sizes = tree_sizes(chosen["gamma"], chosen["lanes"])
                chosen["verified_tokens"] = min(sizes, key=lambda one: abs(one - values["verified_tokens"]))
            return placed.changed(settings=settings_for(method, **chosen), on_miss=on_miss)

        brief = {"requests": max(_SEARCH_REQUESTS, _SEARCH_REQUESTS_PER_PLACE * self.concurrency)}

        def expected_speed(values: Values) -> float:
            tried = with_values(values).changed(**brief, length_spread=SET_LENGTH_SPREAD)
            return self._speed(evaluate(tried, 1).results) / expected_time(tried, self.concurrency)

        candidates = open_values(found, speculation, choices, self.options.on_miss, self.concurrency)
        if found.is_sglangs_tree and placed.tree_fit and "verified_tokens" not in fixed:  # as SGLang prunes
            candidates["verified_tokens"] = _TREE_SIZES
        if method == Sps.name:  # an engine may take only some lengths
            running = [one for one in candidates["gamma"] if with_values({"gamma": one}).deployable]
            candidates["gamma"] = running or candidates["gamma"]
        values = best_values(candidates, expected_speed)
        estimate = self.ar if method == "ar" else self._evaluated(with_values(values))
        resolved, accepted, tp = estimate.resolved, estimate.resolved.accepted, self.server.tp or 1
        speedup, gpus = self._speed(estimate.results) / self._speed(self.ar.results), resolved.deployment.gpus
        ahead = None if method == "ar" else outlook(resolved, self.ar.resolved, self.concurrency, speedup)
        is_serial, c, tokens = found.in_vllm, latency_ratio(resolved), estimate.mean("tokens_per_round")
        rates, alpha = accepted.acceptance.rates(resolved.gamma) if accepted else None, _alpha_of(resolved)
        # The serving simulator counts no draft tokens, but where every round tests γ of them the rates do.
        kept = float(rates.mean()) if rates is not None and is_serial else None
        misses = 1 - float(rates[-1]) if rates is not None and is_serial else 0.0
        fewer, more = _shares_accepted(resolved)
        has_break_even = resolved.scenario.speculation.is_serial and gpus == tp
        theory = Theory(theory_speedup=None, theorem1_speedup=None)
        if (
            alpha is not None and c and speculation.drafter not in PASSES_A_ROUND
        ):  # as the closed forms assume
            theory = Theory.of(resolved.settings, alpha, c)
        result = GpuResult(
            **vars(resolved.settings),
            **vars(theory),
            **speculation.model_dump(include={"drafter", "draft", "draft_gpus"}),
            speedup=speedup,
            speedup_stderr=0.0 if method == "ar" else speedup * _noise(estimate),
            speedup_low=ahead.low if ahead else 1.0,
            speedup_high=ahead.high if ahead else 1.0,
            expected_speedup=ahead.expected if ahead else 1.0,
            chance_it_pays=ahead and ahead.chance_it_pays,
            speedup_per_device=speedup * tp / gpus,
            equal_hardware_speedup=speedup * tp / gpus,
            alpha=alpha,
            draft_acceptance_rate=kept,
            tokens_per_round=tokens,
            tokens_per_round_low=min(tokens, 1 + (tokens - 1) * fewer),
            tokens_per_round_high=max(tokens, min(resolved.gamma + 1, 1 + (tokens - 1) * more)),
            mean_accepted_length=tokens / misses if misses > 1e-6 else None,
            rollback_rate=None if kept is None else 1 - kept,
            target_utilization=estimate.mean("target_utilization"),
            draft_utilization=estimate.mean("draft_utilization"),
            peak_kv_bytes=None,
            joules_per_token=estimate.joules_per_token,
            placement="own" if gpus > tp else "shared",
            gpus=gpus,
            on_miss=values.get("on_miss"),
            deployable=resolved.deployable,
            hypothetical=resolved.scenario.speculation.is_hypothetical,
            tokens_per_second=self._speed(estimate.results),
            output_throughput=estimate.results.output_throughput,
            mean_tpot_ms=estimate.results.mean_tpot_ms,
            mean_ttft_ms=estimate.results.mean_ttft_ms,
            latency_ratio=c,
            acceptance_source=accepted and accepted.source,
            acceptance_kind=accepted and accepted.kind,
            acceptance_is_typical=bool(accepted and accepted.kind == "typical"),
            break_even_length=self._break_even(estimate) if accepted and has_break_even else None,
        )
        self.chosen[result] = resolved
        return result

    def drafting(self, draft: Speculation, result: GpuResult) -> tuple[float, float, str | None]:
        """α, c and the source of α. For a result without a draft, those that this draft would have."""
        resolved = self.chosen[result] if result.draft else next(iter(self.placements("sps", draft)), None)
        if not (resolved and resolved.accepted):
            return self.options.alpha or 0.0, 0.0, None
        alpha = (_alpha_of(resolved) or 0.0) if draft.alpha is None else draft.alpha
        return alpha, latency_ratio(resolved) or 0.0, resolved.accepted.source

    def _resolve(self, draft: Speculation, draft_gpus: int) -> Resolved | None:
        try:
            found = resolve(
                self._asked._replace(speculation=draft).changed(draft_gpus=draft_gpus), self.sources
            )
            if self.ar.resolved.holds_requests and not found.holds_requests:
                raise DoesNotFitError("Its weights leave too small a KV cache for the longest requests.")
            return found
        except DoesNotFitError as error:
            where = "on GPUs of its own" if draft_gpus else "on the target's GPUs"
            text = f"Drafting with {draft_label(draft.draft or '')} {where} was not evaluated. {error}"
            self.misfits.append(warning("not_evaluated", text))
            return None

    def _evaluated(self, resolved: Resolved) -> Estimate:
        estimate = evaluate(resolved)
        beyond = (one for one in estimate.caveats if one.code not in _TOLD)
        notes = self._notes_on[resolved] = [
            *resolved.notes,
            *(warning(one.code, f"Beyond the evidence: {one}.") for one in beyond),
        ]
        if max(one.metrics.peak_batch for one in estimate.services) < self.concurrency or estimate.mean(
            "preemptions"
        ):
            what = "no speculation" if resolved.settings.method == "ar" else "speculation"
            text = (
                f"With {what}, the KV cache does not always hold {self.concurrency:,} requests, so some wait."
            )
            if is_batch := (limit := resolved.deployment.max_batch) < self.concurrency:
                text = (
                    f"The batch limit of {limit:,} is below the {self.concurrency:,} requests, so some wait."
                )
            remedy = "max_batch" if is_batch else "kv_cache_tokens" if self.options.kv_cache_tokens else "tp"
            notes.append(warning("requests_wait", text, remedy))
        notes += compile_notes([resolved.settings])
        if resolved.scenario.server.runs_in == "sglang" and (cause := tree_obstacle(resolved.scenario)):
            notes.append(warning("tree_refused", f"SGLang cannot run this tree: {cause}."))
        if self.concurrency > 1 and not resolved.scenario.speculation.is_serial:
            text = "Under load, all methods but plain speculation rest on few public runs."
            notes.append(warning("unvalidated_method", text))
        return estimate

    def _speed(self, results: Results) -> float:
        """Tokens a second. In a batch, prefills mix with decoding and cannot be left out."""
        return 1000 / results.mean_tpot_ms if self.concurrency == 1 else results.output_throughput

    def _break_even(self, estimate: Estimate) -> float | None:
        """A token's time is linear in its rounds, so a run that accepts nothing gives the line."""
        worst, rounds = without_acceptance(estimate.resolved), 1 / estimate.mean("tokens_per_round")
        now, at_worst, wanted = (1 / self._speed(one) for one in (estimate.results, worst, self.ar.results))
        if at_worst <= wanted:
            return 1.0
        if rounds > 0.99 or now >= at_worst:  # the two runs are too alike
            return at_worst / wanted
        needed = 1 - (1 - rounds) * (at_worst - wanted) / (at_worst - now)
        return 1 / needed if needed > 0 else None


def _noise(estimate: Estimate) -> float:
    """The standard error of a speed, as a share of it: over the repeats, or else over the requests."""
    times = np.array([one.mean_ms("tpot") for one in estimate.services])
    if len(times) == 1:
        times = estimate.services[0].latencies_ms["tpot"]
    return float(np.nanstd(times, ddof=1) / np.nanmean(times) / np.sqrt(len(times)))


def _shares_accepted(resolved: Resolved) -> tuple[float, float]:
    """The ends of the interval of a round's accepted tokens ÷ their median."""
    if not (resolved.acceptance and (ends := resolved.tokens_range)):
        return 1.0, 1.0
    median = resolved.tokens_per_round() - 1
    return ((ends[0] - 1) / median, (ends[1] - 1) / median) if median > 1e-6 else (1.0, 1.0)


def _alpha_of(resolved: Resolved) -> float | None:
    """A chain's accepted ÷ tested tokens. A token is tested only if those before it were accepted."""
    if not resolved.accepted_of_chain:
        return None
    rates = resolved.accepted_of_chain.acceptance.rates(resolved.gamma)
    return float(rates.sum() / (1 + rates[:-1].sum()))
