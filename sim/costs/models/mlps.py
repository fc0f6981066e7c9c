"""MLP blocks, dense or with routed and shared experts."""

from ...support.errors import InputError
from . import families
from .blocks import Block, within
from .fields import Fields


def dense_block(fields: Fields, *, borrows: bool) -> Block:
    """Gemma 4 spends what a layer without a cache of its own saves on a wider MLP."""
    factor = 2 if borrows and fields.get("use_double_wide_mlp") else 1
    return Block(_matrices(fields, "mlp", fields.size("hidden_size"), factor * dense_width(fields)))


def expert_block(fields: Fields, *, borrows: bool) -> Block:
    hidden, count = fields.size("hidden_size"), fields.size("num_experts")
    width = expert_width(fields)
    latent = fields.size("moe_latent_size", 0)  # the experts work on a narrower copy of the hidden state
    matrices = within("mlp", fc1_latent_proj=hidden * latent, fc2_latent_proj=latent * hidden)
    if fields.family in ("gemma4_text", "longcat_flash"):  # a whole MLP runs beside the experts
        matrices |= dense_block(fields, borrows=borrows).matrices
    else:
        matrices |= _matrices(fields, "mlp.shared_experts", hidden, _shared_width(fields, width))
    module = "experts" if fields.family == "gemma4_text" else "mlp.experts"
    one = sum(_matrices(fields, module, latent or hidden, width).values())
    return Block(matrices, hidden * _choices(fields), expert_parameters=count * one, experts_module=module)


def expert_width(fields: Fields) -> int:
    return fields.size("moe_intermediate_size", 0) or fields.size("intermediate_size")


def expert_share(fields: Fields) -> float:
    chosen, choices = fields.size("num_experts_per_tok"), _choices(fields)
    if chosen > choices:
        raise InputError(f"it sends a token to {chosen:,} experts, but has only {choices:,}")
    return chosen / choices


def dense_width(fields: Fields) -> int:
    if fields.family == "granitemoehybrid":
        return fields.size("shared_expert_intermediate_size")
    usual = 4 * fields.size("hidden_size") if fields.family in families.UNGATED else None
    width = fields.size("dense_intermediate_size", 0) or fields.size("block_ff_dim", 0)
    width = width or fields.size("intermediate_size", usual)
    if not fields.get("block_auto_adjust_ff_dim"):
        return width
    factor, multiple = fields.get("block_ffn_dim_multiplier"), fields.size("block_multiple_of")
    if not isinstance(factor, int | float):
        return 2 * width // 3
    if not 0 < factor < 100:
        raise InputError(f"its block_ffn_dim_multiplier should be between 0 and 100, but is {factor}")
    return -(-int(factor * (2 * width // 3)) // multiple) * multiple


def _choices(fields: Fields) -> int:
    """LongCat's router may also choose experts that do nothing."""
    return fields.size("num_experts") + fields.size("zero_expert_num", 0)


def _shared_width(fields: Fields, width: int) -> int:
    count = fields.size("num_shared_experts", int(fields.family in ("llama4_text", "hunyuan_v1_moe")))
    return fields.size("shared_expert_intermediate_size", count * width)


def _matrices(fields: Fields, module: str, hidden: int, width: int) -> dict[str, int]:
    gate = 0 if fields.family in families.UNGATED else hidden * width
    return within(module, gate_proj=gate, up_proj=hidden * width, down_proj=width * hidden)
