"""Paged, split-key attention with a tree mask and grouped heads, as three Triton kernels.

They find the cache and the pass's plan by addresses that they read from `header`. A CUDA graph records only
the header's own address, so it stays right for any batch, and after the cache has grown and moved.
"""

import triton
import triton.language as tl

# The header, in int64. The plan, in int32, has a row for each token, a row for each job, and then the tables
# of blocks and the tree masks that those point into. `paged` describes the rows.
_CACHE, _CAPACITY, _PLAN, _TOKENS, _JOBS = map(tl.constexpr, range(5))
_PLACE, _SHARED, _MASK, _PARTIALS, _SPLITS, _TOKEN_ROW = map(tl.constexpr, range(6))
_FIRST_TOKEN, _COUNT, _FIRST_KEY, _END_KEY, _SPLIT, _TABLE, _SPINE, _JOB_ROW = map(tl.constexpr, range(8))
# Not minus infinity, so that a row which sees no key of its split stays finite.
_LOWEST = tl.constexpr(-1e30)
_LOG2_E = tl.constexpr(1.4426950408889634)

if triton.knobs.runtime.interpret:
    # The interpreter multiplies bfloat16 wrongly, and cannot loop up to a value that was loaded.
    def _operand(tile: tl.tensor) -> tl.tensor:
        return tile.to(tl.float32)

    def _bound(value: tl.tensor) -> tl.tensor:
        return value.handle.data.item()

else:

    @triton.jit
    def _unchanged(value: tl.tensor) -> tl.tensor:
        return value

    _operand = _bound = _unchanged


@triton.jit
def _plan(header: tl.tensor) -> tl.tensor:
    return tl.load(header + _PLAN).to(tl.pointer_type(tl.int32))


@triton.jit
def _entries(header: tl.tensor, qkv: tl.tensor, plane: tl.tensor, size: tl.constexpr) -> tl.tensor:
    """The start of one head's keys or values in one layer."""
    cache = tl.load(header + _CACHE).to(tl.pointer_type(qkv.dtype.element_ty))
    # Without the hint, loads through an address from memory are not vectorized.
    return tl.multiple_of(cache, 16) + plane * tl.load(header + _CAPACITY) * size


@triton.jit(do_not_specialize=["layer"])
def store(
    header: tl.tensor,
    qkv: tl.tensor,
    layer: int,
    heads: tl.constexpr,
    kv_heads: tl.constexpr,
    size: tl.constexpr,
) -> None:
    """A program puts one token's key and value of one head in its place."""
    token, kv_head, columns = tl.program_id(0), tl.program_id(1), tl.arange(0, size)
    if token < tl.load(header + _TOKENS):
        place = tl.load(_plan(header) + token * _TOKEN_ROW + _PLACE).to(tl.int64)
        for half in tl.static_range(2):
            head = half * kv_heads + kv_head
            entry = tl.load(qkv + (token * (heads + 2 * kv_heads) + heads + head) * size + columns)
            tl.store(_entries(header, qkv, layer * 2 * kv_heads + head, size) + place * size + columns, entry)


@triton.jit(do_not_specialize=["layer"])
def attend_split(
    header: tl.tensor,
    qkv: tl.tensor,
    partials: tl.tensor,
    log_weights: tl.tensor,
    layer: int,
    heads: tl.constexpr,
    kv_heads: tl.constexpr,
    size: tl.constexpr,
    block_size: tl.constexpr,
    tile_rows: tl.constexpr,
    tile_keys: tl.constexpr,
) -> None:
    """A program does one job for one key-value head. Its rows are tokens × the query heads of that group."""
    kv_head, number = tl.program_id(0), tl.program_id(1)
    if number < tl.load(header + _JOBS):
        plan, columns = _plan(header), tl.arange(0, size)[None, :]
        job = plan + tl.load(header + _TOKENS) * _TOKEN_ROW + number * _JOB_ROW
        end, spine, table = tl.load(job + _END_KEY), tl.load(job + _SPINE), plan + tl.load(job + _TABLE)
        own = tl.arange(0, tile_rows) // (heads // kv_heads)
        head = kv_head * (heads // kv_heads) + tl.arange(0, tile_rows) % (heads // kv_heads)
        is_real = own < tl.load(job + _COUNT)
        token = tl.load(job + _FIRST_TOKEN) + tl.where(is_real, own, 0)  # spare rows repeat the first token
        fields = plan + token * _TOKEN_ROW
        shared, mask = tl.load(fields + _SHARED), tl.load(fields + _MASK)
        queries = tl.load(qkv + (token * (heads + 2 * kv_heads) + head)[:, None] * size + columns)
        keys = _entries(header, qkv, layer * 2 * kv_heads + kv_head, size)
        values = _entries(header, qkv, (layer * 2 + 1) * kv_heads + kv_head, size)

        largest = tl.full([tile_rows], _LOWEST, tl.float32)
        total = tl.zeros([tile_rows], tl.float32)
        weighted = tl.zeros([tile_rows, size], tl.float32)
        for start in range(_bound(tl.load(job + _FIRST_KEY)), _bound(end), tile_keys):
            slots = start + tl.arange(0, tile_keys)
            exists = slots < end
            blocks = tl.load(table + slots // block_size, mask=exists, other=0)
            at = (blocks.to(tl.int64) * block_size + slots % block_size)[:, None] * size + columns
            key_tile = tl.load(keys + at, mask=exists[:, None], other=0.0)
            value_tile = tl.load(values + at, mask=exists[:, None], other=0.0)
            scores = tl.dot(_operand(queries), tl.trans(_operand(key_tile)), input_precision="ieee")
            visible = slots[None, :] < shared[:, None]
            if tl.minimum(start + tile_keys, end) > spine:
                in_tree = (exists & (slots >= spine))[None, :]
                visible |= tl.load(plan + mask[:, None] + slots[None, :], mask=in_tree, other=0) != 0
            scores = tl.where(visible, scores * (_LOG2_E * size**-0.5), -float("inf"))
            highest = tl.maximum(largest, tl.max(scores, 1))
            weights, kept = tl.exp2(scores - highest[:, None]), tl.exp2(largest - highest)
            total, largest = total * kept + tl.sum(weights, 1), highest
            weighted = tl.dot(
                _operand(weights.to(value_tile.dtype)),
                _operand(value_tile),
                weighted * kept[:, None],
                input_precision="ieee",
            )

        total = tl.where(total == 0, 1.0, total)
        row = (tl.load(fields + _PARTIALS) + tl.load(job + _SPLIT)) * heads + head
        tl.store(partials + row[:, None] * size + columns, weighted / total[:, None], mask=is_real[:, None])
        tl.store(log_weights + row, largest + tl.log2(total), mask=is_real)


@triton.jit
def join_splits(
    header: tl.tensor,
    partials: tl.tensor,
    log_weights: tl.tensor,
    attended: tl.tensor,
    heads: tl.constexpr,
    size: tl.constexpr,
    most_splits: tl.constexpr,
) -> None:
    """A program weighs one token's partial results for one head by their shares of the softmax."""
    token, head, columns = tl.program_id(0), tl.program_id(1), tl.arange(0, size)
    joined = tl.zeros([size], tl.float32)  # which a row of padding keeps
    if token < tl.load(header + _TOKENS):
        fields, splits = _plan(header) + token * _TOKEN_ROW, tl.arange(0, most_splits)
        exists, rows = (
            splits < tl.load(fields + _SPLITS),
            (tl.load(fields + _PARTIALS) + splits) * heads + head,
        )
        logs = tl.load(log_weights + rows, mask=exists, other=-float("inf"))
        weights = tl.exp2(logs - tl.max(logs, 0))
        parts = tl.load(partials + rows[:, None] * size + columns[None, :], mask=exists[:, None], other=0.0)
        joined = tl.sum(parts * weights[:, None], 0) / tl.sum(weights, 0)
    tl.store(attended + (token * heads + head) * size + columns, joined.to(attended.dtype.element_ty))
