"""How long a CPU's threads take over a choice, in multiply-adds. Only the comparison between choices means anything.

Threads draw workgroups in order as they become free, and a tile at an edge costs only as much of it as exists.
"""

import heapq
import itertools
from collections.abc import Iterator

from wavec.kernels.streamk.config import Choice
from wavec.kernels.streamk.problem import Problem, band_height, count_tiles

_LOADS = 6  # bringing in an element of an operand costs about as much as this many multiply-adds
_SPLIT = 16  # and an element of a split tile this many to write, for each sharer, and again for the last to add
_STRAGGLER = 1.15  # one thread is taken to be this much slower, as on a busy machine, which favours finer shares


def _step_costs(problem: Problem, choice: Choice) -> Iterator[float]:
    """For each tile of one product, in the kernel's order."""
    (height, width, _), (_, steps) = choice.tile, count_tiles(problem, choice.tile)
    heights = [min(height, problem.m - start) for start in range(0, problem.m, height)]
    widths = [min(width, problem.n - start) for start in range(0, problem.n, width)]
    band = band_height(choice.workgroups, choice.tile)
    for top in range(0, len(heights), band):
        for columns, rows in itertools.product(widths, heights[top : top + band]):
            yield (rows * columns + _LOADS * (rows + columns)) * problem.k / steps


def _workgroup_costs(problem: Problem, choice: Choice, copies: int) -> Iterator[float]:
    costs, (_, steps) = list(_step_costs(problem, choice)) * copies, count_tiles(problem, choice.tile)
    if choice.schedule == "data-parallel":
        yield from (steps * sum(costs[me :: choice.workgroups]) for me in range(choice.workgroups))
        return
    share, extra = divmod(len(costs) * steps, choice.workgroups)
    split = _SPLIT * choice.tile[0] * choice.tile[1]
    for me in range(choice.workgroups):
        low, high = (worker * share + min(worker, extra) for worker in (me, me + 1))
        parts = {n: min(high, (n + 1) * steps) - max(low, n * steps) for n in range(low // steps, -(-high // steps))}
        yield sum(count * costs[n] + (split if count < steps else 0) for n, count in parts.items())


def finish_time(problem: Problem, choice: Choice, copies: int, threads: int) -> float:
    """A hybrid choice is costed as stream-K, which it is where tiles are few."""
    free = [(0.0, _STRAGGLER if thread == threads - 1 else 1.0) for thread in range(threads)]
    for cost in _workgroup_costs(problem, choice, copies):
        time, slowness = free[0]
        heapq.heapreplace(free, (time + cost * slowness, slowness))
    tiles, steps = count_tiles(problem, choice.tile, copies)
    split = choice.schedule != "data-parallel" and tiles % choice.workgroups and steps > 1
    sharers = min(steps, max(2, -(-choice.workgroups // tiles))) if split else 0
    return max(free)[0] + sharers * _SPLIT * choice.tile[0] * choice.tile[1]
