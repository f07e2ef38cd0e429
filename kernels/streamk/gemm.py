"""`matmul`: checks its arguments, and launches the stream-K kernel."""

from typing import Any

import numpy as np

from wavec.dtypes import DType
from wavec.kernels.streamk.config import GemmConfig
from wavec.kernels.streamk.plan import plan_gemm
from wavec.kernels.streamk.problem import Problem, result_dtype
from wavec.layout.overlap import overlaps_itself
from wavec.runtime.arrays import Array, common_device, describe, is_tensor, overlap, torch_module
from wavec.runtime.classify import is_packed
from wavec.runtime.devices import find_device
from wavec.runtime.workspace import give_back_workspace, take_workspace

_DEFAULT_CONFIG = GemmConfig()


def _matrix(name: str, thing: Any, like: object) -> Array:
    array = describe(name, thing)
    if is_tensor(thing) != is_tensor(like):
        raise TypeError(
            f"`{name}` is a {type(thing).__name__} but `a` is a {type(like).__name__}. Pass all tensors or all arrays."
        )
    if len(array.shape) != 2:
        raise ValueError(f"`{name}` must be a matrix, but has shape {array.shape}")
    return array


def _check_out(out: Array, shape: tuple[int, int], a: Array, b: Array) -> None:
    common_device(("a", "out"), (a, out))
    if out.shape != shape:
        raise ValueError(f"`out` has shape {out.shape}, but the product has {shape}")
    if not out.writable:
        raise ValueError("`out` is read-only")
    if not is_packed(out.shape, out.strides) and overlaps_itself(out.shape, out.strides):
        raise ValueError(
            f"`out` overlaps itself: shape {out.shape} with strides {out.strides} puts two elements in one place"
        )
    for name, operand in (("a", a), ("b", b)):
        if overlap(out, operand):
            raise ValueError(f"`out` overlaps `{name}`, which would be overwritten while it is read")


def _empty(shape: tuple[int, int], dtype: DType, like: Any) -> Any:
    if not is_tensor(like):
        return np.empty(shape, dtype.numpy)
    return torch_module().empty(shape, dtype=getattr(torch_module(), dtype.numpy.name), device=like.device)


def matmul(a: Any, b: Any, *, out: Any = None, out_dtype: Any = None, config: GemmConfig | None = None) -> Any:
    """The product of an M x K and a K x N matrix: torch tensors or NumPy arrays, with any strides.

    The result is of the same kind, and has the inputs' dtype (i32 for i8, and f32 for fp8) unless `out` or
    `out_dtype` says otherwise. Sums are kept in f32, f64 or i32, and one config gives the same bits on every run.
    """
    if not isinstance(config, GemmConfig | None):
        raise TypeError(f"`config` must be a GemmConfig, not {type(config).__name__}")
    a, b = (thing.resolve_neg() if is_tensor(thing) else thing for thing in (a, b))
    left, right = _matrix("a", a, a), _matrix("b", b, a)
    (m, k), (depth, n) = left.shape, right.shape
    if depth != k:
        raise ValueError(f"`b` has shape {right.shape}, but needs {k} rows to multiply `a` of shape {left.shape}")
    if right.dtype is not left.dtype:
        raise TypeError(f"`b` has dtype {right.dtype}, but `a` has {left.dtype}")
    location, dtype = common_device(("a", "b"), (left, right)), result_dtype(left.dtype, out_dtype)
    if out is not None:
        result = _matrix("out", out, a)
        if out_dtype is not None and result.dtype is not dtype:
            raise TypeError(f"`out` has dtype {result.dtype}, but `out_dtype` is {dtype}")
        dtype = result_dtype(left.dtype, result.dtype, "out")
        _check_out(result, (m, n), left, right)
    device = find_device(location)
    plan = plan_gemm(
        Problem(m, n, k, left.dtype, dtype), device.target, device.compute_units, config or _DEFAULT_CONFIG
    )
    if out is None:
        out = _empty((m, n), dtype, a)
        result = describe("out", out)
    if m and n:
        workspace = take_workspace(
            device.queue, location, plan.partial_bytes, plan.workspace_bytes - plan.partial_bytes
        )
        plan.launch(left, right, result, workspace)
        give_back_workspace(device.queue, workspace)
    return out
