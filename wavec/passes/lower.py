"""The passes, in order."""

from collections.abc import Mapping
from dataclasses import dataclass

from wavec.errors import ConfigError
from wavec.ir.core import Kernel
from wavec.ir.ops import Print
from wavec.ir.schedule import LoopSchedule
from wavec.ir.signature import Variant
from wavec.ir.traverse import rewrite_kernel
from wavec.ir.verifier import verify
from wavec.layout.decision import Decision
from wavec.passes.accumulate import fuse_ends
from wavec.passes.address import describe_memories
from wavec.passes.allocate import allocate, scratch_bytes
from wavec.passes.barriers import place_barriers
from wavec.passes.bufferize import bufferize
from wavec.passes.distribute import default_waves, distribute, wave_count
from wavec.passes.flatten import flatten_memories
from wavec.passes.folds import split_folds
from wavec.passes.hand_off import write_through
from wavec.passes.nest import nest
from wavec.passes.options import GpuOptions
from wavec.passes.peel import peel
from wavec.passes.pipeline import pipeline
from wavec.passes.simplify import fuse_accumulation, remove_dead_code, simplify
from wavec.passes.stage import stage_exchanges, stage_operands
from wavec.passes.wanted import bound_by_writes
from wavec.targets.model import Gpu, Target


@dataclass(frozen=True)
class Lowered:
    kernel: Kernel
    threads: int
    scratch_bytes: int
    schedules: tuple[LoopSchedule, ...] = ()  # of the GPU loops that multiply


def _schedule(kernel: Kernel, gpu: Gpu, threads: int, direct: bool) -> Kernel:
    kernel = peel(remove_dead_code(pipeline(kernel, gpu, threads, direct)))
    return place_barriers(allocate(kernel, gpu), threads)


def resolve_memories(kernel: Kernel, variant: Variant, decisions: Mapping[str, Decision]) -> Kernel:
    """The part of lowering that no target influences. The interpreter runs its result."""
    verify(kernel)
    return simplify(flatten_memories(describe_memories(kernel, variant, decisions)))


def lower(
    kernel: Kernel,
    target: Target,
    variant: Variant,
    decisions: Mapping[str, Decision],
    options: GpuOptions,
) -> Lowered:
    """Takes a specialized kernel down to what code generation emits op for op."""
    kernel = rewrite_kernel(kernel, lambda op: [] if isinstance(op, Print) else [op])
    kernel = fuse_accumulation(resolve_memories(kernel, variant, decisions))
    if isinstance(target, Gpu):
        waves = options.waves or default_waves(kernel, target)
        threads = target.lanes * wave_count(waves)
        if target.coherent_accesses and not options.fenced:
            kernel = write_through(kernel)
    else:
        waves = threads = 1
    kernel, plans = distribute(nest(kernel, target), target, waves)
    kernel = stage_operands(kernel, target, plans)
    if not isinstance(target, Gpu):
        kernel = allocate(fuse_ends(bound_by_writes(bufferize(kernel, target))), target)
    else:
        kernel = stage_exchanges(split_folds(kernel, target))
        try:
            kernel = _schedule(kernel, target, threads, direct=target.direct_to_scratch)
        except ConfigError:  # two buffers an operand did not fit, though one may
            kernel = _schedule(kernel, target, threads, direct=False)
    verify(kernel)
    size = scratch_bytes(kernel)
    if not isinstance(target, Gpu):
        # One more cache line, where a task keeps its floating-point control words.
        size += -size % target.cache_line + target.cache_line
    return Lowered(kernel, threads, size)
