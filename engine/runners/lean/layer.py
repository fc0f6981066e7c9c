"""One decoder layer in few operations. On a GPU each is a kernel, whose launch takes time of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional


class Angles(NamedTuple):
    """Of the rotary positions of a pass."""

    cos: torch.Tensor  # [tokens, 1, 2, head size ÷ 2]
    sin: torch.Tensor  # the same, negated in a head's first half


class Projection(NamedTuple):
    weight: torch.Tensor  # [outputs, inputs]
    bias: torch.Tensor | None

    @classmethod
    def fused(cls, linears: list[Any], device: torch.device) -> "Projection":
        """Linear layers that read the same input, as one."""
        weight = _joined([linear.weight for linear in linears], device)
        has_bias = linears[0].bias is not None
        return cls(weight, _joined([linear.bias for linear in linears], device) if has_bias else None)

    def __call__(self, inputs: torch.Tensor) -> torch.Tensor:
        return functional.linear(inputs, self.weight, self.bias)

    def add_to(self, hidden: torch.Tensor, inputs: torch.Tensor) -> None:
        """The residual connection, inside the matrix product."""
        hidden.addmm_(inputs, self.weight.T)
        if self.bias is not None:
            hidden += self.bias


class DecoderLayer:
    def __init__(self, stock: Any, device: torch.device) -> None:
        attention, mlp, config = stock.self_attn, stock.mlp, stock.self_attn.config
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.head_size, self.epsilon, self.activation = attention.head_dim, config.rms_norm_eps, mlp.act_fn
        self.attention_norm = stock.input_layernorm.weight.to(device)
        self.qkv = Projection.fused([attention.q_proj, attention.k_proj, attention.v_proj], device)
        self.head_norms = None  # [query and key heads, head size]
        if hasattr(attention, "q_norm"):
            norms = [attention.q_norm.weight] * self.heads + [attention.k_norm.weight] * self.kv_heads
            self.head_norms = torch.stack(norms).to(device)
        self.attention_out = Projection.fused([attention.o_proj], device)
        self.mlp_norm = stock.post_attention_layernorm.weight.to(device)
        self.gate_and_up = Projection.fused([mlp.gate_proj, mlp.up_proj], device)
        self.down = Projection.fused([mlp.down_proj], device)

    def advance(
        self, hidden: torch.Tensor, angles: Angles, attend: Callable[[torch.Tensor], torch.Tensor]
    ) -> None:
        """Change `hidden` in place."""
        qkv = self.qkv(normed(hidden, self.attention_norm, self.epsilon))
        qkv = qkv.unflatten(1, (-1, self.head_size))  # [tokens, query, key and value heads, head size]
        self._rotate(qkv[:, : self.heads + self.kv_heads], angles)
        self.attention_out.add_to(hidden, attend(qkv))
        gate, up = self.gate_and_up(normed(hidden, self.mlp_norm, self.epsilon)).chunk(2, dim=1)
        self.down.add_to(hidden, self.activation(gate).mul_(up))

    def _rotate(self, heads: torch.Tensor, angles: Angles) -> None:
        """Rotary positions, for queries and keys at once and in place."""
        if self.head_norms is not None:
            torch.mul(normed(heads, None, self.epsilon), self.head_norms, out=heads)
        halves = heads.unflatten(2, (2, -1))
        swapped = halves.flip(2)
        halves.mul_(angles.cos).addcmul_(swapped, angles.sin)


def normed(hidden: torch.Tensor, weight: torch.Tensor | None, epsilon: float) -> torch.Tensor:
    return functional.rms_norm(hidden, hidden.shape[-1:], weight, epsilon)


def _joined(parts: list[torch.Tensor], device: torch.device) -> torch.Tensor:
    """Each part goes straight from where it is, such as a mapped file, to its place on the device."""
    if len(parts) == 1:
        return parts[0].to(device)
    sizes = [len(part) for part in parts]
    joined = parts[0].new_empty((sum(sizes), *parts[0].shape[1:]), device=device)
    for place, part in zip(joined.split(sizes), parts, strict=True):
        place.copy_(part)
    return joined
