"""Our own engine as the server: its command, and its costs on a CPU before any run."""

from ...data import has_gpu_runs
from ...sim.costs.models.architecture import Architecture
from ...sim.serving import PassCost, StepCosts
from .catalogs import architecture_at_hand
from .replica import Launch, Replica, flag_words
from .vllm import located

# Assumed, after the shipped SmolLM2 pairs on two cores. They only give a calibration its start.
_BYTES_A_SECOND, _PASS_SECONDS = 2.2e10, 0.001
_UNKNOWN_BYTES, _UNKNOWN_DRAFT_SHARE = 2e9, 0.2


def untimed_caveat() -> str:
    reason = (
        "no profile of our own engine was given"
        if has_gpu_runs()
        else "our own engine has not been timed on a GPU"
    )
    return f"{reason}, so vLLM's kernels stand in"


def unvalidated_caveat() -> str:
    return "not yet validated above batch 1 on a GPU" + (" with real weights" if has_gpu_runs() else "")


def serves(parts: Replica) -> bool:
    """It lacks tensor parallelism, heads, and weights of fewer bits."""
    is_plain = {parts.quantization, parts.kv_dtype} <= {None, "bf16"} and parts.drafter in ("model", "ngram")
    return is_plain and parts.tp == 1 and parts.draft_gpus <= 1


def command(launch: Launch) -> list[str]:
    parts, replica, settings = launch.parts, launch.replica, launch.replica.settings
    has_model = parts.draft and parts.drafter == "model"
    flags = {
        "target": _named(parts.target),
        "target-device": None if launch.on_cpu else "cuda:0",
        "draft": _named(parts.draft or "") if has_model else None,
        "draft-device": f"cuda:{replica.draft_gpus}" if has_model and not launch.on_cpu else None,
        "drafter": None if parts.drafter == "model" else parts.drafter,
        "method": settings.method,
        **{name.replace("_", "-"): settings.keywords[name] for name in settings.schedule.settings},
        "gamma-by-batch": replica.gamma_by_batch,
        "on-miss": replica.on_miss if settings.schedule.has_lanes else None,
        "max-batch": replica.max_batch,
        "max-step-tokens": replica.max_step_tokens,
    }
    return ["specbranch", "serve", *flag_words(flags), *["--no-hrad"] * settings.schedule.takes_hrad()]


def as_own(costs: StepCosts) -> StepCosts:
    return costs._replace(draft_rereads=False, prefills_beside=True)


def cpu_costs(replica: Replica, speculates: bool) -> StepCosts:
    target = _size(architecture_at_hand(replica.target), _UNKNOWN_BYTES)
    costs = as_own(StepCosts(_cpu_pass(target), per_output=4e-4, front_end=0.01))
    if not speculates:
        return costs
    if replica.drafter == "ngram":
        return costs._replace(drafts_at_once=True)
    draft = _size(architecture_at_hand(replica.draft), _UNKNOWN_DRAFT_SHARE * target)
    return costs._replace(draft=_cpu_pass(draft), per_round=0.002)


def _size(model: Architecture | None, otherwise: float) -> float:
    return model.stored_bytes if model else otherwise


def _cpu_pass(size: float) -> PassCost:
    weights = _PASS_SECONDS + size / _BYTES_A_SECOND
    return PassCost(weights, 0.1 * weights, per_cached=3e-4 * weights, per_pair=3e-5 * weights)


def _named(model: str) -> str:
    return "@".join(filter(None, located(model)))
