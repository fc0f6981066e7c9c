"""The names that files give to models and drafters, and which of them mean the same."""

import re
from typing import TypeVar

from ...sim.costs.model_catalog import catalogued_name, short_name
from .observed import Observed
from .statistics import LOOK_UP, MTP, SUFFIX, ServerSetup, Statistics

# llama.cpp names a model by its file, such as Qwen3-4B-Q4_K_M.gguf.
_GGUF_ENDING = re.compile(r"([-._](ud-)?(i?q\d\w*|b?f(16|32)|mxfp4))?(-\d+-of-\d+)?\.gguf$", re.IGNORECASE)
_SNAPSHOT = re.compile(r"models--([^/\\]+)[/\\]snapshots[/\\][^/\\]+/?$")
_Setup = TypeVar("_Setup", bound=ServerSetup)


def hub_name(model: str) -> str:
    """An offline server names a model by its folder in Hugging Face's cache."""
    found = _SNAPSHOT.search(model)
    return found[1].replace("--", "/") if found else model


def same_model(one: str | None, other: str | None) -> bool:
    """Whether two names may be one model's. A file that names none fits any."""
    return not one or not other or model_key(one) == model_key(other)


def model_key(name: str) -> str:
    name = _GGUF_ENDING.sub("", hub_name(name))
    return short_name(catalogued_name(name) or name).lower()


def with_drafter(setup: _Setup) -> _Setup:
    """Servers name the target, or nothing, as the model of an MTP head or of look-up."""
    method = setup.method or ""
    if setup.looks_up:
        return setup.model_copy(update={"draft": SUFFIX if SUFFIX in (method, setup.draft) else LOOK_UP})
    is_target = bool(setup.draft and setup.target) and same_model(setup.draft, setup.target)
    is_mtp = method.endswith(("mtp", "nextn"))
    if (is_mtp and not setup.draft) or (is_target and (is_mtp or method.startswith("eagle"))):
        return setup.model_copy(update={"draft": MTP})
    return setup


def named_acceptance(log: Statistics) -> list[Observed]:
    """Under the name that its drafter has everywhere else."""
    draft = with_drafter(log.server).draft
    return [one.model_copy(update={"draft": draft or one.draft}) for one in log.acceptance]
