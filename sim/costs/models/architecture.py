"""A model's size, as far as time and memory depend on it."""

from math import ceil, prod
from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ...support.notes import Note
from ...support.validated import Record

# What a weight is stored as. int4 and int8 weights are widened to 16 bits for the arithmetic.
Precision = Literal["bf16", "fp8", "fp4", "int4", "int8"]
CacheType = Literal["bf16", "fp8"]
MXFP4_BITS = 4 + 8 / 32
# vLLM's Marlin and TensorRT-LLM kernels for MXFP4 round an expert's inputs and its width up to these.
_INPUT_TILE, _WIDTH_TILE = 256, 128


class AttentionLayer(Record):
    """One attention block with one MLP block. The fields mean what they do in `Architecture`."""

    dense_parameters: PositiveFloat
    latent_layers: NonNegativeInt
    kv_values: NonNegativeFloat
    window_values: NonNegativeFloat
    window: NonNegativeInt
    read_values: NonNegativeFloat
    window_read_values: NonNegativeFloat
    pair_flops: NonNegativeFloat
    window_pair_flops: NonNegativeFloat


class Architecture(Record):
    layers: PositiveInt
    hidden_size: PositiveInt
    heads: PositiveInt
    kv_heads: PositiveInt  # 1 with latent attention, whose cache every GPU holds whole
    head_size: PositiveInt
    # Attention, state-space and MLP blocks, each counted once. Each ends in an all-reduce.
    blocks: PositiveInt
    latent_layers: NonNegativeInt = 0  # with latent or sparse attention
    state_layers: NonNegativeInt = 0  # with linear attention, a state space or a convolution
    shared_norms: NonNegativeInt = 0  # of queries or keys, over all heads, whichever GPU has them
    expert_layers: NonNegativeInt = 0
    shared_expert_layers: NonNegativeInt = 0  # of those, with an expert that every token uses
    experts: NonNegativeInt = 0  # routed, in one layer
    expert_width: NonNegativeInt = 0
    mtp_layers: NonNegativeInt = 0  # that ship with it. They count in none of the other fields

    dense_parameters: PositiveFloat  # in the layers, that every token uses
    expert_parameters: NonNegativeFloat = 0.0
    expert_share: float = Field(default=0.0, ge=0, le=1)  # of them, that one token uses
    head_parameters: PositiveFloat
    embedding_parameters: NonNegativeFloat  # of tables that are only looked up; 0 if the head is the same
    encoder_parameters: NonNegativeFloat = 0.0  # for images and sound. They take memory, and no time
    dense_precision: Precision = "bf16"
    expert_precision: Precision = "bf16"
    dense_bytes: PositiveFloat = 2.0  # of a parameter, with its share of the scales
    expert_bytes: PositiveFloat = 2.0
    scales_blocks: bool = True  # in FP8. A scale for a whole matrix or row has other kernels

    # What a request holds: values for each of its tokens, more for each of the last `window`, and a state.
    kv_values: NonNegativeFloat
    window_values: NonNegativeFloat = 0.0
    window: NonNegativeInt = 0
    state_bytes: NonNegativeFloat = 0.0
    kv_dtype: CacheType = "bf16"
    # What attending to one token reads and computes, over all layers. Sparse attention keeps every token, but
    # reads only an index of them all, and the rest for `window` of them.
    read_values: NonNegativeFloat
    window_read_values: NonNegativeFloat = 0.0
    pair_flops: NonNegativeFloat
    window_pair_flops: NonNegativeFloat = 0.0
    # Those FLOPs are of decoding. For a prompt, latent attention expands its cache and needs only this share.
    prompt_flops_share: float = Field(default=1.0, gt=0)

    # What its heads are modelled on.
    top_layer: AttentionLayer | None = None  # None without attention
    mlp_width: PositiveInt | None = None  # None for a mixture

    context_limit: PositiveInt
    reads_target_states: bool = False  # a head, which cannot run apart from its target
    shares_head: bool = False  # it computes with its target's head, and stores none
    longest_draft: PositiveInt | None = None  # of a head that drafts a block, if its config tells
    # DSpark's bias from each drafted token to the next. They are among the dense ones.
    markov_parameters: NonNegativeFloat = 0.0
    vocab_size: PositiveInt | None = None  # of its tokenizer's table; None if the config does not tell
    simplifications: tuple[Note, ...] = ()  # each is a clause, to follow "For MODEL, "

    @property
    def parameters(self) -> float:
        return self.dense_parameters + self.expert_parameters + self._table_parameters

    @property
    def computed_parameters(self) -> float:
        """In the layers, for one token."""
        return self.dense_parameters + self.expert_share * self.expert_parameters

    @property
    def active_parameters(self) -> float:
        """As most model cards count them: with the embeddings and the head."""
        return self.computed_parameters + self._table_parameters

    @property
    def precision(self) -> Precision:
        """Of the bulk of its weights, after which a checkpoint is named."""
        return self.expert_precision if self.expert_parameters else self.dense_precision

    @property
    def stored_bytes(self) -> float:
        layers = self.dense_parameters * self.dense_bytes + self.expert_parameters * self.expert_bytes
        return layers + 2 * (self._table_parameters + self.encoder_parameters)

    def loaded_bytes(self, shards: int = 1) -> float:
        """On all GPUs together, where each expert is cut into `shards`."""
        return (
            self.stored_bytes + (self.expert_padding(shards) - 1) * self.expert_parameters * self.expert_bytes
        )

    def expert_padding(self, shards: int) -> float:
        """The factor by which MXFP4 experts grow as they are loaded."""
        if not self.expert_width or self.expert_bytes != MXFP4_BITS / 8:
            return 1.0
        sides = ((self.hidden_size, _INPUT_TILE), (self.expert_width / shards, _WIDTH_TILE))
        return prod(ceil(side / tile) * tile / side for side, tile in sides)

    def value_bytes_per_gpu(self, tp: int) -> float:
        """Of one cached value. With more GPUs than KV heads, the heads are copied."""
        return (1 if self.kv_dtype == "fp8" else 2) / min(tp, self.kv_heads)

    @property
    def _table_parameters(self) -> float:
        return self.embedding_parameters + (0 if self.shares_head else self.head_parameters)
