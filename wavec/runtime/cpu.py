"""Launches on the CPU through IREE's runtime. Kernels are given addresses, so no argument is copied or imported."""

import ctypes
import os
import threading
import time
from collections import deque
from collections.abc import Hashable
from typing import Any

import iree.runtime as runtime
import numpy as np
from iree.runtime._binding import create_hal_driver, disable_leak_checker

from wavec.ir.abi import CPU_HEADER_BYTES
from wavec.runtime.program import Dispatch, Program
from wavec.runtime.threads import thread_count
from wavec.targets.cpu import host
from wavec.targets.model import Cpu

_PAGE = 4096
# Waking a sleeping core can take longer than a whole small launch. So workers spin for a while after one, as OpenMP's
# do, and the caller spins for a while before it sleeps.
_SPIN_MICROSECONDS = 200


class _Pool:
    """An IREE device with its own workers. With none, work runs inline on the calling thread."""

    def __init__(self, workers: int) -> None:
        self.instance = runtime.VmInstance()
        # The flags are global to the process, and read when a driver is made.
        flags = "--task_topology_group_count={}", "--task_worker_spin_us={}"
        runtime.flags.parse_flags(flags[0].format(workers), flags[1].format(_SPIN_MICROSECONDS))
        try:
            self.device = create_hal_driver("local-task" if workers else "local-sync").create_default_device()
        finally:
            runtime.flags.parse_flags(*(flag.format(0) for flag in flags))
        self.hal = runtime.create_hal_module(self.instance, self.device)
        self.no_fence = runtime.HalFence(0)
        self.local = threading.local()

    def start(self, program: Program, buffer: Any, numbers: list[int], signal: Any) -> None:
        """Calls the kernel's host function, which returns at once if the pool has workers."""
        if self not in program.loaded:
            module = runtime.VmModule.copy_buffer(self.instance, program.file("vmfb"))
            program.loaded[self] = runtime.VmContext(self.instance, [self.hal, module]), module.lookup_function("main")
        context, main = program.loaded[self]
        arguments = runtime.VmVariantList(len(numbers) + 3)
        arguments.push_ref(buffer)
        deque(map(arguments.push_int, numbers), maxlen=0)  # the loop, without the interpreter
        arguments.push_ref(self.no_fence)
        arguments.push_ref(signal)
        context.invoke(main, arguments, runtime.VmVariantList(1))

    def scratch(self, size: int) -> tuple[Any, Any, int]:
        """The calling thread's scratch: a view of its counters, its buffer, and its size."""
        found: tuple[Any, Any, int] | None = getattr(self.local, "scratch", None)
        if found is None or found[2] < size:
            raw = np.empty(size + _PAGE, np.uint8)
            aligned = raw[-raw.ctypes.data % _PAGE :][:size]
            memory = runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_LOCAL
            usage = runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING
            buffer = self.device.allocator.import_host_allocation(aligned, int(memory), int(usage))
            found = self.local.scratch = aligned[:8].data.cast("q"), buffer, size
        return found


_pools: dict[int, _Pool] = {}
_lock = threading.Lock()


def _pool(workers: int) -> _Pool:
    if workers not in _pools:
        with _lock:
            if workers not in _pools:
                _pools[workers] = _Pool(workers)
    return _pools[workers]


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
        inline, tasks = _pool(0), min(threads, dispatch.workgroups)
        counters, buffer, size = inline.scratch(CPU_HEADER_BYTES + tasks * program.scratch_bytes)
        counters[0] = 0
        if tasks == 1:
            inline.start(program, buffer, [size, 1, *dispatch.constants], inline.no_fence)
            return
        # The calling thread works too, rather than giving up its core to a worker that has yet to wake.
        workers = _pool(threads - 1)
        done = workers.device.create_semaphore(0)
        workers.start(program, buffer, [size, tasks - 1, *dispatch.constants], runtime.HalFence.create_at(done, 1))
        try:
            inline.start(program, buffer, [size, 1, *dispatch.constants], inline.no_fence)
            deadline = time.perf_counter() + _SPIN_MICROSECONDS / 1e6
            while not done.query() and time.perf_counter() < deadline:
                pass
        finally:
            done.wait(1)  # even if interrupted, since the workers are using the arguments
