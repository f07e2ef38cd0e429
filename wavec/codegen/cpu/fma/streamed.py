"""A micro-kernel for a few rows. It passes once over the other operand, loading its vectors straight from memory."""

import functools
from typing import NamedTuple

from wavec.codegen.context import Position
from wavec.codegen.cpu.access import CpuAccess
from wavec.codegen.cpu.context import CpuContext
from wavec.codegen.cpu.fma.decoded import Decoded, open_operand
from wavec.codegen.cpu.fma.kernel import Loader, MicroKernel
from wavec.codegen.cpu.lookahead import prefetch
from wavec.codegen.mlir import Number, Ssa
from wavec.ir.lowered import Multiply
from wavec.ir.ops import Access

_PREFETCH_BYTES = 256


class _Stage(NamedTuple):
    """A loop of turns along the depth."""

    source: CpuAccess
    whole: bool
    start: Number
    stop: Ssa
    step: int  # the depth of a turn


class StreamedKernel(MicroKernel):
    def __init__(self, context: CpuContext, op: Multiply) -> None:
        super().__init__(context, op)
        assert isinstance(op.vector, Access)
        self.source = open_operand(context, op, op.vector)

    def emit(self) -> None:
        """After the whole blocks the rest goes in halves, quarters and so on, and only the last vector is masked."""
        mlir, count, done = self.mlir, self.counts[self.columns], 0
        vectors = self.blocks[self.columns] // self.width
        for span in (self.width * (vectors >> shift) for shift in range(vectors.bit_length())):
            edge, left = span == self.width, mlir.binary("subi", count, done)
            turns = mlir.divide(mlir.add(left, span - 1) if edge else left, span)
            self.each(0, turns, functools.partial(self.down, done, span))
            done = mlir.add(done, mlir.multiply(turns, span))

    def stages(self, column: Ssa, span: int) -> list[_Stage]:
        """Turns that are whole need no mask, or at the edge the same one throughout."""
        mlir, source, step, edge = self.mlir, self.source, self.blocks[self.depth], span == self.width
        split = mlir.divide(self.whole_depth(source, mlir.add(column, span - 1)), step)
        inside = mlir.compare("ule", mlir.add(column, self.width), self.counts[self.columns]) if edge else None
        stages = [_Stage(source, True, 0, unmasked := mlir.select(inside, split, 0), step)]
        stages += [_Stage(source.within(self.depth), False, unmasked, split, step)] * edge
        if isinstance(source, Decoded):
            return [*stages, _Stage(source, False, split, self.trips[self.depth], step)]
        # The rest goes row by row, since it is all that a shallow product has.
        return [
            *stages,
            _Stage(source.within(self.depth), not edge, mlir.multiply(split, step), self.counts[self.depth], 1),
        ]

    def down(self, first: Number, span: int, number: Ssa) -> None:
        """The blocks of `span` columns."""
        column = self.mlir.add(first, self.mlir.multiply(number, span))
        points = [point for point in self.op.distribution.fragments() if point[1] < span]
        stages = self.stages(column, span)

        def block(row: Ssa) -> None:
            position = {**self.start_of(self.rows, row), self.columns: column}
            sums = self.ends.merge(position, self.zeros(points), lambda held, _: held)
            self.ends.prefetch(position, sums, home=False)
            for stage in stages:
                open_turn = functools.partial(self.open_turn, stage, position, stage.whole and span > self.width)
                sums = self.accumulate(sums, stage.start, stage.stop, open_turn, stage.step)
            self.ends.leave(position, sums)

        self.each(0, self.trips[self.rows], block)

    def open_turn(self, stage: _Stage, position: Position, wide: bool, count: Number) -> tuple[Loader, Loader]:
        here, source = {**position, self.depth: self.mlir.multiply(count, stage.step)}, stage.source
        # With several rows of accumulators, too few loads are in flight to keep memory busy by themselves.
        for depth in range(stage.step) if wide and self.blocks[self.rows] > 1 else ():
            ahead = self.mlir.offset(source.address(here, {self.depth: depth, self.columns: 0}), _PREFETCH_BYTES)
            prefetch(self.context, ahead, source.dtype.bytes_of(self.blocks[self.columns]))
        across = functools.partial(source.load_as, self.dtype, here, whole=stage.whole)
        return self.from_scratch(self.op.other, here), across
