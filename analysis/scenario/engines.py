"""What each serving engine can run, and its defaults, by the source of vLLM 0.36 and SGLang 1.0.1."""

from ...data import has_gpu_runs
from ...sim.costs.gpus import Gpu
from ...sim.costs.model_catalog import short_name
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.placement import DEFAULT_MEMORY_UTILIZATION
from ...sim.serving.admission import DEFAULT_BATCH, DEFAULT_STEP_TOKENS
from ...sim.support.errors import InputError
from ..readers.statistics import LOOK_UP, MTP, SUFFIX
from .batch_limits import requests_in_flight, with_headroom
from .catalogs import architecture_at_hand
from .layout_support import layout_obstacle
from .scenario import Scenario, ServerConfig
from .tree_support import tree_obstacle

GPU_COUNTS = (1, 2, 4, 8, 16)
LIMITS_WITHOUT_GPU = (256, 8192)  # requests in a batch, and tokens in a step
_SHARE_BEFORE_VLLM_0_20 = 0.9


class DefaultedServer(ServerConfig):
    """Its command leaves to the engine what we only assume, so it keeps which options were given."""

    given: frozenset[str]


def was_given(server: ServerConfig, option: str) -> bool:
    """By the user, or by an imported server."""
    if isinstance(server, DefaultedServer):
        return option in server.given
    return getattr(server, option) is not None


def with_defaults(scenario: Scenario, gpu: Gpu | None) -> Scenario:
    """Its engine's, for what the server leaves open. Except in a benchmark, the batch follows the load."""
    server, workload = scenario.server, scenario.workload
    batch, tokens = _batch_limits(server, gpu)
    if not workload.is_benchmark:
        _require_expert_layout(server)
        batch = with_headroom(requests_in_flight(workload) / server.ranks, batch)
    given = frozenset(name for name in ServerConfig.model_fields if was_given(server, name))
    scenario = scenario._replace(
        server=DefaultedServer.model_construct(None, **dict(server) | {"given": given})
    )
    if server.is_own:
        scenario = scenario.changed(async_scheduling=False)
    return scenario.filled(
        engine="vllm",
        tp=server.ranks,
        ep=server.tp or server.ranks if server.ranks > 1 else 1,
        router="least-loaded",
        draft_gpus=0,
        memory_utilization=memory_share(server),
        max_batch=batch,
        max_step_tokens=tokens,
        async_scheduling=not server.is_vllm_before(0, 14),
    )


def memory_share(server: ServerConfig) -> float:
    """Of each GPU."""
    usual = _SHARE_BEFORE_VLLM_0_20 if server.is_vllm_before(0, 20) else DEFAULT_MEMORY_UTILIZATION
    return server.memory_utilization or usual


def moved_to(scenario: Scenario, gpu: Gpu) -> Scenario:
    """With that GPU's batch limits, where they were not given."""
    limits = [name for name in ("max_batch", "max_step_tokens") if not was_given(scenario.server, name)]
    return with_defaults(scenario.changed(**dict.fromkeys(limits)), gpu)


def with_widest_batch(scenario: Scenario, gpu: Gpu | None) -> Scenario:
    """For asking about any load, where the batch limit has followed one."""
    if was_given(scenario.server, "max_batch"):
        return scenario
    return scenario.changed(max_batch=_batch_limits(scenario.server, gpu)[0])


def engine_runs(scenario: Scenario) -> bool:
    """Whether the engine that was asked for has this speculation, for these requests."""
    server, speculation, *_ = scenario
    if server.is_own:
        return own_engine_serves(scenario)
    return speculation.is_serial and not speculation.draft_gpus and not obstacle(scenario)


def obstacle(scenario: Scenario) -> str | None:
    """What keeps a serving engine from plain speculation, or a tree, with this draft."""
    server, speculation, workload, _ = scenario
    if not speculation.is_loadable:
        return "it is published in another engine's format"
    if server.runs_in == "trtllm" and (speculation.drafter == "eagle" or speculation.server_method):
        return "it has no such method"
    if cause := layout_obstacle(scenario) or tree_obstacle(scenario):
        return cause
    if server.runs_in != "vllm":
        return "it has no such method" if speculation.drafter == SUFFIX else None
    if workload.is_benchmark:
        return None
    if speculation.draft == MTP and (target := architecture_at_hand(server.target)):
        # Past its last MTP layer, vLLM goes through all of them again.
        layers = max(target.mtp_layers, 1)
        is_uneven = speculation.gamma > layers and speculation.gamma % layers
        return f"past {layers} tokens, the draft length must be a multiple of {layers}" if is_uneven else None
    limit = context_of_draft(scenario)
    needed = server.max_model_len or (workload.input_tokens or 0) + (workload.output_tokens or 0)
    if limit and needed > limit:
        return f"it would cut the context to the draft's {limit:,} tokens, and {needed:,.0f} are needed"
    return None


def context_of_draft(scenario: Scenario) -> int | None:
    """That of a draft model, if it is shorter than the target's. vLLM then lowers the server's to it."""
    if scenario.speculation.drafter != "model":
        return None
    target, draft = map(architecture_at_hand, (scenario.server.target, scenario.speculation.draft))
    return draft.context_limit if target and draft and draft.context_limit < target.context_limit else None


def pads_look_ups(scenario: Scenario) -> bool:
    """Whether look-up has γ tokens verified in every round, also where it found no match."""
    server = scenario.server
    # The older versions of vLLM do not pad, and are known by their having async scheduling off with look-up.
    return server.runs_in == "sglang" or (server.runs_in == "vllm" and bool(server.async_scheduling))


def gpu_obstacle(server: ServerConfig, target: Architecture, gpu: Gpu) -> str | None:
    """Why its engine cannot serve this target on this GPU."""
    if server.engine != "trtllm":
        return None
    if gpu.is_amd:
        return f"TensorRT-LLM does not run on the {server.gpu}"
    needs_fp8 = "fp8" in (target.precision, target.kv_dtype) and not gpu.fp8_tflops
    return f"TensorRT-LLM needs FP8 arithmetic for FP8, which the {server.gpu} lacks" if needs_fp8 else None


def splits(model: Architecture | None, tp: int) -> bool:
    """Whether each GPU gets whole heads. With more GPUs than KV heads, those are copied."""
    return model is None or (model.heads % tp == 0 and max(tp, model.kv_heads) % min(tp, model.kv_heads) == 0)


def own_engine_serves(scenario: Scenario) -> bool:
    """It lacks tensor parallelism, heads, and weights of fewer bits."""
    server, speculation = scenario.server, scenario.speculation
    is_plain = {server.quantization, server.kv_dtype} <= {None, "bf16"}
    has_no_head = speculation.drafter in (None, "model", LOOK_UP)
    is_plain &= not speculation.settings.keywords[
        "verified_tokens"
    ]  # it refuses to sample from a pruned tree
    is_plain &= server.role == "both" and not server.cpu_cache_gib
    return is_plain and has_no_head and (server.tp or 1) == 1 and (speculation.draft_gpus or 0) <= 1


def untimed_caveat() -> str:
    if has_gpu_runs():
        return "no profile of our own engine was given, so vLLM's kernels stand in"
    return "our own engine has not been timed on a GPU, so vLLM's kernels stand in"


def unvalidated_caveat() -> str:
    return "not yet validated above batch 1 on a GPU" + (" with real weights" if has_gpu_runs() else "")


def require_ranks(scenario: Scenario) -> None:
    """What data-parallel attention needs."""
    server, speculation = scenario.server, scenario.speculation
    if server.ranks == 1:
        return
    name, target = short_name(server.target or "the target"), architecture_at_hand(server.target)
    if not target:
        raise InputError(
            f"Data-parallel attention needs the config of {name}. Give its config.json as the target."
        )
    if not target.experts:
        raise InputError(
            f"{name} has no experts, and data-parallel attention needs them. Leave out --dp-attention."
        )
    if speculation.draft_gpus or not speculation.is_serial:
        raise InputError("With data-parallel attention, a draft runs on the target's GPUs, and as sps.")


def _require_expert_layout(server: ServerConfig) -> None:
    tp, ep = server.tp or 1, server.ep or 1
    if server.runs_in == "vllm" and 1 < ep < tp and tp % ep == 0:
        raise InputError(
            f"vLLM spreads the experts over all of a replica's {tp} GPUs, or not at all. "
            f"Give --ep {tp}, leave it out, or choose another --engine."
        )


def _batch_limits(server: ServerConfig, gpu: Gpu | None) -> tuple[int, int]:
    """The requests in a batch, and the tokens in a step."""
    if server.is_own:
        batch, tokens = DEFAULT_BATCH, DEFAULT_STEP_TOKENS
    elif gpu is None:
        batch, tokens = LIMITS_WITHOUT_GPU
    elif gpu.memory_gib >= 160:
        batch, tokens = 1024, 16_384
    elif gpu.memory_gib >= 70 and gpu.generation != "ampere":
        batch, tokens = 1024, 8192
    else:
        batch, tokens = 256, 2048
    tokens = server.max_step_tokens or max(tokens, server.max_batch or 0)
    if (server.max_batch or 0) > tokens:
        raise InputError(
            f"vLLM will not start with more sequences ({server.max_batch:,}) than tokens in a step "
            f"({tokens:,}). Lower --max-batch, or raise --max-step-tokens."
        )
    return min(batch, tokens), tokens
