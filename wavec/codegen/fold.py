"""What every back end does for a reduction: it combines a thread's registers, and then the elements of a vector."""

from collections.abc import Mapping, Sequence

from wavec.codegen import vectors
from wavec.codegen.block import Block
from wavec.codegen.context import Context
from wavec.codegen.math.arithmetic import compute
from wavec.codegen.mlir import Ssa, width_of
from wavec.ir.core import Value
from wavec.ir.lowered import Fold
from wavec.ir.ops import Compute
from wavec.layout.distribution import Point

State = Sequence[Ssa]  # one vector for each tile that is being folded


class Folder:
    def __init__(self, context: Context, op: Fold) -> None:
        assert op.distribution is not None
        self.context, self.op, self.distribution = context, op, op.distribution
        self.kept = op.distribution.project(dim for dim in op.dims if dim != op.dim)

    def apply(self, op: Compute, values: Sequence[Ssa]) -> Ssa:
        context = self.context
        return compute(context.mlir, op, values, context.constants.get(op.operands[-1]), context.native_division)

    def combine(self, first: State, second: State) -> State:
        context, combiner, width = self.context, self.op.combiner, width_of(first[0]) or 1
        known = dict(zip(combiner.arguments, (*first, *second), strict=True))

        def vector(value: Value) -> Ssa:
            return known[value] if value in known else vectors.splat(context.mlir, context.scalars[value], width)

        for op in combiner.ops:
            assert isinstance(op, Compute)
            known[op.result] = self.apply(op, list(map(vector, op.operands)))
        return list(map(vector, combiner.yields))

    def identities(self, width: int) -> State:
        return [vectors.splat(self.context.mlir, self.context.scalars[value], width) for value in self.op.identities]

    def points_by_row(self) -> list[list[Point]]:
        """For each fragment of the kept dimensions, the fragments along the folded one, in order."""
        place, offsets = self.distribution.dims.index(self.op.dim), self.distribution.offsets(self.op.dim)
        return [[(*kept[:place], offset, *kept[place:]) for offset in offsets] for kept in self.kept.fragments()]

    def tree(self, states: Sequence[State]) -> State:
        half = len(states) // 2
        return self.combine(self.tree(states[:half]), self.tree(states[half:])) if half else states[0]

    def states(self, block: Block) -> dict[Point, State]:
        tiles = self.op.body.yields
        return {point: [block.at(value, point) for value in tiles] for point in self.distribution.fragments()}

    def gathered(self, states: Mapping[Point, State]) -> list[list[State]]:
        """Those that are folded into each fragment of the result."""
        return [[states[point] for point in row] for row in self.points_by_row()]

    def across_registers(self, states: Mapping[Point, State]) -> list[State]:
        """One state for each fragment of the result, whose vectors may still run along the folded dimension."""
        return list(map(self.tree, self.gathered(states)))

    def across_threads(self, state: State) -> State:
        """Combines a thread's state with those of the others that hold parts of the folded dimension."""
        return state

    def finish(self, states: Mapping[Point, State]) -> list[State]:
        """One state for each fragment of the result."""
        results = []
        for state in self.across_registers(states):
            if self.distribution.width > self.kept.width:
                (state,) = vectors.fold_each(self.context.mlir, [state], self.combine)
            results.append(self.across_threads(state))
        return results
