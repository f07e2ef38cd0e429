"""What is known while one kernel is emitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from wavec.codegen.mlir import Mlir, Number, Ssa
from wavec.ir.core import Value
from wavec.layout.distribution import Distribution, Point
from wavec.targets.model import Gpu, Target

Fragments: TypeAlias = dict[Point, Ssa]  # a tile in one thread's registers
Position: TypeAlias = Mapping[str, Number]  # of a thread's first element, within the tile


@dataclass(frozen=True)
class MemoryValue:
    address: Ssa
    extents: tuple[Ssa, ...]
    strides: tuple[Number, ...]  # bytes


@dataclass
class Context:
    """A scalar is one MLIR value, a scratch buffer is its byte offset, and a held tile is its fragments."""

    mlir: Mlir
    target: Target
    sizes: Mapping[str, int]
    threads: int
    scratch: Ssa = None
    thread: Ssa = None
    scalars: dict[Value, Ssa] = field(default_factory=dict)
    constants: dict[Value, int] = field(default_factory=dict)
    tiles: dict[Value, Fragments] = field(default_factory=dict)
    memories: dict[Value, MemoryValue] = field(default_factory=dict)

    @property
    def on_gpu(self) -> bool:
        return isinstance(self.target, Gpu)

    @property
    def index(self) -> str:
        """The type of positions within a tile."""
        return "i32" if self.on_gpu else "i64"

    def flatten(self, values: Sequence[Value]) -> list[Ssa]:
        return [
            part
            for value in values
            for part in (self.tiles[value].values() if value.is_tile else [self.scalars[value]])
        ]

    def bind(self, values: Sequence[Value], parts: Sequence[Ssa]) -> None:
        """The inverse of `flatten`."""
        remaining = iter(parts)
        for value in values:
            if value.is_tile:
                self.tiles[value] = {point: next(remaining) for point in value.distribution.fragments()}
            else:
                self.scalars[value] = next(remaining)

    def refresh_thread(self) -> None:
        """Hides the thread id behind empty assembly, so that LLVM cannot hoist what follows from it.

        Lane offsets that are hoisted above a hot loop hold registers throughout it.
        """
        if self.on_gpu:
            hidden = self.mlir.assembly(
                "", "=v,0", self.mlir.intrinsic("llvm.amdgcn.workitem.id.x", to="i32"), to="i32"
            )
            self.thread = self.mlir.binary("andi", hidden, (1 << (self.threads - 1).bit_length()) - 1)

    def _digit(self, size: int, stride: int) -> Number:
        return self.mlir.remainder(self.mlir.divide(self.thread, stride), size)

    def position(self, distribution: Distribution) -> dict[str, Number]:
        """Where this thread's elements start."""
        mlir = self.mlir
        return {
            dim: mlir.add(
                *(
                    mlir.multiply(self._digit(d.size, d.stride), weight)
                    for d, weight in distribution.weighted(dim, "thread")
                )
            )
            for dim in distribution.dims
        }

    def owns(self, distribution: Distribution) -> Ssa | None:
        """Whether this thread is the first of those that hold the same elements. None if every thread is."""
        if distribution.threads == self.threads:
            return None
        digits = [digit for dim in distribution.dims for digit, _ in distribution.weighted(dim, "thread")]
        first = self.mlir.add(
            *(self.mlir.multiply(self._digit(digit.size, digit.stride), digit.stride) for digit in digits)
        )
        return self.mlir.compare("eq", self.thread, first)

    def uniform(self, value: Ssa) -> Ssa:
        """Tells a GPU that all lanes agree on a scalar, so that it can branch and address with it."""
        if not self.on_gpu:
            return value
        if str(value.type) not in ("i1", "i8"):
            return self.mlir.intrinsic("llvm.amdgcn.readfirstlane", value, to=value.type)
        return self.mlir.resize(self.uniform(self.mlir.resize(value, "i32")), str(value.type))
