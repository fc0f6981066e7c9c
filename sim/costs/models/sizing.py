"""The `Architecture` of a Hugging Face config."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...acceptance.recorded import UNLIMITED
from ...support.errors import InputError
from ...support.notes import Note, remark, warning
from . import families
from .architecture import Architecture, AttentionLayer
from .attention import Heads, attention_block, heads_of, prompt_flops_share
from .blocks import Block, cache_fields, within
from .encoders import encoder_parameters
from .fields import Fields, whole
from .head_kinds import HeadKind, has_correction, head_kind, longest_draft
from .layouts import Layer, layers_of
from .mlps import dense_block, dense_width, expert_block, expert_share, expert_width
from .quantization import stated_precision
from .states import state_block

_MAIN_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size")
_NORM_ALL_HEADS = ("minimax_m2", "olmo2", "olmo3")  # of their queries, and of their keys
_SUGGESTIVE = {
    "experts": re.compile(r"expert|(^|_)moe(_|$)"),
    "state layers": re.compile(
        r"mamba|ssm|rwkv|lru_|kda|linear_(att|num|key|value|conv)|hybrid|recurr|state_size"
    ),
    "compressed attention": re.compile(r"^compress_rat"),
}
# These steer routing, training or kernels, and change no size.
_HARMLESS = re.compile(
    r"loss|coef|bias|norm|scal|rout(er|ing)|_group$|_act|dropout|capacity|jitter|limit|fused|kernels|dtype|fp32"
)


def architecture_of(config: Mapping[str, Any]) -> Architecture:
    """An `InputError`'s message is a clause about the model, such as "its head_dim should be ..."."""
    fields = Fields(config)
    head = head_kind(config)
    _refuse_other_designs(fields)
    kinds = layers_of(fields)
    layers = [_blocks(fields, kind, index, len(kinds), head) for index, kind in enumerate(kinds)]
    blocks = [block for layer in layers for block in layer]
    hidden, heads = fields.size("hidden_size"), _widest_heads(fields, kinds)
    with_experts = sum(kind.mlp == "experts" for kind in kinds)
    encoders, encoder_notes = encoder_parameters(fields)
    of_head = _joining(fields, head, len(kinds)) | _correction(fields) if head else {}
    markov = _markov_parameters(fields) if head == "dspark" else 0
    extras = Block(of_head, _small_parts(fields, len(kinds), len(blocks)) + markov)
    found: dict[str, Any] = {
        "layers": len(kinds),
        "hidden_size": hidden,
        "heads": heads.queries,
        "kv_heads": heads.keys,
        "head_size": heads.size,
        "blocks": len(blocks),
        "latent_layers": sum(block.latent for block in blocks),
        "state_layers": sum(kind.state for kind in kinds),
        "shared_norms": 2 * len(kinds) if fields.family in _NORM_ALL_HEADS else 0,
        "expert_layers": with_experts,
        "shared_expert_layers": sum(
            bool(one.expert_parameters and any(one.matrices.values())) for one in blocks
        ),
        "experts": fields.size("num_experts") if with_experts else 0,
        "expert_width": expert_width(fields) if with_experts else 0,
        "mtp_layers": 0 if head else _mtp_layers(fields),
        "dense_parameters": sum(block.dense_parameters for block in (*blocks, extras)),
        "expert_parameters": sum(block.expert_parameters for block in blocks),
        "expert_share": expert_share(fields) if with_experts else 0.0,
        "encoder_parameters": encoders,
        "state_bytes": sum(block.state_bytes for block in blocks) + _ngram_state_bytes(fields),
        "prompt_flops_share": prompt_flops_share(fields),
        "top_layer": _top_layer(kinds, layers),
        "mlp_width": None if with_experts or all(not kind.mlp for kind in kinds) else dense_width(fields),
        "context_limit": UNLIMITED if head else _context_limit(fields),
        "reads_target_states": head is not None,
        "longest_draft": longest_draft(fields, head),
        "markov_parameters": markov,
        **cache_fields(blocks),
        **(_head_tables(fields, head) if head else _tables(fields, len(kinds))),
        **stated_precision(fields, [*layers, [extras]]),
    }
    parts = {
        "experts": bool(with_experts),
        "state layers": bool(found["state_layers"]),
        "compressed attention": fields.family == "deepseek_v4",
    }
    _refuse_unread(fields, parts)
    notes = (*_doubts(fields), *(note for block in blocks for note in block.notes), *encoder_notes)
    return Architecture.checked(**found, simplifications=tuple(dict.fromkeys(notes)))


def _refuse_other_designs(fields: Fields) -> None:
    if fields.get("is_encoder_decoder"):
        raise InputError("it is an encoder-decoder, and only decoder-only models are covered")
    if "bert" in fields.family and not fields.get("is_decoder"):
        raise InputError("it is an encoder, and only decoder-only models are covered")
    if fields.get("block_configs"):
        raise InputError("its block_configs give each layer a shape of its own, which is not covered")
    if fields.get("ngram_vocab_size_ratio") or fields.get("engram_layer_ids"):
        raise InputError("it has embeddings of n-grams of a kind that is not covered")
    if fields.get("cross_attention_layers"):
        raise InputError("it has cross-attention layers, which are not covered")


def _blocks(fields: Fields, kind: Layer, index: int, count: int, head: HeadKind | None) -> list[Block]:
    """Attention comes first and the MLP last."""
    # Gemma's assistant has no cache of its own: all its layers read the target's.
    borrows = head == "assistant" or index >= count - fields.size("num_kv_shared_layers", 0)
    blocks = []
    if kind.attention:
        # EAGLE-3 attends to the embedding and the hidden state side by side.
        inputs = fields.size("hidden_size") * (2 if head == "eagle3" and index == 0 else 1)
        blocks.append(attention_block(fields, kind.attention, index, inputs=inputs, borrows=borrows))
    if kind.state:
        blocks.append(state_block(fields))
    if kind.mlp:
        blocks.append((expert_block if kind.mlp == "experts" else dense_block)(fields, borrows=borrows))
    return blocks


def _widest_heads(fields: Fields, kinds: Sequence[Layer]) -> Heads:
    """Those of a layer that keeps every token, if there is one, since its cache is the one that grows."""
    attending = [(kind.attention, index) for index, kind in enumerate(kinds) if kind.attention]
    if attending:
        return heads_of(fields, *min(attending, key=lambda one: one[0] != "full"))
    hidden = fields.size("hidden_size")
    heads = fields.size("num_attention_heads", hidden)  # the first Mamba's channels are all independent
    return Heads(heads, heads, max(1, hidden // heads), 0)


def _top_layer(kinds: Sequence[Layer], layers: Sequence[Sequence[Block]]) -> AttentionLayer | None:
    attention = [blocks[0] for kind, blocks in zip(kinds, layers, strict=True) if kind.attention]
    mlps = [blocks[-1] for kind, blocks in zip(kinds, layers, strict=True) if kind.mlp]
    if not attention:
        return None
    top = max(attention, key=lambda block: (cache_fields([block])["kv_values"], block.dense_parameters))
    mlp = max(mlps, key=lambda block: block.expert_parameters, default=Block({}))
    parameters = top.dense_parameters + mlp.dense_parameters
    return AttentionLayer.checked(
        dense_parameters=parameters, latent_layers=int(top.latent), **cache_fields([top])
    )


def _small_parts(fields: Fields, layers: int, blocks: int) -> int:
    """What lies around the blocks: norms, and the projections of extra streams and embeddings."""
    hidden, norms = fields.size("hidden_size"), blocks + 1
    deepseek, qwen = (
        fields.size("hc_mult", 0),
        fields.size("hc_count", 0),
    )  # residual streams, which are mixed
    mixing = blocks * (2 + deepseek) * deepseek**2 + norms * 2 * qwen * fields.size("hc_lowrank", 0)
    layer_embeddings = 3 * layers * fields.size("hidden_size_per_layer_input", 0)
    return hidden * (norms + mixing + layer_embeddings + (qwen + 1) * _ngram_width(fields))


def _ngram_width(fields: Fields) -> int:
    """Of Qwen4's embeddings of n-grams, over the layers that have them."""
    layers = len(fields.listed("ple_layer_ids") or [])
    return layers * fields.size("ple_embed_dim", fields.size("hidden_size"))


def _ngram_state_bytes(fields: Fields) -> int:
    """Those layers have a dilated convolution over all the residual streams."""
    layers = len(fields.listed("ple_layer_ids") or [])
    if not layers:
        return 0
    reach = (fields.size("ple_conv_kernel_size") - 1) * fields.size("ngram_size")
    return 2 * layers * reach * fields.size("hc_count") * fields.size("hidden_size")


def _joining(fields: Fields, head: HeadKind, layers: int) -> dict[str, int]:
    """The projection by which a head takes in its target's hidden states."""
    hidden = fields.size("hidden_size")
    if head == "assistant":  # it hands a state of the target's width on to its own next step
        joined = hidden * fields.size("backbone_hidden_size", hidden)
        return within("model", pre_projection=2 * joined, post_projection=joined)
    own = Fields({**fields.given, **fields.section("eagle_config"), **fields.section("dflash_config")})
    names = ("target_layer_ids", "eagle_aux_hidden_state_layer_ids", "aux_hidden_state_layer_ids")
    usual = {"eagle": 2, "eagle3": 3}.get(head, layers)
    states = next((len(tapped) for name in names if (tapped := own.listed(name))), usual)
    return within("fc", fc=states * fields.size("target_hidden_size", hidden) * hidden)


def _markov_parameters(fields: Fields) -> int:
    """DSpark looks up the token before in one narrow table, and biases the logits by another."""
    return (
        2 * fields.size("markov_rank", 0) * (fields.size("draft_vocab_size", 0) or fields.size("vocab_size"))
    )


def _correction(fields: Fields) -> dict[str, int]:
    """A gated MLP from a hidden state and an embedding."""
    if not has_correction(fields.given):
        return {}
    hidden = fields.size("hidden_size")
    width = fields.size("hidden_correction_intermediate_size", hidden)
    return within("hidden_correction", gate_up_proj=4 * hidden * width, down_proj=width * hidden)


def _tables(fields: Fields, layers: int) -> dict[str, Any]:
    hidden, vocabulary = fields.size("hidden_size"), fields.size("vocab_size")
    looked_up = hidden * vocabulary if fields.get("tie_word_embeddings") is False else 0
    if width := fields.size("hidden_size_per_layer_input", 0):
        looked_up += layers * width * fields.size("vocab_size_per_layer_input", vocabulary)
    if width := _ngram_width(fields):
        looked_up += width * fields.size("ngram_vocab_size_base")
    if fields.family in families.LEARNED_POSITIONS:
        looked_up += hidden * (fields.size("max_position_embeddings", 0) or fields.size("n_positions", 0))
    return {
        "head_parameters": hidden * fields.size("output_vocab_size", vocabulary),
        "embedding_parameters": looked_up,
        "vocab_size": vocabulary,
    }


def _head_tables(fields: Fields, head: HeadKind) -> dict[str, Any]:
    """Engines give a head its target's embeddings, unless the two differ in width."""
    if head == "assistant":
        return _assistant_tables(fields)
    hidden, reduced = fields.size("hidden_size"), fields.size("draft_vocab_size", 0)
    stated = whole("vocab_size", fields.stated("vocab_size")) if fields.stated("vocab_size") else None
    rows = reduced or fields.size("vocab_size")
    narrower = fields.size("target_hidden_size", hidden) != hidden
    return {
        "head_parameters": hidden * rows,
        "embedding_parameters": hidden * (stated or rows) if narrower else 0,
        "shares_head": head != "eagle3" and not reduced,
        # Some heads state the reduced size twice.
        "vocab_size": None if stated == reduced else stated,
    }


def _assistant_tables(fields: Fields) -> dict[str, Any]:
    """It has a head of its own width. A small one scores only the tokens of its best few clusters."""
    hidden, vocabulary = fields.size("hidden_size"), fields.size("vocab_size")
    rows = vocabulary
    if fields.get("use_ordered_embeddings"):
        clusters = fields.size("num_centroids", 2048)
        rows = min(rows, clusters + fields.size("centroid_intermediate_top_k", 32) * vocabulary // clusters)
    return {
        "head_parameters": hidden * rows,
        "embedding_parameters": hidden * (vocabulary - rows),
        "vocab_size": vocabulary,
    }


def _mtp_layers(fields: Fields) -> int:
    """A family's default says nothing about what a checkpoint holds."""
    stated = fields.stated("num_nextn_predict_layers")
    return whole("num_nextn_predict_layers", stated) if stated and fields.get("use_mtp") is not False else 0


def _context_limit(fields: Fields) -> int:
    """As vLLM works it out. Most kinds of RoPE scaling have their factor in the stated limit already."""
    names = ("max_position_embeddings", "n_positions", "max_seq_len")
    limit = next((whole(name, fields.stated(name)) for name in names if fields.stated(name)), UNLIMITED)
    stretched = fields.stated("rope_scaling") or fields.stated("rope_parameters")
    if not isinstance(stretched, dict) or "gemma3" in fields.family:
        return limit
    kind, factor = stretched.get("rope_type") or stretched.get("type"), stretched.get("factor")
    if kind in ("linear", "dynamic", "ntk") and isinstance(factor, int | float) and factor > 1:
        return int(min(limit * factor, UNLIMITED))
    return limit


def _refuse_unread(fields: Fields, found: Mapping[str, bool]) -> None:
    """Missing a model's experts, states or compression would get its size wrong several times over."""
    # A section that nothing read counts by its own fields too.
    unread = {
        name: [name, *(key for key in value if value[key])] if isinstance(value, Mapping) else [name]
        for name, value in fields.given.items()
        if value and name not in fields.read
    }
    for part, pattern in _SUGGESTIVE.items():
        known = any(pattern.search(name) for name in fields.defaults)
        if fields.family in families.CHECKED and (found[part] or known):
            continue
        if names := [name for name, words in unread.items() if _suggest(pattern, words)]:
            raise InputError(
                f"it seems to have {part} of a kind that is not covered: see its {', '.join(names):.120}"
            )


def _suggest(pattern: re.Pattern[str], names: Sequence[str]) -> bool:
    return any(pattern.search(name) and not _HARMLESS.search(name) for name in names)


def _doubts(fields: Fields) -> list[Note]:
    doubts = []
    if fields.family not in families.CHECKED:
        family = f"the family {fields.family:.40}" if fields.family else "a config without a model_type"
        doubts.append(
            warning(
                "family_not_checked",
                f"{family} is not checked against transformers, and is sized by its fields' usual meanings",
            )
        )
    if has_correction(fields.given):
        doubts.append(
            remark(
                "correction_in_one_pass",
                "its correction runs token by token, but is costed as a part of its one pass",
            )
        )
    if fields.stated("dsa_config"):
        doubts.append(
            warning(
                "dsa_config_not_read",
                "its dsa_config is not read, so its sparse attention is costed as full attention",
            )
        )
    if fields.family == "minimax_m2" and _mtp_layers(fields):
        doubts.append(
            warning(
                "mtp_layers_not_published",
                "its config lists MTP layers, but the published checkpoints of its family lack them",
            )
        )
    if left_out := [name for name in _MAIN_SIZES if name in fields.defaulted]:
        doubts.append(
            warning(
                "sizes_defaulted",
                f"the config leaves out {', '.join(left_out)}, so the family's defaults are used",
            )
        )
    return doubts
