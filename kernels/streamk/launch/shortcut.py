"""The short way to a product of plain CPU tensors: the first call is recorded, and later ones are replayed."""

import functools
from typing import Any

from numpy import ndarray

from wavec.kernels.streamk.config import GemmConfig
from wavec.kernels.streamk.launch.run import run_gemm
from wavec.kernels.streamk.operations import Operation
from wavec.runtime.arguments.arrays import mark_written
from wavec.runtime.replay import are_plain, record, replay
from wavec.runtime.torch_private import increment_version


def run_directly(
    operation: Operation, options: tuple[object, ...], config: GemmConfig | None, inputs: tuple[Any, ...], out: Any
) -> Any:
    """The result, or None if the arguments are not plain CPU tensors. `inputs` are A, B and any further arrays."""
    if type(inputs[0]) is ndarray:  # which is told far sooner here
        return None
    key = operation.check, options, config, len(inputs), out is None
    if out is None:
        result = replay(key, tensors := inputs)
    else:
        try:
            result = replay(key, tensors := (*inputs, out))
        except KeyboardInterrupt:  # which may be raised after the kernel has written
            mark_written(out)
            raise
        if result is not None:
            increment_version(out)
    if result is not None or not are_plain(tensors):
        return result
    a, b, *further = inputs
    return run_gemm(operation, options, a, b, further, config, out, functools.partial(record, key, tensors))
