"""Global memories: declaring, indexing, reading and writing them."""

from dataclasses import dataclass
from typing import Any

from wavec.dtypes import DType, boolean, i32
from wavec.errors import TraceError
from wavec.ir.core import MemoryType, TileType, Value
from wavec.ir.ops import Access, Arrive, Index, Read, Write
from wavec.lang.edges import Edges
from wavec.lang.register import conform
from wavec.lang.scope import Scoped, current
from wavec.lang.values import Operand, TileIndex, Traced, as_index
from wavec.layout.memory import Layout, MemoryLayout, layout_of
from wavec.expressions import as_term
from wavec.terms import Term, show


@dataclass(frozen=True)
class Annotation:
    shape: tuple[Term, ...]
    dtype: DType
    layout: Layout | None


class Memory(Scoped):
    """A kernel parameter in global memory: `Memory[M, K, f16]`, or `Memory[S, M, N, f32, MemoryLayout(...)]`.

    Inside a kernel, `a[m, k]` names a tile of it. A tile index picks a tile along its dimension, a number picks one
    element, and indices left out mean tile 0.
    """

    def __class_getitem__(cls, key: Any) -> Annotation:
        parts = list(key) if isinstance(key, tuple) else [key]
        layout = layout_of(parts.pop()) if parts and isinstance(parts[-1], MemoryLayout) else None
        if not parts or not isinstance(parts[-1], DType):
            raise TraceError("a Memory needs a dtype after its extents", "Write `Memory[M, K, f16]`.")
        shape = tuple(map(as_term, parts[:-1]))
        if layout is not None and len(layout.shape) != len(shape):
            raise TraceError(
                f"the Memory has {len(shape)} dimensions but its MemoryLayout has {len(layout.shape)}",
                "Give the layout one extent for each dimension.",
            )
        return Annotation(shape, parts[-1], layout)

    def __init__(self, name: str, value: Value, shape: tuple[Term, ...]) -> None:
        super().__init__()
        self._name, self._value, self._shape = name, value, shape

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    def __getitem__(self, key: object) -> "Place":
        self._use()
        given = list(key) if isinstance(key, tuple) else [key]
        if len(given) > len(self._shape):
            raise TraceError(
                f"`{self._name}` has {len(self._shape)} dimensions but is given {len(given)} indices",
                "Drop the extra ones.",
            )
        indices = [self._check(index, axis) for axis, index in enumerate(given)]
        indices += [self._first_tile(extent) for extent in self._shape[len(given) :]]
        tiled = [index for index in indices if isinstance(index, TileIndex)]
        access = Access(
            self._value, tuple(Index(as_index(i), i._dim if isinstance(i, TileIndex) else None) for i in indices)
        )
        if len(set(access.dims)) != len(access.dims):
            raise TraceError(
                f"this tile of `{self._name}` has one dimension twice", "Give each dimension its own symbol."
            )
        return Place(self._name, access, tuple(index._edge for index in tiled))

    def _check(self, index: object, axis: int) -> object:
        extent = self._shape[axis]
        if isinstance(index, TileIndex) and index._dim != extent:
            raise TraceError(
                f"mismatched dimensions: index {axis} of `{self._name}` runs over {show(extent)}, "
                f"but this is a tile index of {index._dim}",
                "Reorder the indices. To use a tile's number as a plain index, write `index.number`.",
            )
        if isinstance(index, slice) or index is None or index is Ellipsis:
            raise TraceError(
                f"`{self._name}` cannot be indexed with {index!r}",
                "Use a tile index such as `wv.tile(M, 0)`, or a number.",
            )
        return index

    def _first_tile(self, extent: Term) -> TileIndex:
        if not isinstance(extent, str) or extent not in current().tiles:
            raise TraceError(
                f"`{self._name}` needs an index for its dimension {show(extent)}, which has no tile size",
                "Index it with a number, or give it a symbol and a `Tile` constraint.",
            )
        return TileIndex(extent, 0)

    def __setitem__(self, key: object, value: object) -> None:
        raise TraceError("a memory cannot be assigned to", f"Use `wv.write(value, {self._name}[...])`.")

    def __iter__(self) -> Any:
        raise TraceError("a memory cannot be iterated over", "Loop with `wv.iterate` or `wv.range`, and index it.")

    def __repr__(self) -> str:
        return f"the memory `{self._name}`"


def memory_type(annotation: Annotation) -> MemoryType:
    return MemoryType(
        tuple(extent if isinstance(extent, str) else None for extent in annotation.shape), annotation.dtype
    )


class Place(Scoped):
    """A tile or an element of a memory."""

    def __init__(self, name: str, access: Access, edges: Edges) -> None:
        super().__init__()
        self._name, self._access, self._edges = name, access, edges

    @property
    def _kind(self) -> TileType:
        return TileType(self._access.dims, self._access.memory.dtype)

    def __bool__(self) -> bool:
        raise TraceError("Python cannot branch on a place in memory", "`wv.read` it, and use `with wv.when(...)`.")

    def __eq__(self, other: object) -> bool:
        raise TraceError("a place in memory cannot be compared", "Compare `wv.read(...)` of it.")

    def __repr__(self) -> str:
        return f"a place in `{self._name}`"


def as_place(thing: object) -> Place:
    place = thing[()] if isinstance(thing, Memory) else thing
    if not isinstance(place, Place):
        raise TraceError(f"expected a place in memory, got {thing!r}", "Index a memory, as in `c[m, n]`.")
    place._use()
    return place


def read(source: object) -> Traced:
    """Loads a tile or an element. Whatever lies outside the memory reads as zero."""
    place = as_place(source)
    return Traced(Operand(current().builder.define(Read(place._access), place._kind), place._edges, zero_padded=True))


def write(value: object, destination: object) -> None:
    """Stores a tile or an element, masked at the memory's edges."""
    place = as_place(destination)
    current().builder.add(Write(conform(value, place._kind, f"`{place._name}`").value, place._access))


def arrive(counter: object, count: object) -> Traced:
    """Publishes this workgroup's writes and counts it. True only in the last of `count` workgroups to arrive.

    That workgroup then sees what the others wrote. The counter must start at zero, and is zero again afterwards.
    Nobody waits, so no order or number of resident workgroups can deadlock.
    """
    place = as_place(counter)
    if place._kind != TileType((), i32):
        raise TraceError("an arrival counter must be one i32 element", "Index a `Memory[G, i32]` with a number.")
    return Traced(Operand(current().builder.define(Arrive(place._access, as_index(count)), TileType((), boolean))))
