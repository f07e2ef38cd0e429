"""Emits an mma on a GPU: LDS reads and MFMAs."""

import functools
from collections.abc import Callable

from wavec.codegen import vectors
from wavec.codegen.block import groups_of
from wavec.codegen.context import Context
from wavec.codegen.mlir import Ssa, vector_of
from wavec.codegen.scratch import ScratchView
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


def emit_mfmas(context: Context, gpu: Gpu, op: Multiply) -> None:
    mlir = context.mlir
    assert isinstance(op.vector, Value) and isinstance(op.other, Value)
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
