"""Positions: of the workgroup in the grid, of a tile in a dimension, and of an element in a tile."""

from typing import Any

from wavec.dtypes import i32, i64
from wavec.errors import TraceError
from wavec.expressions import Expression, symbol_name
from wavec.ir.core import TileType
from wavec.ir.ops import Iota, Workgroup
from wavec.lang.scope import current
from wavec.lang.values import Derived, Operand, TileIndex, Traced, as_index
from wavec.terms import combine


def tiles(dim: Expression) -> Expression:
    """How many tiles cover a dimension."""
    name = symbol_name(dim)
    return Expression(combine("cdiv", name, current().tile_size(name)))


def tile(dim: Expression, number: object) -> TileIndex:
    """The index that picks tile `number` along a dimension."""
    name = symbol_name(dim)
    current().tile_size(name)
    return TileIndex(name, number)


def workgroup() -> Any:
    """This workgroup's place along each axis of the grid: one index, or a tuple of them.

    An axis that is a tiled dimension gives a tile index, and any other gives a plain number.
    """
    trace = current()
    places: list[Traced] = []
    for axis, extent in enumerate(trace.grid):
        place = Traced(Operand(trace.builder.define(Workgroup(axis), TileType((), i64))))
        places.append(TileIndex(extent, place) if isinstance(extent, str) and extent in trace.tiles else place)
    return places[0] if len(places) == 1 else tuple(places)


def iota(index: Traced) -> Traced:
    """The positions, as i32, of a tile's elements within the whole dimension."""
    if isinstance(index, Derived) and len(index._indices) == 1:
        (index,) = index._indices.values()
    if not isinstance(index, TileIndex):
        raise TraceError(f"`wv.iota` takes a tile index, not {index!r}", "Make one with `wv.tile(N, number)`.")
    trace = current()
    build = trace.builder
    first = build.compute("mul", as_index(index), build.term(trace.tile_size(index._dim)))
    positions = build.compute("add", build.define(Iota(), TileType((index._dim,), i32)), build.cast(first, i32))
    return Traced(Operand(positions, (index._edge,)))
