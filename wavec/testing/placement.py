"""Where the elements of an array lie in a buffer."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Element (i, j, ...) lies `offset + i*strides[0] + j*strides[1] + ...` elements into the buffer.

    Without `strides`, the array is row-major ("C") or column-major ("F"), with `padding` elements after each row or
    column, so that one placement serves every shape.
    """

    strides: tuple[int, ...] | None = None
    offset: int = 0
    order: Literal["C", "F"] = "C"
    padding: int = 0

    def __post_init__(self) -> None:
        if self.order not in ("C", "F"):
            raise ValueError(f'`order` must be "C" or "F", not {self.order!r}')
        if self.offset < 0 or self.padding < 0:
            raise ValueError(f"`offset` and `padding` cannot be negative, but are {self.offset} and {self.padding}")
        if self.strides is not None and (self.order != "C" or self.padding):
            raise ValueError("give either `strides`, or `order` and `padding`")


def strides_of(placement: Placement, shape: tuple[int, ...]) -> tuple[int, ...]:
    if placement.strides is not None:
        if len(placement.strides) != len(shape):
            raise ValueError(f"the strides {placement.strides} do not fit the shape {shape}")
        return tuple(placement.strides)
    direction = -1 if placement.order == "C" else 1
    strides, step = [], 1
    for place, extent in enumerate(shape[::direction]):
        strides.append(step)
        step *= max(extent, 1) + (placement.padding if place == 0 else 0)
    return tuple(strides[::direction])


def length_of(placement: Placement, shape: tuple[int, ...]) -> int:
    """The elements of the smallest buffer that holds the array."""
    strides = strides_of(placement, shape)
    if 0 in shape:
        return placement.offset
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    backwards = -sum(reach for reach in reaches if reach < 0)
    if backwards > placement.offset:
        raise ValueError(f"the strides {strides} need an offset of at least {backwards}, not {placement.offset}")
    return placement.offset + sum(reach for reach in reaches if reach > 0) + 1
