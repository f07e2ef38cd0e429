"""What a user chooses about the lowering for a GPU. The compiler picks whatever is None."""

import math
from dataclasses import dataclass

from wavec.ir.schedule import Pipeline

Waves = int | tuple[int, int]


def wave_count(waves: Waves) -> int:
    return math.prod(waves) if isinstance(waves, tuple) else waves


@dataclass(frozen=True)
class GpuOptions:
    waves: Waves | None = None
    fenced: bool = False
    pipeline: Pipeline | None = None
    stages: int | None = None
