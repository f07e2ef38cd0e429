"""A GEMM on data whose product is known exactly, so that it is checked before it is timed."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import psutil
from numpy.typing import NDArray

from wavec.dtypes import DType, accumulator_of, bf16, f16, f32, f64
from wavec.kernels.streamk import GemmConfig, matmul
from wavec.kernels.streamk.problem import Problem
from wavec.testing import Placement, place, poisoned

# What the float64 operands, the reference and the oracle's check hold at their peak, in bytes an element.
_OPERAND_COST, _RESULT_COST = 32, 64


def _whole_numbers(dtype: DType) -> int:
    """The dtype holds every whole number whose magnitude is below this."""
    return 1 << (int(ml_dtypes.finfo(dtype.numpy).nmant) + 1 if dtype.is_float else dtype.bits - 1)


def exact_operands(problem: Problem) -> tuple[NDArray[Any], NDArray[Any]]:
    """Random A and B with as many digits as leave every partial sum exact in the accumulator, in any order.

    So there is one right result at any K, with no tolerance, and sums that were kept less precisely miss it.
    """
    m, n, k, dtype, _ = problem
    random, room = np.random.default_rng(0), _whole_numbers(accumulator_of(dtype)) - 1
    largest = max(1, min(_whole_numbers(dtype) - 1, math.isqrt(room // max(k, 1))))
    scale = 2.0 ** -largest.bit_length() if dtype.is_float else 1.0  # below 1, so that an f16 result stays finite
    a, b = (random.integers(-largest, largest, shape, endpoint=True) * scale for shape in ((m, k), (k, n)))
    if k > room:
        a *= random.random(a.shape) < room / k  # even ones would add up to too much
    return a, b


class Trial:
    """`device` is None for NumPy arrays, or a torch device."""

    def __init__(self, problem: Problem, layout: str, config: GemmConfig, device: str | None = None) -> None:
        m, n, k = problem.m, problem.n, problem.k
        needed, free = _OPERAND_COST * (m + n) * k + _RESULT_COST * m * n, psutil.virtual_memory().available
        if needed > free:
            raise MemoryError(
                f"Checking a {m}x{n}x{k} GEMM takes about {needed / 1e9:,.1f} GB, and {free / 1e9:.1f} GB are free."
            )
        self.problem, self._config, self._device = problem, config, device
        self._placements = [Placement(order="F" if letter == "t" else "C") for letter in layout]
        self._left, right = exact_operands(problem)
        self._product = (self._left @ right).astype(np.float64 if problem.dtype.is_float else np.int64, copy=False)
        self._b = place(right, self._placements[1], dtype=problem.dtype, device=device).array
        self._load(1)

    def _load(self, sign: int) -> None:
        self._a = place(sign * self._left, self._placements[0], dtype=self.problem.dtype, device=self._device).array
        self._result = poisoned(self._product.shape, self.problem.out_dtype, device=self._device)
        self._out = self._result.array

    def launch(self) -> None:
        matmul(self._a, self._b, out=self._out, config=self._config)

    def mistake(self, launches: int = 2) -> str | None:
        """What is wrong, if anything. A changes sign between launches, so nothing left by the last can pass."""
        for number in range(launches):
            sign = (-1) ** number
            if number:
                self._load(sign)
            self.launch()
            try:
                self._result.check(sign * self._product)
            except AssertionError as error:
                return f"launch {number + 1}: {error}"
        return None

    def wait(self) -> None:
        if self._device not in (None, "cpu"):
            import torch

            torch.cuda.synchronize(self._device)

    def torch_peer(self) -> tuple[str, Callable[[], Any]]:
        """The name and the launch of torch's fast way to the same product. It needs a torch device."""
        import torch

        a, b, out = self._a, self._b, torch.empty_like(self._out)
        native = (f32, f64) if self._device == "cpu" else (f16, bf16, f32, f64)
        if self.problem.dtype in native and out.dtype == a.dtype:
            return "torch.mm", lambda: torch.mm(a, b, out=out)
        if self.problem.dtype in native:
            return "torch.mm and a cast", lambda: out.copy_(torch.mm(a, b))
        name, wide = ("f32", torch.float32) if self.problem.dtype.is_float else ("f64", torch.float64)
        return f"torch by way of {name}", lambda: out.copy_(torch.mm(a.to(wide), b.to(wide)))
