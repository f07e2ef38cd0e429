"""What is recorded of a launch on CPU tensors, so that compiled code can repeat it on others.

The runtime fills these tuples, and that code reads them by position through Python's C API.
"""

from collections.abc import Callable
from typing import NamedTuple

# The names from the process that the code uses. The host writes their addresses into a table, in this order.
IMPORTS = (
    *("PyTuple_Size", "PyTuple_GetItem", "PySequence_Contains"),
    *("PyBytes_Size", "PyBytes_AsString", "PyBytes_FromStringAndSize"),
    *("PyLong_AsUnsignedLongLongMask", "PyLong_FromUnsignedLongLong"),
    *("PyObject_CallNoArgs", "PyObject_CallOneArg", "PyObject_CallObject", "PyObject_IsTrue"),
    *("Py_IncRef", "Py_DecRef", "PyErr_Occurred", "PyEval_SaveThread", "PyEval_RestoreThread"),
    *("_Py_NoneStruct", "memcpy"),
)


class Guard(NamedTuple):
    """Holds while the probe gives one of the allowed values. It is quickest if the probe is not written in Python."""

    probe: Callable[..., object]
    allowed: tuple[object, ...]

    def holds(self, *subject: object) -> bool:
        return self.probe(*subject) in self.allowed


class Survey(NamedTuple):
    """What must hold before any recording is tried."""

    tensor_guards: tuple[Guard, ...]  # each is asked about each tensor
    guards: tuple[Guard, ...]
    size_of: Callable[..., int]


class Readers(NamedTuple):
    """Methods of torch's."""

    data_ptr: Callable[..., int]
    storage_offset: Callable[..., int]
    untyped_storage: Callable[..., object]
    nbytes: Callable[..., int]


class Operand(NamedTuple):
    place: int  # of its address in the header, in bytes
    reach: int  # the elements from its first to just past its last
    itemsize: int
    alignment: int  # in bytes, that its address must have


class Hazard(NamedTuple):
    """Two memories, one of them written, interleave if the distance between their addresses is in this open range."""

    first: int
    second: int
    low: int
    high: int


class Region(NamedTuple):
    """A parallel region of OpenMP's, in which every member calls the kernel."""

    guards: tuple[Guard, ...]  # which say whether the team can serve now
    parallel: int  # the address of the function that opens one
    size: int
    clock: Callable[[], int]
    patience: int  # by that clock. A region that takes longer is reported
    report: Callable[[], object]


class Entry(NamedTuple):
    """A way into a kernel, which one thread may take again for as long as the guards hold."""

    guards: tuple[Guard, ...]
    header: bytes
    header_address: int
    routine: int
    share: Callable[[bytes], None] | None  # launches from a header on any threads. None if the caller works alone
    region: Region | None  # the quicker way to share
    code: object  # keeps the routine loaded


class Recording(NamedTuple):
    matches: Callable[..., bool]  # whether tensors are like those of the launch
    readers: Readers
    operands: tuple[Operand, ...]  # one for each tensor
    allocate: Callable[[], object] | None  # None if the last tensor is the result
    result_place: int
    hazards: tuple[Hazard, ...]  # between places in the header
    entry: Entry
