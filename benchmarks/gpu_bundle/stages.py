"""The bundle's stages, in the order of their importance. run.py reads this before any package is unpacked."""

import os
from typing import NamedTuple

SMOKE = "smoke"
ATTENTION_VARIABLE = "SPECBRANCH_ATTENTION"
ON_SDPA = f"{ATTENTION_VARIABLE}=sdpa"


class Stage(NamedTuple):
    job: str  # a function of perform.py, or a module of jobs/
    pair: str | None
    seconds: int  # assumed: on an H100, in a call that starts from nothing
    minutes: float = 7.5  # after which it is stopped


def _timed(pair: str, profile_seconds: int, validate_seconds: int) -> dict[str, Stage]:
    return {
        f"profile-{pair}": Stage("profile", pair, profile_seconds),
        f"validate-{pair}": Stage("validate", pair, validate_seconds),
    }


WORK: dict[str, dict[str, Stage]] = {
    "losslessness": {SMOKE: Stage("smoke", None, 55, minutes=3), "losslessness": Stage("tests", None, 180)},
    "an 8B target, beside transformers": _timed("llama-8b", 60, 120)
    | {"peers": Stage("peers", "llama-8b", 240)},
    "the same under load": {"batched-llama-8b": Stage("batched", "llama-8b", 240)},
    "the paper's pairs, and Qwen3-32B": _timed("llama-7b", 50, 100)
    | _timed("vicuna-13b", 60, 120)
    | _timed("deepseek-33b", 90, 180)
    | _timed("qwen3-32b", 100, 200),
    "a draft's steps beside the target's pass": {"overlap": Stage("overlap", "llama-8b", 45)},
    "attention alone": {"attention": Stage("attention", "llama-8b", 45)},
    "a step of `ar` for many long requests": {"step": Stage("step", "llama-8b", 40)},
    "sampling": {"validate-llama-8b-sampled": Stage("sampled", "llama-8b", 170)},
}
STAGES = {name: stage for stages in WORK.values() for name, stage in stages.items()}


def sdpa_is_forced() -> bool:
    return os.environ.get(ATTENTION_VARIABLE) == "sdpa"
