"""Emits a reduction on a CPU.

A fold is usually bound by memory, and a core draws far more through several streams that lie far apart than through
one. So the rows that go side by side lie far apart in the tile, and a single row is entered in several places.
"""

from collections.abc import Sequence
from dataclasses import replace

from wavec.codegen import vectors
from wavec.codegen.block import Block
from wavec.codegen.context import Position
from wavec.codegen.cpu.access import open_accesses
from wavec.codegen.cpu.context import CpuContext
from wavec.codegen.cpu.elementwise import Loops, block_size, edge_masks, within_tile
from wavec.codegen.cpu.lookahead import prefetch
from wavec.codegen.fold import Folder, State
from wavec.codegen.math.casts import to_storage
from wavec.codegen.mlir import Number, Ssa, element_of
from wavec.codegen.scratch import ScratchView
from wavec.dtypes import f32, f64
from wavec.ir.core import Value
from wavec.ir.lowered import Fold
from wavec.ir.ops import Compute
from wavec.layout.distribution import Digit, Distribution

_PREFETCH_BYTES = 256  # on Zen 3, asking further ahead loses up to a tenth
_STREAMS = 4  # within one row
_STREAM_BYTES = 4096  # that each should have at least


def _find_edge(op: Fold) -> dict[Value, Value]:
    """Tracing masks an edge as `select(mask, tile, identity)`. Gives the masks, if all tiles end at one count."""
    defined, masks, found = {each.result: each for each in op.body.ops}, edge_masks(op, op.dim), {}
    for value, identity in zip(op.body.yields, op.identities, strict=True):
        match defined.get(value):
            case Compute("select", (mask, _, filler)) if mask in masks and filler is identity:
                found[mask] = masks[mask]
            case _:
                return {}
    return found if len(set(found.values())) == 1 else {}


class CpuFolder(Folder):
    """`self.op` has one row in a block, and `self.loops` steps by all the rows that go side by side."""

    context: CpuContext

    def __init__(self, context: CpuContext, op: Fold) -> None:
        assert op.distribution is not None
        whole = op.distribution
        # Nothing past an edge need be folded, and no block before it need be masked.
        masks = _find_edge(op)
        stops = {op.dim: within_tile(context, op.dim, next(iter(masks.values())))} if masks else {}
        self.loops = Loops(context, op, open_accesses(context, op), masks, stops)
        self.along_rows = whole.dims[-1] == op.dim
        self.rows = whole.dims[-2] if self.along_rows and len(whole.dims) > 1 else None
        if self.rows is not None:
            one_row = {**dict(whole.digits), self.rows: (Digit("loop", context.sizes[self.rows]),)}
            op = replace(op, distribution=Distribution.of(one_row))
        super().__init__(context, op)

    def apply(self, op: Compute, values: Sequence[Ssa]) -> Ssa:
        """A fold does not say which of its NaNs it gives. So a mask of ones may serve as one, which saves a blend."""
        if op.operator not in ("min", "max") or op.result.dtype not in (f32, f64):
            return super().apply(op, values)
        mlir, (first, second), bits = self.context.mlir, values, f"i{op.result.dtype.bits}"
        better = mlir.select(mlir.compare("olt", *(values if op.operator == "min" else values[::-1])), first, second)
        missing = mlir.convert("extsi", mlir.compare("uno", first, first), bits)
        return mlir.convert(
            "bitcast", mlir.binary("ori", mlir.convert("bitcast", better, bits), missing), element_of(first)
        )

    def rows_of(self, position: Position) -> list[Position]:
        """Where the rows of a block lie. Those of the whole blocks are dealt out, so that each stream has a run."""
        mlir, dim = self.context.mlir, self.rows
        if dim is None or (count := block_size(self.loops.distribution, dim)) == 1:
            return [position]
        number, whole = mlir.divide(position[dim], count), self.loops.whole_trips[dim]
        dealt = mlir.compare("ult", number, whole)
        first, gap = mlir.select(dealt, number, position[dim]), mlir.select(dealt, whole, 1)
        return [{**position, dim: mlir.add(first, mlir.multiply(gap, stream))} for stream in range(count)]

    def prefetch(self, position: Position) -> None:
        """The hardware's own prefetch stops at each page. Where the streams are short, this asks for the next tile."""
        mlir, dim, size = self.context.mlir, self.op.dim, block_size(self.distribution, self.op.dim)
        for opened in self.loops.accesses.values():
            ahead = mlir.constant(_PREFETCH_BYTES, "i64")
            if self.rows in opened.strides:
                tile = mlir.resize(mlir.multiply(opened.strides[self.rows], self.context.sizes[self.rows]), "i64")
                ahead = mlir.select(mlir.compare("ule", tile, _STREAMS * _STREAM_BYTES), tile, ahead)
            for row in self.kept.fragments() if opened.access.contiguous == dim else ():
                start = opened.address(position, {**dict(zip(self.kept.dims, row, strict=True)), dim: 0})
                prefetch(self.context, mlir.offset(start, ahead), opened.dtype.bytes_of(size))

    def absorb(self, running: Sequence[State], position: Position, whole: bool) -> list[State]:
        """Combines the block at a position with a running state for each of its fragments."""
        self.prefetch(position)
        loop = replace(self.op, body=self.loops.unmasked.body) if whole else self.op
        arriving = self.states(Block(self.context, loop, self.loops.accesses, position, whole))
        return [self.combine(*pair) for pair in zip(running, arriving.values(), strict=True)]

    def group(self, parts: Sequence[Ssa]) -> list[list[State]]:
        """A loop's flat values, as the states of each row."""
        fields, fragments = len(self.op.identities), len(self.distribution.fragments())
        states: list[State] = [parts[start : start + fields] for start in range(0, len(parts), fields)]
        return [states[start : start + fragments] for start in range(0, len(states), fragments)]

    def fold_in_streams(self, position: Position, inside: Ssa | None, parts: list[Ssa]) -> tuple[list[Ssa], Number]:
        """Takes the first whole blocks of a single long row from several places by turns. Also gives their number."""
        mlir, dim, loops = self.context.mlir, self.op.dim, self.loops
        sizes = (
            each.dtype.bytes_of(self.context.sizes[dim]) for each in loops.accesses.values() if dim in each.strides
        )
        if not self.along_rows or max(sizes, default=0) < _STREAMS * _STREAM_BYTES:
            return parts, 0
        length = mlir.divide(mlir.select(inside, loops.whole_trips[dim], 0), _STREAMS)

        def turn(count: Ssa, carried: list[Ssa]) -> list[Ssa]:
            (running,) = self.group(carried)
            for stream in range(_STREAMS):
                place = loops.advance(position, dim, mlir.add(count, mlir.multiply(length, stream)))
                running = self.absorb(running, place, whole=True)
            return [part for state in running for part in state]

        return mlir.loop(0, length, parts, turn), mlir.multiply(length, _STREAMS)

    def fold_rows(self, position: Position, inside: Ssa | None) -> list[Ssa]:
        """Each fragment keeps a running state while the loop over the folded dimension runs, innermost."""
        context, op, mlir, rows = self.context, self.op, self.context.mlir, self.rows_of(position)
        points = self.distribution.fragments()

        def step(block: Block, carried: list[Ssa]) -> list[Ssa]:
            places = ({**row, op.dim: block.position[op.dim]} for row in rows)
            absorbed = (self.absorb(*pair, block.whole) for pair in zip(self.group(carried), places, strict=True))
            return [part for running in absorbed for state in running for part in state]

        parts = [*self.identities(self.distribution.width)] * len(points) * len(rows)
        parts, done = self.fold_in_streams(position, inside, parts) if len(rows) == 1 else (parts, 0)
        ends = self.group(self.loops.innermost(op.dim, position, inside, parts, step, done))
        states = [state for end in ends for state in self.across_registers(dict(zip(points, end, strict=True)))]
        if self.distribution.width > self.kept.width:
            states = vectors.fold_each(mlir, states, self.combine)
        places = [(row, dict(zip(self.kept.dims, at, strict=True))) for row in rows for at in self.kept.fragments()]
        for field, buffer in enumerate(op.into):
            for (row, shift), state in zip(places, states, strict=True):
                ScratchView(context, buffer, row).store(to_storage(mlir, state[field], buffer.dtype), shift)
        return [] if op.into else [vectors.element(mlir, part) for part in states[0]]

    def emit(self) -> None:
        self.context.bind(self.op.results, self.loops.around(self.kept.dims, self.fold_rows))
