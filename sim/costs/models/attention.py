"""Attention blocks: grouped-query, latent, sparse and compressed."""

from typing import Any, NamedTuple

from ...support.errors import InputError
from ...support.notes import remark
from . import families
from .blocks import AttentionSpan, Block, within
from .fields import Fields, section, whole
from .layouts import Attention


class Heads(NamedTuple):
    queries: int
    keys: int
    size: int
    value_size: int


def heads_of(fields: Fields, kind: Attention = "full", index: int = 0) -> Heads:
    queries = fields.size("num_attention_heads")
    if fields.get("kv_lora_rank"):
        size = fields.size("qk_nope_head_dim") + fields.size("qk_rope_head_dim", 0)
        return Heads(
            queries, 1, size, fields.size("v_head_dim", max(1, fields.size("hidden_size") // queries))
        )
    size = fields.size("head_dim", max(1, fields.size("hidden_size") // queries))
    single = fields.get("multi_query") and not fields.get("new_decoder_architecture")
    keys = 1 if single else fields.size("num_key_value_heads", queries)
    if counts := fields.by_layer("num_attention_heads_per_layer", index + 1):
        queries = whole("num_attention_heads_per_layer", counts[index])
    if kind == "sliding":
        keys = fields.size("swa_num_key_value_heads", 2 * keys if fields.family == "mimo_v2_flash" else keys)
    if overrides := fields.section("per_layer_config"):
        found = (one for key, one in overrides.items() if str(key).lstrip("0") == str(index).lstrip("0"))
        own = Fields(section("per_layer_config", next(found, None)))
        size, keys = own.size("head_dim", size), own.size("num_key_value_heads", keys)
    elif fields.family == "gemma4_text" and kind == "full":
        size = fields.size("global_head_dim", 512)
        keys = fields.size("num_global_key_value_heads", keys) if fields.get("attention_k_eq_v") else keys
    return Heads(queries, keys, size, fields.size("v_head_dim", size))


def attention_block(fields: Fields, kind: Attention, index: int, *, inputs: int, borrows: bool) -> Block:
    """`inputs` is the width that it projects from. A block that `borrows` reads an earlier layer's cache."""
    heads = heads_of(fields, kind, index)
    if fields.family == "deepseek_v4":
        return _compressed(fields, heads, kind)
    if kind in ("compressed_sparse", "heavily_compressed"):
        raise InputError("it has compressed attention, which is covered only for deepseek_v4")
    if fields.get("kv_lora_rank"):
        return _latent(fields, heads, index, inputs, _window(fields, kind))
    hidden = fields.size("hidden_size")
    keys, values = heads.keys * heads.size, heads.keys * heads.value_size
    outputs = heads.queries * heads.value_size
    values_are_keys = kind == "full" and fields.get("attention_k_eq_v")
    matrices = within(
        "self_attn",
        q_proj=inputs * (heads.queries * heads.size + _gate_width(fields, heads)),
        k_proj=0 if borrows else inputs * keys,
        v_proj=0 if borrows or values_are_keys else inputs * values,
        o_proj=outputs * hidden,
    )
    flops = 2 * (heads.queries * heads.size + outputs)
    span = AttentionSpan(0 if borrows else keys + values, keys + values, flops, _window(fields, kind))
    if fields.get("indexer_budget"):
        return _pooled_sparse(fields, matrices, span)
    if kind == "indexed":
        return _block_sparse(fields, matrices, span)
    chunked = remark("chunked_attention", "chunked attention is costed as a window of a whole chunk")
    return Block(matrices, spans=(span,), notes=(chunked,) if kind == "chunked" else ())


def prompt_flops_share(fields: Fields) -> float:
    """Sparse kernels attend to the latents for a prompt as well, so they save nothing."""
    if not fields.get("kv_lora_rank") or fields.get("index_topk"):
        return 1.0
    heads = heads_of(fields)
    return (heads.size + heads.value_size) / (
        2 * fields.size("kv_lora_rank") + fields.size("qk_rope_head_dim", 0)
    )


def _window(fields: Fields, kind: Attention) -> int:
    if kind not in ("sliding", "chunked"):
        return 0
    window = fields.size("sliding_window" if kind == "sliding" else "attention_chunk_size", 0)
    limit = fields.stated("max_position_embeddings")
    return 0 if type(limit) is int and window >= limit else window  # no request could fill it


def _gate_width(fields: Fields, heads: Heads) -> int:
    usual = fields.family in families.GATED_ATTENTION and fields.get("attn_output_gate") is not False
    if usual or fields.get("mla_use_output_gate") or fields.get("gating") == "per-element":
        return heads.queries * heads.value_size
    return heads.queries if fields.get("gating") or fields.family == "bailing_hybrid" else 0


def _latent(fields: Fields, heads: Heads, index: int, inputs: int, window: int) -> Block:
    """DeepSeek's multi-head latent attention. Decoding attends to the latents, without expanding them."""
    hidden, rank, query_rank = (
        fields.size("hidden_size"),
        fields.size("kv_lora_rank"),
        fields.size("q_lora_rank", 0),
    )
    cached = rank + fields.size("qk_rope_head_dim", 0)
    matrices = within(
        "self_attn",
        q_a_proj=inputs * query_rank,
        q_b_proj=query_rank * heads.queries * heads.size,
        q_proj=0 if query_rank else inputs * heads.queries * heads.size,
        kv_a_proj_with_mqa=inputs * cached,
        kv_b_proj=rank * heads.queries * (fields.size("qk_nope_head_dim") + heads.value_size),
        g_proj=inputs * _gate_width(fields, heads),
        o_proj=heads.queries * heads.value_size * hidden,
    )
    span = AttentionSpan(cached, cached, 2 * heads.queries * (cached + rank), window)
    if not fields.get("index_topk"):
        return Block(matrices, spans=(span,), latent=True)
    spans = _selected(span, fields.size("index_topk"))
    if _has_indexer(fields, index):
        count, size = fields.size("index_n_heads"), fields.size("index_head_dim")
        matrices |= within("self_attn.indexer", wq_b=query_rank * count * size, wk=hidden * (size + count))
        spans += (AttentionSpan(size, size, 2 * count * size),)
    return Block(matrices, spans=spans, latent=True)


def _selected(span: AttentionSpan, tokens: int) -> tuple[AttentionSpan, ...]:
    """Every token is kept, and only so many are read."""
    return AttentionSpan(span.kept, 0, 0), AttentionSpan(0, span.read, span.flops, tokens)


def _has_indexer(fields: Fields, index: int) -> bool:
    """The other layers take over the choice of the one before."""
    pattern: Any = fields.get("index_topk_pattern")
    types = fields.listed("indexer_types") or (pattern if isinstance(pattern, str | list) else None)
    if types and index < len(types):
        return types[index] in ("full", "F")
    offset = 2 if fields.get("index_skip_topk_offset") is None else fields.size("index_skip_topk_offset", 0)
    return max(index - offset + 1, 0) % fields.size("index_topk_freq", 1) == 0


def _block_sparse(fields: Fields, matrices: dict[str, int], span: AttentionSpan) -> Block:
    """MiniMax-M3 scores blocks of tokens by one small key a token, and attends to the best."""
    own = Fields(fields.section("sparse_attention_config"))
    if not own.given and not fields.get("index_topk_blocks"):
        raise InputError("it has sparse attention of a kind that is not covered")
    count = own.size("sparse_num_index_heads", 0) or fields.size("index_n_heads")
    size = own.size("sparse_index_dim", 0) or fields.size("index_head_dim")
    blocks = own.size("sparse_topk_blocks", 0) or fields.size("index_topk_blocks")
    tokens = blocks * (own.size("sparse_block_size", 0) or fields.size("index_block_size"))
    indexer = within("self_attn.indexer", qk_proj=fields.size("hidden_size") * (count + 1) * size)
    spans = (*_selected(span, tokens), AttentionSpan(size, size, 2 * count * size))
    return Block(matrices | indexer, spans=spans, latent=True)


def _pooled_sparse(fields: Fields, matrices: dict[str, int], span: AttentionSpan) -> Block:
    """Qwen4 scores groups of tokens by the mean of their small keys, and attends to the best."""
    count, size = fields.size("indexer_n_heads"), fields.size("indexer_head_dim")
    keys, rate = size * fields.size("indexer_kv_heads"), fields.size("indexer_compress_ratio")
    indexer = within("self_attn.indexer", index_qk_proj=fields.size("hidden_size") * (count * size + keys))
    index = AttentionSpan(keys / rate, keys / rate, 2 * count * size / rate)
    spans = (*_selected(span, fields.size("indexer_budget")), index)
    waiting = rate * (keys + 2 * size)  # the keys of a group that is not full yet, with their rotations
    return Block(matrices | indexer, spans=spans, state_bytes=4 * waiting, latent=True)


def _compressed(fields: Fields, heads: Heads, kind: Attention) -> Block:
    """DeepSeek-V4 keeps a short window, and one entry for every few tokens. An entry is key and value."""
    hidden, query_rank = fields.size("hidden_size"), fields.size("q_lora_rank")
    width, output_rank = heads.queries * heads.size, fields.size("o_lora_rank")
    matrices = within(
        "self_attn",
        q_a_proj=hidden * query_rank,
        q_b_proj=query_rank * width,
        kv_proj=hidden * heads.size,
        o_a_proj=width * output_rank,
        o_b_proj=fields.size("o_groups") * output_rank * hidden,
    )
    unquantized = 0
    spans: tuple[AttentionSpan, ...] = (
        AttentionSpan(heads.size, heads.size, 4 * width, fields.size("sliding_window")),
    )
    rates = Fields(fields.section("compress_rates"))
    waiting = 0  # the values and gates of the tokens that are not compressed yet, in 32 bits
    if kind == "heavily_compressed":
        rate = rates.size("heavily_compressed_attention", 128)
        unquantized += (2 * hidden + rate) * heads.size
        waiting = 2 * rate * heads.size
        spans += (AttentionSpan(heads.size / rate, heads.size / rate, 4 * width / rate),)
    elif kind == "compressed_sparse":
        rate = rates.size("compressed_sparse_attention", 4)
        count, size = fields.size("index_n_heads"), fields.size("index_head_dim")
        unquantized += hidden * (4 * (heads.size + size) + count)
        waiting = 8 * rate * (heads.size + size)  # its groups overlap, so there are two, each twice as wide
        matrices |= within("self_attn.indexer", q_b_proj=query_rank * count * size)
        entries = AttentionSpan(heads.size / rate, heads.size / rate, 4 * width / rate)
        spans += _selected(entries, rate * fields.size("index_topk"))
        spans += (AttentionSpan(size / rate, size / rate, 2 * count * size / rate),)
    return Block(matrices, unquantized, spans=spans, state_bytes=4 * waiting, latent=True)
