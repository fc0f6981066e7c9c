"""The command that serves a replica on our own engine."""

import shlex

from ...sim.serving import Deployment
from .replica import Replica
from .vllm import located


def serve_command(parts: Replica, replica: Deployment) -> str | None:
    """None where the replica needs what the engine lacks: tensor parallelism, a head, or fewer bits."""
    is_plain = {parts.quantization, parts.kv_dtype} <= {None, "bf16"} and parts.drafter == "model"
    if not is_plain or replica.target_gpus > 1 or replica.draft_gpus > 1:
        return None
    settings = replica.settings
    flags = {"target": _named(parts.target), "target_device": "cuda:0"}
    if parts.draft:
        flags |= {"draft": _named(parts.draft), "draft_device": f"cuda:{replica.draft_gpus}"}
    flags |= {"method": settings.method}
    flags |= {name: str(settings.keywords[name]) for name in settings.schedule.settings}
    if settings.schedule.has_lanes:
        flags |= {"on_miss": replica.on_miss}
    flags |= {"max_batch": str(replica.max_batch), "max_step_tokens": str(replica.max_step_tokens)}
    words = [word for name, value in flags.items() for word in (f"--{name.replace('_', '-')}", value)]
    return shlex.join(["specbranch", "serve", *words, *["--no-hrad"] * settings.schedule.takes_hrad()])


def _named(model: str) -> str:
    return "@".join(filter(None, located(model)))
