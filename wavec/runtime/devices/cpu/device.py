"""Launches on the CPU. Kernels are given addresses, so no argument is copied or imported.

Every thread of a launch calls the kernel's `task` routine, which draws workgroups until none is left. The threads are
torch's OpenMP team where that can be had, and otherwise the caller and wavec's own workers.
"""

import ctypes
import functools
import os
import struct
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from wavec.ir.abi import CPU_COUNTER_BYTES, CPU_HELPER
from wavec.ir.recording import Entry, Guard
from wavec.runtime.arguments.workspace import give_back_workspace, take_workspace
from wavec.runtime.devices.cpu.loader import Module, find_loader, load_routines, zeroed_pages
from wavec.runtime.devices.cpu.openmp import find_team, own_team, team_guard
from wavec.runtime.devices.cpu.pool import find_pool
from wavec.runtime.devices.threads import allowed_cores, thread_count, thread_count_guards
from wavec.runtime.program import Dispatch, Program
from wavec.targets.cpu import host
from wavec.targets.model import Cpu

_Memory = tuple[int, int, memoryview]  # its address, its size and its bytes
_NO_SCRATCH = 0, 0, memoryview(b"")
_TEAM_START = -1  # a team's members are all helpers, so their counters start one lower


class _Task(NamedTuple):
    """A loaded kernel, and a way to fill in its header."""

    module: Module
    program: Program
    header_bytes: int
    address: int
    call: Callable[[int], None]
    header: struct.Struct  # of the start of both counters, and the launch's constants


class _Scratch(threading.local):
    """A launch's header, and then the scratch of each of its tasks."""

    idle: _Memory | None = _NO_SCRATCH  # unless a launch has it


_scratch = _Scratch()


def _at_least(memory: _Memory, size: int) -> _Memory:
    if memory[1] >= size:
        return memory
    pages = zeroed_pages(size)
    return pages.ctypes.data, size, pages.data


def _load_task(program: Program) -> _Task:
    module, addresses = load_routines(program.file("vmfb"))
    call = ctypes.CFUNCTYPE(None, ctypes.c_uint64)(addresses["task"])
    header = struct.Struct(f"<q{CPU_COUNTER_BYTES - 8}x{program.abi.constants}I")
    task = program.loaded["task"] = _Task(module, program, program.abi.header_bytes, addresses["task"], call, header)
    return task


def _launch(task: _Task, constants: Sequence[int], workgroups: int, threads: int) -> None:
    _, program, header_bytes, routine, call, layout = task
    # A signal handler or a finalizer may launch in the middle of this, and must then use nothing of this launch's.
    own, _scratch.idle = _scratch.idle, None
    try:
        tasks, team = 1, None
        if workgroups > 1 and own and (threads := threads or thread_count()) > 1:
            # The pool's code is fetched even for the team, so that a later launch without it need not compile.
            pool_code, team = program.file("pool"), find_team(threads)
            tasks = threads if team or threads < workgroups else workgroups
        header, _, memory = scratch = _at_least(own or _NO_SCRATCH, header_bytes + tasks * program.scratch_bytes)
        own = own and scratch
        layout.pack_into(memory, 0, _TEAM_START if team else 0, *constants)
        if tasks == 1:
            call(header)
        elif team:
            team.run(routine, header + CPU_HELPER, threads)
        else:
            find_pool().share(pool_code, routine, header, tasks - 1)
    finally:
        _scratch.idle = own


def _share(task: _Task, workgroups: int, threads: int, header: bytes) -> None:
    """The header may point into the thread's workspace, which no other launch must be lent meanwhile."""
    workspace = take_workspace("cpu", "cpu", 0, 0)
    _launch(task, task.header.unpack(header)[1:], workgroups, threads)
    give_back_workspace("cpu", workspace)


def find_entry(dispatch: Dispatch) -> Entry | None:
    """For a dispatch that this thread has just run, in a program that uses torch. None inside another launch."""
    program, workgroups, _, constants, threads, _ = dispatch
    task: _Task = program.loaded["task"]
    if (own := _scratch.idle) is None:
        return None
    guards = thread_count_guards() if threads or workgroups > 1 else []
    share, team = None, None
    if workgroups > 1 and (threads := threads or thread_count()) > 1:
        share, team = functools.partial(_share, task, workgroups, threads), own_team(threads)
        guards.append(team_guard())
        own = _scratch.idle = _at_least(own, task.header_bytes + (threads if team else 1) * program.scratch_bytes)
    guards.append(Guard(functools.partial(getattr, _scratch, "idle"), (own,)))
    header = task.header.pack(_TEAM_START if share else 0, *constants)
    return Entry(tuple(guards), header, own[0], task.address, share, team.region(threads) if team else None, program)


def _dispatch_tasks(dispatch: Dispatch) -> None:
    """A kernel saved in format 1 has no routine. Only IREE's workers can share it, and they ignore an affinity."""
    program, confined = dispatch.program, len(allowed_cores()) < (os.cpu_count() or 1)
    threads = 1 if confined else dispatch.threads or thread_count()
    tasks = min(threads, dispatch.workgroups)
    loader = find_loader(threads) if tasks > 1 else find_loader()
    if loader not in program.loaded:
        program.loaded[loader] = loader.load(program.file("vmfb"))
    memory = zeroed_pages(CPU_COUNTER_BYTES + tasks * program.scratch_bytes)
    loader.dispatch(program.loaded[loader], memory, tasks, dispatch.constants)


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
        program, workgroups, _, constants, threads, _ = dispatch
        if program.has_routines:
            _launch(program.loaded.get("task") or _load_task(program), constants, workgroups, threads)
        else:
            _dispatch_tasks(dispatch)
