"""Open an engine for a command. This is where analysis first loads torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ...sim.profiles.profile import NO_DRAFT
from ...sim.support.errors import InputError
from ...sim.support.progress import Progress, silent

if TYPE_CHECKING:
    from ...engine import Engine

# Small enough to download and validate in a few minutes on a laptop.
DEFAULT_MODELS = {"target": "openai-community/gpt2", "draft": "distilbert/distilgpt2"}


def open_engine(options: Mapping[str, Any], progress: Progress = silent) -> "Engine":
    """An engine for these options, or for the default pair if they name no model."""
    progress("Loading the models", 0, 1)
    from ...engine import Engine

    names_models = any(options.get(name) is not None for name in ("target", "draft", "pair"))
    engine = Engine(**(options if names_models else {**options, **DEFAULT_MODELS}))
    progress("Loading the models", 1, 1)
    return engine


def require_draft_model(options: Mapping[str, Any]) -> None:
    """For profiles and validations, whose traces are a draft model's."""
    if options.get("drafter", "model") != "model":
        raise InputError(f"Only a draft model can be profiled, and not the drafter {options['drafter']}.")
    require_draft(options)


def require_draft(options: Mapping[str, Any]) -> None:
    """Refuse a lone target before it is loaded, which can take minutes."""
    if options.get("drafter") == "ngram":
        return
    if options.get("target") is not None and options.get("draft") is None and options.get("pair") is None:
        raise InputError(NO_DRAFT)
