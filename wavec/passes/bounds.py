"""Finds the accesses that could leave their memory, as conditions to test before each launch.

Masks drop whatever lies outside a memory. That is right for the padding of an edge tile, and a hidden bug for
anything else, so two things are errors:

- an index that is within the symbolic shape could pass the physical extent;
- a whole tile or element provably lies outside the symbolic shape.
"""

from collections.abc import Iterator, Mapping

from wavec.dtypes import boolean, i64
from wavec.ir.core import Kernel, Op, Region, Value
from wavec.ir.ops import Access, Argument, Arrive, Compute, Constant, For, If, Read, Workgroup, Write
from wavec.ir.signature import BoundsCheck, scalar_name
from wavec.passes.intervals import Interval, interval_of
from wavec.terms import Term, combine, substitute


class _Analysis:
    def __init__(self, kernel: Kernel, sizes: Mapping[str, int]) -> None:
        self.kernel, self.sizes = kernel, sizes
        self.parameters = dict(zip(kernel.body.arguments, kernel.parameters, strict=True))
        self.intervals = {
            value: Interval.exactly(scalar_name(parameter.name))
            for value, parameter in self.parameters.items()
            if parameter.shape is None and not parameter.dtype.is_float
        }

    def interval(self, value: Value) -> Interval:
        return self.intervals.get(value, Interval())

    def define(self, op: Op) -> Interval:
        match op:
            case Constant(value=int(number)):
                return Interval.exactly(number)
            case Argument(name=name):
                return Interval.exactly(name)
            case Workgroup(axis=axis):
                return Interval(0, combine("sub", self.kernel.grid[axis], 1), frozenset(op.results))
            case Compute(operator="cast", operands=(source,)) if op.result.dtype is i64 and source.dtype.is_integer:
                return self.interval(source)
            case Compute() if op.result.dtype in (i64, boolean):
                return interval_of(op.operator, [self.interval(value) for value in op.operands])
        return Interval()

    def visit(self, region: Region, guard: Term, certain: bool) -> Iterator[BoundsCheck]:
        """The region runs only where `guard` holds, and if `certain`, for every value of the counters there."""
        for op in region.ops:
            if isinstance(op, For):
                start, stop = self.interval(op.start), self.interval(op.stop)
                fixed = start.point is not None and stop.point is not None
                last = None if stop.high is None else combine("sub", stop.high, 1)
                counter = op.body.arguments[0]
                self.intervals[counter] = Interval(start.low, last, frozenset([counter]) if fixed else None)
                entered = True if start.low is None or last is None else combine("le", start.low, last)
                yield from self.visit(op.body, _both(guard, entered), certain and fixed)
            elif isinstance(op, If):
                known = self.interval(op.condition).point
                for branch, taken in ((op.then, 1), (op.otherwise, 0)):
                    entered = True if known is None else combine("eq", known, taken)
                    yield from self.visit(branch, _both(guard, entered), certain and known is not None)
            elif isinstance(op, Read | Write | Arrive):
                yield from self.check(op, op.access, guard, certain)
            elif len(op.results) == 1 and not op.result.dims:
                self.intervals[op.result] = self.define(op)

    def check(self, op: Op, access: Access, guard: Term, certain: bool) -> Iterator[BoundsCheck]:
        parameter = self.parameters[access.memory]
        for axis, (index, extent) in enumerate(zip(access.indices, parameter.shape or (), strict=True)):
            interval, size = self.interval(index.value), self.sizes[index.dim] if index.dim else 1
            first, last = (None if end is None else combine("mul", end, size) for end in (interval.low, interval.high))
            findings: list[tuple[Term, Term, Term, bool]] = []
            if parameter.layout is not None and parameter.layout.shape[axis] != extent:
                stop = extent if last is None else combine("min", combine("add", last, size), extent)
                physical = parameter.layout.shape[axis]
                findings.append((combine("lt", physical, stop), combine("sub", stop, 1), physical, True))
            # Unless both ends are reached, only a range that lies wholly outside is a proof.
            highest, lowest = (last, first) if certain and interval.variables is not None else (first, last)
            # The only tile of an empty dimension is all padding, and an empty memory may stand in for an unused one.
            occupied = True if certain and index.dim is None else combine("lt", 0, extent)
            if highest is not None:
                findings.append((_both(occupied, combine("le", extent, highest)), highest, extent, False))
            if lowest is not None:
                findings.append((combine("lt", lowest, 0), lowest, extent, False))
            for violated, reached, limit, is_physical in findings:
                condition = substitute(_both(guard, violated), self.kernel.fixed)
                if condition != 0:
                    yield BoundsCheck(parameter.name, axis, condition, reached, limit, is_physical, op.location)


def _both(first: Term, second: Term) -> Term:
    if isinstance(first, int):
        return second if first else 0
    return _both(second, first) if isinstance(second, int) else combine("and", first, second)


def bounds_checks(kernel: Kernel, sizes: Mapping[str, int]) -> tuple[BoundsCheck, ...]:
    return tuple(dict.fromkeys(_Analysis(kernel, sizes).visit(kernel.body, True, certain=True)))
