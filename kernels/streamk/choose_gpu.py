"""The config that the cost model likes best on a GPU. Tiles come from a small set, so that few kernels are compiled."""

from collections.abc import Iterator

from wavec.dtypes import accumulator_of
from wavec.kernels.streamk.config import SCHEDULES, Choice, GemmConfig, Schedule, Tile
from wavec.kernels.streamk.cost import FITTED, Constants, Cost, expected_loop, gemm_cost
from wavec.kernels.streamk.problem import Form, Problem, count_tiles
from wavec.kernels.streamk.products import Batch, DepthGroups
from wavec.targets.model import Gpu

# Rows, columns and bytes of K. The small ones go deeper, to keep enough loads in flight.
_TILES = ((64, 64, 256), (16, 64, 256), (64, 16, 256), (128, 128, 128), (128, 256, 128), (256, 256, 128))
_SMALL_ELEMENTS = 1 << 18  # up to which the first tile serves every shape, since another would gain next to nothing
_SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128)
_OPEN, _PLAIN = GemmConfig(), Form()


def gpu_tiles(problem: Problem, form: Form = _PLAIN) -> list[Tile]:
    """Those that do not spill. An accumulator in half of the registers leaves none for turning or masking operands."""
    plain = form.layout == "nt" and form.aligned and form.products == Batch() and form.epilogue.function is None
    piecemeal = "?" in form.layout or (problem.dtype.bytes == 1 and not form.aligned)  # each element takes a register
    room = (256 if plain else 64 if piecemeal else 128) << 10
    return [
        (rows, columns, depth // problem.dtype.bytes)
        for rows, columns, depth in _TILES
        if rows * columns * accumulator_of(problem.dtype).bytes <= room
    ]


def _counts(schedule: Schedule, tiles: int, steps: int, units: int, occupancy: int) -> set[int]:
    """The numbers of workgroups that are worth trying."""
    full = (units, units * min(occupancy, 2))
    if schedule == "data-parallel":
        return {min(tiles, count) for count in full}
    # A whole number of workgroups for each tile, or else enough to fill the GPU.
    split = {tiles * parts for parts in (1, *_SPLITS) if parts <= steps and tiles * parts <= full[1]}
    return split | {count for count in full if count <= tiles * steps}


def gpu_options(
    problem: Problem,
    gpu: Gpu,
    units: int,
    config: GemmConfig = _OPEN,
    form: Form = _PLAIN,
    constants: Constants = FITTED,
) -> Iterator[tuple[Choice, Cost]]:
    """The ways to fill in what `config` leaves open."""
    schedules = (config.schedule,) if config.schedule else SCHEDULES
    if not config.schedule and not form.exact:
        # Tiles that differ in length are dealt out in turn, which mixes the long with the short.
        schedules = ("data-parallel" if isinstance(form.products, DepthGroups) else "hybrid",)
    m, n, k = problem[:3]
    small = form.copies * max(m * k, n * k, m * n) <= _SMALL_ELEMENTS
    for tile in [config.tile] if config.tile else gpu_tiles(problem, form)[: 1 if small else None]:
        (tiles, steps), loop = count_tiles(problem, tile, form.copies), expected_loop(tile, problem.dtype, gpu)
        for schedule in schedules:
            counts = _counts(schedule, max(tiles, 1), steps, units, loop.occupancy)
            for workgroups in [config.workgroups] if config.workgroups else sorted(counts):
                choice = Choice(tile, schedule, workgroups)
                yield choice, gemm_cost(problem, gpu, units, choice, loop, form.copies, constants)


def rank(option: tuple[Choice, Cost]) -> tuple[bool, float]:
    """The fix-up is the least certain part of the model, so a config that it dominates comes last."""
    _, cost = option
    return cost.fix_up > cost.k_loop, cost.seconds


def choose_for_gpu(problem: Problem, gpu: Gpu, units: int, config: GemmConfig, form: Form) -> Choice:
    return min(gpu_options(problem, gpu, units, config, form), key=rank)[0]
