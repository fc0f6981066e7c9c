"""What one block of a layer weighs, and what it keeps and reads for a request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...support.notes import Note


class AttentionSpan(NamedTuple):
    """For each token that attention covers: the values kept, the values read, and the FLOPs."""

    kept: float
    read: float
    flops: float
    tokens: int = 0  # the most that it covers; 0 for all


@dataclass(frozen=True)
class Block:
    # Parameters by module, named as in a checkpoint, because ignore lists name them so.
    matrices: dict[str, int]
    unquantized: int = 0  # routers and convolutions, which checkpoints keep in 16 bits
    expert_parameters: int = 0
    experts_module: str = "mlp.experts"
    spans: tuple[AttentionSpan, ...] = ()
    state_bytes: int = 0
    latent: bool = False
    notes: tuple[Note, ...] = ()

    @property
    def dense_parameters(self) -> int:
        return sum(self.matrices.values()) + self.unquantized


def within(module: str, **matrices: int) -> dict[str, int]:
    return {f"{module}.{name}": size for name, size in matrices.items() if size}


def cache_fields(blocks: Sequence[Block]) -> dict[str, float]:
    """The spans' sums, under `Architecture`'s names.

    A shorter window counts as a thinner one of the longest length, which is exact once both are full.
    """
    spans = [span for block in blocks for span in block.spans]
    window = max((span.tokens for span in spans), default=0)
    whole = [span for span in spans if not span.tokens]
    limited = [(span, span.tokens / window) for span in spans if span.tokens]
    return {
        "kv_values": sum(span.kept for span in whole),
        "read_values": sum(span.read for span in whole),
        "pair_flops": sum(span.flops for span in whole),
        "window": window,
        "window_values": sum(span.kept * share for span, share in limited),
        "window_read_values": sum(span.read * share for span, share in limited),
        "window_pair_flops": sum(span.flops * share for span, share in limited),
    }
