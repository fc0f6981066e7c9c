"""The inner loop of every matrix product: a few rows times one panel of outputs, summed in registers.

Each output is summed in the same order whatever the number of rows, so verifying a token in a wide
pass gives the very logits that `ar` gets. Addresses come as integers, and nothing is checked.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, registry
from numba.extending import intrinsic

from .jit import jit

_, _PROCESSOR, _FEATURES = registry.cpu_target.target_context.codegen().magic_tuple()
# Floats in a register. LLVM maps the vectors to whatever instruction set there is.
VECTOR = 16 if "+avx512f" in _FEATURES else 8
PANEL = 2 * VECTOR  # outputs computed together: one load of bfloat16 weights
# AMD's cores, which alone have SSE4a, do a dot product of two bfloat16 pairs as fast as one float32
# multiplication. Intel's have the instruction too, but it has not been timed there.
BFLOAT16_DOTS = all(f"+{one}" in _FEATURES for one in ("avx512f", "avx512bf16", "avx512vbmi", "sse4a"))
# Two accumulators a row leave 4 of AVX2's 16 registers for operands. AVX-512 has room for more rows, but
# unless they are padded they may all fall into one set of the first-level cache, which holds 8.
_TILE_ROWS = 12 if BFLOAT16_DOTS else 8 if VECTOR == 16 else 6
CACHE_LINE = 64
LINE_INPUTS = CACHE_LINE // (2 * PANEL)
# One core reads memory much faster from several places at once, because its prefetcher follows each.
# Zen 5 is faster with one, fetched from far ahead.
STREAMS, PREFETCH_BYTES = (1, 8192) if _PROCESSOR == "znver5" else (4, 768)
INPUT_MULTIPLE = STREAMS * LINE_INPUTS
INT8_LINE_INPUTS, INT8_INPUT_MULTIPLE = 2 * LINE_INPUTS, 2 * INPUT_MULTIPLE
CODED_INPUTS, CODED_TURN_BYTES = 4, 3 * CACHE_LINE  # of a stream, in weights of 12 bits
BFLOAT16_INPUT_MULTIPLE = STREAMS * CODED_INPUTS if BFLOAT16_DOTS else INPUT_MULTIPLE
# Where inputs are rounded to bfloat16 anyway, so is the cache, which halves what attention reads.
ENTRY_BYTES = 2 if BFLOAT16_DOTS else 4
# x86 multiplies int16 neighbours and adds each two in one instruction.
_FEATURE, _INSTRUCTION = ("avx512bw", "avx512.pmaddw.d.512") if VECTOR == 16 else ("avx2", "avx2.pmadd.wd")
_PAIR_PRODUCTS = f"llvm.x86.{_INSTRUCTION}" if f"+{_FEATURE}" in _FEATURES else None

_I32, _I64, _F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
_FLOATS, _WORDS = ir.VectorType(_F32, VECTOR), ir.VectorType(_I32, VECTOR)
_BYTES, _SHORTS, _PRODUCTS = (ir.VectorType(ir.IntType(bits), 2 * VECTOR) for bits in (8, 16, 32))


@jit
def tile_count(rows: int) -> int:
    return -(-rows // _TILE_ROWS)


@jit
def tile_rows(rows: int, tile: int) -> tuple[int, int]:
    """A tile's first row and its number of rows. Tiles are nearly equal, because a thin one is slow."""
    tiles = tile_count(rows)
    return rows * tile // tiles, rows * (tile + 1) // tiles - rows * tile // tiles


class _Sums:
    """Emits the code for one tile's accumulators. Strides are in bytes."""

    kind = _FLOATS
    turn_inputs, turn_bytes = LINE_INPUTS, CACHE_LINE  # that it takes from a stream of weights at a time

    def __init__(self, builder: Any, rows: int, inputs: Any, input_stride: Any) -> None:
        self.builder, self.inputs, self.input_stride = builder, inputs, input_stride
        zeros = self.kind(None)
        self.sums = [[cgutils.alloca_once_value(builder, zeros) for _ in range(2)] for _ in range(rows)]

    def at(self, base: Any, *steps: tuple[Any, Any]) -> Any:
        """`base`, plus each stride times its count."""
        for step in steps:
            stride, count = (_I64(value) if isinstance(value, int) else value for value in step)
            base = self.builder.add(base, self.builder.mul(stride, count))
        return base

    def load(self, kind: Any, address: Any) -> Any:
        return self.builder.load(self.builder.inttoptr(address, kind.as_pointer()), align=4)

    def prefetch(self, address: Any) -> None:
        pointer = self.builder.inttoptr(address, ir.IntType(8).as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), [pointer, _I32(0), _I32(3), _I32(1)])

    def spread(self, value: Any) -> Any:
        zeros = ir.VectorType(value.type, VECTOR)(None)
        first = self.builder.insert_element(zeros, value, _I32(0))
        return self.builder.shuffle_vector(first, zeros, _WORDS([0] * VECTOR))

    def add(self, index: Any, halves: list[Any]) -> None:
        """Add each row's input `index`, times the two halves of a panel."""
        builder = self.builder
        for row, totals in enumerate(self.sums):
            value = self.load(self.kind.element, self.at(self.inputs, (self.input_stride, row), (4, index)))
            spread = self.spread(value)
            for half, total in zip(halves, totals, strict=True):
                builder.store(self._in_turn(self._multiply_add(spread, half, builder.load(total))), total)

    def store(self, result: Any, stride: Any) -> None:
        builder = self.builder
        for row, totals in enumerate(self.sums):
            for half, total in enumerate(totals):
                address = self.at(result, (stride, row), (4 * VECTOR, half))
                builder.store(self._floats(total), builder.inttoptr(address, _FLOATS.as_pointer()), align=4)

    def _multiply_add(self, inputs: Any, weights: Any, total: Any) -> Any:
        return self.call(f"llvm.fmuladd.v{VECTOR}f32", _FLOATS, [inputs, weights, total])

    def _floats(self, total: Any) -> Any:
        return self.builder.load(total)

    def _in_turn(self, value: Any) -> Any:
        """Pin a sum to its place in the loop. With AVX-512, LLVM would load inputs early and spill them."""
        if VECTOR < 16:
            return value
        return self.builder.asm(
            ir.FunctionType(self.kind, [self.kind]), "", "=v,0", [value], side_effect=True
        )

    def call(self, name: str, returns: Any, operands: list[Any]) -> Any:
        kind = ir.FunctionType(returns, [operand.type for operand in operands])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), operands)


class _IntegerSums(_Sums):
    """Each "input" is two neighbours in int16, and each output has a weight for both.

    A row of floats waits four cycles for each addition, which would leave int8 no faster than bfloat16.
    """

    kind = _WORDS

    def _multiply_add(self, inputs: Any, weights: Any, total: Any) -> Any:
        builder, pairs = self.builder, self.builder.bitcast(inputs, _SHORTS)
        if _PAIR_PRODUCTS:
            return builder.add(total, self.call(_PAIR_PRODUCTS, _WORDS, [pairs, weights]))
        products = builder.mul(builder.sext(pairs, _PRODUCTS), builder.sext(weights, _PRODUCTS))
        for first in (0, 1):
            alternate = _WORDS(list(range(first, 2 * VECTOR, 2)))
            total = builder.add(total, builder.shuffle_vector(products, products, alternate))
        return total

    def _floats(self, total: Any) -> Any:
        return self.builder.sitofp(self.builder.load(total), _FLOATS)


class _PairSums(_Sums):
    """Each "input" is two neighbours in bfloat16, and each output has a weight for both."""

    turn_inputs, turn_bytes = CODED_INPUTS // 2, CODED_TURN_BYTES

    def _multiply_add(self, inputs: Any, weights: Any, total: Any) -> Any:
        binding.initialize_native_asmparser()  # llvmlite lacks the type that LLVM's intrinsic takes
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        operands = [total, inputs, weights]
        return self.builder.asm(kind, "vdpbf16ps $3, $2, $0", "=v,0,v,v", operands, side_effect=False)


def _bfloat16_halves(sums: _Sums, address: Any) -> list[Any]:
    """A bfloat16 is the upper half of a float32, so widening is a shift or a mask."""
    builder, words = sums.builder, sums.load(_WORDS, address)
    low, high = builder.shl(words, _WORDS([16] * VECTOR)), builder.and_(words, _WORDS([-(1 << 16)] * VECTOR))
    return [builder.bitcast(half, _FLOATS) for half in (low, high)]


def _entry_halves(sums: _Sums, address: Any) -> list[Any]:
    if ENTRY_BYTES == 4:
        return [sums.load(_FLOATS, sums.at(address, (4 * VECTOR, half))) for half in (0, 1)]
    builder, shorts = sums.builder, ir.VectorType(ir.IntType(16), VECTOR)
    halves = (
        builder.zext(sums.load(shorts, sums.at(address, (2 * VECTOR, half))), _WORDS) for half in (0, 1)
    )
    return [builder.bitcast(builder.shl(half, _WORDS([16] * VECTOR)), _FLOATS) for half in halves]


def _int8_halves(sums: _Sums, address: Any) -> list[Any]:
    halves = (sums.load(_BYTES, sums.at(address, (2 * VECTOR, half))) for half in (0, 1))
    return [sums.builder.sext(half, _SHORTS) for half in halves]


def _line_of(halves: Callable[[_Sums, Any], list[Any]], sums: _Sums, start: Any) -> Iterator[list[Any]]:
    """The weights of each input in a cache line."""
    return (halves(sums, sums.at(start, (2 * PANEL, offset))) for offset in range(LINE_INPUTS))


def _decoded(table: Any, sums: _Sums, start: Any) -> Iterator[list[Any]]:
    """The weights of two pairs of inputs, as `packing` codes them. The products leave units idle for it."""
    builder, line = sums.builder, ir.VectorType(ir.IntType(8), CACHE_LINE)
    high_bytes, codes = sums.load(line, table), sums.load(_WORDS, sums.at(start, (2, CACHE_LINE)))
    for pair in (0, 1):
        # The look-up reads 6 bits, and the table repeats itself, so the other code need not be masked.
        own = builder.bitcast(builder.lshr(codes, _WORDS([4 * pair] * VECTOR)), line)
        high = sums.call("llvm.x86.avx512.permvar.qi.512", line, [high_bytes, own])
        low, halves = sums.load(line, sums.at(start, (pair, CACHE_LINE))), []
        for half in (0, 1):
            taken = [lane + 8 * half + byte for lane in range(0, CACHE_LINE, 16) for byte in range(8)]
            order = ir.VectorType(_I32, CACHE_LINE)([at + side for at in taken for side in (0, CACHE_LINE)])
            halves.append(builder.bitcast(builder.shuffle_vector(low, high, order), _FLOATS))
        yield halves


def _emit_streams(
    weights: Callable[[_Sums, Any], Iterable[list[Any]]],
    sums: _Sums,
    depth: Any,
    panel: Any,
    stream_bytes: Any,
    ahead: Any,
    pace: Any,
    *coding: Any,
) -> None:
    """Each turn takes whole cache lines from each stream. For each, it prefetches `pace` bytes further on."""
    builder, inputs, lines = sums.builder, sums.turn_inputs, sums.turn_bytes // CACHE_LINE
    with cgutils.for_range(builder, builder.udiv(depth, _I64(STREAMS * inputs))) as loop:
        for stream in range(STREAMS):
            for line in range(lines):
                count = sums.at(_I64(line), (lines, loop.index))
                sums.prefetch(sums.at(ahead, (stream_bytes, stream), (pace, count)))
            start = sums.at(panel, (stream_bytes, stream), (sums.turn_bytes, loop.index))
            for offset, halves in enumerate(weights(sums, start)):
                sums.add(sums.at(_I64(stream * inputs + offset), (STREAMS * inputs, loop.index)), halves)


def _emit_coded(sums: _Sums, *arguments: Any) -> None:
    """Each outlier takes a further step, in which all other weights are 0."""
    builder, (table, outliers, count) = sums.builder, arguments[-3:]
    _emit_streams(partial(_decoded, table), sums, *arguments)
    with cgutils.for_range(builder, count) as loop:
        pair, output, word = (
            sums.load(_I32, sums.at(outliers, (12, loop.index), (4, at))) for at in range(3)
        )
        halves = []
        for first in (0, VECTOR):
            is_own = builder.icmp_signed(
                "==", sums.spread(output), _WORDS(list(range(first, first + VECTOR)))
            )
            halves.append(builder.bitcast(builder.select(is_own, sums.spread(word), _WORDS(None)), _FLOATS))
        sums.add(builder.zext(pair, _I64), halves)


def _emit_entries(sums: _Sums, depth: Any, panel: Any, ahead: Any, first: Any = 0) -> None:
    """One panel of the cache, for the inputs from `first` on. It prefetches as many lines from `ahead`."""
    with cgutils.for_range(sums.builder, depth) as loop:
        step = ENTRY_BYTES * PANEL, loop.index
        for offset in range(0, ENTRY_BYTES * PANEL, CACHE_LINE):
            sums.prefetch(sums.at(ahead, step, (1, offset)))
        sums.add(sums.at(loop.index, (1, first)), _entry_halves(sums, sums.at(panel, step)))


def _emit_paged(sums: _Sums, depth: Any, table: Any, offset: Any) -> None:
    """A panel whose inputs are in blocks of PANEL. `table` has their addresses, and one more to prefetch."""
    builder = sums.builder
    with cgutils.for_range(builder, builder.udiv(sums.at(depth, (1, PANEL - 1)), _I64(PANEL))) as block:
        panel, ahead = (
            sums.at(sums.load(_I64, sums.at(table, (8, block.index), (8, later))), (1, offset))
            for later in (0, 1)
        )
        left = sums.at(depth, (-PANEL, block.index))
        count = builder.select(builder.icmp_signed("<", left, _I64(PANEL)), left, _I64(PANEL))
        _emit_entries(sums, count, panel, ahead, sums.at(_I64(0), (PANEL, block.index)))


def _tile(emit: Callable[..., None], argument_count: int, sums_type: type[_Sums] = _Sums) -> Any:
    """A function of the rows, the inputs' and the result's address and stride, and `emit`'s arguments."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows, source, destination, arguments = values
        # The accumulators must stay in registers, so there is one copy of the loop for each row count.
        for count in range(1, _TILE_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", rows, _I64(count))):
                sums = sums_type(builder, count, *cgutils.unpack_tuple(builder, source))
                emit(sums, *cgutils.unpack_tuple(builder, arguments))
                sums.store(*cgutils.unpack_tuple(builder, destination))

    def tile(typing_context: Any, rows: Any, source: Any, destination: Any, arguments: Any) -> Any:
        place, rest = (numba.types.UniTuple(numba.int64, count) for count in (2, argument_count))
        return numba.void(numba.int64, place, place, rest), generate

    return intrinsic(tile)


if BFLOAT16_DOTS:
    bfloat16_tile = _tile(_emit_coded, 8, _PairSums)
else:
    bfloat16_tile = _tile(partial(_emit_streams, partial(_line_of, _bfloat16_halves)), 8)
int8_tile = _tile(partial(_emit_streams, partial(_line_of, _int8_halves)), 8, _IntegerSums)
block_tile = _tile(_emit_entries, 3)
paged_tile = _tile(_emit_paged, 3)


@intrinsic
def entry_pointer(typing_context: Any, address: Any) -> Any:
    """To the bits of a cache's entries."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.uint16 if ENTRY_BYTES == 2 else numba.uint32)(numba.int64), generate


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _Sums(builder, 0, None, None).prefetch(values[0])

    return numba.void(numba.int64), generate


@intrinsic
def fetch_add(typing_context: Any, address: Any, amount: Any) -> Any:
    """Add to the int64 at an address, atomically, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = builder.inttoptr(values[0], _I64.as_pointer())
        return builder.atomic_rmw("add", counter, values[1], "monotonic")

    return numba.int64(numba.int64, numba.int64), generate
