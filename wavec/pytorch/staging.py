"""An op's launch described ahead of time, for embedding in an exported module."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from wavec.runtime.config import Config
from wavec.runtime.kernel import Kernel
from wavec.terms import Term, combine


class Size(int):
    """An extent or a stride that is known only when the module runs. It acts as a typical value, and keeps its term."""

    term: Term

    def __new__(cls, typical: int, term: Term) -> "Size":
        size = super().__new__(cls, typical)
        size.term = term
        return size

    def __mul__(self, other: int) -> int:
        return Size(int(self) * int(other), combine("mul", self.term, term_of(other))) if other else 0

    __rmul__ = __mul__


def term_of(size: int) -> Term:
    return size.term if isinstance(size, Size) else size


class Fresh(NamedTuple):
    """The owner of an array that the launch allocates: a packed tensor."""

    shape: tuple[int, ...]
    zeroed: bool = False
    result: int | None = None  # its place among the op's results, or None for a workspace


class KernelCall(NamedTuple):
    """Each array's owner is `Fresh`, or else the module's value for the tensor that it is a view of."""

    kernel: Kernel
    config: Config | None
    symbols: Mapping[Any, int]
    arguments: Sequence[Any]


# By op name. Each takes a target and its count of compute units, and then the op's arguments with arrays for tensors.
STAGERS: dict[str, Callable[..., KernelCall]] = {}
