"""Results of the same kind as an argument."""

from typing import Any

import numpy as np

from wavec.dtypes import DType
from wavec.runtime.arrays import is_tensor, torch_module


def empty_like(shape: tuple[int, ...], dtype: DType, like: Any) -> Any:
    """An uninitialized tensor on the device of `like`, or else an array."""
    if not is_tensor(like):
        return np.empty(shape, dtype.numpy)
    return torch_module().empty(shape, dtype=getattr(torch_module(), dtype.numpy.name), device=like.device)
