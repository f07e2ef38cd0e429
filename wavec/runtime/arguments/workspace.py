"""Memory that library kernels use during a launch. In host memory, each thread keeps one workspace."""

import functools
import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from wavec.ir.recording import Guard

_ALIGNMENT = 256


class Loan(NamedTuple):
    """Lent memory, by address and bytes. The data is arbitrary, and the counters are zero between launches."""

    data: int
    data_bytes: int
    counters: int
    counter_bytes: int
    owner: object  # a tuple, so that nothing takes it for a user's tensor


class _Idle(threading.local):
    workspace: Loan | None = None


_idle = _Idle()


def _allocate(data_bytes: int, counter_bytes: int) -> Loan:
    head = counter_bytes + 2 * _ALIGNMENT
    memory = np.empty(head + data_bytes, np.uint8)
    memory[:head] = 0
    counters = memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
    data = counters + counter_bytes + -counter_bytes % _ALIGNMENT
    return Loan(data, data_bytes, counters, counter_bytes, (memory,))


def take_workspace(queue: Any, location: str, data_bytes: int, counter_bytes: int) -> Loan:
    """`queue` is the device's. Give it back only after a launch that finished: another may have left counters set."""
    if location != "cpu":
        lent: Loan = queue.lend_workspace(data_bytes, counter_bytes)
        return lent
    old, _idle.workspace = _idle.workspace, None
    if old is None:
        return _allocate(data_bytes, counter_bytes)
    if old.data_bytes >= data_bytes and old.counter_bytes >= counter_bytes:
        return old
    return _allocate(max(data_bytes, old.data_bytes), max(counter_bytes, old.counter_bytes))


def give_back_workspace(queue: Hashable, workspace: Loan) -> None:
    """A GPU's goes back to torch once nothing refers to it."""
    if queue == "cpu":
        _idle.workspace = workspace


def workspace_guard(workspace: Loan) -> Guard:
    """Holds while this is the thread's workspace in host memory, and no launch has it."""
    return Guard(functools.partial(getattr, _idle, "workspace"), (workspace,))
