"""What the simulator raises: faults of the kernel, and input that it cannot run."""

from dataclasses import dataclass
from enum import StrEnum


class SimulatorError(ValueError):
    """The assembly is malformed or unsupported, or the launch does not fit the kernel."""


class FaultKind(StrEnum):
    OUT_OF_BOUNDS = "out-of-bounds"
    LDS_OUT_OF_BOUNDS = "lds-out-of-bounds"
    READ_ONLY = "read-only"
    MISALIGNED = "misaligned"
    MISSING_WAIT = "missing-wait"
    LDS_RACE = "lds-race"
    GLOBAL_RACE = "global-race"
    BARRIER = "barrier"
    DEADLOCK = "deadlock"
    ILLEGAL = "illegal"


@dataclass(eq=False)
class Fault(Exception):
    """The kernel did something that is wrong on a GPU, even if it might get away with it there."""

    kind: FaultKind
    detail: str
    instruction: str
    line: int
    workgroup: tuple[int, int, int]
    wave: int
    argument: str | None = None
    element: int | None = None

    def __str__(self) -> str:
        place = f"workgroup {self.workgroup}, wave {self.wave}"
        if self.argument is not None:
            place += f", {self.argument}, element {self.element}"
        return f"{self.kind}: {self.detail}\n  line {self.line}: {self.instruction}\n  {place}"


@dataclass(eq=False)
class Violation(Exception):
    """A fault as the current instruction raises it. The scheduler adds where it happened."""

    kind: FaultKind
    detail: str
    argument: str | None = None
    element: int | None = None
