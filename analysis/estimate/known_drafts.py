"""The catalog's drafts for a target, or for the model that it is a fine-tune of."""

from ...sim.costs.model_catalog import heads_of, loads_in, smaller_siblings, trained_for, unquantized_name
from ...sim.costs.placement import Drafter
from ..evidence.acceptance import most_accepted
from ..options import OWN_ENGINE
from ..scenario.catalogs import architecture_at_hand, original_of


def known_head(target: str, drafter: Drafter, engine: str | None) -> str | None:
    """Of those that the engine loads, the one that should accept most."""
    original = _original(target)
    heads = [one for one in heads_of(original, drafter) if loads_in(one, serving_engine(engine))]
    # A head that ships within a checkpoint is of no use to that checkpoint's fine-tunes.
    heads = [one for one in heads if one != original or one == target]
    return most_accepted(original, drafter, heads) if heads else None


def known_sibling(target: str, engine: str | None) -> str | None:
    """A draft model. Our own engine takes one whose vocabulary is padded otherwise, but vLLM does not."""
    original = _original(target)
    accepted = [] if engine == OWN_ENGINE else smaller_siblings(original, same_table=True)
    return next(iter(accepted or smaller_siblings(original)), None)


def lender_of(target: str, draft: str) -> str | None:
    """The model that a known draft was meant for, if that is another than the target or its quantization."""
    meant_for = trained_for(draft) or _original(target)
    return None if unquantized_name(meant_for) == unquantized_name(target) else meant_for


def serving_engine(engine: str | None) -> str:
    """Whose formats count."""
    return "sglang" if engine == "sglang" else "vllm"


def _original(target: str) -> str:
    """A name that marks a quantized checkpoint tells its original even without a config."""
    return original_of(target) or ("" if architecture_at_hand(target) else unquantized_name(target) or "")
