"""The defaults on a CPU. Tiles come from a small set, so that few kernels are compiled.

A tile is the cache blocking. The operand along its long side passes through once, and the other stays in cache.
"""

from wavec.dtypes import accumulator_of
from wavec.kernels.streamk.config import Choice, GemmConfig, Schedule, Tile
from wavec.kernels.streamk.problem import Form, Problem, count_tiles
from wavec.kernels.streamk.products import DepthGroups
from wavec.targets.model import Cpu

_SMALL, _SQUARE = (132, 128, 256), (258, 256, 256)
_SMALL_ELEMENTS = 1 << 18  # up to this many in the larger operand, one kernel serves every shape
# By short side: the long side and the depth, for a long operand that lies along K, and for one that lies across it.
_ALONG = {1: (192, 2048), 4: (192, 2048), 16: (384, 1024), 64: (384, 1024)}
_ACROSS = {1: (2048, 4), 4: (2048, 8), 32: (1024, 16)}
_CONVERTED = (192, 256)  # a long operand that must be converted is packed, and must then fit L2
_WIDE = (256, 516, 256)
_WORK_PER_THREAD = 1 << 22  # multiply-adds below which waking another thread costs more than it saves
_BOUND_BY_LOADS = 16  # rows or columns
_SHARES_PER_THREAD, _STEPS_PER_SHARE, _MANY_TILES_PER_THREAD = 4, 4, 16


def cpu_tiles(problem: Problem, form: Form) -> list[Tile]:
    """The tiles that suit a problem, the best first."""
    m, n, k = problem[:3]
    tall = m >= n
    along = form.layout[0] == "n" if tall else form.layout[1] == "t"
    native = problem.dtype is accumulator_of(problem.dtype)
    short, lopsided = min(m, n), []
    # Two passes with the widest narrow tile still beat packing.
    for side, (length, depth) in (_ALONG if along else _ACROSS).items():
        if short <= side * (2 if side == max(_ALONG) else 1):
            lopsided.append((side, *(_CONVERTED if along and side > 4 and not native else (length, depth))))
    if along and native and max(m, n) >= _WIDE[1] and (tall or k >= _WIDE[1]):
        lopsided.append(_WIDE)
    tiles = [(length, side, depth) if tall else (side, length, depth) for side, length, depth in lopsided[:2]]
    return (
        [_SMALL, *tiles, _SQUARE]
        if max(m, n) * k <= _SMALL_ELEMENTS and m * n <= _SMALL_ELEMENTS // 2
        else [*tiles, _SQUARE, _SMALL]
    )


def choose_for_cpu(problem: Problem, cpu: Cpu, threads: int, config: GemmConfig, form: Form) -> Choice:
    tile = config.tile or cpu_tiles(problem, form)[0]
    tiles, steps = count_tiles(problem, tile, form.copies)
    # A skinny product is bound by its loads, which cost about as much as it would with 16 rows or columns.
    work = form.copies * max(problem.m, 16) * max(problem.n, 16) * problem.k
    busy = max(1, min(threads, tiles * steps, work // _WORK_PER_THREAD))
    # With one share each, a thread finds its part of a skinny product's operand still in its own cache next time.
    # Larger products are cut finer and drawn as threads finish, which evens out edge tiles and busy cores.
    finer = busy > 1 and min(problem.m, problem.n) > _BOUND_BY_LOADS
    # Splitting a tile costs a trip through the partial buffer, so it is only done to balance a few of them.
    whole = isinstance(form.products, DepthGroups) or (finer and tiles >= _MANY_TILES_PER_THREAD * busy)
    schedule: Schedule = config.schedule or ("data-parallel" if whole else "streamk")
    if schedule == "data-parallel":
        workgroups = min(tiles, 64 * busy if busy > 1 else 1)
    else:
        workgroups = busy * (
            min(_SHARES_PER_THREAD, max(1, tiles * steps // (busy * _STEPS_PER_SHARE))) if finer else 1
        )
    return Choice(tile, schedule, config.workgroups or max(1, workgroups))
