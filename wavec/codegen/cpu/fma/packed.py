"""The usual micro-kernel. A strip of one operand stays in L1 while the other passes by from its panels in L2."""

import functools
from collections.abc import Sequence

from wavec.codegen.context import Position
from wavec.codegen.cpu.access import CpuAccess
from wavec.codegen.cpu.context import CpuContext
from wavec.codegen.cpu.fma.decoded import open_operand
from wavec.codegen.cpu.fma.kernel import Loader, MicroKernel
from wavec.codegen.cpu.fma.strips import prepare_strip
from wavec.codegen.cpu.lookahead import Lookahead, next_step, next_strip, prefetch
from wavec.codegen.math.casts import storage_type
from wavec.codegen.mlir import Ssa, vector_of
from wavec.ir.lowered import Multiply
from wavec.ir.ops import Access
from wavec.layout.distribution import Point

_SHALLOW = 16  # up to this depth, a block has too few turns to hide prefetches in


class PackedKernel(MicroKernel):
    def __init__(self, context: CpuContext, op: Multiply) -> None:
        super().__init__(context, op)
        self.stripped = open_operand(context, op, op.other) if isinstance(op.other, Access) else None
        self.upcoming = [CpuAccess(context, access) for access in op.packed]

    def emit(self) -> None:
        self.each(0, self.trips[self.rows], self.strip)

    def strip(self, number: Ssa) -> None:
        mlir, rows, starts = self.mlir, self.blocks[self.rows], []
        if self.stripped and self.op.strip:
            first, length = mlir.multiply(number, rows), mlir.multiply(self.trips[self.depth], self.blocks[self.depth])
            blocks = self.trips[self.columns]
            starts = prepare_strip(self.context, self.stripped, self.op.strip, first, rows, length, blocks)
        self.each(0, self.trips[self.columns], functools.partial(self.block, starts, number))

    def block(self, starts: Sequence[Ssa], strip: Ssa, number: Ssa) -> None:
        """Where an edge leaves no more than half of a block's vectors, the others are skipped."""
        mlir, points = self.mlir, self.op.distribution.fragments()
        position = {**self.start_of(self.rows, strip), **self.start_of(self.columns, number)}
        compute = functools.partial(self.compute, starts, position, self.lookaheads(strip, number))
        half, wide = len(self.op.distribution.offsets(self.columns)) // 2 * self.width, None
        if half and self.columns in self.counts:
            wide = mlir.compare("ugt", self.counts[self.columns], mlir.add(position[self.columns], half))
        mlir.branch(wide, lambda: compute(points), lambda: compute([point for point in points if point[1] < half]))

    def lookaheads(self, strip: Ssa, block: Ssa) -> list[Lookahead]:
        context, mlir, found = self.context, self.mlir, []
        if context.sizes[self.depth] <= _SHALLOW:
            return []
        turns, blocks = (context.sizes[dim] // self.blocks[dim] for dim in (self.depth, self.columns))
        if self.stripped:
            found += next_strip(context, self.stripped, self.blocks[self.rows], strip, block, blocks, turns)
        done = mlir.add(mlir.multiply(strip, self.trips[self.columns]), block)
        total = mlir.multiply(self.trips[self.rows], self.trips[self.columns])
        return found + [next_step(context, source, self.depth, done, total, turns) for source in self.upcoming]

    def from_strip(self, starts: Sequence[Ssa], position: Position) -> Loader:
        mlir, size = self.mlir, self.dtype.bytes
        rows = [mlir.offset(start, mlir.multiply(position[self.depth], size)) for start in starts]
        return lambda shift, length: mlir.load(
            mlir.offset(rows[shift[self.rows]], shift[self.depth] * size),
            vector_of(length, storage_type(self.dtype)),
            1,
        )

    def compute(
        self, starts: Sequence[Ssa], position: Position, lookaheads: Sequence[Lookahead], points: Sequence[Point]
    ) -> None:
        def open_turn(count: Ssa) -> tuple[Loader, Loader]:
            here = {**position, **self.start_of(self.depth, count)}
            for start, step in lookaheads:
                prefetch(self.context, self.mlir.offset(start, self.mlir.multiply(count, step)), step)
            down = self.from_strip(starts, here) if starts else self.from_scratch(self.op.other, here)
            return down, self.from_scratch(self.op.vector, here)

        # The block starts from zero, so that its place in the accumulator has time to arrive from a far cache.
        self.ends.prefetch(position, sums := self.zeros(points), home=True)
        sums = self.accumulate(sums, 0, self.trips[self.depth], open_turn, self.blocks[self.depth])
        self.ends.leave(position, self.ends.merge(position, sums, self.add))
