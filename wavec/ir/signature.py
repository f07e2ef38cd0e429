"""What a launch needs to know about a kernel. It holds no IR, so a saved kernel carries it whole."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from wavec.errors import Location
from wavec.ir.core import Parameter
from wavec.layout.facts import ArgumentClass
from wavec.terms import Term


@dataclass(frozen=True)
class BoundsCheck:
    """An access is out of bounds where `violated` holds: index `axis` of `memory` reaches `reached`."""

    memory: str
    axis: int
    violated: Term
    reached: Term
    extent: Term
    physical: bool  # whether the extent is the physical layout's, rather than the symbolic shape's
    location: Location | None
    message: str = ""  # if set, the whole cause, with {reached} and {extent} to fill in, and on a second line a remedy


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    written: frozenset[str]
    tiles: Mapping[str, int]
    grid: tuple[Term, ...]
    fixed: Mapping[str, int]  # symbols whose values are compiled in
    symbols: tuple[str, ...]  # symbols that each launch must bind
    checks: tuple[BoundsCheck, ...]
    location: Location | None
    cautions: tuple[BoundsCheck, ...] = field(default=(), kw_only=True)  # checks that only warn

    @property
    def memories(self) -> tuple[Parameter, ...]:
        return tuple(parameter for parameter in self.parameters if parameter.shape is not None)


@dataclass(frozen=True)
class Variant:
    """The class of each memory argument, and the storage that it lies in. Overlapping arguments share a storage."""

    classes: tuple[ArgumentClass, ...]
    storages: tuple[int, ...]


def stride_name(parameter: str, axis: int) -> str:
    return f"{parameter}.stride{axis}"


def offset_name(parameter: str) -> str:
    """Bytes from the parameter's binding to its first element. On a CPU there is no binding, and it is the address."""
    return f"{parameter}.offset"


def address_name(parameter: str) -> str:
    """The address of the parameter's first element, modulo 16. Only checks use it."""
    return f"{parameter}.address"


def scalar_name(parameter: str) -> str:
    return f"{parameter}.value"
