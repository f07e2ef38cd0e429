"""Packs the broadcast operand of a CPU's mma a strip of rows at a time, just before the strip's turn.

The copy stays in L1, where rows that lie a power of two apart in memory would evict one another. It is also where the
operand is converted and gets its zeros past an edge, so that the micro-kernel needs neither conversions nor masks.
"""

import functools
import math

from wavec.codegen.casts import cast, from_storage
from wavec.codegen.context import Context
from wavec.codegen.mlir import Ssa
from wavec.codegen.scratch import ScratchView
from wavec.codegen.window import PointerWindow
from wavec.ir.core import Value

_UNROLL = 4


def pack_strip(context: Context, window: PointerWindow, buffer: Value, first: Ssa, rows: int, length: Ssa) -> None:
    """Copies `rows` rows from row `first` on, and `length` elements of each."""
    mlir, (free, depth), stored = context.mlir, buffer.layout.dims, window.access.memory.dtype
    width = math.gcd(context.sizes[depth], context.target.vector_bytes // buffer.dtype.bytes)
    unroll = math.gcd(context.sizes[depth] // width, _UNROLL)

    def copy(row: Ssa, pieces: int, whole: bool, count: Ssa, _: list[Ssa]) -> list[Ssa]:
        start = mlir.multiply(count, pieces * width)
        view = ScratchView(context, buffer, {free: row, depth: start})
        for place in range(0, pieces * width, width):
            shift = {free: 0, depth: place}
            piece = window.load({free: mlir.add(first, row), depth: start}, shift, width, whole)
            view.store(cast(mlir, from_storage(mlir, piece, stored), stored, buffer.dtype), shift)
        return []

    def copy_row(row: Ssa, _: list[Ssa]) -> list[Ssa]:
        exists = mlir.compare("ult", mlir.add(first, row), window.remaining(free))
        inside = mlir.select(exists, mlir.binary("minui", window.remaining(depth), length), 0)
        runs, pieces = mlir.divide(inside, unroll * width), mlir.divide(inside, width)
        mlir.loop(0, runs, [], functools.partial(copy, row, unroll, True))
        mlir.loop(mlir.multiply(runs, unroll), pieces, [], functools.partial(copy, row, 1, True))
        return mlir.loop(
            pieces, mlir.divide(mlir.add(length, width - 1), width), [], functools.partial(copy, row, 1, False)
        )

    mlir.loop(0, mlir.constant(rows, "i64"), [], copy_row)
