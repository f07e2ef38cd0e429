"""Each reduction as a struct of running results, and how two of those combine."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import wavec as wv

_NO_INDEX = 2**31 - 1


@dataclass(frozen=True)
class _Part:
    """One running value, and its index if `precedes` orders values."""

    identity: Callable[[float, float], float]  # from the dtype's lowest and highest values
    combine: Callable[[Any, Any], Any] | None = None
    precedes: Callable[[Any, Any], Any] | None = None


_MIN = _Part(lambda lowest, highest: highest, wv.min)
_MAX = _Part(lambda lowest, highest: lowest, wv.max)
_ARGMIN = _Part(_MIN.identity, precedes=operator.lt)
_ARGMAX = _Part(_MAX.identity, precedes=operator.gt)
_PARTS = {
    "sum": (_Part(lambda lowest, highest: 0, operator.add),),
    "prod": (_Part(lambda lowest, highest: 1, operator.mul),),
    "and": (_Part(lambda lowest, highest: -1, operator.and_),),
    "or": (_Part(lambda lowest, highest: 0, operator.or_),),
    "min": (_MIN,),
    "max": (_MAX,),
    "minmax": (_MIN, _MAX),
    "argmin": (_ARGMIN,),
    "argmax": (_ARGMAX,),
    "minmaxloc": (_ARGMIN, _ARGMAX),
}
NAMES = tuple(_PARTS)
BITWISE = ("and", "or")
WITH_IDENTITY = ("sum", "prod", *BITWISE)  # the others have no answer for an empty row
WITH_ONE_RESULT = (*WITH_IDENTITY, "min", "max")


def _first(precedes: Callable[[Any, Any], Any], left: tuple[Any, Any], right: tuple[Any, Any]) -> tuple[Any, Any]:
    """As in NumPy, a NaN precedes every number, and a tie goes to the lower index."""
    (value, index), (other, other_index) = left, right
    ahead, tied = precedes(value, other), value == other
    if value.dtype.is_float:
        missing, other_missing = value != value, other != other
        ahead, tied = ahead | (missing & ~other_missing), tied | (missing & other_missing)
    keep = ahead | (tied & (index < other_index))
    return wv.select(keep, value, other), wv.select(keep, index, other_index)


@dataclass(frozen=True, eq=False)
class Operation:
    dtype: wv.DType
    parts: tuple[_Part, ...]

    @property
    def accumulator(self) -> wv.DType:
        """16-bit floats are reduced in f32, and rounded once."""
        return wv.f32 if self.dtype in (wv.f16, wv.bf16) else self.dtype

    @property
    def indexed(self) -> bool:
        return self.parts[0].precedes is not None

    @functools.cached_property
    def state(self) -> Any:
        """The fields are the results, in order."""
        fields = {"value": self.accumulator, "index": wv.i32} if self.indexed else {"value": self.accumulator}
        return wv.struct(
            **{f"{name}{place}": dtype for place in range(len(self.parts)) for name, dtype in fields.items()}
        )

    def lift(self, values: list[Any], index: Any) -> Any:
        return self.state(*(field for value in values for field in (value, index)[: 1 + self.indexed]))

    def identity(self) -> Any:
        limits = (
            (-math.inf, math.inf)
            if self.dtype.is_float
            else (np.iinfo(self.dtype.numpy).min, np.iinfo(self.dtype.numpy).max)
        )
        return self.lift([part.identity(*limits) for part in self.parts], _NO_INDEX)

    def combine(self, left: Any, right: Any) -> Any:
        first, second = iter(left), iter(right)
        fields: list[Any] = []
        for part in self.parts:
            if part.precedes is not None:
                fields += _first(part.precedes, (next(first), next(first)), (next(second), next(second)))
            elif part.combine is not None:
                fields.append(part.combine(next(first), next(second)))
        return self.state(*fields)


@functools.cache
def find_operation(name: str, dtype: wv.DType) -> Operation:
    return Operation(dtype, _PARTS[name])
