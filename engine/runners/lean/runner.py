"""The lean decoder as a runner: the embedding, the layers with their cache, and the head."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ...loading.spreading import DeviceMap, device_of
from ..base import FEATURE_LAYERS, Output, Rows, StaticRunner, has_plain_attention, in_chunks, output_rows
from ..cuda.calls import send
from ..paging import TensorStore
from .layer import Attending, Layer, PassRows, normed
from .layout import Layout, lay_out

_FAMILIES = ("llama", "mistral", "qwen2", "qwen3")
# A long prompt goes through in chunks, because its mask grows with the square of its length.
_CHUNK_ROWS = 512


def covers(config: Any) -> bool:
    """Whether this path computes the same function as transformers' own model for this config."""
    return (
        config.model_type in _FAMILIES
        and has_plain_attention(config)
        and config.rope_parameters.get("partial_rotary_factor", 1) == 1
    )


class _Stage:
    """Consecutive layers on one device, and their part of the store."""

    def __init__(self, layers: list[Layer], rotary: Any, store: TensorStore) -> None:
        self.layers, self.rotary, self.store, first = layers, rotary, store, layers[0]
        self.device, self.group = first.mlp_norm.device, first.heads // first.kv_heads
        self.number = store.add(first.mlp_norm.new_zeros(len(layers), 2 * first.kv_heads, 0, first.head_size))

    @property
    def cache(self) -> torch.Tensor:
        return self.store.tensors[self.number]

    def extend_angles(self) -> None:
        """No text is longer than the store."""
        positions = torch.arange(self.store.capacity, device=self.device)[None]
        cos, sin = (table[0].unflatten(1, (1, 2, -1)) for table in self.rotary(self.cache, positions))
        self.angles = torch.stack([cos, torch.stack([-sin[:, :, 0], sin[:, :, 1]], dim=2)])

    def rows(self, positions: torch.Tensor, places: torch.Tensor, layout: Layout) -> PassRows:
        def here(value: Any) -> Any:
            return value.to(self.device) if isinstance(value, torch.Tensor) else value

        cos, sin = self.angles.index_select(1, here(positions))
        attending = []
        for rows, seen, visible in layout.parts:
            mask = self.cache.new_full((*visible.shape[:2], self.group, visible.shape[2]), -math.inf)
            mask.masked_fill_(here(visible)[:, :, None], 0)
            attending.append(Attending(here(rows), here(seen), mask.flatten(1, 2)[:, None]))
        return PassRows(here(places), cos, sin, attending, here(layout.order))


class LeanRunner(StaticRunner):
    backend = "lean"

    def __init__(self, model: Any, devices: DeviceMap) -> None:
        """Takes `model` apart layer by layer, so that its weights are never held twice."""
        body, tied = model.model, model.lm_head.weight is model.model.embed_tokens.weight
        body.embed_tokens.to(device_of("model.embed_tokens", devices))
        super().__init__(model)
        self.layer_count, self.epsilon = len(body.layers), model.config.rms_norm_eps
        homes = [device_of(f"model.layers.{index}", devices) for index in range(self.layer_count)]
        self.store = TensorStore(self._store_grew)
        self.stages = [
            _Stage([Layer(body.layers.pop(0), device) for _ in run], body.rotary_emb, self.store)
            for device, run in groupby(homes)
        ]
        self.final_norm = body.norm.weight.to(homes[-1])
        self.head = self.embedding if tied else model.lm_head.weight.to(device_of("lm_head", devices))
        first = self.stages[0].layers[0]
        self.kv_bytes_per_token = 2 * self.layer_count * first.kv_heads * first.head_size * self.head.itemsize

    def _forward(self, tokens: torch.Tensor, batch: Sequence[Rows], features: bool) -> Output:
        outputs, done, device = [], 0, tokens.device
        for chunk in in_chunks(batch, _CHUNK_ROWS):
            where = np.hstack([np.stack([np.array(rows.positions), rows.places]) for rows in chunk])
            positions, places = send(where, device)
            own, done = tokens[done : done + len(places)], done + len(places)
            states = self._states(own, positions, places, lay_out(chunk, device))
            outputs.append(states[send(output_rows(chunk), states.device)])
        return self._output(torch.cat(outputs), features)

    def _static_pass(self, inputs: torch.Tensor, visible: torch.Tensor) -> Output:
        tokens, positions, places = inputs
        layout = Layout([(slice(None), slice(visible.shape[1]), visible[None])], None)
        return self._output(self._states(tokens, positions, places, layout), features=True)

    def _store_grew(self) -> None:
        for stage in self.stages:
            stage.extend_angles()

    def _states(
        self, tokens: torch.Tensor, positions: torch.Tensor, places: torch.Tensor, layout: Layout
    ) -> torch.Tensor:
        """The last hidden states side by side, as transformers lists them: the very last is normed."""
        hidden, states, remaining = functional.embedding(tokens, self.embedding), [], self.layer_count
        for stage in self.stages:
            hidden, rows = hidden.to(stage.device), stage.rows(positions, places, layout)
            for layer, cache in zip(stage.layers, stage.cache, strict=True):
                if remaining < FEATURE_LAYERS:
                    states.append(hidden.to(self.head.device, copy=True))
                layer.advance(hidden, rows, cache)
                remaining -= 1
        return torch.cat([*states, normed(hidden, self.final_norm, self.epsilon).to(self.head.device)], dim=1)

    def _output(self, states: torch.Tensor, features: bool) -> Output:
        logits = functional.linear(states[:, -self.head.shape[1] :], self.head)
        home = self.embedding.device
        logits = logits.to(home, torch.promote_types(logits.dtype, torch.float32))
        return Output(logits, states.to(home, torch.float32) if features else None)
