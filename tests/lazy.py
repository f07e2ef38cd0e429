"""Arrays that cost no memory until they are touched."""

import ctypes
import mmap

import numpy as np

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


def lazy_zeros(count, dtype):
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE), dtype)


def strided(flat, shape, strides):
    return np.lib.stride_tricks.as_strided(flat, shape, [stride * flat.itemsize for stride in strides])


def before_a_guard_page(values):
    """A copy whose next byte cannot be read."""
    pages = lazy_zeros(2 * mmap.PAGESIZE, np.uint8)
    guard = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy
