"""Repeats a launch on plain CPU tensors with next to no Python, which is what a model's layers need.

A decoding step makes hundreds of products that take some tens of microseconds each, and between them Python runs from
cold caches. So a library function records a launch that went its long way. For later calls, compiled code only asks
whether the tensors and all around them are as they were, and launches. Whatever is unusual or wrong goes the long way.
"""

# torch is used here without being imported, and so is untyped.
# mypy: warn-return-any=False

import ctypes
import functools
import operator
import os
import struct
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from wavec.ir.abi import CPU_COUNTER_BYTES
from wavec.ir.recording import IMPORTS, Entry, Guard, Hazard, Operand, Readers, Recording, Survey
from wavec.ir.signature import offset_name
from wavec.layout.overlap import span
from wavec.runtime import torch_private
from wavec.runtime.arguments.arrays import is_tensor
from wavec.runtime.arguments.workspace import Loan, workspace_guard
from wavec.runtime.devices.cpu.device import find_entry
from wavec.runtime.devices.cpu.loader import load_routines
from wavec.runtime.devices.simulated import SIMULATION
from wavec.runtime.launcher import REMEMBERED_SHAPES
from wavec.runtime.program import Dispatch

_MOST_ALIKE = 8  # recordings under one key, which tells only the tensors' sizes
_ONE_ARGUMENT = 8  # METH_O, among the ways in which Python calls a builtin
_ADDRESS = struct.Struct("<Q")
_Builtin = Callable[[tuple[object, ...]], Any]


class Launch(NamedTuple):
    """One that has just run on this thread. Memories are numbered in the kernel's order.

    Those that it does not name must lie in the workspace, or be empty.
    """

    dispatch: Dispatch
    inputs: Sequence[int]  # the memory of each tensor that is read
    result: int
    allocate: Callable[[], object] | None  # None if the result was given, as the last tensor
    workspace: Loan | None
    hazards: Sequence[Hazard] = ()


class _Method(ctypes.Structure):
    """Python's `PyMethodDef`."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_uint64), ("way", ctypes.c_int), ("doc", ctypes.c_char_p))


class _Routines:
    def __init__(self, code: bytes) -> None:
        self._module, addresses = load_routines(code)
        table = (ctypes.c_void_p * len(IMPORTS)).from_address(addresses["imports"])
        table[:] = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p) for name in IMPORTS]
        self._methods = {name: _Method(name.encode(), addresses[name], _ONE_ARGUMENT) for name in ("survey", "replay")}
        prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_Method), ctypes.py_object, ctypes.c_void_p)
        self._make_builtin = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # builtins point into this, even while Python exits

    def bind(self, name: str, record: Survey | Recording) -> _Builtin:
        return self._make_builtin(self._methods[name], record, None)


class _Own(threading.local):
    """A recording holds addresses in its thread's scratch and workspace."""

    def __init__(self) -> None:
        self.replays: dict[Hashable, tuple[_Builtin, ...]] = {}
        self._scratch = self._workspace = 0

    def note_memory(self, scratch: int, workspace: Loan | None) -> None:
        """Drops the recordings once either has been outgrown, since they would keep it alive."""
        addresses = scratch, workspace.data if workspace else self._workspace
        if addresses != (self._scratch, self._workspace):
            self.replays, (self._scratch, self._workspace) = {}, addresses


_own = _Own()
_routines: _Routines | None = None
_survey: _Builtin | None = None  # both are loaded for the first recording


@functools.cache
def _conditions() -> Survey:
    """What a matcher cannot tell, or must not be shown."""
    torch = torch_private.torch
    tensor_guards = (
        Guard(type, (torch.Tensor, torch.nn.Parameter)),
        Guard(operator.attrgetter("is_nested"), (False,)),
        Guard(operator.attrgetter("layout"), (torch.strided,)),
    )
    guards = *torch_private.watch_guards(keyed=False), Guard(SIMULATION.get, (None,))
    return Survey(tensor_guards, guards, operator.attrgetter("nbytes"))


def replay(key: Hashable, tensors: tuple[Any, ...]) -> Any:
    """The result, or None if nothing was done. `key` tells all that decides a launch, apart from its tensors."""
    if torch_private.is_dynamo_compiling() or _survey is None:
        return None
    for each in _own.replays.get((key, _survey(tensors)), ()):
        if (result := each(tensors)) is not None:
            return result
    return None


def are_plain(tensors: Sequence[Any]) -> bool:
    """Whether all are dense tensors in the CPU's memory, and nothing in torch need see an op on them now."""
    if torch_private.is_dynamo_compiling() or not is_tensor(tensors[0]) or not tensors[0].is_cpu:
        return False
    (tensor_guards, guards, _), records_gradients = _conditions(), torch_private.torch.is_grad_enabled()
    return all(map(Guard.holds, (*guards, *torch_private.watch_guards(keyed=True)))) and all(
        all(guard.holds(each) for guard in tensor_guards)
        and each.is_cpu
        and not (each.is_neg() or (each.requires_grad and records_gradients))
        for each in tensors
    )


def _recording_of(tensors: tuple[Any, ...], launch: Launch, entry: Entry) -> Recording | None:
    """None if a memory's layout has an offset, which a replay would not add."""
    torch, (dispatch, inputs, result, allocate, workspace, hazards) = torch_private.torch, launch
    abi, operands = dispatch.program.abi, []
    places = [CPU_COUNTER_BYTES + 4 * abi.places[offset_name(memory)].start for memory in abi.storages]
    for each, memory in zip(tensors, inputs if allocate else (*inputs, result), strict=True):
        if _ADDRESS.unpack_from(entry.header, places[memory]) != (each.data_ptr(),):
            return None
        alignment = each.itemsize if memory == result else 1
        operands.append(Operand(places[memory], span(each.shape, each.stride())[1], each.itemsize, alignment))
    guards = [Guard(torch.is_grad_enabled, (False,))] if any(each.requires_grad for each in tensors) else []
    guards += (*entry.guards, workspace_guard(workspace)) if workspace else entry.guards
    methods = torch.Tensor
    return Recording(
        torch_private.tensor_matcher(tensors),
        Readers(methods.data_ptr, methods.storage_offset, methods.untyped_storage, torch.UntypedStorage.nbytes),
        tuple(operands),
        allocate,
        places[result],
        tuple(Hazard(places[first], places[second], *gap) for first, second, *gap in (() if allocate else hazards)),
        entry._replace(guards=tuple(guards)),
    )


def record(key: Hashable, tensors: tuple[Any, ...], launch: Launch) -> None:
    """For tensors that `are_plain`. A matcher refuses one that is given twice."""
    global _routines, _survey
    if len(set(map(id, tensors))) < len(tensors) or (entry := find_entry(launch.dispatch)) is None:
        return
    if _routines is None or _survey is None:
        _routines = _Routines(launch.dispatch.program.file("replay"))
        _survey = _routines.bind("survey", _conditions())
    if (recording := _recording_of(tensors, launch, entry)) and (sizes := _survey(tensors)) is not None:
        _own.note_memory(entry.header_address, launch.workspace)
        if len(replays := _own.replays) >= REMEMBERED_SHAPES:
            replays.clear()
        replays[key, sizes] = (_routines.bind("replay", recording), *replays.get((key, sizes), ()))[:_MOST_ALIKE]


def forget_recordings() -> None:
    """Those of every thread."""
    global _own
    _own = _Own()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_recordings)  # a child has no team
