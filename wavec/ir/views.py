"""Ops that make one memory out of another. None of them touches an element."""

from dataclasses import dataclass

from wavec.ir.core import Op, Value
from wavec.ir.ops import Access


@dataclass(frozen=True, eq=False)
class Slice(Op):
    """Elements from `start` up to `stop` along an axis. Both are clamped to the memory."""

    memory: Value
    axis: int
    start: Value
    stop: Value


@dataclass(frozen=True, eq=False)
class Permute(Op):
    """Axis i of the result is axis `order[i]`. The result's type may also give the axes other names."""

    memory: Value
    order: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Part(Op):
    """The bytes from `offset` on of each element, as the result's dtype: a struct's field, or a bitcast."""

    memory: Value
    offset: int


@dataclass(frozen=True, eq=False)
class Reinterpret(Op):
    """A row-major memory of any dtype, `offset` bytes into a contiguous one. It is empty if it does not fit."""

    memory: Value
    shape: tuple[Value, ...]
    offset: Value


@dataclass(frozen=True, eq=False)
class Narrow(Op):
    """The memory whose tile 0 is this access. A single element becomes a memory with one axis."""

    access: Access

    @property
    def memory(self) -> Value:
        return self.access.memory


View = Slice | Permute | Part | Reinterpret | Narrow


@dataclass(frozen=True, eq=False)
class Extent(Op):
    memory: Value
    axis: int
