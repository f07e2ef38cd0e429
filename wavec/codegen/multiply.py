"""Emits an mma from operands in scratch: MFMAs on a GPU, and a register-blocked FMA micro-kernel on a CPU."""

import functools
from collections.abc import Callable

from wavec.codegen import vectors
from wavec.codegen.context import Context, Fragments, Position
from wavec.codegen.mlir import Ssa, vector_of
from wavec.codegen.scratch import ScratchView
from wavec.codegen.block import groups_of
from wavec.codegen.sweep import block_size, trip_counts
from wavec.ir.core import Value
from wavec.ir.lowered import Multiply
from wavec.layout.distribution import Distribution
from wavec.targets.model import MMA_SIDE, Gpu

Operand = Callable[[int, int], Ssa]  # one instruction's operand, by offset along the free dimension and by step


def _mfma_operand(context: Context, gpu: Gpu, op: Multiply, buffer: Value, distribution: Distribution) -> Operand:
    mlir, free, depth = context.mlir, op.free_dim(buffer), op.depth
    view = ScratchView(context, buffer, context.position(distribution))
    per_step, depths = op.step * MMA_SIDE // gpu.lanes, distribution.offsets(depth)
    length = groups_of(context, distribution, buffer.layout.contiguous, buffer.dtype)[0].length
    starts = [start + within for start in depths for within in range(0, distribution.width, length)]

    def read(row: int, start: int) -> Ssa:
        shift = {free: row, depth: start}
        if buffer.layout.contiguous == depth:
            return view.load(shift, length)
        raw = {1: "vector<2xi32>", 2: "vector<4xi16>"}[buffer.dtype.bytes]
        return mlir.intrinsic(gpu.transposing_reads[buffer.dtype.bytes], view.pointer(shift), to=raw)

    @functools.cache
    def chunk(row: int, number: int) -> list[Ssa]:
        """The reads that feed the same instructions, cut into one operand for each."""
        reads = max(1, per_step // length)
        pieces = [
            mlir.reinterpret(read(row, start), vector_of(length, f"i{buffer.dtype.bits}"))
            for start in starts[number * reads :][:reads]
        ]
        return vectors.resplit(mlir, pieces, per_step)

    steps = max(1, length // per_step)
    return lambda row, step: chunk(row, step // steps)[step % steps]


def _emit_mfmas(context: Context, gpu: Gpu, op: Multiply) -> None:
    mlir = context.mlir
    instruction = next(each for each in gpu.instructions if each.dtype is op.vector.dtype and each.depth == op.step)
    first = _mfma_operand(context, gpu, op, op.vector, op.vector_distribution)
    second = _mfma_operand(context, gpu, op, op.other, op.other_distribution)
    modifiers = [mlir.constant(number, "i32") for number in instruction.modifiers]
    sums = dict(context.tiles[op.accumulator])
    for step in range(context.sizes[op.depth] // op.step):
        for (row, column), total in sums.items():
            operands = (
                mlir.reinterpret(value, instruction.operand_type) for value in (first(column, step), second(row, step))
            )
            sums[row, column] = mlir.intrinsic(instruction.intrinsic, *operands, total, *modifiers, to=total.type)
    context.tiles[op.result] = sums


def _emit_micro_kernel(context: Context, op: Multiply, position: Position, depth_trips: Ssa) -> None:
    """One block of accumulators stays in registers while the whole depth passes through."""
    mlir, width = context.mlir, op.distribution.width
    rows, columns = op.distribution.dims
    home = ScratchView(context, op.accumulator, position)
    shifts = [{rows: row, columns: column} for row, column in op.distribution.fragments()]

    def fused(left: Ssa, right: Ssa, total: Ssa) -> Ssa:
        if op.accumulator.dtype.is_float:
            return mlir.op("llvm.intr.fma", left, right, total)
        return mlir.add(mlir.multiply(left, right), total)

    def turn(count: Ssa, carried: list[Ssa]) -> list[Ssa]:
        here = {**position, op.depth: mlir.multiply(count, block_size(op.vector_distribution, op.depth))}
        panel, strip = ScratchView(context, op.vector, here), ScratchView(context, op.other, here)
        sums: Fragments = dict(zip(op.distribution.fragments(), carried, strict=True))
        for depth in op.vector_distribution.offsets(op.depth):
            across = {
                column: panel.load({op.depth: depth, columns: column}, width)
                for column in op.distribution.offsets(columns)
            }
            for row in op.distribution.offsets(rows):
                factor = vectors.splat(mlir, strip.load({rows: row, op.depth: depth}, 1), width)
                for column, vector in across.items():
                    sums[row, column] = fused(factor, vector, sums[row, column])
        return list(sums.values())

    for total, shift in zip(
        mlir.loop(0, depth_trips, [home.load(shift, width) for shift in shifts], turn), shifts, strict=True
    ):
        home.store(total, shift)


def _emit_fmas(context: Context, op: Multiply) -> None:
    """A strip of rows stays in L1 while the panels stream past it from L2."""
    mlir, (rows, columns) = context.mlir, op.distribution.dims
    counts = {bound.dim: context.scalars[bound.count] for bound in op.bounds}
    trips = trip_counts(context, op.vector_distribution, counts) | trip_counts(context, op.distribution, counts)

    def block(row: Ssa, column: Ssa) -> list[Ssa]:
        position = {
            dim: mlir.multiply(count, block_size(op.distribution, dim))
            for dim, count in ((rows, row), (columns, column))
        }
        _emit_micro_kernel(context, op, position, trips[op.depth])
        return []

    mlir.loop(0, trips[rows], [], lambda row, _: mlir.loop(0, trips[columns], [], lambda column, _: block(row, column)))


def emit_multiply(context: Context, op: Multiply) -> None:
    if isinstance(context.target, Gpu):
        _emit_mfmas(context, context.target, op)
    else:
        _emit_fmas(context, op)
