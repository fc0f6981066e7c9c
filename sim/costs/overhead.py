"""The memory that a server takes beside its weights and its cache. benchmarks/gpu_costs/memory.py fits it."""

from functools import cache
from typing import NamedTuple

from ...data import SHIPPED
from ..support.validated import Record
from .placement import BLOCK_HEADS, Placement


class Overhead(NamedTuple):
    """The terms of one GPU's overhead, or else each one's factor. Their products add up to GiB."""

    always: float
    graphs: float  # where memory is set aside for them
    all_reduces: float  # their buffers, with tensor parallelism over a direct link
    encoder: float  # for images or sound
    hidden_states: float  # GiB at a byte each, of a step's tokens
    routed_states: float  # and for each expert that a token goes to
    logits: float  # GiB at a byte each, of the most sequences
    sorted_logits: float  # more, where sampling sorts them
    draft_logits: float  # more, with a draft that has weights
    block_head: float  # whose graphs vLLM overestimated, until its cache could grow into what is unused


class Limits(NamedTuple):
    """What a server sizes its buffers by."""

    max_batch: int
    max_step_tokens: int
    has_pcie_only: bool
    release: tuple[int, int] | None = None  # of vLLM. None is today's

    def is_before(self, *release: int) -> bool:
        return bool(self.release and self.release < release)


class OverheadFit(Record):
    factors: Overhead
    doubt_gib: float  # the real overhead passed the estimate by more in one start-up of twenty

    def gib(self, placement: Placement, limits: Limits) -> float:
        return sum(factor * term for factor, term in zip(self.factors, terms(placement, limits), strict=True))


def terms(placement: Placement, limits: Limits) -> Overhead:
    target, drafts = placement.target, placement.draft is not None
    logits = limits.max_batch * target.head_parameters / target.hidden_size / 2**30
    states = limits.max_step_tokens * target.hidden_size / 2**30
    return Overhead(
        always=1.0,
        graphs=not limits.is_before(0, 20),
        all_reduces=placement.tp > 1 and not (limits.has_pcie_only or limits.is_before(0, 17)),
        encoder=target.encoder_parameters > 0,
        hidden_states=states,
        routed_states=states * target.experts * target.expert_share,
        logits=logits,
        sorted_logits=logits * limits.is_before(0, 17),
        draft_logits=logits * drafts,
        block_head=drafts and placement.drafter in BLOCK_HEADS and limits.is_before(0, 36),
    )


@cache
def shipped_overhead() -> OverheadFit:
    return OverheadFit.model_validate_json((SHIPPED / "catalog" / "overhead.json").read_bytes())
