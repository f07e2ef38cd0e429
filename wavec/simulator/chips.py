"""The facts in which the simulated chips differ."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
from numpy.typing import NDArray

Array = NDArray[Any]

LANES = 64
# A NaN as f16, bf16, f32 and f64, and far out of bounds as an offset.
POISON = 0x7FFF7FFF


@dataclass(frozen=True, eq=False)
class Chip:
    name: str
    generation: int  # CDNA 2, 3 or 4
    lds_bytes: int
    fp8: Any = None
    bf8: Any = None

    @property
    def has_one_l2(self) -> bool:
        """Whether a finished store is visible to every compute unit with no write-back."""
        return self.generation == 2

    @property
    def flushes_half_products(self) -> bool:
        """Whether MFMAs and dot products of f16 and bf16 turn subnormal inputs and results to zero, in any mode."""
        return self.generation == 2


CHIPS = {
    chip.name: chip
    for chip in (
        Chip("gfx90a", 2, 64 << 10),
        Chip("gfx942", 3, 64 << 10, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz),
        Chip("gfx950", 4, 160 << 10, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2),
    )
}
