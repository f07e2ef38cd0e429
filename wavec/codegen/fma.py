"""Emits an mma on a CPU: loops around a micro-kernel that keeps one block of accumulators in registers."""

import functools
from collections.abc import Callable, Mapping, Sequence

from wavec.codegen import vectors
from wavec.codegen.casts import cast, constant, from_storage
from wavec.codegen.context import Context, Position
from wavec.codegen.lookahead import Lookahead, next_step, next_strip, prefetch
from wavec.codegen.mlir import Ssa, width_of
from wavec.codegen.scratch import ScratchView
from wavec.codegen.strips import pack_strip
from wavec.codegen.sweep import block_size, trip_counts
from wavec.codegen.window import PointerWindow
from wavec.ir.core import Value
from wavec.ir.lowered import Multiply
from wavec.ir.ops import Access
from wavec.layout.distribution import Point

Loader = Callable[[Mapping[str, int], int], Ssa]
_PREFETCH_BYTES = 256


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
        self.column_count = counts.get(self.columns)
        self.trips = trip_counts(context, op.vector_distribution, counts) | trip_counts(
            context, op.other_distribution, counts
        )
        window = next(
            (PointerWindow(context, each) for each in (op.vector, op.other) if isinstance(each, Access)), None
        )
        # An operand in memory is either packed by strips or streamed straight into the FMAs.
        self.stripped = window if op.strip else None
        self.streamed = None if op.strip else window
        self.upcoming = [PointerWindow(context, access) for access in op.packed]

    def loader(self, operand: Value | Access, position: Position, whole: bool) -> Loader:
        if isinstance(operand, Value):
            return ScratchView(self.context, operand, position).load
        if self.op.strip:
            return ScratchView(self.context, self.op.strip, {**position, self.rows: 0}).load
        window, mlir, stored = self.streamed, self.context.mlir, operand.memory.dtype
        assert window is not None
        return lambda shift, length: cast(
            mlir, from_storage(mlir, window.load(position, shift, length, whole), stored), stored, self.dtype
        )

    def fused(self, left: Ssa, right: Ssa, total: Ssa) -> Ssa:
        mlir = self.context.mlir
        return (
            mlir.op("llvm.intr.fma", left, right, total)
            if self.dtype.is_float
            else mlir.add(mlir.multiply(left, right), total)
        )

    def prefetch_along_rows(self, window: PointerWindow, position: Position) -> None:
        """With several rows of accumulators, too few loads are in flight to keep memory busy by themselves."""
        row_bytes = self.blocks[self.columns] * window.access.memory.dtype.bytes
        for depth in range(self.blocks[self.op.depth]):
            row = window.address(position, {self.op.depth: depth, self.columns: 0})
            prefetch(self.context, self.context.mlir.offset(row, _PREFETCH_BYTES), row_bytes)

    def lookaheads(self, counts: Mapping[str, Ssa]) -> list[Lookahead]:
        context, found = self.context, []
        turns = context.sizes[self.op.depth] // self.blocks[self.op.depth]
        if self.stripped:
            blocks = context.sizes[self.columns] // self.blocks[self.columns]
            strip, block = counts[self.rows], counts[self.columns]
            found += next_strip(context, self.stripped, self.blocks[self.rows], strip, block, blocks, turns)
        if self.upcoming and not self.streamed:
            mlir = context.mlir
            done = mlir.add(mlir.multiply(counts[self.rows], self.trips[self.columns]), counts[self.columns])
            total = mlir.multiply(self.trips[self.rows], self.trips[self.columns])
            found += (next_step(context, window, self.op.depth, done, total, turns) for window in self.upcoming)
        return found

    def turn(
        self,
        position: Position,
        points: Sequence[Point],
        lookaheads: Sequence[Lookahead],
        whole: bool,
        count: Ssa,
        carried: list[Ssa],
    ) -> list[Ssa]:
        op, mlir = self.op, self.context.mlir
        here = {**position, op.depth: mlir.multiply(count, self.blocks[op.depth])}
        across, down = (self.loader(operand, here, whole) for operand in (op.vector, op.other))
        sums = dict(zip(points, carried, strict=True))
        for start, step in lookaheads:
            prefetch(self.context, mlir.offset(start, mlir.multiply(count, step)), step)
        if self.streamed and whole and not self.dots and self.blocks[self.rows] > 1:
            self.prefetch_along_rows(self.streamed, here)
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

    def add(self, first: Ssa, second: Ssa) -> Ssa:
        return self.context.mlir.binary("addf" if self.dtype.is_float else "addi", first, second)

    def across_lanes(self, lanes: Ssa) -> Ssa:
        while (width := width_of(lanes) or 1) > 1:
            lanes = self.add(*vectors.resplit(self.context.mlir, [lanes], width // 2))
        return lanes

    def block(self, counts: Mapping[str, Ssa]) -> list[Ssa]:
        """Where an edge leaves no more than half of a block's vectors, the others are skipped."""
        mlir, points = self.context.mlir, self.op.distribution.fragments()
        half = len(self.op.distribution.offsets(self.columns)) // 2 * self.width
        if self.streamed or self.column_count is None or not half:
            self.accumulate(counts, points)
            return []
        middle = mlir.add(mlir.multiply(counts[self.columns], self.blocks[self.columns]), half)
        return mlir.branch(
            mlir.compare("ugt", self.column_count, middle),
            lambda: self.accumulate(counts, points),
            lambda: self.accumulate(counts, [point for point in points if point[1] < half]),
        )

    def accumulate(self, counts: Mapping[str, Ssa], points: Sequence[Point]) -> None:
        """A streamed operand is masked only where it ends: in its last turns of the depth, or in its last block."""
        op, mlir, window = self.op, self.context.mlir, self.streamed
        position = {dim: mlir.multiply(count, self.blocks[dim]) for dim, count in counts.items()}
        home = ScratchView(self.context, op.accumulator, position)
        shifts = [{self.rows: row, self.columns: column} for row, column in points]
        # A deep block starts from zero, so that its place in the accumulator has time to arrive from a far cache.
        from_zero = self.dots or window is None
        sums = [
            constant(mlir, 0, self.dtype, self.width) if from_zero else home.load(shift, self.width) for shift in shifts
        ]
        if window is None:
            for row in op.distribution.offsets(self.rows):
                first = home.pointer({self.rows: row, self.columns: 0})
                prefetch(self.context, first, self.blocks[self.columns] * self.dtype.bytes)
        turn, split = functools.partial(self.turn, position, points, self.lookaheads(counts)), self.trips[op.depth]
        if window is not None:
            whole = {dim: mlir.divide(window.remaining(dim), self.blocks[dim]) for dim in window.access.dims}
            (free,) = whole.keys() - {op.depth}
            split = mlir.select(
                mlir.compare("ult", counts[free], whole[free]), mlir.binary("minui", split, whole[op.depth]), 0
            )
        sums = mlir.loop(0, split, sums, functools.partial(turn, True))
        if window is not None:
            sums = mlir.loop(split, self.trips[op.depth], sums, functools.partial(turn, False))
        for total, shift in zip(sums, shifts, strict=True):
            part = self.across_lanes(total) if self.dots else total
            home.store(self.add(home.load(shift, width_of(part) or 1), part) if from_zero else part, shift)

    def prepare_strip(self, number: Ssa) -> None:
        mlir, op, rows = self.context.mlir, self.op, self.blocks[self.rows]
        if self.stripped and op.strip:
            length = mlir.multiply(self.trips[op.depth], self.blocks[op.depth])
            pack_strip(self.context, self.stripped, op.strip, mlir.multiply(number, rows), rows, length)


def emit_fmas(context: Context, op: Multiply) -> None:
    """A strip of one operand stays in L1 while the other streams past it from L2. One in memory is passed over once."""
    mlir, kernel = context.mlir, _MicroKernel(context, op)
    outer, inner = (kernel.columns, kernel.rows) if isinstance(op.vector, Access) else (kernel.rows, kernel.columns)

    def sweep_strip(first: Ssa, _: list[Ssa]) -> list[Ssa]:
        kernel.prepare_strip(first)
        return mlir.loop(0, kernel.trips[inner], [], lambda second, _: kernel.block({outer: first, inner: second}))

    mlir.loop(0, kernel.trips[outer], [], sweep_strip)
