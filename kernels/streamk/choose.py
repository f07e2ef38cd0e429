"""The defaults for what a `GemmConfig` leaves open. Tiles come from a small set, so that few kernels are compiled."""

from wavec.dtypes import DType, accumulator_of
from wavec.kernels.streamk.problem import Problem
from wavec.targets.model import Gpu, Target

Tile = tuple[int, int, int]

_CPU_TILES: tuple[Tile, ...] = ((384, 512, 256), (96, 128, 256))
_CPU_WORK_PER_THREAD = 1 << 22  # multiply-adds below which waking another thread costs more than it saves
_GPU_TILES = ((256, 256), (128, 128), (64, 64))
_GPU_STEPS_PER_WORKGROUP = 4  # with fewer, the fix-up outweighs the K loop


def choose_tile(problem: Problem, target: Target, units: int) -> Tile:
    m, n = problem.m, problem.n
    if not isinstance(target, Gpu):
        return next((tile for tile in _CPU_TILES if 2 * m >= tile[0] and 2 * n >= tile[1]), _CPU_TILES[-1])
    depth = _gpu_depth(problem.dtype)
    if m <= 32:
        return (16 if m <= 16 else 32), 128, depth
    largest = _GPU_TILES[accumulator_of(problem.dtype).bytes > 4 :]  # f64 accumulators would spill from the first
    return *next((tile for tile in largest if m * n >= units * tile[0] * tile[1] // 2), _GPU_TILES[-1]), depth


def _gpu_depth(dtype: DType) -> int:
    """One cache line of each row."""
    return 128 // dtype.bytes


def choose_workgroups(problem: Problem, target: Target, units: int, tiles: int, steps: int, copies: int = 1) -> int:
    if isinstance(target, Gpu):
        return max(1, min(units, max(tiles, tiles * steps // _GPU_STEPS_PER_WORKGROUP)))
    # A skinny product is bound by its loads, which cost about as much as it would with 16 rows or columns.
    work = copies * max(problem.m, 16) * max(problem.n, 16) * problem.k
    return max(1, min(units, tiles * steps, work // _CPU_WORK_PER_THREAD))
