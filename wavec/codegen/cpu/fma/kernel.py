"""What every micro-kernel has: the size of its block, how many blocks there are, and one turn of FMAs."""

import functools
from collections.abc import Callable, Mapping, Sequence

from wavec.codegen import vectors
from wavec.codegen.context import Fragments, Position
from wavec.codegen.cpu.access import CpuAccess
from wavec.codegen.cpu.context import CpuContext
from wavec.codegen.cpu.elementwise import block_size, trip_counts
from wavec.codegen.cpu.fma.decoded import Decoded
from wavec.codegen.cpu.fma.ends import Ends
from wavec.codegen.math.casts import constant
from wavec.codegen.mlir import Number, Ssa
from wavec.codegen.scratch import ScratchView
from wavec.ir.core import Value
from wavec.ir.lowered import Multiply
from wavec.ir.ops import Access
from wavec.layout.distribution import Point

Loader = Callable[[Mapping[str, int], int], Ssa]  # gives a chunk from its shift and its length


class MicroKernel:
    def __init__(self, context: CpuContext, op: Multiply) -> None:
        self.context, self.mlir, self.op, self.dtype = context, context.mlir, op, op.accumulator.dtype
        self.rows, self.columns, self.depth = op.free_dim(op.other), op.free_dim(op.vector), op.depth
        self.width, self.ends = op.vector_distribution.width, Ends(context, op)
        self.counts = {bound.dim: context.scalars[bound.count] for bound in op.bounds}
        self.blocks: dict[str, int] = {}
        self.trips: dict[str, Ssa] = {}
        for each in (op.vector_distribution, op.other_distribution):
            self.blocks |= {dim: block_size(each, dim) for dim in each.dims}
            self.trips |= trip_counts(context, each, self.counts)

    def each(self, start: Number, stop: Ssa, body: Callable[[Ssa], None]) -> None:
        def turn(count: Ssa, _: list[Ssa]) -> list[Ssa]:
            body(count)
            return []

        self.mlir.loop(start, stop, [], turn)

    def start_of(self, dim: str, count: Ssa) -> Position:
        return {dim: self.mlir.multiply(count, self.blocks[dim])}

    def whole_depth(self, source: CpuAccess, last: Number) -> Ssa:
        """How much of the depth lies within both operands, up to the `last` row of the one that is in memory."""
        mlir, count = self.mlir, self.counts[self.depth]
        if isinstance(source, Decoded):  # which need not be zero past its edges, so that loops may go further
            inside = mlir.compare("ult", last, source.remaining(self.op.free_dim(source.access)))
            count = mlir.select(inside, mlir.binary("minui", count, source.remaining(self.depth)), 0)
        return count

    def zeros(self, points: Sequence[Point]) -> Fragments:
        return dict.fromkeys(points, constant(self.mlir, 0, self.dtype, self.width))

    def add(self, first: Ssa, second: Ssa) -> Ssa:
        return self.mlir.binary("addf" if self.dtype.is_float else "addi", first, second)

    def from_scratch(self, operand: Value | Access, position: Position) -> Loader:
        assert isinstance(operand, Value)
        return ScratchView(self.context, operand, position).load

    def accumulate(
        self, sums: Fragments, start: Number, stop: Ssa, open_turn: Callable[[Ssa], tuple[Loader, Loader]], step: int
    ) -> Fragments:
        """Turns of `step` along the depth. `open_turn` takes the number of one, and gives its two loaders."""

        def turn(count: Ssa, carried: list[Ssa]) -> list[Ssa]:
            loaders = open_turn(count)
            return list(self.multiply(dict(zip(sums, carried, strict=True)), *loaders, range(step)).values())

        return dict(zip(sums, self.mlir.loop(start, stop, list(sums.values()), turn), strict=True))

    def fused(self, left: Ssa, right: Ssa, total: Ssa) -> Ssa:
        if self.dtype.is_float:
            return self.mlir.op("llvm.intr.fma", left, right, total)
        return self.mlir.add(self.mlir.multiply(left, right), total)

    def multiply(self, sums: Fragments, down: Loader, across: Loader, depths: Sequence[int]) -> Fragments:
        op = self.op
        # The shorter side of the block is held in registers while the longer passes through one.
        by_column = len(op.distribution.offsets(self.columns)) > len(op.distribution.offsets(self.rows))

        @functools.cache
        def factor(row: int, depth: int) -> Ssa:
            chunk = down({self.rows: row, self.depth: depth}, op.other_distribution.width)
            return vectors.splat(self.mlir, chunk, self.width)

        @functools.cache
        def vector(column: int, depth: int) -> Ssa:
            return across({self.depth: depth, self.columns: column}, self.width)

        for depth in depths:
            for row, column in sorted(sums, key=lambda point: point[::-1] if by_column else point):
                sums[row, column] = self.fused(factor(row, depth), vector(column, depth), sums[row, column])
        return sums
