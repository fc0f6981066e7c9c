"""A model on a GPU gets the paged kernel, once that has agreed with SDPA there. All else gets SDPA."""

import os
from collections.abc import Callable
from functools import partial

import torch

from ....sim.support.errors import InputError
from ..base import FeedRows
from ..paging import SequenceCache, TensorStore
from .base import Attention, AttentionShape
from .sdpa import SdpaAttention

DEVICE_TYPES = ("cuda",)
SETTING = "SPECBRANCH_ATTENTION"
_HEAD_SIZES = (64, 128)
# For results of about 1. Both backends round the softmax's weights to the dtype, and then the result.
_TOLERANCES = {torch.bfloat16: 0.06, torch.float16: 0.01, torch.float32: 0.001}


def sdpa_is_forced() -> bool:
    wanted = os.environ.get(SETTING) or "auto"
    if wanted not in ("auto", "sdpa"):
        raise InputError(f"{SETTING} should be auto or sdpa, but is {wanted!r}.")
    return wanted == "sdpa"


def choose_attention(heads: AttentionShape) -> tuple[type[Attention], str | None]:
    """The backend, and why a GPU has to do without the paged kernel, if it does."""
    if heads.device.type not in DEVICE_TYPES:
        return SdpaAttention, None
    if sdpa_is_forced():
        return SdpaAttention, f"is turned off by {SETTING}"
    if heads.size not in _HEAD_SIZES or heads.dtype not in _TOLERANCES:
        dtype = str(heads.dtype).removeprefix("torch.")
        return SdpaAttention, f"does not cover heads of size {heads.size} in {dtype}"
    try:
        from .paged import PagedAttention  # Triton may be missing

        # A large GPU would split this batch into single tiles, and leave the kernel's loop unchecked.
        error = float(
            (_sample(partial(PagedAttention, spare_jobs=2), heads) - _sample(SdpaAttention, heads))
            .abs()
            .max()
        )
    except torch.OutOfMemoryError:
        raise
    except Exception as failure:  # a compiler can fail in many ways, and its last line names the cause
        cause = str(failure).strip().rpartition("\n")[2]
        return SdpaAttention, f"did not build ({type(failure).__name__}: {cause:.200})"
    if not error <= _TOLERANCES[heads.dtype]:
        return SdpaAttention, f"differed from it by {error:.2g} in the check at load"
    return PagedAttention, None


def _sample(
    backend: Callable[[TensorStore, AttentionShape], Attention], heads: AttentionShape
) -> torch.Tensor:
    """Results for a ragged batch in scattered blocks: a prefill, and lanes after a long and a short text."""
    store, generator = TensorStore(), torch.Generator().manual_seed(0)
    attention, caches = backend(store, heads._replace(layers=2)), [SequenceCache(store) for _ in range(3)]
    for lengths in ((0, 20, 35), (0, 574, 61)):
        for cache, length in zip(caches, lengths, strict=True):
            cache.resize_for_timing(length)
    batch = []
    for cache, parents in zip(caches, (range(-1, 4), (573, 573, 574), (30, 60, 60, 61, 63)), strict=True):
        cache.append(parents)
        batch.append(FeedRows(cache, len(cache) - len(parents), len(cache), 0))
    attention.cache.copy_(torch.randn(attention.cache.shape, generator=generator))
    shape = sum(rows.size for rows in batch), heads.heads + 2 * heads.kv_heads, heads.size
    qkv = torch.randn(shape, generator=generator)
    qkv[:, : heads.heads] *= 2  # so that a few keys decide each result, and a wrong one shows
    attention.plan(batch)
    return attention.attend(1, qkv.to(heads.device, heads.dtype)).float()
