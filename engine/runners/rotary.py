"""Rotary embeddings that change with the length of the text: dynamic NTK and LongRoPE.

transformers takes that length from the furthest position in a pass, and remembers it. Left alone, a token's
angles would depend on the drafted tokens beside it, and on earlier requests.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any

import torch

Angles = torch.Tensor | tuple[torch.Tensor, ...]  # complex, or cosines and sines; each [..., tokens, size]


def rope_settings(config: Any) -> list[dict[str, Any]]:
    """A model's one set of rotary parameters, or one for each type of layer."""
    rope = getattr(config, "rope_parameters", None) or {}
    return [one for one in rope.values() if isinstance(one, dict)] or [rope]


def switch_length(config: Any) -> int | None:
    """The longest text that gets the original angles. None if every text does."""
    lengths = []
    for rope in rope_settings(config):
        kind = rope.get("rope_type", "default")
        if "dynamic" in kind:
            lengths.append(config.max_position_embeddings)
        # PhiMoE changes the size of its angles at this length, under any scaling.
        if kind == "longrope" or (kind != "default" and "long_mscale" in rope):
            lengths.append(rope.get("original_max_position_embeddings", config.max_position_embeddings))
    return min(lengths, default=None)


class Rotary:
    """A model's rotary modules, told which length of text to assume."""

    def __init__(self, model: Any, switch: int) -> None:
        self.switch = switch
        self.modules = [
            module
            for module in model.modules()
            if hasattr(module, "rope_type") and hasattr(module, "original_max_seq_len")
        ]

    @contextmanager
    def assuming(self, length: int, grows: bool = False) -> Iterator[None]:
        """Rotate as in a text of this length. If it `grows`, each later token is the last of its own text."""
        forwards = [module.forward for module in self.modules]
        for module, forward in zip(self.modules, forwards, strict=True):
            module.forward = partial(self._angles, forward, length, grows)
        try:
            yield
        finally:
            for module, forward in zip(self.modules, forwards, strict=True):
                module.forward = forward

    def _angles(
        self,
        forward: Callable[..., Angles],
        length: int,
        grows: bool,
        x: torch.Tensor,
        position_ids: torch.Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Angles:
        def in_text_of(length: int, positions: torch.Tensor) -> Angles:
            start = torch.zeros_like(positions[..., :1])
            forward(x, start, *args, **kwargs)  # a short text makes the module forget a longer one
            with_end = torch.cat([positions.clamp(max=length - 1), start + length - 1], dim=-1)
            return _each(lambda table: table[..., :-1, :], forward(x, with_end, *args, **kwargs))

        if not grows:
            return in_text_of(length, position_ids)
        own = (position_ids.flatten(0, -2)[0] + 1).clamp(min=max(length, self.switch)).tolist()
        lengths, counts = zip(*((one, len(list(run))) for one, run in groupby(own)), strict=True)
        parts = map(in_text_of, lengths, position_ids.split(list(counts), dim=-1))
        return _each(lambda *tables: torch.cat(tables, dim=-2), *parts)


def _each(function: Callable[..., torch.Tensor], *angles: Angles) -> Angles:
    return function(*angles) if isinstance(angles[0], torch.Tensor) else tuple(map(function, *angles))
