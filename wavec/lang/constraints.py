"""What is said about a kernel outside its body."""

from wavec.errors import TraceError
from wavec.expressions import Expression, as_term, symbol_name


class Tile:
    """Cuts a dimension into tiles. The size is an int, or a symbol that a `Config` or the target's default fixes."""

    def __init__(self, dim: Expression, size: Expression | int) -> None:
        self._dim, self._size = symbol_name(dim), as_term(size)


class Grid:
    """The workgroups to launch: for a tiled dimension one per tile, and for anything else that many."""

    def __init__(self, *axes: Expression | int) -> None:
        if not axes:
            raise TraceError("a Grid needs at least one axis", "Write `Grid(1)` for a single workgroup.")
        self._axes = tuple(map(as_term, axes))
