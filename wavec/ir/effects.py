"""What ops do besides giving results."""

from collections.abc import Iterable, Iterator

from wavec.ir.core import Op, Value
from wavec.ir.lowered import AwaitCopies, Barrier, Copy, Fetch, Multiply, SchedulingBarrier, Stash
from wavec.ir.ops import Access, Arrive, Read, Write
from wavec.ir.traverse import walk


def has_effect(op: Op) -> bool:
    """Whether an op must run even if nothing uses its results. Its regions are not considered."""
    in_place = isinstance(op, Multiply) and not op.results
    return in_place or isinstance(op, Write | Arrive | Stash | Copy | AwaitCopies | Barrier | SchedulingBarrier)


def global_accesses(ops: Iterable[Op]) -> Iterator[tuple[Op, Access, bool]]:
    """Each global access, nested ones included, with its op and whether it writes."""
    for op in walk(ops):
        if isinstance(op, Read | Copy | Write | Arrive):
            yield op, op.access, isinstance(op, Write | Arrive)


def scratch_accesses(ops: Iterable[Op]) -> Iterator[tuple[Value, bool]]:
    """Each scratch buffer that is accessed, and whether it is written."""
    for op in walk(ops):
        if isinstance(op, Stash | Copy | Fetch):
            yield op.buffer, not isinstance(op, Fetch)
        elif isinstance(op, Multiply):
            yield op.vector, False
            yield op.other, False


def may_change(op: Op, access: Access) -> bool:
    """Whether what `access` reads could differ after `op` itself. An arrival makes others' writes visible."""
    if isinstance(op, Write):
        return not op.access.memory.facts.storages.isdisjoint(access.memory.facts.storages)
    return isinstance(op, Arrive)
