"""What each serving engine can run, and its defaults. vLLM's follow the source of its version 0.35."""

from ...data import has_gpu_runs
from ...sim.costs.gpus import Gpu
from ...sim.costs.models.architecture import Architecture
from ...sim.costs.placement import DEFAULT_MEMORY_UTILIZATION
from ...sim.serving.admission import DEFAULT_BATCH, DEFAULT_STEP_TOKENS
from ...sim.support.errors import InputError
from ..readers.statistics import LOOK_UP
from .scenario import Scenario, ServerConfig

GPU_COUNTS = (1, 2, 4, 8, 16)


def with_defaults(scenario: Scenario, gpu: Gpu | None) -> Scenario:
    """Its engine's, for what the server leaves open."""
    server = scenario.server
    batch, tokens = _batch_limits(server, gpu)
    # Look-up on the host needs each step's tokens, and older versions refuse it with async scheduling.
    waits = scenario.speculation.drafter == LOOK_UP and server.fitted_engine == "vllm"
    if server.is_own or (waits and not scenario.workload.is_benchmark):
        scenario = scenario.changed(async_scheduling=False)
    return scenario.filled(
        engine="vllm",
        tp=1,
        ep=1,
        draft_gpus=0,
        memory_utilization=DEFAULT_MEMORY_UTILIZATION,
        max_batch=batch,
        max_step_tokens=tokens,
        async_scheduling=not waits,
    )


def splits(model: Architecture | None, tp: int) -> bool:
    """Whether each GPU gets whole heads. With more GPUs than KV heads, those are copied."""
    return model is None or (model.heads % tp == 0 and max(tp, model.kv_heads) % min(tp, model.kv_heads) == 0)


def own_engine_serves(scenario: Scenario) -> bool:
    """It lacks tensor parallelism, heads, and weights of fewer bits."""
    server, speculation = scenario.server, scenario.speculation
    is_plain = {server.quantization, server.kv_dtype} <= {None, "bf16"}
    has_no_head = speculation.drafter in (None, "model", LOOK_UP)
    return is_plain and has_no_head and (server.tp or 1) == 1 and (speculation.draft_gpus or 0) <= 1


def untimed_caveat() -> str:
    if has_gpu_runs():
        return "no profile of our own engine was given, so vLLM's kernels stand in"
    return "our own engine has not been timed on a GPU, so vLLM's kernels stand in"


def unvalidated_caveat() -> str:
    return "not yet validated above batch 1 on a GPU" + (" with real weights" if has_gpu_runs() else "")


def _batch_limits(server: ServerConfig, gpu: Gpu | None) -> tuple[int, int]:
    """The requests in a batch, and the tokens in a step."""
    if server.is_own:
        batch, tokens = DEFAULT_BATCH, DEFAULT_STEP_TOKENS
    elif gpu is None:
        batch, tokens = 256, 8192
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
