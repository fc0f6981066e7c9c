"""A config's values under one spelling, with its family's defaults."""

from collections.abc import Mapping
from typing import Any

from ...acceptance.recorded import UNLIMITED
from ...support.errors import InputError
from . import families

# Where a multimodal model or a head keeps its decoder's fields.
_WRAPPERS = ("thinker_config", "text_config", "llm_config", "language_config", "transformer_layer_config")
_SPELLINGS = {
    "hidden_size": ("n_embd", "d_model", "n_embed"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_key_value_heads": ("num_kv_heads", "multi_query_group_num"),
    "head_dim": ("attention_head_dim", "kv_channels"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "vocab_size": ("padded_vocab_size",),
    "tie_word_embeddings": ("tie_embedding",),
    "layer_types": ("layers_block_type",),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": (
        "num_experts_per_token",
        "experts_per_token",
        "moe_k",
        "moe_topk",
        "moe_top_k",
        "top_k_experts",
    ),
    "moe_intermediate_size": ("expert_ffn_hidden_size", "expert_intermediate_size"),
    "moe_latent_size": ("routed_expert_hidden_size",),
    "num_shared_experts": ("n_shared_experts", "moe_num_shared_experts", "num_shared_expert"),
    "shared_expert_intermediate_size": ("moe_shared_expert_intermediate_size", "shared_intermediate_size"),
    "dense_intermediate_size": ("intermediate_size_mlp", "prefix_dense_intermediate_size"),
    "first_k_dense_replace": ("num_dense_layers", "moe_layer_start_index"),
    "decoder_sparse_step": ("interleave_moe_layer_step", "moe_layer_interval"),
    "sliding_window_pattern": ("_sliding_window_pattern", "global_attn_every_n_layers"),
    "full_attention_interval": ("layer_group_size",),
    "mamba_n_heads": ("mamba_num_heads",),
    "mamba_d_head": ("mamba_head_dim",),
    "mamba_d_state": ("ssm_state_size", "state_size"),
    "mamba_n_groups": ("n_groups",),
    "mamba_d_conv": ("conv_kernel",),
    "mamba_expand": ("expand",),
    "mamba_dt_rank": ("time_step_rank",),
    "mamba_ssm_dtype": ("mamba_ssm_cache_dtype",),
    "linear_conv_kernel_dim": ("short_conv_kernel_size",),
    "num_nextn_predict_layers": ("mtp_num_hidden_layers", "num_mtp_modules", "num_mtp_layers"),
}


class Fields:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.given = _unwrapped(config)
        family = families.text_family(str(self.given.get("model_type") or ""))
        self.family = families.SAME_CODE.get(family, family)
        self.defaults = families.defaults(family)
        self.read: set[str] = set()
        self.defaulted: set[str] = set()

    def stated(self, name: str) -> Any:
        """The config's own value, if any."""
        return _first(self.given, self._spellings(name))

    def get(self, name: str) -> Any:
        """A null in the config switches a default off, as it does in transformers."""
        spellings = self._spellings(name)
        if any(one in self.given for one in spellings):
            return _first(self.given, spellings)
        value = _first(self.defaults, spellings)
        if value is not None:
            self.defaulted.add(name)
        return value

    def size(self, name: str, default: int | None = None) -> int:
        """Where there is a default, it also stands for a null or a zero."""
        value = self.get(name)
        if isinstance(value, list) and value and all(one == value[0] for one in value):
            value = value[0]  # Hunyuan repeats its sizes for each layer
        return default if not value and default is not None else whole(name, value)

    def listed(self, name: str) -> list[Any] | None:
        value = self.get(name)
        if value is not None and not isinstance(value, list | tuple):
            raise InputError(f"its {name} should be a list, but is {value!r:.40}")
        return None if value is None else list(value)

    def by_layer(self, name: str, layers: int) -> list[Any] | None:
        """Entries past the last layer are those of MTP layers."""
        values = self.listed(name)
        if values and len(values) < layers:
            raise InputError(f"its {name} lists {len(values)} layers, but it has {layers}")
        return values[:layers] if values else None

    def section(self, name: str) -> Mapping[str, Any]:
        return section(name, self.get(name))

    def _spellings(self, name: str) -> tuple[str, ...]:
        spellings = (name, *_SPELLINGS.get(name, ()))
        self.read.update(spellings)
        return spellings


def whole(name: str, value: Any) -> int:
    if type(value) is not int or not 0 < value <= UNLIMITED:
        raise InputError(f"its {name} should be a positive whole number, but is {value!r:.40}")
    return value


def section(name: str, value: Any) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"its {name} should be an object, but is {value!r:.40}")
    return value or {}


def _first(values: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((values[name] for name in names if values.get(name) is not None), None)


def _unwrapped(config: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(config)
    for name in _WRAPPERS:
        inner = section(name, fields.pop(name, None))
        # A decoder saved within a wrapper has nulls for what only the wrapper sets.
        fields |= {key: value for key, value in inner.items() if value is not None or key not in fields}
    return fields
