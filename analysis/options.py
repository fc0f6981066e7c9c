"""The options that commands share. Keywords, flags, table columns and the app's controls follow from them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import BaseModel, BeforeValidator, Field
from pydantic.fields import FieldInfo

from ..sim.costs.constants import ENGINE_NAMES
from ..sim.costs.models.architecture import CacheType
from ..sim.costs.placement import DEFAULT_MEMORY_UTILIZATION
from ..sim.methods.keywords import Function
from ..sim.serving.traffic import MAX_TURNS, TURN_SECONDS
from ..sim.support.validated import Record

OWN_ENGINE = "specbranch"
DEFAULT_SPREAD = 0.5
# Benchmark tables and servers' logs have vLLM's names for these.
COLUMNS = {
    "max_batch": "max_num_seqs",
    "max_step_tokens": "max_num_batched_tokens",
    "async_scheduling": "async_sched",
}
_ENGINES = {name: name for name in (*ENGINE_NAMES, OWN_ENGINE)} | {"trt": "trtllm", "tensorrtllm": "trtllm"}
_PRECISIONS = dict.fromkeys(("bfloat16", "fp16", "float16", "half"), "bf16")
_PRECISIONS |= dict.fromkeys(("fp8e4m3", "fp8e5m2", "mxfp8"), "fp8") | dict.fromkeys(
    ("nvfp4", "mxfp4"), "fp4"
)
_PRECISIONS |= dict.fromkeys(("awq", "gptq", "w4a16"), "int4")
_Precision = Literal["bf16", "fp8", "fp4", "int4"]


def engine_named(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    return _ENGINES.get("".join(filter(str.isalnum, given.lower())), given.strip() or None)


def precision_named(given: Any) -> Any:
    """By our name for it. None stands for "as the config has it"."""
    if not isinstance(given, str):
        return given
    name = "".join(filter(str.isalnum, given.lower()))
    return None if name in ("auto", "none", "") else _PRECISIONS.get(name, name)


def option(
    about: str,
    default: Any = None,
    label: str = "",
    unset: str = "",
    choices: Sequence[str] = (),
    **limits: Any,
) -> Any:
    """`label` names its control in the app, and `unset` says what applies if it is left out."""
    extra: dict[str, Any] = {"unset": unset, "choices": list(choices)}
    return Field(default=default, title=label, description=about, json_schema_extra=extra, **limits)


class CostOptions(Record):
    """Those that change what a step costs. Runs with other values only scale an estimate."""

    engine: Annotated[str | None, BeforeValidator(engine_named)] = option(
        "vllm, sglang or trtllm. For a plan, also specbranch.",
        label="Serving engine",
        unset="as in your files, or vLLM",
        choices=list(ENGINE_NAMES),
    )
    quantization: Annotated[_Precision | None, BeforeValidator(precision_named)] = option(
        "The weights' precision: bf16, fp8, fp4 or int4.",
        label="Weights' precision",
        unset="the model's own",
        choices=get_args(_Precision),
    )
    kv_dtype: Annotated[CacheType | None, BeforeValidator(precision_named)] = option(
        "The KV cache's precision: bf16 or fp8.",
        label="KV cache's precision",
        unset="the model's own",
        choices=get_args(CacheType),
    )
    ep: int | None = option(
        "The GPUs of a replica over which a mixture of experts spreads its experts.",
        label="Expert parallelism",
        unset="as in your files, or 1",
        ge=1,
        le=1024,
    )


class ServerOptions(CostOptions):
    memory_utilization: float | None = option(
        "The share of each GPU's memory that the server may use.",
        label="Share of GPU memory",
        unset=str(DEFAULT_MEMORY_UTILIZATION),
        gt=0,
        le=1,
    )
    kv_cache_tokens: int | None = option(
        "The size of a replica's KV cache.", label="KV cache (tokens)", unset="what fits", ge=16, le=2**40
    )
    max_model_len: int | None = option(
        "The context that the server must accept: a prompt and its answer, in tokens.",
        label="Longest request (tokens)",
        unset="as much as fits",
        ge=16,
        le=2**27,
    )


class HostCacheOptions(Record):
    cpu_cache_gib: float | None = option(
        "The host memory in which a replica keeps the prefixes that its GPUs have no room for, in GiB.",
        label="Prefix cache in host memory (GiB a replica)",
        unset="none",
        ge=0,
        le=2**20,
    )


class LayoutOptions(Record):
    """A fleet's shape, beyond `tp` and `ep`."""

    # The ranks of a replica that each attend to their own requests, on `tp ÷ dp_attention` GPUs.
    dp_attention: int | None = Field(default=None, ge=1, le=1024)
    decode_replicas: int | None = Field(default=None, ge=1, le=4096)  # of a load test
    prefill_replicas: int | None = Field(default=None, ge=0, le=4096)  # 0 has no separate pool
    # Those of a prefill replica.
    prefill_tp: int | None = Field(default=None, ge=1, le=1024)
    prefill_ep: int | None = Field(default=None, ge=1, le=1024)
    prefill_dp_attention: int | None = Field(default=None, ge=1, le=1024)


class BatchOptions(Record):
    """Those that files name as in `COLUMNS`."""

    max_batch: int | None = option(
        "The most requests that a replica runs at once.",
        label="Requests in a batch, at most",
        unset="as in your files, or by the load",
        ge=1,
        le=65_536,
    )
    max_step_tokens: int | None = option(
        "The most tokens in one step. A longer prompt goes in chunks.",
        label="Tokens in a step, at most",
        unset="as in your files, or vLLM's",
        ge=16,
        le=2**24,
    )
    async_scheduling: bool | None = option(
        "Schedule each step while the one before it runs.",
        label="Async scheduling",
        unset="as measured, or on",
    )


class PrefixOptions(Record):
    prefix_hit_rate: float | None = option(
        "The share of the prompts' tokens that the server has cached, from 0 to 1.",
        label="Prefix cache hit rate",
        unset="as in your files, or 0",
        ge=0,
        le=1,
    )


class RequestOptions(PrefixOptions):
    length_spread: float | None = option(
        "The standard deviation of the lengths ÷ their mean.",
        label="Spread of lengths",
        unset=str(DEFAULT_SPREAD),
        ge=0,
        le=5,
    )
    temperature: float | None = option(
        "The temperature at which answers are sampled.",
        label="Temperature",
        unset="anything from 0 to 1",
        ge=0,
        le=100,
    )


class TrafficOptions(RequestOptions):
    burstiness: float = option("1 is Poisson, and less is burstier.", 1.0, ge=0.001, le=1e6)
    max_concurrency: int | None = option("Requests in flight, at most.", ge=1, le=1_000_000)
    input_tokens: float | None = option("A prompt's mean length.", ge=1, le=100_000)
    output_tokens: float | None = option("An answer's mean length.", ge=1, le=100_000)


class ConversationOptions(Record):
    """They describe prompts that repeat each other, where there is no trace."""

    turns: int | None = option(
        "The requests of one conversation or agent. Each repeats the prompt before it, and adds to it.",
        label="Turns in a conversation",
        unset="1",
        ge=1,
        le=MAX_TURNS,
    )
    turn_seconds: float | None = option(
        "The mean time from one turn's arrival to the next's.",
        label="Seconds between turns",
        unset=f"{TURN_SECONDS:g}",
        gt=0,
        le=1e6,
    )
    shared_prefix_tokens: int | None = option(
        "The tokens with which all prompts begin, such as a system prompt. They count as input tokens.",
        label="Tokens that all prompts share",
        unset="0",
        ge=0,
        le=100_000,
    )


class ServingOptions(RequestOptions, BatchOptions, ServerOptions):
    """All that `predict`, `sweep`, `plan` and `suggest` have in common."""


class Declaration(NamedTuple):
    """An option, as a flag or a control needs it."""

    kind: type  # as it is typed
    default: Any
    label: str
    about: str
    unset: str
    choices: list[str]
    limits: dict[str, float]  # by "ge", "gt" and "le"

    @classmethod
    def of(cls, field: FieldInfo) -> "Declaration":
        kinds = get_args(field.annotation) if field.default is None else (field.annotation,)
        kind = next((one for one in (bool, int, float) if one in kinds), str)
        limits = {
            name: getattr(one, name)
            for one in field.metadata
            for name in ("ge", "gt", "le")
            if hasattr(one, name)
        }
        extra: Any = field.json_schema_extra
        return cls(kind, field.default, field.title or "", field.description or "", **extra, limits=limits)


def declared(*options: type[BaseModel]) -> dict[str, Declaration]:
    fields = (named for one in options for named in one.model_fields.items())
    return {name: Declaration.of(field) for name, field in fields if field.description}


def with_keywords(function: Callable[..., Any], keywords: dict[str, tuple[Any, Any]]) -> inspect.Signature:
    """Its signature, with a keyword for each annotation and default, before those that it has itself."""
    signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    added = [
        inspect.Parameter(name, keyword, default=default, annotation=annotation)
        for name, (annotation, default) in keywords.items()
        if name not in signature.parameters
    ]
    return signature.replace(
        parameters=sorted([*added, *signature.parameters.values()], key=lambda one: one.kind)
    )


def takes_options(options: type[BaseModel], **annotations: Any) -> Callable[[Function], Function]:
    """Show them as the keywords of a function that takes them with `**`. `annotations` replace their own."""

    def decorate(function: Function) -> Function:
        keywords = {
            name: (annotations.get(name, one.annotation), one.default)
            for name, one in options.model_fields.items()
        }
        function.__signature__ = with_keywords(function, keywords)  # type: ignore[attr-defined]
        return function

    return decorate
