"""Other libraries' ways to the same product. Each is given its operands, and gives a call that returns the result."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wavec.bench.harness.operands import Operands
from wavec.bench.timing import rotating
from wavec.dtypes import bf16, f16, f32, f64

Peer = Callable[[Operands], Callable[[], Any]]


def _multiply(operands: Operands) -> Callable[..., Any]:
    import torch

    multiply: Callable[..., Any] = torch.mm if operands.shape.batch == 1 else torch.bmm
    return multiply


def _torch(operands: Operands) -> Callable[[], Any]:
    multiply = _multiply(operands)
    if operands.a.dtype == operands.out.dtype:
        return operands.rotating(lambda a, b, out: multiply(a, b, out=out))
    return operands.rotating(lambda a, b, out: out.copy_(multiply(a, b)))


def _torch_widened(operands: Operands) -> Callable[[], Any]:
    import torch

    multiply, wide = _multiply(operands), torch.float32 if operands.a.is_floating_point() else torch.float64
    return operands.rotating(lambda a, b, out: out.copy_(multiply(a.to(wide), b.to(wide))))


def _numpy(operands: Operands) -> Callable[[], Any]:
    return rotating(np.matmul, [[matrix.numpy() for matrix in each] for each in operands.buffers])


def library_peers(operands: Operands) -> dict[str, Peer]:
    """NumPy has BLAS only for f32 and f64. Most CPUs multiply narrower types fastest after widening them."""
    _, _, _, dtype, out_dtype = operands.shape.problem
    on_cpu, wide = operands.device == "cpu", dtype in (f32, f64)
    peers: dict[str, Peer] = {"torch": _torch} if wide or dtype in (f16, bf16) else {}
    if on_cpu and wide and out_dtype in (f32, f64):
        peers["NumPy"] = _numpy
    if not wide and (on_cpu or not peers):
        peers[f"torch by way of {'f32' if dtype.is_float else 'f64'}"] = _torch_widened
    return peers
