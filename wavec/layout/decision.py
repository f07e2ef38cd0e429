"""The outcome of comparing a memory's symbolic strides with its physical ones."""

from dataclasses import dataclass

from wavec.errors import Location
from wavec.terms import Term, show_all


@dataclass(frozen=True)
class Decision:
    linearized: bool
    symbolic_strides: tuple[Term, ...]
    physical_strides: tuple[Term, ...]
    parting_index: tuple[int, ...] | None = None  # an element that the two sets of strides may place differently
    differ: bool = False  # proven different there, rather than not provably equal

    @property
    def form(self) -> str:
        return "linearized" if self.linearized else "multi-dimensional"

    @property
    def reason(self) -> str:
        symbolic = f"symbolic strides {show_all(self.symbolic_strides)}"
        physical = f"physical strides {show_all(self.physical_strides)}"
        if self.parting_index is None:
            return f"{symbolic} and {physical} place every element alike"
        verb = "part" if self.differ else "are not provably equal, and may part"
        return f"{symbolic} and {physical} {verb} at index {show_all(self.parting_index)}"


@dataclass(frozen=True)
class AccessReport:
    """One global access of a kernel, and how it is addressed."""

    memory: str
    operation: str
    decision: Decision
    location: Location | None

    def __str__(self) -> str:
        return f"{self.location}: {self.operation} {self.memory}: {self.decision.form}: {self.decision.reason}"
