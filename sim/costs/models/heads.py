"""The typical heads of a target, for when no head's own config is at hand."""

from functools import lru_cache
from typing import Any

from ...support.errors import InputError
from ...support.validated import require_whole
from .architecture import Architecture
from .sizing import architecture_of

_REDUCED_VOCABULARY = 32_000
_MARKOV_RANK = 256


@lru_cache(maxsize=64)
def mtp_head(target: Architecture) -> Architecture:
    """One more attention layer like the target's own, which first joins a hidden state with an embedding."""
    layer = target.top_layer
    if layer is None:
        raise InputError(
            "an MTP layer repeats one of the target's attention layers, and this target has none"
        )
    changes = layer.model_dump() | {
        "layers": 1,
        "blocks": 2,
        "shared_norms": target.shared_norms // target.layers,
        "state_layers": 0,
        "state_bytes": 0.0,
        "expert_layers": min(1, target.expert_layers),
        "shared_expert_layers": min(1, target.shared_expert_layers),
        "mtp_layers": 0,
        "dense_parameters": layer.dense_parameters + 2 * target.hidden_size**2,
        "expert_parameters": target.expert_parameters / max(1, target.expert_layers),
        "embedding_parameters": 0.0,
        "encoder_parameters": 0.0,
        "reads_target_states": True,
        "shares_head": True,
    }
    return target.model_copy(update=changes)


@lru_cache(maxsize=64)
def eagle_head(target: Architecture, reduced: bool) -> Architecture:
    """EAGLE-3 if `reduced`, with a small vocabulary of its own. Otherwise the first EAGLE."""
    if not reduced:
        return _dense_head(target, 1, architectures=["Eagle"])
    rows = min(_REDUCED_VOCABULARY, _vocabulary(target))
    return _dense_head(target, 1, architectures=["Eagle3"], draft_vocab_size=rows)


@lru_cache(maxsize=64)
def dflash_head(target: Architecture, layers: int = 5) -> Architecture:
    """It takes in as many of the target's hidden states as it has layers."""
    require_whole("layers", layers, 1, 64)
    return _dense_head(target, layers, architectures=["DFlash"])


@lru_cache(maxsize=64)
def dspark_head(target: Architecture, layers: int = 5) -> Architecture:
    """A DFlash head, with a bias from each drafted token to the next."""
    require_whole("layers", layers, 1, 64)
    return _dense_head(target, layers, architectures=["DSpark"], markov_rank=_MARKOV_RANK)


@lru_cache(maxsize=64)
def assistant_head(target: Architecture) -> Architecture:
    """As Gemma 4's larger models have: four narrow layers, whose attention reads the target's cache."""
    config = {
        "model_type": "gemma4_text",
        "architectures": ["Gemma4Assistant"],
        "backbone_hidden_size": target.hidden_size,
        "hidden_size": 1024,
        "intermediate_size": 8192,
        "num_hidden_layers": 4,
        "num_attention_heads": target.heads,
        "num_key_value_heads": max(1, target.heads // 2),
        "head_dim": min(256, target.head_size),
        "num_global_key_value_heads": target.kv_heads,
        "global_head_dim": target.head_size,
        "attention_k_eq_v": True,
        "sliding_window": target.window,
        "hidden_size_per_layer_input": 0,
        "vocab_size": _vocabulary(target),
    }
    return architecture_of(config).model_copy(update={"vocab_size": target.vocab_size})


def _dense_head(target: Architecture, layers: int, **fields: Any) -> Architecture:
    heads, kv_heads, head_size = target.heads, target.kv_heads, target.head_size
    if (target.latent_layers and kv_heads == 1) or not target.pair_flops + target.window_pair_flops:
        # The target has no grouped-query attention to copy, so the head has Llama's.
        heads, head_size = max(1, target.hidden_size // 128), 128
        kv_heads = min(8, heads)
    config = {
        "model_type": "llama",
        "hidden_size": target.hidden_size,
        "intermediate_size": target.mlp_width or 3 * target.hidden_size,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_size,
        "vocab_size": _vocabulary(target),
    }
    return architecture_of(config | fields).model_copy(update={"vocab_size": target.vocab_size})


def _vocabulary(target: Architecture) -> int:
    return max(1, round(target.head_parameters / target.hidden_size))
