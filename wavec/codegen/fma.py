"""Emits an mma on a CPU: loops around a micro-kernel that keeps one block of accumulators in registers."""

import functools
from collections.abc import Callable, Mapping

from wavec.codegen import vectors
from wavec.codegen.casts import cast, constant
from wavec.codegen.context import Context, Position
from wavec.codegen.mlir import Ssa, width_of
from wavec.codegen.scratch import ScratchView
from wavec.codegen.sweep import block_size, trip_counts
from wavec.codegen.window import PointerWindow
from wavec.ir.core import Value
from wavec.ir.lowered import Multiply
from wavec.ir.ops import Access

Loader = Callable[[Mapping[str, int], int], Ssa]
_PREFETCH_BYTES, _LINE_BYTES = 512, 64


class _MicroKernel:
    def __init__(self, context: Context, op: Multiply) -> None:
        self.context, self.op, self.dtype = context, op, op.accumulator.dtype
        self.rows, self.columns = op.free_dim(op.other), op.free_dim(op.vector)
        self.width = op.vector_distribution.width
        self.dots = op.vector_distribution.vector_dim == op.depth
        self.blocks = {
            dim: block_size(each, dim) for each in (op.vector_distribution, op.other_distribution) for dim in each.dims
        }
        counts = {bound.dim: context.scalars[bound.count] for bound in op.bounds}
        self.trips = trip_counts(context, op.vector_distribution, counts) | trip_counts(
            context, op.other_distribution, counts
        )
        self.window = next(
            (PointerWindow(context, each) for each in (op.vector, op.other) if isinstance(each, Access)), None
        )

    def loader(self, operand: Value | Access, position: Position, whole: bool) -> Loader:
        if isinstance(operand, Value):
            return ScratchView(self.context, operand, position).load
        window, mlir = self.window, self.context.mlir
        assert window is not None
        return lambda shift, length: cast(
            mlir, window.load(position, shift, length, whole), operand.memory.dtype, self.dtype
        )

    def fused(self, left: Ssa, right: Ssa, total: Ssa) -> Ssa:
        mlir = self.context.mlir
        return (
            mlir.op("llvm.intr.fma", left, right, total)
            if self.dtype.is_float
            else mlir.add(mlir.multiply(left, right), total)
        )

    def prefetch(self, position: Position) -> None:
        """Asks for what lies further along each row that a turn reads in place."""
        assert self.window is not None
        access, op = self.window.access, self.op
        (across,) = set(access.dims) - {access.contiguous}
        distribution = op.vector_distribution if access is op.vector else op.other_distribution
        row_bytes = self.blocks[access.contiguous or ""] * access.memory.dtype.bytes
        for place in distribution.offsets(across):
            for ahead in range(_PREFETCH_BYTES, _PREFETCH_BYTES + row_bytes, _LINE_BYTES):
                self.window.prefetch(position, dict.fromkeys(access.dims, 0) | {across: place}, ahead)

    def turn(self, position: Position, whole: bool, count: Ssa, carried: list[Ssa]) -> list[Ssa]:
        op, mlir = self.op, self.context.mlir
        here = {**position, op.depth: mlir.multiply(count, self.blocks[op.depth])}
        across, down = self.loader(op.vector, here, whole), self.loader(op.other, here, whole)
        sums = dict(zip(op.distribution.fragments(), carried, strict=True))
        if self.window is not None and whole:
            self.prefetch(here)
        # The shorter side of the block is held in registers while the longer passes through one.
        by_column = len(op.distribution.offsets(self.columns)) > len(op.distribution.offsets(self.rows))

        @functools.cache
        def factor(row: int, depth: int) -> Ssa:
            return vectors.splat(
                mlir, down({self.rows: row, op.depth: depth}, self.width if self.dots else 1), self.width
            )

        @functools.cache
        def vector(column: int, depth: int) -> Ssa:
            return across({op.depth: depth, self.columns: column}, self.width)

        for depth in op.vector_distribution.offsets(op.depth):
            for row, column in sorted(sums, key=lambda point: point[::-1] if by_column else point):
                sums[row, column] = self.fused(factor(row, depth), vector(column, depth), sums[row, column])
        return list(sums.values())

    def total(self, first: Ssa, lanes: Ssa) -> Ssa:
        add = functools.partial(self.context.mlir.binary, "addf" if self.dtype.is_float else "addi")
        while (width := width_of(lanes) or 1) > 1:
            lanes = add(*vectors.resplit(self.context.mlir, [lanes], width // 2))
        return add(first, lanes)

    def block(self, counts: Mapping[str, Ssa]) -> list[Ssa]:
        """An operand in place is masked only where it ends: in its last turns of the depth, or in its last block."""
        op, mlir = self.op, self.context.mlir
        position = {dim: mlir.multiply(count, self.blocks[dim]) for dim, count in counts.items()}
        home = ScratchView(self.context, op.accumulator, position)
        shifts = [{self.rows: row, self.columns: column} for row, column in op.distribution.fragments()]
        sums = [
            constant(mlir, 0, self.dtype, self.width) if self.dots else home.load(shift, self.width) for shift in shifts
        ]
        split = self.trips[op.depth]
        if self.window is not None:
            whole = {dim: mlir.divide(self.window.remaining(dim), self.blocks[dim]) for dim in self.window.access.dims}
            (free,) = whole.keys() - {op.depth}
            split = mlir.select(
                mlir.compare("ult", counts[free], whole[free]), mlir.binary("minui", split, whole[op.depth]), 0
            )
        sums = mlir.loop(0, split, sums, functools.partial(self.turn, position, True))
        if self.window is not None:
            sums = mlir.loop(split, self.trips[op.depth], sums, functools.partial(self.turn, position, False))
        for total, shift in zip(sums, shifts, strict=True):
            home.store(self.total(home.load(shift, 1), total) if self.dots else total, shift)
        return []


def emit_fmas(context: Context, op: Multiply) -> None:
    """A strip of one operand stays in L1 while the other streams past it from L2. One in place is passed over once."""
    mlir, kernel = context.mlir, _MicroKernel(context, op)
    outer, inner = (kernel.columns, kernel.rows) if isinstance(op.vector, Access) else (kernel.rows, kernel.columns)

    def strip(first: Ssa, _: list[Ssa]) -> list[Ssa]:
        return mlir.loop(0, kernel.trips[inner], [], lambda second, _: kernel.block({outer: first, inner: second}))

    mlir.loop(0, kernel.trips[outer], [], strip)
