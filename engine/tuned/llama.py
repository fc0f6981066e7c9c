"""Llama, Mistral and Qwen2 on the CPU, with bfloat16 weights and float32 activations and cache."""

from typing import Any

import numpy as np
import torch

from ...sim.trace import UNLIMITED
from ..runner import FEATURE_LAYERS, Output, Runner
from ..tree import Path
from . import kernels
from .compiled import compiled
from .linear import PackedLinear

# A long prompt goes through in chunks, so that its activations stay in the processor's cache.
_CHUNK_ROWS = 48


def covers(model: Any) -> bool:
    """Whether this path computes the same function as the stock model."""
    config = model.config
    if config.model_type not in ("llama", "mistral", "qwen2") or model.device.type != "cpu":
        return False
    layers = model.model.layers
    linears = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    return (
        type(model).__module__.startswith("transformers.models.")
        and model.dtype == torch.bfloat16
        and getattr(config, "quantization_config", None) is None
        and getattr(config, "sliding_window", None) is None
        and config.hidden_act == "silu"
        and model.model.rotary_emb.rope_type in ("default", "linear", "llama3", "yarn")
        and 2 * len(model.model.rotary_emb.inv_freq) == layers[0].self_attn.head_dim
        and layers[0].self_attn.o_proj.bias is None
        and layers[0].mlp.down_proj.bias is None
        and all(linear.in_features % 2 == 0 for linear in linears)
    )


class _Layer:
    """One decoder layer's weights, with the projections that share an input fused."""

    def __init__(self, layer: Any, threaded: bool) -> None:
        attention, mlp = layer.self_attn, layer.mlp
        projections = (attention.q_proj, attention.k_proj, attention.v_proj)
        self.attention_norm = _floats(layer.input_layernorm.weight)
        self.qkv = PackedLinear(torch.cat([projection.weight for projection in projections]), threaded)
        self.qkv_bias = None
        if attention.q_proj.bias is not None:
            self.qkv_bias = _floats(torch.cat([projection.bias for projection in projections]))
        self.attention_out = PackedLinear(attention.o_proj.weight, threaded)
        self.mlp_norm = _floats(layer.post_attention_layernorm.weight)
        self.gate_and_up = PackedLinear(torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight]), threaded)
        self.down = PackedLinear(mlp.down_proj.weight, threaded)


class TunedLlama(Runner):
    backend = "tuned"
    tree_span = UNLIMITED

    def __init__(self, model: Any, threaded: bool) -> None:
        super().__init__(model)
        self.embedding = self.embedding.clone()  # lets go of the mapped weights file
        self.config = config = model.config
        self.rotary = model.model.rotary_emb
        self.head_size = model.model.layers[0].self_attn.head_dim
        self.layers = [_Layer(layer, threaded) for layer in model.model.layers]
        self.final_norm = _floats(model.model.norm.weight)
        self.head = PackedLinear(model.lm_head.weight, threaded)
        # [layer, keys or values, kv head, slot, head size]
        self.cache = np.empty((len(self.layers), 2, config.num_key_value_heads, 1, self.head_size), np.float32)
        self.kv_bytes_per_token = self.cache.nbytes
        self.rms_norm = compiled(kernels.rms_norm, False)
        self.rotate_and_cache = compiled(kernels.rotate_and_cache, False)
        self.gated_silu = compiled(kernels.gated_silu, threaded)
        self.attend = compiled(kernels.attend, threaded)

    def _forward(self, tokens: list[int], first: int, outputs: int, features: bool) -> Output:
        self._reserve(first)
        visible = self.tree.visibility(first)
        states = np.empty((min(FEATURE_LAYERS, len(self.layers) + 1), 0, self.config.hidden_size), np.float32)
        for start in range(0, len(tokens), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            chunk = self._last_hidden_states(tokens[rows], first + start, visible[rows])
            states = np.concatenate([states, chunk], axis=1)[:, -outputs:]
        logits = torch.from_numpy(self.head(states[-1]))
        return Output(logits, torch.from_numpy(np.concatenate(states, axis=-1)) if features else None)

    def _keep(self, path: Path) -> None:
        if path.branch:
            self.cache[:, :, :, path.shared : path.length] = self.cache[:, :, :, path.branch]

    def _reserve(self, filled: int) -> None:
        if len(self) > self.cache.shape[3]:
            larger = np.empty((*self.cache.shape[:3], 2 * len(self) + 256, self.head_size), np.float32)
            larger[:, :, :, :filled] = self.cache[:, :, :, :filled]
            self.cache = larger

    def _last_hidden_states(self, tokens: list[int], first: int, visible: np.ndarray) -> list[np.ndarray]:
        rows = len(tokens)
        embedded = self.embedding[tokens].float()
        positions = torch.tensor([self.tree.positions[first : first + rows]])
        cos, sin = (np.ascontiguousarray(table[0].numpy()) for table in self.rotary(embedded, positions))
        slots = visible.nonzero()[1].astype(np.uint32)
        row_starts = np.concatenate([[0], visible.sum(axis=1).cumsum()])

        hidden, states = embedded.numpy(), []
        for layer, cache in zip(self.layers, self.cache, strict=True):
            states = [*states[2 - FEATURE_LAYERS :], hidden]
            projected = layer.qkv(self._normed(hidden, layer.attention_norm))
            if layer.qkv_bias is not None:
                projected += layer.qkv_bias
            heads = projected.reshape(rows, -1, self.head_size)
            self.rotate_and_cache(heads, cos, sin, cache, first)
            attended = np.zeros((rows, self.config.num_attention_heads, self.head_size), np.float32)
            self.attend(heads, cache, slots, row_starts, attended)
            hidden = hidden + layer.attention_out(attended.reshape(rows, -1))
            gated = np.empty((rows, self.config.intermediate_size), np.float32)
            self.gated_silu(layer.gate_and_up(self._normed(hidden, layer.mlp_norm)), gated)
            hidden += layer.down(gated)
        return [*states, self._normed(hidden, self.final_norm)]

    def _normed(self, hidden: np.ndarray, weight: np.ndarray) -> np.ndarray:
        result = np.empty_like(hidden)
        self.rms_norm(hidden, weight, self.config.rms_norm_eps, result)
        return result


def _floats(weight: torch.Tensor) -> np.ndarray:
    return weight.detach().float().numpy()
