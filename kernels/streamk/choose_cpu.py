"""The defaults on a CPU. Tiles come from a small set, so that few kernels are compiled.

A tile is the cache blocking. The operand along its long side passes through once, and the other stays in cache.
"""

from wavec.kernels.streamk.config import Choice, GemmConfig, Tile
from wavec.kernels.streamk.cost_cpu import finish_time
from wavec.kernels.streamk.problem import Form, Problem, count_tiles
from wavec.kernels.streamk.products import DepthGroups
from wavec.targets.model import Cpu

_SMALL, _SQUARE, _TALL = (66, 64, 128), (258, 256, 128), (516, 256, 256)
_SMALL_ELEMENTS = 1 << 15  # up to this many in every matrix, one kernel serves all shapes
# By short side: the long side and the depth, for a long operand that lies along K, and for one that lies across it.
# The narrowest are long in the direction that memory runs, since a processor is slow to pick up each new stream.
_ALONG = {1: (64, 8192), 4: (96, 8192), 16: (384, 1024), 64: (384, 512), 128: (384, 256)}
_ACROSS = {1: (8192, 8), 4: (4096, 8), 16: (1024, 16), 66: (1024, 32)}
_WORK_PER_THREAD = 1 << 21  # multiply-adds below which waking another thread costs more than it saves
_BOUND_BY_LOADS = 16  # rows or columns
_SHARES_PER_THREAD, _MANY_TILES_PER_THREAD, _MOST_WORKGROUPS_PER_THREAD = (1, 2, 4), 16, 64


def cpu_tiles(problem: Problem, form: Form) -> list[Tile]:
    """The tiles that suit a problem, the best first."""
    m, n, k = problem[:3]
    tall = m >= n
    along = form.layout[0] == "n" if tall else form.layout[1] == "t"
    narrow = [
        (length, side, depth) if tall else (side, length, depth)
        for side, (length, depth) in (_ALONG if along else _ACROSS).items()
        if min(m, n) <= side
    ]
    large = [_SQUARE, _TALL] if form.layout[0] == "n" and m > _SQUARE[0] else [_SQUARE]
    if max(m * k, k * n, m * n) <= _SMALL_ELEMENTS:
        return [_SMALL, *narrow[:2], *large]
    return [*narrow[:2], *large, _SMALL]


def choose_for_cpu(problem: Problem, cpu: Cpu, threads: int, config: GemmConfig, form: Form) -> Choice:
    tile = config.tile or cpu_tiles(problem, form)[0]
    tiles, steps = count_tiles(problem, tile, form.copies)
    # A skinny product is bound by its loads, which cost about as much as it would with more rows or columns.
    work = form.copies * max(problem.m, _BOUND_BY_LOADS) * max(problem.n, _BOUND_BY_LOADS) * problem.k
    busy = max(1, min(threads, tiles * steps, work // _WORK_PER_THREAD))
    whole = Choice(tile, "data-parallel", min(max(tiles, 1), _MOST_WORKGROUPS_PER_THREAD * busy if busy > 1 else 1))
    shared = [Choice(tile, config.schedule or "streamk", busy * shares) for shares in _SHARES_PER_THREAD]
    if config.schedule == "data-parallel" or (config.schedule is None and isinstance(form.products, DepthGroups)):
        choice = whole
    elif busy == 1 or min(problem.m, problem.n) <= _BOUND_BY_LOADS:
        # With one share each, a thread finds its part of a skinny product's operand still in its own cache next time.
        choice = shared[0]
    elif tiles >= _MANY_TILES_PER_THREAD * busy:
        choice = shared[-1] if config.schedule else whole
    else:
        options = shared if config.schedule or config.workgroups or not form.exact else [whole, *shared]
        choice = min(options, key=lambda option: finish_time(problem, option, form.copies, busy))
    return choice._replace(workgroups=config.workgroups or choice.workgroups)
