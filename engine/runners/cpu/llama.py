"""Llama, Mistral and Qwen2 on the CPU, with bfloat16 or int8 weights and float32 activations."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import torch

from ..base import FEATURE_LAYERS, FIXED_ROPE_TYPES, FeedRows, ForwardOutput, Runner, in_chunks, output_rows
from . import attention
from .blocks import BlockStore
from .decoder import Shape, Weights, compile_decoder
from .packing import Packed, pack, pack_int8
from .tiles import BFLOAT16_DOTS, BFLOAT16_INPUT_MULTIPLE, ENTRY_BYTES, INT8_INPUT_MULTIPLE

# A long pass goes through in chunks, so that its activations stay in the processor's cache.
CHUNK_ROWS = 48


def covers(model: Any, int8: bool = False) -> bool:
    """Whether this path computes the same function as the stock model, but for rounding to int8."""
    config = model.config
    if config.model_type not in ("llama", "mistral", "qwen2") or model.device.type != "cpu":
        return False
    layers = model.model.layers
    linears = [module for module in model.modules() if isinstance(module, torch.nn.Linear)]
    multiple = INT8_INPUT_MULTIPLE if int8 else BFLOAT16_INPUT_MULTIPLE
    return (
        type(model).__module__.startswith("transformers.models.")
        and model.dtype == torch.bfloat16
        and getattr(config, "quantization_config", None) is None
        and getattr(config, "sliding_window", None) is None
        and config.hidden_act == "silu"
        and model.model.rotary_emb.rope_type in FIXED_ROPE_TYPES
        and 2 * len(model.model.rotary_emb.inv_freq) == layers[0].self_attn.head_dim
        and layers[0].self_attn.o_proj.bias is None
        and layers[0].mlp.down_proj.bias is None
        and all(linear.in_features % multiple == 0 for linear in linears)
    )


class TunedLlama(Runner):
    store: BlockStore

    def __init__(self, model: Any, threads: int, int8: bool = False) -> None:
        super().__init__(model)
        # Its speed and its rounding differ, so profiles and recordings of the one do not serve the other.
        self.backend = "tuned-bf16" if BFLOAT16_DOTS else "tuned"
        config, layers = model.config, model.model.layers
        self.embedding = self.embedding.clone()  # lets go of the mapped weights file
        self.embedding_bits = self.embedding.view(torch.uint16).numpy()
        self.rotary = model.model.rotary_emb
        self.cos = self.sin = np.zeros(0, np.float32)
        packer = pack_int8 if int8 else pack
        self.weights, self.head = _weights(model, packer), packer([[model.lm_head.weight]])
        self.vocab_size = len(model.lm_head.weight)
        self.state_count = min(FEATURE_LAYERS, len(layers) + 1)
        head_size, kv_heads = layers[0].self_attn.head_dim, config.num_key_value_heads
        self.shape = Shape(
            config.num_attention_heads * head_size, kv_heads, config.intermediate_size, config.rms_norm_eps
        )
        self.use_threads(threads)
        self.store = BlockStore(len(layers), kv_heads, head_size)
        self.kv_bytes_per_token = 2 * len(layers) * kv_heads * head_size * ENTRY_BYTES

    def use_threads(self, count: int) -> None:
        if count > 1:
            # This also starts the pool, which code from disk takes for granted.
            numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
        self.shape = self.shape._replace(threads=max(1, count))
        self.decode, self.linear = compile_decoder(threaded=count > 1)

    def _forward(self, tokens: torch.Tensor, batch: Sequence[FeedRows], features: bool) -> ForwardOutput:
        self._extend_angles(max(rows.end for rows in batch))
        # A bfloat16 is the upper half of a float32.
        embedded = (self.embedding_bits[tokens.numpy()].astype(np.uint32) << 16).view(np.float32)
        outputs, done = [], 0
        for chunk in in_chunks(batch, CHUNK_ROWS):
            count, wanted = sum(rows.size for rows in chunk), output_rows(chunk)
            outputs.append(np.empty((self.state_count, len(wanted), embedded.shape[1]), np.float32))
            hidden = embedded[done : done + count]
            self.decode(hidden, self.weights, self.shape, self._rows(chunk), wanted, outputs[-1])
            done += count
        states = np.concatenate(outputs, axis=1)
        logits = self.linear(np.ascontiguousarray(states[-1]), self.head, self.shape.threads)[
            :, : self.vocab_size
        ]
        joined = torch.from_numpy(np.concatenate(states, axis=-1)) if features else None
        return ForwardOutput(torch.from_numpy(logits), joined)

    def _extend_angles(self, positions: int) -> None:
        if positions > len(self.cos):
            tables = self.rotary(torch.zeros(0, dtype=torch.float32), torch.arange(2 * positions + 256)[None])
            self.cos, self.sin = (table[0].numpy() for table in tables)

    def _rows(self, chunk: Sequence[FeedRows]) -> attention.PassRows:
        sequences, paths = [], []
        blocks, positions, branches = list[int](), list[int](), list[int]()
        for rows in chunk:
            sequences.append((len(positions), rows.size, rows.first, len(blocks)))
            blocks += [self.store.addresses[block] for block in rows.cache.blocks]
            positions += rows.positions
            for shared, branch in map(rows.cache.tree.path, range(rows.first, rows.end)):
                paths.append((shared, len(branches), len(branches) + len(branch)))
                branches += branch
        return attention.PassRows(
            np.array(sequences, np.int64),
            np.array([*blocks, blocks[-1]], np.int64),
            self.cos[positions],
            self.sin[positions],
            np.array(paths, np.int64),
            np.array(branches, np.int64),
        )


def _weights(model: Any, pack: Callable[[list[list[torch.Tensor]]], Packed]) -> Weights:
    layers = model.model.layers

    def gather(*names: str) -> list[list[torch.Tensor]]:
        return [[layer.get_parameter(name) for name in names] for layer in layers]

    def floats(*names: str) -> np.ndarray:
        return np.stack([torch.cat(parts).float().numpy() for parts in gather(*names)])

    qkv = [f"self_attn.{part}_proj" for part in "qkv"]
    has_bias = layers[0].self_attn.q_proj.bias is not None
    return Weights(
        attention_norm=floats("input_layernorm.weight"),
        qkv=pack(gather(*(f"{name}.weight" for name in qkv))),
        qkv_bias=floats(*(f"{name}.bias" for name in qkv))
        if has_bias
        else np.zeros((len(layers), 0), np.float32),
        attention_out=pack(gather("self_attn.o_proj.weight")),
        mlp_norm=floats("post_attention_layernorm.weight"),
        gate_and_up=pack(gather("mlp.gate_proj.weight", "mlp.up_proj.weight")),
        down=pack(gather("mlp.down_proj.weight")),
        final_norm=model.model.norm.weight.float().numpy(),
    )
