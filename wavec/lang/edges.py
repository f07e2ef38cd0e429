"""Which elements of a traced tile exist.

A tile read at the edge of a memory is padded with zeros, and arithmetic turns those into other values. So each
traced tile remembers where it was read, and whatever sums over a dimension masks the padding first.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from wavec.dtypes import i32, i64
from wavec.errors import TraceError
from wavec.expressions import MAX_SYMBOL
from wavec.ir.core import TileType, Value
from wavec.ir.ops import Iota
from wavec.ir.views import Extent
from wavec.lang.scope import Scope, current
from wavec.terms import Term


@dataclass(frozen=True)
class Edge:
    """Only the elements of tile `number` along `dim` exist. A number of None means that it is no longer known."""

    dim: str
    number: Value | Term | None
    scope: Scope  # where the number, and the view if there is one, are defined
    view: tuple[Value, int] | None = None  # a memory and axis, if its extent is not the dimension's symbol

    @staticmethod
    def lost(dim: str) -> "Edge":
        return Edge(dim, None, current().scopes[0])


Edges = tuple[Edge, ...]


def merge(*groups: Iterable[Edge]) -> Edges:
    return tuple(dict.fromkeys(edge for group in groups for edge in group))


def along(edges: Edges, dim: str) -> Edges:
    return tuple(edge for edge in edges if edge.dim == dim)


def one_place(edges: Edges) -> Edges:
    """The edges, unless they are of different tiles along one dimension: then which elements count is ambiguous."""
    for dim in dict.fromkeys(edge.dim for edge in edges):
        if len({edge.number for edge in along(edges, dim)} - {None}) > 1:
            raise TraceError(
                f"this combines tiles from different places along {dim}, so its edge is ambiguous",
                "Accumulate them one at a time, or fill the padding of each first with `wv.unmasked`.",
            )
    return edges


def _count(edge: Edge) -> Value:
    """How many of the tile's elements exist along the edge's dimension."""
    if edge.number is None:
        raise TraceError(
            f"this tile may come from different places along {edge.dim}, so its edge cannot be masked",
            "Sum over it in the loop or branch that reads it, or zero its padding there with `wv.unmasked`.",
        )
    trace = current()
    build = trace.builder
    number = edge.number if isinstance(edge.number, Value) else build.term(edge.number)
    size = build.term(trace.tile_size(edge.dim))
    extent = build.term(edge.dim) if edge.view is None else build.define(Extent(*edge.view), TileType((), i64))
    left = build.compute("sub", extent, build.compute("mul", build.compute("min", number, MAX_SYMBOL), size))
    return build.compute(
        "select", build.compute("lt", number, 0), 0, build.compute("max", build.compute("min", left, size), 0)
    )


def _exists(edge: Edge) -> Value:
    build, count = current().builder, _count(edge)
    return build.compute("lt", build.define(Iota(), TileType((edge.dim,), i32)), build.cast(count, i32))


def fill_padding(value: Value, edges: Edges, filler: Value) -> Value:
    """`value` where its elements exist, and `filler` elsewhere."""
    for edge in edges:
        value = current().builder.compute("select", _exists(edge), value, filler)
    return value


def fill_past(value: Value, own: Edges, others: Edges, filler: Value) -> Value:
    """`value`, which has `filler` past its `own` edges already, with it past the `others` too.

    Two views often turn out to have one extent. The comparison of their counts then folds, and the mask goes with it.
    """
    build = current().builder
    for other in (edge for edge in others if edge not in own):
        filled = fill_padding(value, (other,), filler)
        for edge in own:
            filled = build.compute("select", build.compute("lt", _count(other), _count(edge)), filled, value)
        value = filled
    return value
