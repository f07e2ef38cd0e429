"""Emits a sweep: loops over its loop digits, around element-wise work on one thread's fragments."""

from collections.abc import Callable, Mapping, Sequence

from wavec.codegen import vectors
from wavec.codegen.arithmetic import compute
from wavec.codegen.casts import constant, from_storage, to_storage
from wavec.codegen.context import Context, Fragments, Position
from wavec.codegen.mlir import Number, Ssa
from wavec.codegen.scratch import ScratchView
from wavec.codegen.window import Window, open_window
from wavec.dtypes import DType
from wavec.ir.core import Op, Value
from wavec.ir.lowered import Fetch, Stash, Sweep
from wavec.ir.ops import Compute, Constant, Iota, Read, Write
from wavec.layout.distribution import Distribution, Point
from wavec.layout.pieces import Group, group_accesses

Shift = Mapping[str, int]


def groups_of(context: Context, distribution: Distribution, contiguous: str | None, dtype: DType) -> list[Group]:
    return group_accesses(distribution, contiguous, max(1, context.target.vector_bytes // dtype.bytes))


class _Block:
    """Evaluates fragments on demand, so that each is loaded, used and stored before the next takes up registers."""

    def __init__(
        self, context: Context, sweep: Sweep, windows: Mapping[Op, Window], position: Position, whole: bool
    ) -> None:
        assert sweep.distribution is not None
        self.context, self.sweep, self.windows, self.position, self.whole = context, sweep, windows, position, whole
        self.distribution = sweep.distribution
        self.definitions = {op.result: op for op in sweep.body.ops if op.results}
        self.known: dict[Value, Fragments] = {value: {} for value in self.definitions}
        self.loaders: dict[Value, tuple[dict[Point, Group], Callable[[Shift, int], Ssa]]] = {}

    def loader(self, op: Read | Fetch, own: Distribution) -> tuple[dict[Point, Group], Callable[[Shift, int], Ssa]]:
        if op.result not in self.loaders:
            load: Callable[[Shift, int], Ssa]
            if isinstance(op, Fetch):
                contiguous, load = op.buffer.layout.contiguous, ScratchView(self.context, op.buffer, self.position).load
            else:
                contiguous = op.access.contiguous
                load = lambda shift, length: self.windows[op].load(self.position, shift, length, self.whole)  # noqa: E731
            groups = groups_of(self.context, own, contiguous, op.result.dtype)
            self.loaders[op.result] = {point: group for group in groups for point in group.fragments}, load
        return self.loaders[op.result]

    def evaluate(self, op: Op, own: Distribution, point: Point) -> Fragments:
        context, mlir, shift = self.context, self.context.mlir, dict(zip(own.dims, point, strict=True))
        match op:
            case Constant():
                return {point: constant(mlir, op.value, op.result.dtype, own.width)}
            case Iota():
                (dim,) = own.dims
                first = vectors.splat(mlir, mlir.resize(mlir.add(self.position[dim], shift[dim]), "i32"), own.width)
                return {point: mlir.add(first, vectors.ramp(mlir, own.width, "i32"))}
            case Compute():
                values = [vectors.splat(mlir, self.fragment(value, shift), own.width) for value in op.operands]
                return {point: compute(mlir, op, values, context.constants.get(op.operands[-1]), not context.on_gpu)}
        assert isinstance(op, Read | Fetch)
        groups, load = self.loader(op, own)
        group = groups[point]
        pieces = [load(dict(zip(own.dims, piece, strict=True)), group.length) for piece in group.pieces]
        fragments = vectors.transpose(mlir, pieces) if group.transposed else vectors.resplit(mlir, pieces, own.width)
        return {
            place: from_storage(mlir, part, op.result.dtype)
            for place, part in zip(group.fragments, fragments, strict=True)
        }

    def fragment(self, value: Value, shift: Shift) -> Ssa:
        if not value.is_tile:
            return self.context.scalars[value]
        own = self.distribution.project(value.dims)
        point = tuple(shift[dim] for dim in own.dims)
        if value not in self.definitions:
            return self.context.tiles[value][point]
        if point not in self.known[value]:
            self.known[value].update(self.evaluate(self.definitions[value], own, point))
        return self.known[value][point]

    def at(self, value: Value, point: Point) -> Ssa:
        return self.fragment(value, dict(zip(self.distribution.dims, point, strict=True)))

    def scatter(self, value: Value, contiguous: str | None, store: Callable[[Ssa, Shift], None]) -> None:
        mlir = self.context.mlir
        for group in groups_of(self.context, self.distribution, contiguous, value.dtype):
            fragments = [to_storage(mlir, self.at(value, point), value.dtype) for point in group.fragments]
            pieces = (
                vectors.transpose(mlir, fragments)
                if group.transposed
                else vectors.resplit(mlir, fragments, group.length)
            )
            for piece, point in zip(pieces, group.pieces, strict=True):
                store(piece, dict(zip(self.distribution.dims, point, strict=True)))

    def emit(self) -> list[Ssa]:
        for op in self.sweep.body.ops:
            if isinstance(op, Stash):
                self.scatter(
                    op.value, op.buffer.layout.contiguous, ScratchView(self.context, op.buffer, self.position).store
                )
            elif isinstance(op, Write):
                window = self.windows[op]
                self.scatter(
                    op.value,
                    op.access.contiguous,
                    lambda piece, shift, to=window: to.store(piece, self.position, shift, self.whole),
                )  # type: ignore[misc]
        return [self.at(value, point) for value in self.sweep.body.yields for point in self.distribution.fragments()]


def block_size(distribution: Distribution, dim: str) -> int:
    """On a CPU, the elements along `dim` that one turn of its loop covers."""
    return distribution.count(dim, "vector", "register")


def trip_counts(context: Context, distribution: Distribution, counts: Mapping[str, Ssa]) -> dict[str, Ssa]:
    """The turns of each dimension's loop, stopping early where only `counts` elements matter."""
    mlir, trips = context.mlir, {}
    for dim in distribution.dims:
        size = block_size(distribution, dim)
        trips[dim] = (
            mlir.divide(mlir.add(counts[dim], size - 1), size)
            if dim in counts
            else mlir.constant(distribution.count(dim, "loop"), "i64")
        )
    return trips


def _emit_loops(context: Context, sweep: Sweep, windows: Mapping[Op, Window], distribution: Distribution) -> None:
    """The innermost loop first takes the blocks that every access has whole, and then the rest, masked."""
    mlir = context.mlir
    counts = {bound.dim: context.scalars[bound.count] for bound in sweep.bounds}
    for op, window in windows.items():
        if isinstance(op, Write):
            counts = {dim: window.remaining(dim) for dim in sweep.dims}
    trips, whole_trips = trip_counts(context, distribution, counts), {}
    for dim in distribution.dims:
        whole_trips[dim] = trips[dim]
        for window in (window for window in windows.values() if dim in window.strides):
            whole_trips[dim] = mlir.binary(
                "minui", whole_trips[dim], mlir.divide(window.remaining(dim), block_size(distribution, dim))
            )

    def descend(dims: Sequence[str], position: dict[str, Number], inside: Ssa | None) -> None:
        dim, size = dims[0], block_size(distribution, dims[0])

        def turn(count: Ssa, whole: bool) -> list[Ssa]:
            here = {**position, dim: mlir.multiply(count, size)}
            if len(dims) == 1:
                return _Block(context, sweep, windows, here, whole).emit()
            descend(dims[1:], here, mlir.all_of(inside, mlir.compare("ult", count, whole_trips[dim])))
            return []

        split = mlir.select(inside, whole_trips[dim], 0) if len(dims) == 1 else trips[dim]
        mlir.loop(0, split, [], lambda count, _: turn(count, whole=True))
        if len(dims) == 1 and windows:
            mlir.loop(split, trips[dim], [], lambda count, _: turn(count, whole=False))

    descend(distribution.dims, {}, None)


def emit_sweep(context: Context, sweep: Sweep) -> None:
    mlir, distribution = context.mlir, sweep.distribution
    assert distribution is not None
    windows: dict[Op, Window] = {
        op: open_window(context, op.access) for op in sweep.body.ops if isinstance(op, Read | Write)
    }
    if not context.on_gpu:
        _emit_loops(context, sweep, windows, distribution)
        return
    position = context.position(distribution)

    def either_form() -> list[Ssa]:
        return mlir.branch(
            mlir.all_of(*(window.whole() for window in windows.values())),
            _Block(context, sweep, windows, position, whole=True).emit,
            _Block(context, sweep, windows, position, whole=False).emit,
        )

    context.bind(sweep.results, mlir.branch(None if sweep.results else context.owns(distribution), either_form))
