"""Launches on the CPU through IREE's runtime. Kernels are given addresses, so no argument is copied or imported."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Hashable
from typing import Any

import iree.runtime as runtime
import numpy as np
from iree.runtime._binding import create_hal_driver, disable_leak_checker

from wavec.ir.abi import CPU_HEADER_BYTES
from wavec.runtime.program import Dispatch
from wavec.runtime.threads import thread_count
from wavec.targets.cpu import host
from wavec.targets.model import Cpu

_PAGE = 4096


def invoke(context: Any, function: Any, buffers: list[Any], numbers: list[int]) -> None:
    """Calls a kernel's host function."""
    arguments = runtime.VmVariantList(len(buffers) + len(numbers))
    for buffer in buffers:
        arguments.push_ref(buffer)
    deque(map(arguments.push_int, numbers), maxlen=0)  # the loop, without the interpreter
    context.invoke(function, arguments, runtime.VmVariantList(len(buffers)))


class _Pool:
    """An IREE device with its own workers. With one thread, work runs inline, which is far quicker to start."""

    def __init__(self, threads: int) -> None:
        self.instance = runtime.VmInstance()
        # The flag is global to the process, and read when a driver is made.
        runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
        try:
            self.device = create_hal_driver("local-task" if threads > 1 else "local-sync").create_default_device()
        finally:
            runtime.flags.parse_flags("--task_topology_group_count=0")
        self.hal = runtime.create_hal_module(self.instance, self.device)
        self.local = threading.local()

    def load(self, vmfb: bytes) -> tuple[Any, Any]:
        module = runtime.VmModule.copy_buffer(self.instance, vmfb)
        return runtime.VmContext(self.instance, [self.hal, module]), module.lookup_function("main")

    def scratch(self, size: int) -> tuple[Any, Any, int]:
        """The calling thread's scratch: a view of its counter, its buffer, and its size."""
        found: tuple[Any, Any, int] | None = getattr(self.local, "scratch", None)
        if found is None or found[2] < size:
            raw = np.empty(size + _PAGE, np.uint8)
            aligned = raw[-raw.ctypes.data % _PAGE :][:size]
            memory = runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_LOCAL
            usage = runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING
            buffer = self.device.allocator.import_host_allocation(aligned, int(memory), int(usage))
            found = self.local.scratch = aligned[:4].data.cast("i"), buffer, size
        return found


_pools: dict[int, _Pool] = {}
_lock = threading.Lock()


def _pool(threads: int) -> _Pool:
    if threads not in _pools:
        with _lock:
            if threads not in _pools:
                _pools[threads] = _Pool(threads)
    return _pools[threads]


def _abandon_pools() -> None:
    """A forked child has none of its parent's workers, and using or destroying their device would hang."""
    global _lock
    for pool in _pools.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(pool))
    _pools.clear()
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_pools)
# Pools live as long as the process, which is no leak.
disable_leak_checker()


class CpuDevice:
    name = "cpu"
    queue: Hashable = "cpu"

    @property
    def target(self) -> Cpu:
        return host()

    @property
    def compute_units(self) -> int:
        return thread_count()

    def run(self, dispatch: Dispatch) -> None:
        program = dispatch.program
        threads = thread_count() if dispatch.workgroups > 1 else 1
        pool, tasks = _pool(threads), min(threads, dispatch.workgroups)
        if pool not in program.loaded:
            program.loaded[pool] = pool.load(program.file("vmfb"))
        counter, buffer, size = pool.scratch(CPU_HEADER_BYTES + tasks * program.scratch_bytes)
        counter[0] = 0
        context, main = program.loaded[pool]
        invoke(context, main, [buffer], [size, tasks, *dispatch.constants])
