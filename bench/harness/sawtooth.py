"""A sweep in which M grows a tile at a time, so that data-parallel's last wave fills and empties."""

import dataclasses

from wavec.bench.harness.results import Results
from wavec.bench.harness.shape import Shape
from wavec.bench.harness.sweeps import Progress, sweep, units_of
from wavec.kernels.streamk import GemmConfig
from wavec.kernels.streamk.choose import choose
from wavec.kernels.streamk.config import SCHEDULES
from wavec.kernels.streamk.storage import packed_form
from wavec.targets.lookup import find_target
from wavec.targets.model import Gpu

_LARGE = 1 << 14  # the side of a problem that gets the target's largest tile
_WAVES, _POINTS_A_WAVE = 4, 8
_GPU_DEPTH, _CPU_DEPTH = 8192, 2048


def sweep_sawtooth(like: Shape, target: str, rounds: int, progress: Progress | None = None) -> Results:
    """Each schedule on one tile, with the dtypes and layout of `like`, and one workgroup for each unit."""
    model = find_target(target)
    units, large = units_of(model), dataclasses.replace(like, m=_LARGE, n=_LARGE, k=_LARGE, name="")
    tile = choose(large.problem, model, units, GemmConfig(), packed_form(large.problem, like.layout)).tile
    columns, depth = -(-units // _POINTS_A_WAVE), _GPU_DEPTH if isinstance(model, Gpu) else _CPU_DEPTH
    shapes = [
        dataclasses.replace(large, m=rows * tile[0], n=columns * tile[1], k=depth)
        for rows in range(1, _WAVES * units // columns + 1)
    ]
    configs = {schedule: GemmConfig(tile=tile, workgroups=units, schedule=schedule) for schedule in SCHEDULES}
    return sweep(shapes, configs, target=target, rounds=rounds, peers=False, progress=progress)
