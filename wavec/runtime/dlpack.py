"""Describes a range of a GPU's bytes in DLPack, the one form in which IREE's Python API takes device memory."""

import ctypes
from ctypes import c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p, py_object

_ROCM, _UNSIGNED = 10, 1  # kDLROCM and kDLUInt
_CAPSULE_NAME = b"dltensor"  # capsules point into it

_allocate = ctypes.PYFUNCTYPE(c_void_p, c_size_t, c_size_t)(("PyMem_RawCalloc", ctypes.pythonapi))
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
# IREE calls the deleter on its own thread when the kernel has finished, so it must not need the GIL.
_FREE = ctypes.cast(ctypes.pythonapi.PyMem_RawFree, c_void_p)


class _ManagedVector(ctypes.Structure):
    """A DLManagedTensor, followed by the one extent that its shape points to."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", c_void_p),
        ("strides", c_void_p),
        ("byte_offset", c_uint64),
        ("manager_ctx", c_void_p),
        ("deleter", c_void_p),
        ("extent", c_int64),
    )


def rocm_capsule(index: int, address: int, size: int) -> object:
    """Borrows the bytes. The capsule must be consumed, since only its consumer frees the description."""
    memory = _allocate(1, ctypes.sizeof(_ManagedVector))
    if not memory:
        raise MemoryError
    vector = _ManagedVector.from_address(memory)
    vector.data, vector.device_type, vector.device_id = address, _ROCM, index
    vector.code, vector.bits, vector.lanes = _UNSIGNED, 8, 1
    vector.ndim, vector.shape, vector.extent = 1, memory + _ManagedVector.extent.offset, size
    vector.deleter = _FREE
    return _new_capsule(memory, _CAPSULE_NAME, None)
