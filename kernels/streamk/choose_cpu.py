"""The defaults on a CPU. Tiles come from a small set, so that few kernels are compiled.

A tile is the cache blocking. The operand along its long side passes through once, and the other stays in cache.
"""

from wavec.kernels.streamk.config import Choice, GemmConfig, Tile
from wavec.kernels.streamk.cost_cpu import finish_time
from wavec.kernels.streamk.problem import Form, Problem, count_tiles
from wavec.kernels.streamk.products import DepthGroups
from wavec.targets.model import Cpu

_SMALL, _SQUARE = (132, 128, 128), (258, 256, 128)
_DOT_PRODUCT = (1, 1, 8192)
_SMALL_ELEMENTS = 1 << 18  # up to this many in every matrix, one kernel serves all shapes
# By short side: the long side and the depth, for a long operand that lies along K, and for one that lies across it.
# The narrowest are long in the direction that memory runs, since a processor is slow to pick up each new stream.
_ALONG = {1: (64, 8192), 4: (96, 8192), 8: (96, 1024), 16: (384, 1024), 64: (384, 512), 128: (384, 256)}
_ACROSS = {1: (8192, 8), 4: (4096, 8), 16: (1024, 16), 66: (1024, 32)}
_WORK_PER_THREAD = 1 << 21  # multiply-adds below which waking another thread costs more than it saves
_BOUND_BY_LOADS = 16  # rows or columns
_HANDICAP = 1.1  # for what the model does not see of caches and packing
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
    if max(m * k, k * n, m * n) <= _SMALL_ELEMENTS:
        return [_SMALL, *narrow[:2], _SQUARE]
    if m == n == 1:
        narrow.insert(0, _DOT_PRODUCT)
    return [*narrow[:2], _SQUARE, _SMALL]


def _is_skinny(problem: Problem) -> bool:
    return min(problem.m, problem.n) <= _BOUND_BY_LOADS


def _options(problem: Problem, tile: Tile, threads: int, config: GemmConfig, form: Form) -> list[Choice]:
    """The schedules and workgroup counts that are worth comparing for a tile."""
    tiles, steps = count_tiles(problem, tile, form.copies)
    busy = max(1, min(threads, tiles * steps))
    whole = Choice(tile, "data-parallel", min(tiles, _MOST_WORKGROUPS_PER_THREAD * busy) if busy > 1 else 1)
    schedule = config.schedule or "streamk"
    shared = [Choice(tile, schedule, busy * shares) for shares in _SHARES_PER_THREAD]
    # One thread adds up all parts of a tile, so it may be quicker to leave some threads idle.
    fewer = [
        Choice(tile, schedule, busy >> times) for times in range(1, busy.bit_length() - 1) if busy >> times > tiles
    ]
    if config.schedule == "data-parallel" or (config.schedule is None and isinstance(form.products, DepthGroups)):
        return [whole]
    if threads == 1 or tiles == 0 or config.workgroups:
        return shared[:1]
    many = tiles >= _MANY_TILES_PER_THREAD * busy
    if _is_skinny(problem):
        return shared[:1] if many else [*shared, *fewer]
    if config.schedule:
        return shared[-1:] if many else [*shared, *fewer]
    return [whole] if many else [whole, *shared, *fewer]


def choose_for_cpu(problem: Problem, cpu: Cpu, threads: int, config: GemmConfig, form: Form) -> Choice:
    # A skinny product is bound by its loads, which cost about as much as it would with more rows or columns.
    work = form.copies * max(problem.m, _BOUND_BY_LOADS) * max(problem.n, _BOUND_BY_LOADS) * problem.k
    busy = max(1, min(threads, work // _WORK_PER_THREAD))
    tile = config.tile or cpu_tiles(problem, form)[0]
    first, *others = _options(problem, tile, busy, config, form)
    if others and config.tile is None and tile != _SMALL and not _is_skinny(problem):
        others += _options(problem, _SMALL, busy, config, form)  # there are few tiles, and more may balance better

    def cost(choice: Choice) -> float:
        # With one share each, a thread finds its part of a skinny product's operand still in its own cache next time.
        favoured = choice == first if _is_skinny(problem) else choice.tile == tile
        return finish_time(problem, choice, form.copies, busy) * (1 if favoured else _HANDICAP)

    best = min((first, *others), key=cost) if others else first
    return best._replace(workgroups=config.workgroups or best.workgroups)
