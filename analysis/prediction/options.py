"""The options of `predict` and `sweep`, checked against each other."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from ...sim.acceptance.request_set import MAX_TOKENS
from ...sim.costs.constants import ENGINE_NAMES
from ...sim.costs.placement import Drafter
from ...sim.pipeline.simulation import DEFAULT_TOKENS, require_executor
from ...sim.sampling import Sampling
from ...sim.serving.deployment import OnMiss
from ...sim.support.errors import InputError
from ...sim.support.notes import flag_of
from ..evidence.acceptance import alpha_for
from ..evidence.tasks import TASK_KINDS, require_task
from ..options import ServingOptions, option
from ..scenario import catalogs
from .drafters import parse_drafters

_NEED_A_TARGET: tuple[str, ...] = ("gpu", "tp", "concurrency", "output_tokens", "on_miss")
_NEED_A_TARGET += tuple(name for name in ServingOptions.model_fields if name != "temperature")
# Each with why a target has no use for it.
_NOT_WITH_A_TARGET = {
    "pair": "a pair has its own models and measured costs",
    "latency_ratio": "c follows from the models and the GPU",
    "round_overhead": "a round's overhead follows from the serving engine",
    "tokens": "whole requests are simulated, of --prompt-tokens and --output-tokens",
    "executor": "the serving simulator is always compiled",
} | dict.fromkeys(("top_k", "top_p"), "it chooses among a pair's traces")
_Name = Annotated[str | None, BeforeValidator(lambda given: str(given) if isinstance(given, Path) else given)]


class PredictOptions(ServingOptions):
    alpha: float | None = option("α: the chance that a draft token is accepted.", ge=0, le=1)
    latency_ratio: float | None = option("c: target pass time ÷ draft step time.")
    pair: _Name = option("A profile's name or path. It supplies models, costs, traces and H-RAD.")
    acceptance_length: float | None = option(
        "Tokens a round at --gamma, in place of α. A server's log calls it the acceptance length.", ge=1
    )
    task: str | None = option(
        f"For --target, the kind of traffic: {', '.join(TASK_KINDS)}, or a benchmark such as gsm8k. "
        "For --pair, one of its tasks.",
        unset="mixed, or the pair's first",
    )
    target: _Name = option(
        "A catalog name, a hub name or a config.json. Its shape and --gpu give the costs.", min_length=1
    )
    draft: _Name = option(
        "The target's draft model or head. Or which draft, if imported files cover several."
    )
    drafter: Annotated[tuple[Drafter, ...], BeforeValidator(parse_drafters)] = option(
        "A comma list of model, mtp, eagle3, dflash, dspark, ngram and suffix.",
        (),
        unset="what --target has",
    )
    gpu: str | None = option("The GPU that serves --target, such as H100.")
    tp: int | None = option("The target's GPUs.", unset="the fewest that hold it", ge=1, le=1024)
    concurrency: int | None = option("Requests at a time, for --target.", unset="1", ge=1, le=4096)
    prompt_tokens: int | None = option("A prompt's mean length, for --pair or --target.", ge=1, le=10_000_000)
    output_tokens: int | None = option("An answer's mean length, for --target.", ge=2, le=100_000)
    on_miss: OnMiss | None = option(
        "After a miss, a parallel method may skip or redraft its trunk.", unset="optimized"
    )
    tokens: int = option("Tokens to simulate from α.", DEFAULT_TOKENS, ge=1, le=MAX_TOKENS)
    seed: int = option("Seed of every random draw.", 0, ge=0, lt=2**64)
    executor: str = option("simpy or compiled. They give the same rounds.", "compiled")
    round_overhead: float = option("Fixed cost of a round with a draft, in draft steps.", 0.0)
    shared_device: bool = option("The models take turns on one device.", False)
    top_k: int | None = option("Use the pair's traces with this top-k.")
    top_p: float | None = option("Use the pair's traces with this top-p.")

    @classmethod
    def split(cls, keywords: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """Also the other keywords. None leaves an option out."""
        own = {
            name: value for name, value in keywords.items() if name in cls.model_fields and value is not None
        }
        return cls.checked(**own), {
            name: value for name, value in keywords.items() if name not in cls.model_fields
        }

    @property
    def sampling(self) -> Sampling | None:
        given = self.model_dump(include=set(Sampling.model_fields), exclude_none=True)
        return Sampling.checked(**given) if given else None

    def with_length_as_alpha(self, gamma: int | None) -> Self:
        if self.acceptance_length is None:
            return self
        alpha = alpha_for(self.acceptance_length, gamma, self.alpha is not None)
        return self.model_copy(update={"alpha": alpha})

    def require_consistent(self) -> None:
        given = self.model_dump(exclude_defaults=True)
        require_executor(self.executor)
        if self.target is None:
            if name := next((name for name in _NEED_A_TARGET if name in given), None):
                raise InputError(f"{flag_of(name)} describes how a model is served. Add --target.")
            if self.pair is None and (self.task or self.sampling or self.prompt_tokens):
                raise InputError(
                    "--task, --prompt-tokens and the sampling options describe a model's traffic. "
                    "Add --target or --pair."
                )
            return
        for name, reason in _NOT_WITH_A_TARGET.items():
            if name in given:
                raise InputError(
                    f"{flag_of(name)} does not go with --target: {reason}. Leave out one of them."
                )
        if not self.gpu:
            raise InputError(f"Costs depend on the GPU. Add --gpu, one of {', '.join(catalogs.load_gpus())}.")
        if self.engine not in (None, *ENGINE_NAMES):
            raise InputError(f"There is no engine {self.engine!r}. Choose from {', '.join(ENGINE_NAMES)}.")
        require_task(self.task)
