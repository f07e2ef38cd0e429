"""Splits an mma loop in two: the iterations whose tiles are whole along the loop, unmasked, and then the rest."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from wavec.dtypes import i32
from wavec.ir.builder import Builder
from wavec.ir.core import Kernel, Op, Region, Value, scalar
from wavec.ir.lowered import Copy, Describe, Multiply
from wavec.ir.ops import Access, Compute, Constant, For, Read, Write
from wavec.ir.traverse import clone, defined_in, definitions, rewrite, rewrite_kernel, walk
from wavec.passes.specialize import tile_sizes


class _Peeler:
    def __init__(self, loop: For, defined: Mapping[Value, Op], sizes: Mapping[str, int]) -> None:
        self.loop, self.defined, self.sizes = loop, defined, sizes
        self.inner = set(defined_in([loop]))
        self.limits: dict[tuple[Value, int, int], None] = {}  # the count stays below value // divisor - shift

    def shift(self, value: Value) -> int | None:
        """How far ahead of the loop's count a value is, if by a constant."""
        if value is self.loop.body.arguments[0]:
            return 0
        op = self.defined.get(value)
        if isinstance(op, Compute) and op.operator == "add":
            base, step = self.shift(op.operands[0]), self.defined.get(op.operands[1])
            if base is not None and isinstance(step, Constant) and 0 <= step.value < 2**16:
                return base + int(step.value)
        return None

    def unmask(self, access: Access) -> Access:
        describe = self.defined.get(access.memory)
        if not isinstance(describe, Describe) or access.memory in self.inner:
            return access
        indices = []
        for index, extent in zip(access.indices, describe.extents, strict=True):
            if (shift := self.shift(index.value)) is not None:
                self.limits[extent, self.sizes[index.dim] if index.dim else 1, shift] = None
            indices.append(replace(index, inside=index.inside or shift is not None))
        access = replace(access, indices=tuple(indices))
        test = self.defined.get(access.enabled) if access.enabled else None
        if not (isinstance(test, Compute) and test.operator == "lt" and test.operands[1] is self.loop.stop):
            return access
        if (shift := self.shift(test.operands[0])) is None:
            return access
        self.limits[self.loop.stop, 1, shift] = None
        return replace(access, enabled=None)

    def peel(self) -> list[Op]:
        loop = self.loop
        body = rewrite(
            loop.body,
            lambda op: [replace(op, access=self.unmask(op.access)) if isinstance(op, Read | Write | Copy) else op],
        )
        if not any(value is not loop.stop for value, _, _ in self.limits):
            return [loop]
        build = Builder(lambda: loop.location)
        end = loop.stop
        for value, divisor, shift in self.limits:
            end = build.compute("min", end, build.compute("sub", build.compute("floordiv", value, divisor), shift))
        runs = build.compute("and", build.compute("le", 0, loop.start), build.compute("lt", loop.start, end))
        # An extent bounds these counts, so they fit the 32 bits that a GPU's scalar unit compares.
        bounds = [build.cast(build.compute("select", runs, value, 0), i32) for value in (loop.start, end)]
        count = scalar(i32)
        widen = Compute("cast", (count,), results=body.arguments[:1])
        narrow = Region((widen, *body.ops), body.yields, (count, *body.arguments[1:]))
        (whole,) = clone([For(bounds[0], bounds[1], loop.initial, narrow, results=loop.results)], {})
        build.add(whole)
        build.add(replace(loop, start=build.compute("select", runs, end, loop.start), initial=whole.results))
        return build.ops


def peel(kernel: Kernel) -> Kernel:
    defined, sizes = definitions(kernel.body.ops), tile_sizes(kernel)

    def split(op: Op) -> Iterable[Op]:
        nested = list(walk(op.body.ops)) if isinstance(op, For) and not op.conditional else []
        hot = any(isinstance(each, Multiply) for each in nested) and not any(isinstance(each, For) for each in nested)
        return _Peeler(op, defined, sizes).peel() if isinstance(op, For) and hot else [op]

    return rewrite_kernel(kernel, split)
