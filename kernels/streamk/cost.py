"""A model of the time that a GEMM takes on a CDNA GPU. What it gives are estimates, never measurements."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from wavec.dtypes import DType, accumulator_of
from wavec.kernels.streamk.config import Choice, Tile
from wavec.kernels.streamk.problem import Problem, count_tiles
from wavec.runtime.report import Report
from wavec.targets.model import MMA_SIDE, Gpu


class _Peaks(NamedTuple):
    """From AMD's specifications of the MI210, the MI300X and the MI355X."""

    clock: float  # cycles a second
    memory: float  # bytes a second
    cache: float  # bytes a second into the L2s, from the Infinity Cache where there is one
    multiplies: dict[int, int]  # a cycle on one SIMD, by the bytes of an element


_PEAKS = {
    "gfx90a": _Peaks(1.7e9, 1.6e12, 1.6e12, {1: 128, 2: 128, 4: 32, 8: 32}),
    "gfx942": _Peaks(2.1e9, 5.3e12, 17e12, {1: 512, 2: 256, 4: 32, 8: 32}),
    "gfx950": _Peaks(2.4e9, 8.0e12, 17e12, {1: 1024, 2: 512, 4: 32, 8: 16}),
}


@dataclass(frozen=True)
class Constants:
    """What the specifications leave open. `python -m wavec.bench.harness.fit` finds these for gfx950."""

    launch: float  # seconds
    latency: float  # seconds that a K step waits for memory, when nothing else hides it
    matrix_share: float  # of the peak rate of MFMAs
    memory_share: float  # of the peak bandwidths
    unit_bytes: float  # that one compute unit moves in a cycle


FITTED = Constants(launch=1.15e-06, latency=2.86e-07, matrix_share=0.759, memory_share=0.746, unit_bytes=21.1)
# Seconds for one trip past the L2s. Assumed and not fitted: the measured kernels add up their parts in other ways.
_HAND_OFF = 0.4e-6
_ISSUE_CYCLES = 2  # that an instruction other than an MFMA keeps its SIMD from multiplying
_WAVE_BYTES = 1024  # of one wave's widest access
_CONTROL = 24  # waits, barriers and scalar instructions of a wave in one K step


class Loop(NamedTuple):
    """What matters of a compiled kernel."""

    waves: int
    occupancy: int  # workgroups that a compute unit holds at once
    overhead: float  # instructions other than MFMAs in one K step, over all waves
    spill_bytes: float = 0  # moved in one K step


class Cost(NamedTuple):
    seconds: float
    k_loop: float  # seconds of the busiest compute unit
    fix_up: float  # seconds to add up a split tile


def _step_bytes(tile: Tile, dtype: DType) -> int:
    return (tile[0] + tile[1]) * tile[2] * dtype.bytes


def expected_loop(tile: Tile, dtype: DType, gpu: Gpu) -> Loop:
    """What the compiler usually makes of a tile, for when nothing may be compiled."""
    staged, accumulated = _step_bytes(tile, dtype), tile[0] * tile[1] * accumulator_of(dtype).bytes
    waves = 8 if accumulated > 64 << 10 else 4
    registers = 64 + (accumulated + staged) // (4 * gpu.lanes * waves)
    by_scratch = gpu.scratch_bytes // (staged * (2 if gpu.direct_to_scratch else 1))
    occupancy = max(1, min(by_scratch, gpu.registers // registers * gpu.simds // waves))
    # A step is loaded and written to LDS once, and read by each row or column of waves.
    return Loop(waves, occupancy, staged / _WAVE_BYTES * (2 + math.sqrt(waves)) + _CONTROL * waves)


def reported_loop(report: Report, tile: Tile, dtype: DType, gpu: Gpu) -> Loop:
    """From a compiled kernel, whose loop may hold several K steps."""
    depths = [each.depth for each in gpu.instructions if each.dtype is dtype and tile[2] % each.depth == 0]
    if not report.loop or not depths:
        raise ValueError(f"the kernel has no loop of {dtype} MFMAs, so there is nothing to estimate from")
    multiplies = report.loop["mfma"]
    steps = multiplies * report.waves * MMA_SIDE**2 * max(depths) / math.prod(tile)
    others = (sum(report.loop.values()) - multiplies) * report.waves / steps
    spilled = report.loop.get("spill", 0) * report.waves * _WAVE_BYTES / steps
    return Loop(report.waves, max(report.workgroups_per_unit, 1), others, spilled)


def streamed_tiles(tiles: int, choice: Choice) -> int:
    """How many are shared by iteration. The others go whole."""
    return {"streamk": tiles, "hybrid": tiles % choice.workgroups, "data-parallel": 0}[choice.schedule]


def _most_parts(streamed: int, steps: int, workgroups: int) -> int:
    """The most workgroups among which one tile is split."""
    if streamed % workgroups == 0:
        return 1
    share, extra = divmod(streamed * steps, workgroups)
    if not share:
        return steps
    return steps // share if not extra and steps % share == 0 else min(steps, workgroups, -(-(steps - 1) // share) + 1)


def _overlapped(*times: float) -> float:
    """Activities that run side by side take a little more than the longest of them."""
    return math.sqrt(math.hypot(*(time * time for time in times)))


def gemm_cost(
    problem: Problem, gpu: Gpu, units: int, choice: Choice, loop: Loop, copies: int = 1, constants: Constants = FITTED
) -> Cost:
    (m, n, k, dtype, out_dtype), (tile, _, workgroups), peaks = problem, choice, _PEAKS[gpu.name]
    tiles, steps = count_tiles(problem, tile, copies)
    if not tiles:
        return Cost(0.0, 0.0, 0.0)
    rows, columns, latency = min(tile[0], m), min(tile[1], n), constants.latency
    unit_rate = constants.unit_bytes * peaks.clock

    # Quantization: the busiest unit sets the time, and pays for whole tiles and whole steps.
    streamed = streamed_tiles(tiles, choice)
    active = min(workgroups, max(streamed * steps, tiles - streamed))
    iterations = -(-streamed * steps // workgroups) + -(-(tiles - streamed) // workgroups) * steps
    hosted = -(-active // units)
    batches = -(-hosted // loop.occupancy)  # workgroups that are resident together hide each other's waits

    simds = min(gpu.simds, loop.waves * min(hosted, loop.occupancy))
    cycles = math.prod(tile) / peaks.multiplies[dtype.bytes] / constants.matrix_share + _ISSUE_CYCLES * loop.overhead
    loaded = (rows + columns) * min(tile[2], k) * dtype.bytes
    step = _overlapped(
        hosted * cycles / simds / peaks.clock, hosted * (loaded + loop.spill_bytes) / unit_rate, batches * latency
    )
    k_loop = iterations * step
    stores = -(-iterations // steps) * (batches * latency + hosted * rows * columns * out_dtype.bytes / unit_rate)

    # Each part is written and counted. The last workgroup to arrive reads them one after another.
    parts, partial = _most_parts(streamed, steps, workgroups), rows * columns * accumulator_of(dtype).bytes
    fix_up = _HAND_OFF + (parts + 1) * (_HAND_OFF + partial / unit_rate) if parts > 1 else 0.0
    exchanged = 2 * partial * min(streamed * parts, 2 * active) if parts > 1 else 0

    # The tiles in flight on a chiplet share their operands in its L2, less so if they are at different steps of K.
    reuse = math.sqrt(max(min(active, tiles, units * loop.occupancy) / gpu.chiplets, 1))
    reuse = math.sqrt(reuse) if streamed > workgroups else reuse
    distinct = copies * ((m + n) * k * dtype.bytes + m * n * out_dtype.bytes)
    memory = max(distinct / peaks.memory, (tiles * steps * loaded / reuse + exchanged) / peaks.cache)
    busy = _overlapped(k_loop + stores, memory / constants.memory_share)
    return Cost(constants.launch + busy + fix_up, k_loop, fix_up)
