"""The broadcast operand of a CPU's mma, packed a strip of rows at a time, just before the strip's turn.

The copy stays in L1, where rows that lie a power of two apart in memory would evict one another. It is also where the
operand is converted and gets its zeros past an edge, so that the micro-kernel needs neither conversions nor masks.
A strip that needs none of that is read where it lies.
"""

import functools
import math

from wavec.codegen.cpu.access import CpuAccess
from wavec.codegen.cpu.context import CpuContext
from wavec.codegen.mlir import Number, Ssa
from wavec.codegen.scratch import ScratchView
from wavec.ir.core import Value

_UNROLL = 4
_FEW_BLOCKS = 4
_CACHE_WAY = 4096  # rows a multiple of this many bytes apart share their sets of L1
_LEAST_SHIFT = 256  # bytes from such a multiple, with which only about three rows meet in a set


def _pack(context: CpuContext, source: CpuAccess, buffer: Value, first: Ssa, rows: int, length: Ssa) -> None:
    mlir, (free, depth) = context.mlir, buffer.layout.dims
    width = math.gcd(context.sizes[depth], context.target.vector_bytes // buffer.dtype.bytes)
    unroll = math.gcd(context.sizes[depth] // width, _UNROLL)

    def copy(row: Ssa, chunks: int, whole: bool, count: Ssa, _: list[Ssa]) -> list[Ssa]:
        start = mlir.multiply(count, chunks * width)
        view, position = (
            ScratchView(context, buffer, {free: row, depth: start}),
            {free: mlir.add(first, row), depth: start},
        )
        for place in range(0, chunks * width, width):
            shift = {free: 0, depth: place}
            view.store(source.load_as(buffer.dtype, position, shift, width, whole), shift)
        return []

    def copy_row(row: Ssa, _: list[Ssa]) -> list[Ssa]:
        exists = mlir.compare("ult", mlir.add(first, row), source.remaining(free))
        inside = mlir.select(exists, mlir.binary("minui", source.remaining(depth), length), 0)
        runs, chunks = mlir.divide(inside, unroll * width), mlir.divide(inside, width)
        mlir.loop(0, runs, [], functools.partial(copy, row, unroll, True))
        mlir.loop(mlir.multiply(runs, unroll), chunks, [], functools.partial(copy, row, 1, True))
        return mlir.loop(
            chunks, mlir.divide(mlir.add(length, width - 1), width), [], functools.partial(copy, row, 1, False)
        )

    mlir.loop(0, mlir.constant(rows, "i64"), [], copy_row)


def _rows_keep_apart(context: CpuContext, stride: Number, blocks: Ssa) -> Ssa:
    """Whether rows that lie so many bytes apart spread over L1's sets. For a few blocks, any shift at all will do."""
    mlir = context.mlir
    stride = mlir.resize(stride, "i64")
    shift = mlir.binary(
        "minui", *(mlir.remainder(each, _CACHE_WAY) for each in (stride, mlir.binary("subi", 0, stride)))
    )
    least = mlir.select(mlir.compare("ule", blocks, _FEW_BLOCKS), mlir.constant(1, "i64"), _LEAST_SHIFT)
    return mlir.binary("ori", mlir.compare("uge", shift, least), mlir.compare("ult", stride, _LEAST_SHIFT))


def prepare_strip(
    context: CpuContext, source: CpuAccess, buffer: Value, first: Ssa, rows: int, length: Ssa, blocks: Ssa
) -> list[Ssa]:
    """Pointers to `length` elements of each of `rows` rows from row `first` on, which will meet `blocks` blocks."""
    mlir, (free, depth) = context.mlir, buffer.layout.dims
    pack = functools.partial(_pack, context, source, buffer, first, rows, length)
    view, shifts = ScratchView(context, buffer, {free: 0, depth: 0}), [{free: row, depth: 0} for row in range(rows)]
    if source.access.memory.dtype is not buffer.dtype:
        pack()
        return list(map(view.pointer, shifts))
    in_place = mlir.all_of(
        _rows_keep_apart(context, source.strides[free], blocks),
        mlir.compare("ule", length, source.remaining(depth)),
        mlir.compare("ule", mlir.add(first, rows), source.remaining(free)),
    )
    mlir.branch(in_place, list, pack)
    return [
        mlir.select(in_place, source.address({free: first, depth: 0}, shift), view.pointer(shift)) for shift in shifts
    ]
