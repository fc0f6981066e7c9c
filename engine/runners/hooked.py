"""transformers' own GPT-2 and GPT-NeoX, with our attention hooked in, so that they can have graphs too."""

from typing import Any

import torch
import transformers

from .attending import AttendingRunner
from .attention.base import AttentionShape
from .base import FEATURE_LAYERS, has_plain_attention
from .cuda.graphs import Attend

# Their pass has no branch that depends on a tensor's values, and their head has no bias.
_FAMILIES = ("gpt2", "gpt_neox")
_HOOK = "specbranch"


def covers(config: Any) -> bool:
    return (
        config.model_type in _FAMILIES
        and has_plain_attention(config)
        and getattr(config, "scale_attn_weights", True)
        and not getattr(config, "scale_attn_by_inverse_layer_idx", False)
    )


class HookedRunner(AttendingRunner):
    backend = "hooked"

    def __init__(self, model: Any) -> None:
        config, heads = model.config, model.config.num_attention_heads
        shape = config.num_hidden_layers, heads, heads, config.hidden_size // heads
        super().__init__(model, [AttentionShape(*shape, model.dtype, model.device)])
        transformers.AttentionInterface.register(_HOOK, _attention)
        model.set_attn_implementation(_HOOK)
        self.body, self.head = model.base_model, model.get_output_embeddings().weight

    def _states(self, tokens: torch.Tensor, positions: torch.Tensor, attend: Attend) -> torch.Tensor:
        result = self.body(
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            output_hidden_states=True,
            attend=attend,
        )
        return torch.cat(result.hidden_states[-FEATURE_LAYERS:], dim=-1)[0]


def _attention(
    module: Any, *inputs: torch.Tensor, attend: Attend, **options: Any
) -> tuple[torch.Tensor, None]:
    """transformers gives queries, keys and values as [1, heads, tokens, head size], and then no mask."""
    qkv = torch.cat([one[0].transpose(0, 1) for one in inputs[:3]], dim=1)
    return attend(module.layer_idx, qkv).unflatten(1, (-1, qkv.shape[-1]))[None], None
