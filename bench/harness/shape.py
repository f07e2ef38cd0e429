"""A GEMM to benchmark."""

import numbers
from dataclasses import KW_ONLY, dataclass

from wavec.dtypes import DType, as_dtype, f16
from wavec.expressions import MAX_SYMBOL
from wavec.kernels.streamk.problem import Problem, result_dtype
from wavec.lang.functions import MMA_DTYPES

LAYOUTS = ("nn", "nt", "tn", "tt")


def one_line(text: str) -> str:
    """For a terminal or a picture, which would act on control codes or fail to draw them."""
    return "".join(letter if letter.isprintable() else "?" for letter in " ".join(text.split()))


def operand_dtype(dtype: object) -> DType:
    try:
        kind = as_dtype(dtype)
        result_dtype(kind)
    except TypeError:
        raise ValueError(f"dtype is {dtype!r}, but takes one of {', '.join(map(str, MMA_DTYPES))}") from None
    return kind


@dataclass(frozen=True)
class Shape:
    """A is M x K and B is K x N. `layout` has a letter for each: n if it is stored row-major, and t if transposed."""

    m: int
    n: int
    k: int
    _: KW_ONLY
    name: str = ""
    layout: str = "nt"
    dtype: DType | str = f16
    out_dtype: DType | str | None = None  # by default as for `matmul`

    def __post_init__(self) -> None:
        for side in "mnk":
            size = getattr(self, side)
            if not isinstance(size, numbers.Integral) or not 1 <= int(size) <= MAX_SYMBOL:
                raise ValueError(f"{side} is {size!r}, but takes a whole number from 1 to {MAX_SYMBOL}")
            object.__setattr__(self, side, int(size))
        if self.layout not in LAYOUTS:
            raise ValueError(f"layout is {self.layout!r}, but takes one of {', '.join(LAYOUTS)}")
        object.__setattr__(self, "dtype", dtype := operand_dtype(self.dtype))
        if self.out_dtype is not None:
            object.__setattr__(self, "out_dtype", result_dtype(dtype, self.out_dtype))

    @property
    def problem(self) -> Problem:
        dtype = as_dtype(self.dtype)
        return Problem(self.m, self.n, self.k, dtype, result_dtype(dtype, self.out_dtype))

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def sizes(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    def __str__(self) -> str:
        return f"{one_line(self.name)} {self.sizes} {self.dtype} {self.layout}".lstrip()
