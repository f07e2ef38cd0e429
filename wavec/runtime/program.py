"""One compiled variant of a kernel, and one launch of it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wavec.backends.backend import Backend, Files, LazyFiles
from wavec.errors import ConfigError
from wavec.ir.abi import Abi
from wavec.ir.signature import Variant
from wavec.runtime.arguments.arrays import Array


@dataclass(frozen=True, eq=False)
class Program:
    variant: Variant
    abi: Abi
    threads: int  # of a GPU workgroup
    scratch_bytes: int  # LDS, or a CPU task's scratch
    notes: tuple[str, ...]  # loads that could not be wide, and why
    file: Callable[[str], bytes]  # "asm", "hsaco", "vmfb", or a CPU's "pool" or "replay", compiled when first asked for
    loaded: dict[object, Any] = field(default_factory=dict)  # each device's handle on it
    has_routines: bool = True  # a CPU kernel saved in format 1 has none, and IREE dispatches all of its tasks


def file_reader(backend: Backend, later: LazyFiles, ready: Files) -> Callable[[str], bytes]:
    """A program's `file`, which makes each of the `later` ones once."""

    @functools.cache
    def file(kind: str) -> bytes:
        if kind not in ready and kind not in later:
            remedy = f"Take its {backend.saved_files[0]}, or compile for another target."
            raise ConfigError(f"a {backend.title} kernel has no {kind}", remedy)
        return ready.get(kind) or later[kind]()

    return file


class Buffer(NamedTuple):
    """A GPU binding: the bytes from `low` to `high`, reached from the aligned address `base` at or just below them."""

    base: int
    low: int
    high: int
    written: bool
    arrays: Mapping[str, Array]


class Dispatch(NamedTuple):
    """Everything that a device is given. The simulator and a real GPU get the same."""

    program: Program
    workgroups: int
    bindings: Sequence[int]  # the base of each of a GPU's buffers
    constants: tuple[int, ...]
    threads: int = 0  # that a CPU may use, if the caller has counted them already
    buffers: Callable[[], Sequence[Buffer]] = tuple  # only the simulator needs them, and they are slow to describe
