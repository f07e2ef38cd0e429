"""The defaults on a CPU. Tiles come from a small set, so that few kernels are compiled."""

from wavec.kernels.streamk.config import Choice, GemmConfig, Tile
from wavec.kernels.streamk.problem import Form, Problem, count_tiles
from wavec.kernels.streamk.products import DepthGroups
from wavec.targets.model import Cpu

CPU_TILES: tuple[Tile, ...] = ((384, 512, 256), (96, 128, 256))
_WORK_PER_THREAD = 1 << 22  # multiply-adds below which waking another thread costs more than it saves


def _tile(problem: Problem) -> Tile:
    m, n = problem.m, problem.n
    return next((tile for tile in CPU_TILES if 2 * m >= tile[0] and 2 * n >= tile[1]), CPU_TILES[-1])


def _workgroups(problem: Problem, threads: int, tile: Tile, copies: int) -> int:
    tiles, steps = count_tiles(problem, tile, copies)
    # A skinny product is bound by its loads, which cost about as much as it would with 16 rows or columns.
    work = copies * max(problem.m, 16) * max(problem.n, 16) * problem.k
    return max(1, min(threads, tiles * steps, work // _WORK_PER_THREAD))


def choose_for_cpu(problem: Problem, cpu: Cpu, threads: int, config: GemmConfig, form: Form) -> Choice:
    tile = config.tile or _tile(problem)
    # Tiles that differ in length are dealt out in turn, which mixes the long with the short.
    schedule = config.schedule or ("data-parallel" if isinstance(form.products, DepthGroups) else "streamk")
    return Choice(tile, schedule, config.workgroups or _workgroups(problem, threads, tile, form.copies))
