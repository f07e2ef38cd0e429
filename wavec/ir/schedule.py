"""How a GPU loop that multiplies is ordered in time: what a user may ask for, and what the compiler did."""

from dataclasses import dataclass
from typing import Literal, get_args

Pipeline = Literal["ping-pong", "interleaved", "simple"]
PIPELINES: tuple[Pipeline, ...] = get_args(Pipeline)
MAX_STAGES = 8


@dataclass(frozen=True)
class LoopSchedule:
    """`stages` counts the turns whose operands are loaded or on their way at once, so 1 loads nothing ahead."""

    loop: str  # the file and line of its `for`
    pipeline: Pipeline | None
    stages: int
    reason: str = ""  # why it has no pipeline, or not the one that was asked for

    def __str__(self) -> str:
        used = f"{self.pipeline}, {self.stages} stage{'s' * (self.stages != 1)}" if self.pipeline else "none"
        return f"pipeline of the loop at {self.loop}: {used}" + (f", because {self.reason}" if self.reason else "")
