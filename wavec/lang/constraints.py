"""What is said about a kernel outside its body."""

from wavec.errors import TraceError
from wavec.expressions import Expression, as_term, symbol_name
from wavec.terms import combine

_WHOLE_MULTIPLE = 32  # every matrix instruction divides it


class Tile:
    """Cuts a dimension into tiles. The size is an int, or a symbol that a `Config` or the target's default fixes.

    With no size, one tile holds the whole dimension, and the kernel is compiled for each length that it has.
    """

    def __init__(self, dim: Expression, size: Expression | int | None = None) -> None:
        self._dim = symbol_name(dim)
        whole = combine("mul", combine("cdiv", combine("max", self._dim, 1), _WHOLE_MULTIPLE), _WHOLE_MULTIPLE)
        self._size = whole if size is None else as_term(size)


class Grid:
    """The workgroups to launch: for a tiled dimension one per tile, and for anything else that many."""

    def __init__(self, *axes: Expression | int) -> None:
        if not axes:
            raise TraceError("a Grid needs at least one axis", "Write `Grid(1)` for a single workgroup.")
        self._axes = tuple(map(as_term, axes))
