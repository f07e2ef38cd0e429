"""Exact tests for strided views that share bytes. No memory is read."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

# The exact test is NP-complete in the rank. A view that needs more steps than this counts as overlapping.
_MAX_WORK = 1_000_000


def span(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The lowest element offset of a view, and one past its highest."""
    if 0 in shape:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1


def phantom(address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> np.ndarray[Any, Any]:
    """A NumPy array with this geometry, for reasoning about addresses only."""
    interface = {
        "version": 3,
        "data": (address or itemsize, True),
        "shape": tuple(shape),
        "strides": tuple(stride * itemsize for stride in strides),
        "typestr": f"|V{itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def share_bytes(first: np.ndarray[Any, Any], second: np.ndarray[Any, Any]) -> bool:
    try:
        return np.shares_memory(first, second, max_work=_MAX_WORK)  # type: ignore[arg-type,call-overload,no-any-return,unused-ignore]
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether two indices name one element."""
    if 0 in shape:
        return False
    view = phantom(1 << 62, shape, strides, 1)
    # Two colliding indices can be shifted until one is 0 on the first axis where they differ.
    for _ in shape:
        if share_bytes(view[:1], view[1:]):
            return True
        view = view[0, ...]
    return False
