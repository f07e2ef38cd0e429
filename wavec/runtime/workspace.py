"""Memory that library kernels use during a launch. Each thread keeps one workspace for each queue."""

import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from wavec.runtime.arrays import describe, torch_module

_ALIGNMENT = 256


class Workspace(NamedTuple):
    """Addresses and sizes in bytes. The data is arbitrary, and the counters are zero between launches."""

    data: int
    data_bytes: int
    counters: int
    counter_bytes: int
    owner: Any


class _Idle(threading.local):
    def __init__(self) -> None:
        self.workspaces: dict[Hashable, Workspace] = {}


_idle = _Idle()


def _allocate(location: str, data_bytes: int, counter_bytes: int) -> Workspace:
    head = counter_bytes + 2 * _ALIGNMENT
    if location == "cpu":
        memory: Any = np.empty(head + data_bytes, np.uint8)
    else:
        memory = torch_module().empty(head + data_bytes, dtype=torch_module().uint8, device=location)
    memory[:head] = 0
    start = describe("workspace", memory).address
    counters = start + -start % _ALIGNMENT
    # In a tuple, so that nothing takes the owner for a user's tensor.
    return Workspace(
        counters + counter_bytes + -counter_bytes % _ALIGNMENT, data_bytes, counters, counter_bytes, (memory,)
    )


def take_workspace(queue: Hashable, location: str, data_bytes: int, counter_bytes: int) -> Workspace:
    """Give it back only after a launch that finished: one that was interrupted may have left counters set."""
    old = _idle.workspaces.pop(queue, None)
    if old is None:
        return _allocate(location, data_bytes, counter_bytes)
    if old.data_bytes >= data_bytes and old.counter_bytes >= counter_bytes:
        return old
    return _allocate(location, max(data_bytes, old.data_bytes), max(counter_bytes, old.counter_bytes))


def give_back_workspace(queue: Hashable, workspace: Workspace) -> None:
    _idle.workspaces[queue] = workspace
