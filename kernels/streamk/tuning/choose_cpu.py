"""The defaults on a CPU. Tiles come from a small set, so that few kernels are compiled.

A tile is the cache blocking. The operand along its long side passes through once, and the other stays in cache.
"""

from wavec.expressions import MAX_SYMBOL
from wavec.kernels.streamk.config import Choice, GemmConfig, Tile
from wavec.kernels.streamk.problem import WHOLE, Form, Problem, count_tiles
from wavec.kernels.streamk.tuning.cost_cpu import finish_time
from wavec.kernels.streamk.tuning.extents import BOUND_BY_LOADS, cut_evenly, work_of
from wavec.targets.model import Cpu

_SQUARE, _WIDE, _DOT_PRODUCT = (264, 256, 128), (66, 1024, 32), (1, 1, 8192)
_SMALL_ELEMENTS = 1 << 18  # up to this many in every matrix, one kernel serves all shapes
_SMALL_SKINNY_ELEMENTS = 1 << 14  # that for a few rows or columns, where packing would take most of the time
_CACHED_ELEMENTS = 1 << 20  # up to this many, the order in which an operand is read matters little
_FEW_ROWS, _FEW_COLUMNS = 12, 18  # for which even a cached operand is better streamed than packed
_SHALLOW_DEPTH = 16  # up to this, a product is bound by writing its result, which long rows speed up
# Up to each short side: a tile's short side, long side and depth, for a long operand that lies along K or across it.
# The narrowest are long in the direction that memory runs, since a processor is slow to pick up each new stream.
_ALONG = {
    1: (1, 256, 8192),
    4: (4, 192, 8192),
    8: (8, 96, 1024),
    16: (16, 384, 1024),
    64: (64, 384, 512),
    128: (128, 384, 256),
}
# The tile with 18 has blocks of six rows, which suit every count but 7 and 8.
_ACROSS = {1: (1, 8192, 8), 4: (4, 4096, 8), 6: (18, 2048, 16), 8: (8, 2048, 16), 18: (18, 2048, 16), 66: _WIDE}
# The same for weights that are decoded. A tile's scales are converted before it, and must stay in cache until then.
_DECODED = {1: (1, 128, 4096), 2: (2, 96, 4096), 4: (4, 96, 4096), 8: (8, 192, 1024)}
_DECODED |= {16: _ALONG[16], 32: (32, 384, 512), 64: _ALONG[64], MAX_SYMBOL: _ALONG[128]}
_DECODED_TILES_PER_THREAD = 8
_DECODED_DEPTH = 1024  # down to which such a tile is halved for a short K, since all of its scales are converted
_ACROSS_SHORT_ROWS = 1, 256, 64
# For a depth that no row of vectors would fill. An odd depth is not unrolled, so none of its turns needs a mask.
_ODD_DEPTH = 15
# The short sides of such tiles. Most of the time goes in writing, which needs no mask or copy where a side is filled.
_SHALLOW_SIDES = (*range(1, 9), 12, 16, 24)
_SHALLOW_LENGTH, _SHALLOW_STREAM = 1024, 4096
_DOT_SIDES, _DEPTH_A_DOT = (4, 8), 6  # these sum across each vector, which needs this much K for each column to pay
_WORK_PER_THREAD = 1 << 21  # multiply-adds below which waking another thread costs more than it saves
_HANDICAP = 1.1  # for what the model does not see of caches and packing
_SHARES_PER_THREAD, _MANY_TILES_PER_THREAD, _MOST_WORKGROUPS_PER_THREAD = (1, 2, 4), 16, 64


def _narrow_tiles(short: int, long: int, k: int, along: bool) -> list[Tile]:
    """With the short side first."""
    if along:
        suited = (tile for most, tile in _ALONG.items() if short <= most)
        return [tile for tile in suited if tile[0] not in _DOT_SIDES or k >= _DEPTH_A_DOT * tile[0]][:2]
    tiles = [tile for most, tile in _ACROSS.items() if short <= most][:2]
    return [_ACROSS_SHORT_ROWS, *tiles] if short == 1 and long <= _ACROSS_SHORT_ROWS[1] else tiles


def _shallow_tiles(short: int, elements: int, tall: bool, along: bool) -> list[Tile]:
    """One or none, with the short side first. `elements` are those of the largest matrix."""
    length = _SHALLOW_LENGTH if along or (tall and short > 1) else _SHALLOW_STREAM
    if tall and along and short == 7:  # one masked vector for each row is quicker than turning the operand
        short = 8
    elif short > 1 and elements <= _SMALL_ELEMENTS:  # a closer fit would not repay compiling it
        short = max(short, _DOT_SIDES[0])
    return [(side, length, _ODD_DEPTH) for side in _SHALLOW_SIDES if short <= side][:1]


def cpu_tiles(problem: Problem, form: Form) -> list[Tile]:
    """The tiles that suit a problem, the best first."""
    m, n, k = problem[:3]
    if problem.format and not problem.format.scales_a:
        deepest = MAX_SYMBOL if problem.format.group == WHOLE else max(1 << (k - 1).bit_length(), _DECODED_DEPTH)
        return [(rows, columns, min(depth, deepest)) for most, (rows, columns, depth) in _DECODED.items() if m <= most][
            :2
        ]
    tall, (short, long) = m >= n, sorted((m, n))
    along = form.layout[0] == "n" if tall else form.layout[1] == "t"
    elements = max(m * k, k * n, m * n)
    shallow = _shallow_tiles(short, elements, tall, along) if k <= _ODD_DEPTH else []
    tiles = shallow + _narrow_tiles(short, long, k, along)
    narrow = [(length, side, depth) if tall else (side, length, depth) for side, length, depth in tiles]
    streamed = not along and _is_skinny(problem) and k >= tiles[0][2]
    if elements <= (_SMALL_ELEMENTS if short > _DOT_SIDES[0] else _SMALL_SKINNY_ELEMENTS):
        first = _SQUARE
    elif m == n == 1:
        first = _DOT_PRODUCT
    elif shallow:
        first = narrow[0]
    elif k <= _SHALLOW_DEPTH and n > _SQUARE[1] and not streamed and short > _DOT_SIDES[0]:
        first = _WIDE
    else:
        repays_packing = not along and short > (_FEW_COLUMNS if tall else _FEW_ROWS) and long * k <= _CACHED_ELEMENTS
        first = _SQUARE if repays_packing or not tiles else narrow[0]
    return list(dict.fromkeys([first, *narrow, _SQUARE]))


def _is_skinny(problem: Problem) -> bool:
    return min(problem.m, problem.n) <= BOUND_BY_LOADS


def _options(problem: Problem, tile: Tile, threads: int, config: GemmConfig, form: Form) -> list[Choice]:
    """The schedules and workgroup counts that are worth comparing for a tile."""
    tiles, steps = count_tiles(problem, tile, form.copies)
    busy = max(1, min(threads, tiles * steps))
    many, alone = tiles >= _MANY_TILES_PER_THREAD * threads, threads == 1 or tiles == 0
    # Workgroups beyond the tiles get smaller extents, so that every thread can have the same number.
    least = min(-(-tiles // threads), _MOST_WORKGROUPS_PER_THREAD) * threads
    whole = [Choice(tile, "data-parallel", 1 if alone else least * shares) for shares in (1, 2)]
    schedule = config.schedule or "streamk"
    shared = [Choice(tile, schedule, busy * shares) for shares in _SHARES_PER_THREAD]
    # One thread adds up all parts of a tile, so it may be quicker to leave some threads idle.
    fewer = [
        Choice(tile, schedule, busy >> times) for times in range(1, busy.bit_length() - 1) if busy >> times > tiles
    ]
    if config.schedule == "data-parallel" or (config.schedule is None and form.groups == "depth"):
        return whole[:1]
    if alone or config.workgroups:
        return shared[:1]
    if problem.format and not config.schedule and tiles >= _DECODED_TILES_PER_THREAD * threads:
        return whole[:1]  # bound by arithmetic, so a slow thread matters more than whose cache has the weights
    if _is_skinny(problem):
        return shared[:1] if many else [*shared, *fewer, *(() if config.schedule else whole[:1])]
    if config.schedule:
        return shared[-1:] if many else [*shared, *fewer]
    return whole[:1] if many else [*whole, *shared, *fewer]


def choose_for_cpu(problem: Problem, cpu: Cpu, threads: int, config: GemmConfig, form: Form) -> Choice:
    busy = max(1, min(threads, form.copies * work_of(problem) // _WORK_PER_THREAD))
    tile = config.tile or cpu_tiles(problem, form)[0]
    first, *others = _options(problem, tile, busy, config, form)

    def cost(choice: Choice) -> float:
        # With one share each, a thread finds its part of a skinny product's operand still in its own cache next time.
        favoured = choice == first or not _is_skinny(problem)
        cut = choice._replace(tile=cut_evenly(problem, choice, form, cpu))
        return finish_time(problem, cut, form.copies, busy) * (1 if favoured else _HANDICAP)

    best = min((first, *others), key=cost) if others else first
    return best._replace(workgroups=config.workgroups or best.workgroups)
