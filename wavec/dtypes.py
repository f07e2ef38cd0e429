"""Element types."""

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There is one object for each, so they compare by identity."""

    name: str
    kind: Literal["bool", "int", "uint", "float"]
    numpy: np.dtype[Any]

    @property
    def bytes(self) -> int:
        return self.numpy.itemsize

    @property
    def alignment(self) -> int:
        return self.bytes

    @property
    def bits(self) -> int:
        return 8 * self.bytes

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


boolean = DType("boolean", "bool", np.dtype(np.bool_))
u8 = DType("u8", "uint", np.dtype(np.uint8))
i8 = DType("i8", "int", np.dtype(np.int8))
i16 = DType("i16", "int", np.dtype(np.int16))
i32 = DType("i32", "int", np.dtype(np.int32))
i64 = DType("i64", "int", np.dtype(np.int64))
f8e4m3fn = DType("f8e4m3fn", "float", np.dtype(ml_dtypes.float8_e4m3fn))
f8e5m2 = DType("f8e5m2", "float", np.dtype(ml_dtypes.float8_e5m2))
f8e4m3fnuz = DType("f8e4m3fnuz", "float", np.dtype(ml_dtypes.float8_e4m3fnuz))
f8e5m2fnuz = DType("f8e5m2fnuz", "float", np.dtype(ml_dtypes.float8_e5m2fnuz))
f16 = DType("f16", "float", np.dtype(np.float16))
bf16 = DType("bf16", "float", np.dtype(ml_dtypes.bfloat16))
f32 = DType("f32", "float", np.dtype(np.float32))
f64 = DType("f64", "float", np.dtype(np.float64))

FP8 = (f8e4m3fn, f8e5m2, f8e4m3fnuz, f8e5m2fnuz)
DTYPES = (boolean, u8, i8, i16, i32, i64, *FP8, f16, bf16, f32, f64)

# torch and NumPy agree on the long names.
_BY_NAME = {name: dtype for dtype in DTYPES for name in (dtype.name, dtype.numpy.name, f"torch.{dtype.numpy.name}")}
_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES}


def as_dtype(dtype: object) -> DType:
    """The element type for a wavec, NumPy or torch dtype, or for a name such as "f16" or "float16"."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        dtype = np.dtype(dtype)
    found = _BY_NUMPY.get(dtype) if isinstance(dtype, np.dtype) else _BY_NAME.get(str(dtype))
    if found is None:
        raise TypeError(f"{dtype} is not a supported dtype. Use one of {', '.join(d.name for d in DTYPES)}.")
    return found


def accumulator_of(dtype: DType) -> DType:
    """The type in which `mma` sums products of `dtype`."""
    if dtype.is_integer:
        return i32
    return f64 if dtype is f64 else f32
