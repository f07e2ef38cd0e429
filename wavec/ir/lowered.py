"""The ops that passes introduce on the way to machine code."""

from dataclasses import dataclass

from wavec.ir.core import Op, Region, Value
from wavec.ir.ops import Access
from wavec.layout.distribution import Distribution


@dataclass(frozen=True)
class Bound:
    """The first `count` elements along `dim`. As an op's bounds, the rest are zero or unwanted, so loops may stop."""

    dim: str
    count: Value


@dataclass(frozen=True, eq=False)
class Address(Op):
    """The address of a memory parameter's first element."""

    parameter: str


@dataclass(frozen=True, eq=False)
class Describe(Op):
    """Makes a memory. Strides count bytes."""

    address: Value
    extents: tuple[Value, ...]
    strides: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Remaining(Op):
    """How many of an access's elements along `dim` lie inside its memory."""

    access: Access
    dim: str


@dataclass(frozen=True, eq=False)
class Sweep(Op):
    """Runs its element-wise body over a tile in one pass. Only what it yields or stores outlives it."""

    dims: tuple[str, ...]
    body: Region
    distribution: Distribution | None = None
    bounds: tuple[Bound, ...] = ()
    done: tuple[Bound, ...] = ()  # on a CPU, a corner of whole blocks that is skipped, since an mma has drained it


@dataclass(frozen=True, eq=False, kw_only=True)
class Fold(Sweep):
    """A sweep that reduces what it yields over `dim`: within each thread, and then across the lanes of a wave."""

    dim: str
    identities: tuple[Value, ...]
    combiner: Region
    lanes: tuple[int, ...] = ()  # the bits of the lane number that it folds over
    into: tuple[Value, ...] = ()  # on a CPU, the buffers that take tiles in place of results


@dataclass(frozen=True, eq=False)
class Allocate(Op):
    """Scratch for one tile."""

    offset: int | None = None


@dataclass(frozen=True, eq=False)
class Stash(Op):
    """Inside a sweep, stores a tile to scratch."""

    value: Value
    buffer: Value


@dataclass(frozen=True, eq=False)
class Fetch(Op):
    """Inside a sweep, loads a tile from scratch."""

    buffer: Value


@dataclass(frozen=True, eq=False)
class Copy(Op):
    """Starts moving a tile from global memory straight to scratch."""

    access: Access
    buffer: Value


@dataclass(frozen=True, eq=False)
class AwaitCopies(Op):
    """Waits for this wave's copies, which go to `buffers`."""

    buffers: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Multiply(Op):
    """An mma whose operands are in scratch. An accumulator in scratch is updated in place, with no result.

    `vector` is the operand whose free dimension runs along the accumulator's vectors. A CPU may read operands
    from memory, and convert them as it goes.
    """

    vector: Value | Access
    other: Value | Access
    accumulator: Value
    distribution: Distribution
    vector_distribution: Distribution
    other_distribution: Distribution
    step: int  # depth of one instruction
    bounds: tuple[Bound, ...] = ()
    strip: Value | None = None  # on a CPU, scratch for one block's rows of `other`
    packed: tuple[Access, ...] = ()  # on a CPU, where the operands in scratch came from, for prefetching
    fresh: Value | None = None  # on a CPU, true when the accumulator counts as zero, whatever its buffer holds
    drain: Region | None = None  # on a CPU, the body of a sweep that takes the result as its argument
    drained: tuple[Bound, ...] = ()  # the corner of whole blocks that goes to `drain` in place of the buffer

    @property
    def depth(self) -> str:
        return next(dim for dim in self.vector.dims if dim in self.other.dims)

    def free_dim(self, operand: Value | Access) -> str:
        return next(dim for dim in operand.dims if dim != self.depth)


@dataclass(frozen=True, eq=False)
class Barrier(Op):
    """Orders the workgroup's scratch accesses, and its global ones too if `memory`."""

    memory: bool = False


@dataclass(frozen=True, eq=False)
class SchedulingBarrier(Op):
    """Keeps the instruction scheduler from moving anything across."""
