"""What no server can start."""

from ...sim.costs.model_catalog import short_name
from ...sim.costs.models.architecture import Architecture
from ...sim.support.errors import InputError
from ...sim.support.notes import Note, warning
from ..scenario.drafters import DRAFTER_NAMES, can_run, draft_label
from ..scenario.engines import GPU_COUNTS, splits
from ..scenario.scenario import Scenario, ServerConfig, Speculation
from .sources import Sources

_PADDING = 0.01  # embedding tables of one tokenizer are padded by less than this


class DoesNotFitError(InputError):
    """A search passes over such a scenario."""


class UnevenSplitError(DoesNotFitError):
    """A model's heads do not split over the GPUs."""


class UnsupportedGpuError(DoesNotFitError):
    """The engine cannot serve a model on this kind of GPU."""


def require_suited(speculation: Speculation, has_run: bool) -> None:
    drafter, method = speculation.drafter, speculation.settings.method
    if drafter in (None, "model") or speculation.is_hypothetical:
        return
    name = DRAFTER_NAMES[drafter or "model"]
    if speculation.draft_gpus:
        raise InputError(
            f"With {name}, drafting waits for the target's pass, and runs on the target's GPUs. "
            "draft_gpus needs a draft model."
        )
    if not (can_run(drafter, method) or (has_run and speculation.tree)):
        raise InputError(f"With {name}, a draft comes in one piece. It runs as sps, and not as {method}.")


def require_within_block(speculation: Speculation, gamma: int) -> None:
    """Past its block, a head's acceptance collapses at every position."""
    if (longest := speculation.longest_draft) and gamma > longest:
        raise InputError(
            f"γ = {gamma} is past the block of {draft_label(speculation.draft or '')}, which drafts at most "
            f"{longest} tokens. Lower --gamma, or give the head's config.json if its block is longer."
        )


def require_startable(
    scenario: Scenario, target: Architecture | None, sources: Sources, has_run: bool, notes: list[Note]
) -> bool:
    """It also tells whether vLLM takes the draft's vocabulary."""
    server, speculation = scenario.server, scenario.speculation
    require_even(server.target or "", target, rank_gpus(server))
    if target and (server.ep or 1) > 1 and not target.experts:
        raise InputError(f"{short_name(server.target or '')} has no experts. Leave out --ep.")
    if not (name := speculation.draft) or name in DRAFTER_NAMES:
        return True
    is_model = speculation.drafter == "model"
    ran_together = bool(sources.profile) or any(one.draft == name for _, one in sources.files.setups)
    draft = sources.architecture(name, has_run or ran_together or not is_model)
    if is_model:
        require_even(name, draft, speculation.draft_gpus or rank_gpus(server))
    ours, theirs = (model and model.vocab_size for model in (target, draft))
    if not ours or not theirs or ours == theirs:
        return True
    sizes = f"{short_name(name)} has a vocabulary of {theirs:,} tokens, and the target of {ours:,}"
    if abs(theirs / ours - 1) > _PADDING and not ran_together:
        raise InputError(f"{sizes}. Choose a draft that shares the target's tokenizer.")
    if is_model:
        text = f"{sizes}. They differ only by padding, so vLLM refuses the pair, but our own engine runs it."
        notes.append(warning("padded_vocabulary", text))
    return not is_model


def rank_gpus(server: ServerConfig) -> int:
    """Over which the heads are split."""
    return max(1, (server.tp or 1) // server.ranks)


def require_even(name: str, model: Architecture | None, tp: int) -> None:
    if model and not splits(model, tp):
        even = ", ".join(str(one) for one in GPU_COUNTS if splits(model, one))
        raise UnevenSplitError(
            f"{short_name(name)} cannot run at tp = {tp}: its {model.heads} heads and {model.kv_heads} KV "
            f"heads do not split evenly. Choose --tp from {even}."
        )
