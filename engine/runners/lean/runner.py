"""The lean decoder as a runner: the embedding, the layers and the head."""

from functools import partial
from itertools import groupby
from typing import Any

import torch
from torch.nn import functional

from ...loading.spreading import DeviceMap, device_of
from ..attending import AttendingRunner
from ..attention.base import AttentionShape
from ..base import FEATURE_LAYERS, has_plain_attention
from ..cuda.graphs import Attend
from .layer import Angles, DecoderLayer, normed

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")


def covers(config: Any) -> bool:
    """Whether this path computes the same function as transformers' own model for this config."""
    return (
        config.model_type in _FAMILIES
        and has_plain_attention(config)
        and config.rope_parameters.get("partial_rotary_factor", 1) == 1
    )


class _Stage:
    """Consecutive layers on one device."""

    def __init__(self, layers: list[DecoderLayer], rotary: Any) -> None:
        self.layers, self.scale, first = layers, rotary.attention_scaling, layers[0]
        like = first.mlp_norm
        self.heads = AttentionShape(
            len(layers), first.heads, first.kv_heads, first.head_size, like.dtype, like.device
        )
        frequencies = rotary.inv_freq.to(like.device, torch.float32)
        self.frequencies = torch.stack([-frequencies, frequencies])  # which negates the sine alone

    def angles(self, positions: torch.Tensor) -> Angles:
        """Worked out in each pass. A table would grow with the texts, and a graph cannot follow it."""
        radians = positions.to(self.heads.device)[:, None, None, None] * self.frequencies
        both = torch.stack([radians.cos(), radians.sin()])
        return Angles(*(both if self.scale == 1 else both * self.scale).to(self.heads.dtype))


class LeanRunner(AttendingRunner):
    backend = "lean"

    def __init__(self, model: Any, devices: DeviceMap) -> None:
        """Takes `model` apart layer by layer, so that its weights are never held twice."""
        body, tied = model.model, model.lm_head.weight is model.model.embed_tokens.weight
        body.embed_tokens.to(device_of("model.embed_tokens", devices))
        self.layer_count, self.epsilon = len(body.layers), model.config.rms_norm_eps
        homes = [device_of(f"model.layers.{index}", devices) for index in range(self.layer_count)]
        self.stages = [
            _Stage([DecoderLayer(body.layers.pop(0), device) for _ in run], body.rotary_emb)
            for device, run in groupby(homes)
        ]
        super().__init__(model, [stage.heads for stage in self.stages])
        self.final_norm = body.norm.weight.to(homes[-1])
        self.head = self.embedding if tied else model.lm_head.weight.to(device_of("lm_head", devices))

    def _states(self, tokens: torch.Tensor, positions: torch.Tensor, attend: Attend) -> torch.Tensor:
        hidden, states, done = functional.embedding(tokens, self.embedding), [], 0
        for stage in self.stages:
            hidden, angles = hidden.to(stage.heads.device), stage.angles(positions)
            for layer in stage.layers:
                if self.layer_count - done < FEATURE_LAYERS:
                    states.append(hidden.to(self.head.device, copy=True))
                layer.advance(hidden, angles, partial(attend, done))
                done += 1
        return torch.cat([*states, normed(hidden, self.final_norm, self.epsilon).to(self.head.device)], dim=1)
