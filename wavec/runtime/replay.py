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
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from wavec.ir.abi import CPU_COUNTER_BYTES
from wavec.ir.recording import IMPORTS, Guard, Hazard, Operand, Readers, Recording, Survey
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
_Builtin = Callable[[tuple[object, ...]], Any]


class Launch(NamedTuple):
    """One that has just run on this thread. Memories are numbered in the kernel's order."""

    dispatch: Dispatch
    inputs: Sequence[int]  # the memory of each tensor that is read
    result: int
    allocate: Callable[[], object] | None  # None if the result was given, as the last tensor
    hazards: Sequence[Hazard] = ()
    workspace: Loan | None = None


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


def record(key: Hashable, tensors: tuple[Any, ...], launch: Launch) -> None:
    """For tensors that `are_plain`."""
    global _routines, _survey
    torch, (dispatch, inputs, result, allocate, hazards, workspace) = torch_private.torch, launch
    if len(set(map(id, tensors))) < len(tensors) or (entry := find_entry(dispatch)) is None:
        return
    if _routines is None or _survey is None:
        _routines = _Routines(dispatch.program.file("replay"))
        _survey = _routines.bind("survey", _conditions())
    guards = [Guard(torch.is_grad_enabled, (False,))] if any(each.requires_grad for each in tensors) else []
    guards += (*entry.guards, workspace_guard(workspace)) if workspace else entry.guards
    words = dispatch.program.abi.places
    places = [CPU_COUNTER_BYTES + 4 * words[offset_name(memory)].start for memory in dispatch.program.abi.storages]
    operands = (
        Operand(
            places[memory], span(each.shape, each.stride())[1], each.itemsize, each.itemsize if memory == result else 1
        )
        for each, memory in zip(tensors, inputs if allocate else (*inputs, result), strict=True)
    )
    recording = Recording(
        torch_private.tensor_matcher(tensors),
        Readers(
            torch.Tensor.data_ptr,
            torch.Tensor.storage_offset,
            torch.Tensor.untyped_storage,
            torch.UntypedStorage.nbytes,
        ),
        tuple(operands),
        allocate,
        places[result],
        tuple(Hazard(places[first], places[second], *gap) for first, second, *gap in (() if allocate else hazards)),
        entry._replace(guards=tuple(guards)),
    )
    if (sizes := _survey(tensors)) is not None:
        if len(replays := _own.replays) >= REMEMBERED_SHAPES:
            replays.clear()
        replays[key, sizes] = (_routines.bind("replay", recording), *replays.get((key, sizes), ()))[:_MOST_ALIKE]


def forget_recordings() -> None:
    """Those of every thread."""
    global _own
    _own = _Own()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=forget_recordings)  # a child has no team
