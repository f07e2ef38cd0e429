"""Software pipelining: a loop's mma operands are loaded one iteration before they are multiplied.

    load 0, stash 0
    for k:  load k+1;  multiply k;  stash k+1

Loads past the loop's end are disabled rather than skipped, so a range of any length is right, even an empty one.
Where the target can load straight into LDS, two buffers alternate and nothing passes through registers.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from wavec.ir.builder import Builder
from wavec.ir.core import Kernel, Op, Region, Value
from wavec.ir.effects import global_accesses, is_pure, may_change
from wavec.ir.lowered import Allocate, AwaitCopies, Copy, Fold, Multiply, SchedulingBarrier, Stash, Sweep
from wavec.ir.ops import For, Gather, Read
from wavec.ir.traverse import clone, free_values, rename, rewrite, rewrite_kernel, walk
from wavec.layout.facts import Reach
from wavec.targets.model import Gpu


@dataclass(frozen=True)
class _Prefetch:
    """The ops of a loop body that fill operand buffers, and the scalars that they need."""

    scalars: tuple[Op, ...]
    loads: tuple[Sweep, ...]
    stashes: tuple[Sweep, ...]

    @property
    def buffers(self) -> tuple[Value, ...]:
        return tuple(_destination(sweep) for sweep in self.stashes)


def _destination(sweep: Sweep) -> Value:
    stash = sweep.body.ops[-1]
    assert isinstance(stash, Stash)
    return stash.buffer


def _producers(sweep: Sweep, loop: For) -> set[Op] | None:
    """The ops in the loop that a stash depends on, or None if they cannot run early."""
    defined = {result: op for op in loop.body.ops for result in op.results}
    found: set[Op] = set()
    pending = [value for value in free_values(sweep) if value is not _destination(sweep)]
    while pending:
        value = pending.pop()
        if value in loop.body.arguments[1:]:
            return None
        if (op := defined.get(value)) is not None and op not in found:
            if isinstance(op, Fold) or not (isinstance(op, Sweep) or is_pure(op)):
                return None
            found.add(op)
            pending += free_values(op)
    reads = [op for op in walk([sweep, *found]) if isinstance(op, Read | Gather)]
    return None if any(may_change(op, read) for op in walk(loop.body.ops) for read in reads) else found


def _find_prefetch(loop: For) -> _Prefetch | None:
    operands = {buffer for op in loop.body.ops if isinstance(op, Multiply) for buffer in (op.vector, op.other)}
    moved: set[Op] = set()
    stashes = []
    for op in loop.body.ops:
        last = op.body.ops[-1] if isinstance(op, Sweep) and op.body.ops else None
        if isinstance(op, Sweep) and isinstance(last, Stash) and last.buffer in operands:
            producers = _producers(op, loop)
            if producers is None or not any(global_accesses(producers)):
                continue
            tiles = {result for each in producers if isinstance(each, Sweep) for result in each.results}
            others = (each for each in loop.body.ops if each not in producers and each is not op)
            if tiles.isdisjoint((*loop.body.yields, *(value for each in others for value in free_values(each)))):
                moved |= producers
                stashes.append(op)
    if not stashes:
        return None
    ordered = [op for op in loop.body.ops if op in moved]
    return _Prefetch(
        tuple(op for op in ordered if not isinstance(op, Sweep)),
        tuple(op for op in ordered if isinstance(op, Sweep)),
        tuple(stashes),
    )


def _as_copies(prefetch: _Prefetch, gpu: Gpu, threads: int) -> list[Copy] | None:
    """The prefetch as direct copies, if every operand goes to LDS unchanged in whole 16-byte chunks."""
    reads = {sweep.result: sweep.body.ops for sweep in prefetch.loads}
    copies = []
    for sweep in prefetch.stashes:
        stash = sweep.body.ops[0]
        if (
            not isinstance(stash, Stash)
            or len(ops := reads.get(stash.value, ())) != 1
            or not isinstance(read := ops[0], Read)
        ):
            return None
        facts, layout = read.access.memory.facts, stash.buffer.layout
        whole = layout.bytes % (threads * gpu.vector_bytes) == 0 and layout.strides[0] % gpu.vector_bytes == 0
        if not (whole and facts.aligned and facts.reach < Reach.NONE and read.access.contiguous == layout.contiguous):
            return None
        copies.append(Copy(read.access, stash.buffer, location=read.location))
    return copies


def _for_iteration(build: Builder, ops: Sequence[Op], loop: For, count: Value, names: dict[Value, Value]) -> list[Op]:
    """Copies of the ops for iteration `count`, whose loads do nothing if the loop ends before it."""
    enabled = build.compute("lt", count, loop.stop)

    def guard(op: Op) -> Iterable[Op]:
        return [replace(op, access=replace(op.access, enabled=enabled)) if isinstance(op, Read | Copy) else op]

    return list(rewrite(Region(tuple(clone(ops, {loop.body.arguments[0]: count, **names}))), guard).ops)


def _through_registers(build: Builder, loop: For, prefetch: _Prefetch, rest: list[Op]) -> None:
    ops = (*prefetch.scalars, *prefetch.loads, *prefetch.stashes)
    build.ops += _for_iteration(build, ops, loop, loop.start, {})
    body = Builder()
    ahead = _for_iteration(body, ops, loop, body.compute("add", loop.body.arguments[0], 1), {})
    split = len(ops) - len(prefetch.stashes)
    # Left to itself, LLVM sinks the MFMAs below the wait for the loads, which then hide nothing.
    body.ops += [*ahead[:split], *rest, SchedulingBarrier(), *ahead[split:]]
    build.add(replace(loop, body=replace(loop.body, ops=tuple(body.ops))))


def _double_buffered(build: Builder, loop: For, prefetch: _Prefetch, rest: list[Op], copies: list[Copy]) -> None:
    first = prefetch.buffers
    second = tuple(build.define(Allocate(location=loop.location), buffer.type) for buffer in first)
    current, spare, last_current, last_spare = (tuple(Value(buffer.type) for buffer in first) for _ in range(4))
    ops = (*prefetch.scalars, *copies)
    build.ops += _for_iteration(build, ops, loop, loop.start, {})
    body = Builder()
    ahead = _for_iteration(
        body, ops, loop, body.compute("add", loop.body.arguments[0], 1), dict(zip(first, spare, strict=True))
    )
    multiplies = (rename(op, dict(zip(first, current, strict=True))) for op in rest)
    body.ops += [AwaitCopies(current), *ahead, SchedulingBarrier(), *multiplies, SchedulingBarrier()]
    region = Region(tuple(body.ops), (*loop.body.yields, *spare, *current), (*loop.body.arguments, *current, *spare))
    build.add(
        replace(
            loop,
            initial=(*loop.initial, *first, *second),
            body=region,
            results=(*loop.results, *last_current, *last_spare),
        )
    )
    build.add(AwaitCopies(last_current))  # a disabled copy still writes its zeros


def pipeline(kernel: Kernel, gpu: Gpu, threads: int, direct: bool) -> Kernel:
    def rotate(op: Op) -> Iterable[Op]:
        innermost = isinstance(op, For) and not any(isinstance(nested, For) for nested in walk(op.body.ops))
        if not isinstance(op, For) or op.conditional or not innermost or (prefetch := _find_prefetch(op)) is None:
            return [op]
        build = Builder()
        build.ops += [each for each in op.body.ops if isinstance(each, Allocate) and each.result in prefetch.buffers]
        rest = [each for each in op.body.ops if each not in (*build.ops, *prefetch.loads, *prefetch.stashes)]
        copies = _as_copies(prefetch, gpu, threads) if direct else None
        if copies is None:
            _through_registers(build, op, prefetch, rest)
        else:
            _double_buffered(build, op, prefetch, rest, copies)
        return build.ops

    return rewrite_kernel(kernel, rotate)
