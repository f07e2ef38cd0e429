"""Launches on the OpenMP team that torch computes with.

That team spins for some milliseconds after each of torch's parallel ops. Threads of our own would have to fight it for
the cores, whereas the team itself starts on a launch at once.
"""

import ctypes
import functools
import math
import os
import threading
from collections.abc import Callable, Set
from pathlib import Path
from time import perf_counter, perf_counter_ns
from typing import NamedTuple

from wavec.ir.recording import Guard, Region
from wavec.runtime.arguments.arrays import torch_module
from wavec.runtime.devices.threads import allowed_cores

_FORKED_WITHOUT_EXEC = 0x40  # among the flags of a Linux process
_STALL_SECONDS = 0.002  # far longer than a team with cores of its own takes to meet, and less than a time slice
_LONGEST_STALL_SECONDS = 0.02  # a longer one is a process that was stopped
_REST_PER_STALL = 100  # so that stalls take only a small share of the time


class _Runtime(NamedTuple):
    parallel: Callable[[int, int, int, int], None]  # takes a function, its argument, the team's size, and flags
    nothing: int  # a function that does nothing
    team_size: Callable[[], int]
    binds_threads: bool


def _address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


@functools.cache
def _find_runtime() -> _Runtime | None:
    """torch loads its OpenMP runtime globally. Intel's and LLVM's have GNU's entry points too, on Linux."""
    process, torch = ctypes.CDLL(None), torch_module()
    if not torch.backends.openmp.is_available() or not hasattr(process, "GOMP_parallel"):
        return None
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint, ctypes.c_uint)
    parallel, nothing = prototype(("GOMP_parallel", process)), _address(process.omp_get_thread_num)
    return _Runtime(parallel, nothing, torch.get_num_threads, bool(process.omp_get_proc_bind()))


def _may_have_lost_its_team() -> bool:
    """libgomp waits for ever for the threads that the first thread of a forked process had in its parent.

    The fork may have come before wavec was imported, so Linux is asked too.
    """
    if threading.get_native_id() != os.getpid():
        return False
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return True
    return _forked or bool(flags & _FORKED_WITHOUT_EXEC)


class Team:
    """The threads that join one Python thread's parallel regions, while that thread may run on `cores`."""

    def __init__(self, runtime: _Runtime, cores: Set[int]) -> None:
        self._runtime, self.cores = runtime, cores
        # Under OMP_PROC_BIND the caller has one of the process's cores, and each other member another.
        serves = not _may_have_lost_its_team() and (runtime.binds_threads or self._stays_on_the_cores())
        self.rests_until = 0.0 if serves else math.inf

    def _stays_on_the_cores(self) -> bool:
        """Each member is asked, since it keeps the affinity that it was made with."""
        answers: list[bool] = []
        answer = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: answers.append(allowed_cores() == self.cores))
        self._runtime.parallel(_address(answer), 0, self._runtime.team_size(), 0)
        return all(answers)

    def run(self, function: int, argument: int, size: int) -> None:
        """Every member calls the function."""
        start = perf_counter()
        self._runtime.parallel(function, argument, size, 0)
        if perf_counter() - start > _STALL_SECONDS:
            self._rest_if_stalled(size)

    def _rest_if_stalled(self, size: int) -> None:
        """A region ends only when all have been in it, and those who wait keep their cores. On a busy machine that
        costs whole time slices. An empty region tells such a stall from a long launch."""
        start = perf_counter()
        self._runtime.parallel(self._runtime.nothing, 0, size, 0)
        if (stall := perf_counter() - start) > _STALL_SECONDS:
            self.rests_until = start + _REST_PER_STALL * min(stall, _LONGEST_STALL_SECONDS)

    def region(self, size: int) -> Region:
        """For compiled code that does what `run` does, as long as `find_team` would give this."""
        guards = Guard(functools.partial(getattr, self, "rests_until"), (0.0,)), Guard(allowed_cores, (self.cores,))
        report = functools.partial(self._rest_if_stalled, size)
        return Region(
            guards, _address(self._runtime.parallel), size, perf_counter_ns, int(_STALL_SECONDS * 1e9), report
        )


class _Own(threading.local):
    team: Team | None = None


_own, _forked = _Own(), False


def own_team(threads: int) -> Team | None:
    """torch's team, if it has just so many threads.

    A part of the team will not do: libgomp ends the threads that a region leaves out, and starts them for the next.
    """
    if torch_module() is None or (runtime := _find_runtime()) is None or runtime.team_size() != threads:
        return None
    team, cores = _own.team, allowed_cores()
    if team is None or team.cores != cores:
        team = _own.team = Team(runtime, cores)
    return team


def find_team(threads: int) -> Team | None:
    """That team, if it can serve now."""
    if (team := own_team(threads)) is None or (team.rests_until and team.rests_until >= perf_counter()):
        return None
    team.rests_until = 0.0
    return team


def team_guard() -> Guard:
    """Holds until this thread's team is looked at anew."""
    return Guard(functools.partial(getattr, _own, "team"), (_own.team,))


def _note_fork() -> None:
    global _own, _forked
    _own, _forked = _Own(), True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
