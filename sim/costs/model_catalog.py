"""The shipped configs of well-known models, which size a plan or build random weights without the network."""

import json
import math
import re
from functools import cache
from typing import Any

from ...data import SHIPPED
from .models.sizing import architecture_of

# A larger draft seldom pays. It is over a tenth so as to admit Llama-3.2-1B for Llama-3.1-8B, and
# Qwen3-0.6B for Qwen3-30B-A3B, which people do pair.
_LARGEST_DRAFT = 0.2
# The drafts of published runs have about this share of their target's size.
_USUAL_DRAFT = 0.025
_PRECISION_ENDING = re.compile(
    r"([-_.]((nv|mx)?fp[48]|int[48]|[48]bit|w[48]a\d+|awq|gptq|bnb|quantized|dynamic|block))+$", re.IGNORECASE
)


def short_name(model: str) -> str:
    return model.removesuffix("/config.json").rstrip("/").rsplit("/", 1)[-1]


def catalogued_models() -> list[str]:
    return list(_configs())


@cache
def catalogued_name(model: str) -> str | None:
    """The full name of a catalogued model. The publisher may be left out.

    So may "-Instruct", where no base model has the shorter name.
    """
    names = {short_name(name).lower(): name for name in _names()}
    wanted = short_name(model).lower()
    spellings = (wanted, f"{wanted}-instruct", wanted.removesuffix("-instruct"))
    return next((names[one] for one in spellings if one in names), None)


def catalogued_config(model: str) -> dict[str, Any] | None:
    """Its `assumed` lists the fields that could not be checked against the model's own config."""
    name = catalogued_name(model) or ""
    return _configs().get(_catalog()["same_config"].get(name, name))


def unquantized_name(model: str) -> str | None:
    """The catalogued model that this is, or that it is named as a quantized checkpoint of."""
    return catalogued_name(_PRECISION_ENDING.sub("", short_name(model))) or catalogued_name(model)


def heads_of(target: str, drafter: str) -> list[str]:
    """The hub's names of its known heads of one kind.

    A quantized checkpoint takes its original's, and a model without any takes those of one with its config.
    """
    name = unquantized_name(target) or ""
    names = (name, _catalog()["same_config"].get(name))
    return next(
        (list(found) for one in names if (found := _catalog()["heads"].get(one, {}).get(drafter))), []
    )


def trained_for(head: str) -> str | None:
    """The target that it is listed with."""
    listed = _catalog()["heads"].items()
    return next((target for target, kinds in listed if any(head in one for one in kinds.values())), None)


def loads_in(head: str, engine: str) -> bool:
    """False only where its format is known to rule the engine out."""
    return engine in _catalog()["only_in"].get(head, [engine])


def fp8_checkpoint(model: str) -> str | None:
    """A published checkpoint of the same weights in FP8."""
    return _catalog()["fp8"].get(catalogued_name(model))


def needs_remote_code(model: str) -> bool:
    """Whether an engine must be told to trust the code that comes with the checkpoint."""
    return unquantized_name(model) in _catalog()["remote_code"]


def smaller_siblings(target: str, same_table: bool = False) -> list[str]:
    """Up to two small models of the target's family and tokenizer that can be its draft, the best first.

    With `same_table`, only those whose vocabulary is also padded as the target's is, which vLLM insists on.
    """
    config = catalogued_config(target)
    if config is None:
        return []
    name, model = catalogued_name(target) or "", architecture_of(config)
    drafts: list[str] = next(
        (one for prefix, one in _catalog()["drafts"].items() if name.startswith(prefix)), []
    )
    if "Instruct" not in name:
        drafts = [
            one.removesuffix("-Instruct") if one.removesuffix("-Instruct") in _names() else one
            for one in drafts
        ]
    sized = {one: architecture_of(catalogued_config(one) or {}) for one in drafts}
    shares = {one: sized[one].active_parameters / model.active_parameters for one in drafts}
    fitting = [
        one
        for one in drafts
        if shares[one] <= _LARGEST_DRAFT and (not same_table or sized[one].vocab_size == model.vocab_size)
    ]
    return sorted(fitting, key=lambda one: abs(math.log(shares[one] / _USUAL_DRAFT)))[:2]


def _names() -> list[str]:
    return [*_configs(), *_catalog()["same_config"]]


def _configs() -> dict[str, dict[str, Any]]:
    return _catalog()["models"]


@cache
def _catalog() -> dict[str, Any]:
    return json.loads((SHIPPED / "catalog" / "models.json").read_bytes())
