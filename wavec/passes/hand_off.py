"""Lets `arrive` hand data over without writing back or invalidating a whole L2.

Every access to a memory that the kernel writes goes past the caches that other chiplets cannot see. Loads as well as
stores: a load that may hit a stale line undoes the rest. An arrival then only has to wait for its wave's accesses.
"""

from collections.abc import Iterable
from dataclasses import replace

from wavec.ir.core import Kernel, Op
from wavec.ir.effects import global_accesses
from wavec.ir.ops import Access, Arrive, Atomic, Read, Write
from wavec.ir.traverse import rewrite_kernel
from wavec.layout.facts import Reach


def write_through(kernel: Kernel) -> Kernel:
    """Leaves the fences in where an access has no cache bits: an atomic, or one past a buffer instruction's reach."""
    accesses = list(global_accesses(kernel.body.ops))
    written = frozenset[int]().union(*(access.memory.facts.storages for _, access, writes in accesses if writes))

    def is_shared(access: Access) -> bool:
        return not written.isdisjoint(access.memory.facts.storages)

    def mark(op: Op) -> Iterable[Op]:
        if isinstance(op, Read | Write) and is_shared(op.access):
            return [replace(op, access=replace(op.access, coherent=True))]
        return [replace(op, fenced=False) if isinstance(op, Arrive) else op]

    arrives = any(isinstance(op, Arrive) for op, _, _ in accesses)
    reachable = all(access.memory.facts.reach < Reach.NONE for _, access, _ in accesses if is_shared(access))
    atomics = any(isinstance(op, Atomic) or (isinstance(op, Write) and op.update) for op, _, _ in accesses)
    return rewrite_kernel(kernel, mark) if arrives and reachable and not atomics else kernel
