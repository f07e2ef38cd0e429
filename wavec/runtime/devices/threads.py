"""How many CPU threads a launch uses, and on which cores."""

import functools
import os
from collections.abc import Callable, Set

import psutil

from wavec.errors import ConfigError
from wavec.ir.recording import Guard
from wavec.runtime.arguments.arrays import torch_module
from wavec.runtime.devices.quota import cpu_quota

MAX_THREADS = 64  # IREE's task system has no more workers
# Every launch asks, and `os.environ.get` takes ten times as long to find that a name is not set.
_read_setting = functools.partial(vars(os.environ)["_data"].get, os.environ.encodekey("WAVEC_NUM_THREADS"))
# The calling thread's affinity, which may change at any time.
allowed_cores: Callable[[], Set[int]] = (
    functools.partial(os.sched_getaffinity, 0)
    if hasattr(os, "sched_getaffinity")
    else functools.partial(frozenset, range(os.cpu_count() or 1))
)


@functools.cache
def _physical_cores() -> int:
    return psutil.cpu_count(logical=False) or 1


@functools.cache
def _most_threads() -> int:
    return min(cpu_quota() or MAX_THREADS, MAX_THREADS)


def thread_count() -> int:
    """`WAVEC_NUM_THREADS`, or else as many as torch uses, or would if it were imported, within any CPU quota."""
    if _read_setting():
        setting = os.environ["WAVEC_NUM_THREADS"]
        if not setting.strip().isdecimal() or not 1 <= int(setting) <= MAX_THREADS:
            raise ConfigError(f"WAVEC_NUM_THREADS is {setting!r}", f"Set it to a number from 1 to {MAX_THREADS}.")
        return int(setting)
    if (torch := torch_module()) is not None:
        count: int = torch.get_num_threads()
    elif (inherited := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(inherited):
        count = int(inherited)
    else:
        count = min(_physical_cores(), len(allowed_cores()))
    return count if count < (most := _most_threads()) else most


def thread_count_guards() -> list[Guard]:
    """They hold while `thread_count` stays as it is, in a program that uses torch."""
    return [Guard(probe, (probe(),)) for probe in (_read_setting, torch_module().get_num_threads)]
