"""A server's costs and memory, from the best source that there is, with how far that source reaches."""

from collections.abc import Sequence
from math import ceil, inf
from typing import Any, Literal, NamedTuple

from ...sim.costs.constants import Platform, shipped_fit
from ...sim.costs.gpus import Gpu
from ...sim.costs.model_catalog import catalogued_config
from ...sim.costs.overhead import shipped_overhead
from ...sim.costs.profiled_steps import profiled_costs
from ...sim.profiles.profile import PairProfile
from ...sim.serving import StepCosts
from ...sim.support.notes import Note, warning
from ..evidence.calibration import Calibration
from ..evidence.intervals import Basis
from ..evidence.logged_cache import implied_gib, measured_cache
from ..evidence.priors import roofline_costs
from ..readers.statistics import BenchmarkRun, ServerSetup
from ..scenario.catalogs import shipped_gpus
from ..scenario.engines import untimed_caveat
from ..scenario.memory import estimated_cache, usable_gib
from ..scenario.scenario import Scenario, Workload
from ..scenario.simulation import KvCache, Results, requests_of

# "scaled" is the roofline, corrected as another set-up that was measured corrects it.
CostSource = Literal["roofline", "calibration", "scaled", "profile"]
# A benchmark's mean context says little about a workload with this many times as much, or as little.
_CONTEXT_REACH = 2.0
# A log names no GPU. One whose cache implies under this share of a GPU's memory is from a smaller GPU.
_SAME_MEMORY = 0.88


class Reach(NamedTuple):
    """The most that was measured, and the least."""

    batch: float = inf
    step_tokens: float = inf
    context: float = inf
    gamma: float = inf
    least_batch: float = 0.0
    least_gamma: float = 0.0

    def exceeded_by(self, batch: int, step_tokens: int, context: float, gamma: int) -> list[Note]:
        asked = (
            ("a batch of {:,.0f} requests", batch, self.least_batch, self.batch),
            ("a step of {:,.0f} tokens", step_tokens, 0, self.step_tokens),
            ("a mean context of {:,.0f} tokens", context, 0, self.context),
            ("γ = {:,.0f}", gamma, self.least_gamma, self.gamma),
        )
        texts = (
            f"{what.format(value)}, where the measurements support "
            + (f"{most:,.0f}" if value > most else f"no fewer than {least:,.0f}")
            for what, value, least, most in asked
            if not least <= value <= most
        )
        return [warning("beyond_reach", text) for text in texts]


class CostEstimate(NamedTuple):
    source: CostSource
    step: StepCosts
    cache: KvCache = KvCache()
    reach: Reach = Reach()
    caveats: tuple[Note, ...] = ()  # that hold at any load
    bases: tuple[Basis, ...] = ("speculation",)  # of its interval


def by_roofline(
    scenario: Scenario, platform: Platform, logs: Sequence[ServerSetup], notes: list[Note]
) -> CostEstimate:
    """The caches in `logs` correct the estimate of memory, unless they must be of another GPU."""
    server, usable, alike = scenario.server, usable_gib(scenario, platform.gpu), []
    for log in logs:
        gib = implied_gib(log, server)
        if gib is None or _SAME_MEMORY * usable <= gib <= usable + shipped_overhead().doubt_gib:
            alike.append(log)
        elif not server.kv_cache_tokens:
            text = (
                f"By its log, your server used {gib:.0f} GiB of each GPU. Where a GPU offers less than that, "
                "or much more, its cache is estimated instead."
            )
            notes.append(warning("other_memory", text, "memory_utilization", "kv_cache_tokens"))
    cache = measured_cache(scenario, alike) or estimated_cache(scenario, platform.gpu)
    caveats = [warning("public_costs", "costs are fitted to public runs, and no run of yours backs them")]
    gpu_bases, gpu_caveats = _of_gpu(platform.gpu)
    caveats += gpu_caveats
    if server.runs_in != server.engine:
        text = f"no public run has the engine {server.engine}, so vLLM stands in"
        caveats.append(warning("unfitted_engine", text))
    link = platform.gpu.link(server.tp or 1).kind if (server.tp or 1) > 1 else "direct"
    if link == "pcie":
        text = "its GPUs talk over PCIe, whose speed differs several times over between hosts"
        caveats.append(warning("pcie", text))
    if (server.tp or 1) > platform.gpu.in_a_node:
        network = ", whose network is assumed to be InfiniBand and was fitted to no run"
        caveats.append(
            warning("several_nodes", f"the replica spans nodes{network if link == 'network' else ''}")
        )
    if server.ranks > 1 or server.role != "both":
        text = (
            "this layout's costs are fitted to runs of DeepSeek-R1 in SGLang and TensorRT-LLM, and few others"
        )
        caveats.append(warning("layout_costs", text))
        gpu_bases.append("layout")
    if server.is_own:
        caveats.append(warning("unfitted_engine", untimed_caveat()))
    config = catalogued_config(server.target or "")
    basis: Basis = (
        "known model" if config and config in map(catalogued_config, shipped_fit().models) else "new model"
    )
    if server.is_own or scenario.speculation.drafter or link != "direct":
        basis = "speculation"
    step = roofline_costs(scenario, platform)
    return CostEstimate("roofline", step, cache, Reach(), tuple(caveats), (basis, *gpu_bases))


def _of_gpu(gpu: Gpu) -> tuple[list[Basis], list[Note]]:
    """What widens the interval on a GPU that few public runs are of, or none."""
    if gpu.is_amd:
        text = "public runs on AMD's GPUs are few, and its software's speed has changed by 20% within a month"
        return ["amd"], [warning("unfitted_gpu", text)]
    if any(gpu.is_as_fast_as(shipped_gpus()[name]) for name in shipped_fit().gpus):
        return [], []
    text = "few public runs, or none, are on this GPU, so its costs are mostly those of similar ones"
    return ["other gpu"], [warning("unfitted_gpu", text)]


def by_profile(scenario: Scenario, profile: PairProfile, gpu: Gpu | None) -> CostEstimate:
    table = profile.costs.target
    reach = Reach(batch=1, step_tokens=table.sizes[-1], context=table.contexts[-1])
    cache = estimated_cache(scenario, gpu) if gpu else KvCache()
    return CostEstimate("profile", profiled_costs(profile.costs), cache, reach)


def by_calibration(
    scenario: Scenario, calibration: Calibration, key: str | None, gpu: Gpu | None
) -> CostEstimate:
    """`key` is the draft's `key_of`. What was not measured follows from the roofline's ratios."""
    runs, drafts = calibration.runs, bool(scenario.speculation.drafter)
    alike = calibration.runs_with(key) if key is not None or not drafts else []
    texts = (
        [] if alike else [f"no run measured {'this draft' if drafts else 'the target without speculation'}"]
    )

    def set_up(one: Scenario, has_tp: bool = True) -> dict[str, Any]:
        """A run that does not give its tensor parallelism is taken to have the one that is wanted."""
        tp = (one if has_tp else scenario).server.tp
        return one.server.set_up | {"tp": tp, "draft_gpus": one.speculation.draft_gpus}

    measured = [set_up(calibration.scenario_of(run), bool(run.tp)) for run in alike or runs]
    for name, wanted in set_up(scenario).items():
        if wanted not in (values := [one[name] for one in measured]):
            texts.append(f"the runs had {name} = {'as in the config' if values[0] is None else values[0]}")
    versions = {run.engine_version for run in runs}
    if None not in versions and scenario.server.engine_version not in (None, *versions):
        texts.append(f"the runs had engine_version = {runs[0].engine_version}")
    texts += sorted({f"the runs had {run.other_parallelism}" for run in runs if run.other_parallelism})
    caveats = [warning("not_measured", text) for text in texts]
    dataset = scenario.workload.task if scenario.workload.is_benchmark else None
    if dataset and dataset not in {run.dataset or dataset for run in runs}:
        caveats.append(warning("other_dataset", "no run measured this dataset"))

    if not (cache := measured_cache(scenario, [*alike, *sorted(runs, key=lambda run: run.k)])):
        is_known = gpu and scenario.is_at_hand
        cache = estimated_cache(scenario, gpu) if is_known else KvCache()
    batches = [batch_of(calibration.scenario_of(run).workload, run) for run in alike or runs]
    gammas: list[float] = [calibration.scenario_of(run).speculation.gamma for run in alike] or [0, inf]
    reach = Reach(
        batch=max(batches),
        context=_CONTEXT_REACH * max(calibration.scenario_of(run).workload.mean_context for run in runs),
        gamma=max(gammas),
        least_batch=min(batches),
        # One γ cannot tell the draft's time from the target's.
        least_gamma=min(gammas) if len({run.k for run in runs}) == 1 else 0,
    )
    basis: Basis = "speculation" if texts else "one run" if len(runs) < 3 else "three runs"
    step = calibration.costs(scenario, key)
    return CostEstimate("scaled" if texts else "calibration", step, cache, reach, tuple(caveats), (basis,))


def batch_of(workload: Workload, results: BenchmarkRun | Results) -> int:
    """About the largest batch of a run. By Little's law, its mean batch is the product of two results."""
    most = min(workload.max_concurrency or inf, requests_of(workload))
    if workload.rate and results.output_throughput and results.mean_tpot_ms:
        most = min(most, ceil(2 * results.output_throughput * results.mean_tpot_ms / 1000 + 2))
    return int(most)
