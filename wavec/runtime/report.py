"""What a compiled kernel uses, counted from its assembly."""

import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgpack

from wavec.ir.schedule import LoopSchedule
from wavec.runtime.program import Program
from wavec.targets.model import Gpu, Target

_MAX_WAVES_PER_SIMD, _REGISTER_GRANULE = 8, 8
_CLASSES = {
    "mfma": r"v_mfma",
    "global": r"(buffer|global|flat)_",
    "spill": r"scratch_",
    "lds": r"ds_",
    "wait": r"s_waitcnt|s_nop",
    "barrier": r"s_barrier",
    "vector": r"v_",
    "scalar": r"s_",
}


class PerformanceWarning(UserWarning):
    """A kernel is right, but spills registers or cannot use wide loads."""


@dataclass(frozen=True)
class Report:
    """Counts from the compiled code. None of it is a timing, and on a CPU only the first two fields apply."""

    target: str
    scratch_bytes: int  # LDS of a workgroup, or scratch of a CPU thread
    waves: int = 1
    vector_registers: int = 0  # accumulation registers included
    scalar_registers: int = 0
    spilled_registers: int = 0
    workgroups_per_unit: int = 1  # the occupancy of a compute unit
    loop: Mapping[str, int] = field(default_factory=dict)  # instructions of the leanest MFMA loop, by class
    loop_lines: tuple[int, ...] = ()  # where those are in the assembly, from 1
    warnings: tuple[str, ...] = ()
    schedules: tuple[LoopSchedule, ...] = ()  # of each loop that holds an mma

    def __str__(self) -> str:
        if not self.vector_registers:
            return f"{self.target}: {self.scratch_bytes} bytes of scratch a thread"
        lines = [
            f"{self.target}: {self.waves} waves, {self.vector_registers} vector and {self.scalar_registers} "
            f"scalar registers, {self.spilled_registers} spilled, {self.scratch_bytes} bytes of LDS",
            f"occupancy: {self.workgroups_per_unit} workgroup{'s' * (self.workgroups_per_unit != 1)} a compute unit",
        ]
        if self.loop:
            lines.append("K loop: " + ", ".join(f"{count} {kind}" for kind, count in self.loop.items()))
        return "\n".join([*lines, *map(str, self.schedules), *(f"warning: {warning}" for warning in self.warnings)])


def _metadata(assembly: str) -> dict[str, int]:
    return {name: int(count) for name, count in re.findall(r"\.(\w+)_count:\s+(\d+)", assembly)}


def count_spills(hsaco: bytes) -> int:
    """From a code object's metadata, which is MessagePack."""
    _, _, rest = hsaco.partition(msgpack.packb(".vgpr_spill_count"))
    return int(msgpack.Unpacker(io.BytesIO(rest)).unpack())


def performance_warnings(program: Program, target: Gpu, spilled: int) -> tuple[str, ...]:
    waves = program.threads // target.lanes
    budget = target.registers // -(-waves // target.simds)
    spill = (
        f"{spilled} registers spill to memory, because the tiles need more than the {budget} registers that a lane has "
        f"with {waves} waves. Use smaller tiles or another number of waves."
    )
    return (*([spill] if spilled else []), *program.notes)


def read_report(program: Program, target: Target, schedules: tuple[LoopSchedule, ...] = ()) -> Report:
    if not isinstance(target, Gpu):
        return Report(target.name, program.scratch_bytes)
    from wavec.runtime.loops import leanest_loop  # networkx is slow to import

    assembly = program.file("asm").decode()
    counts, loop, waves = _metadata(assembly), leanest_loop(assembly), program.threads // target.lanes
    granules = -(-counts["vgpr"] // _REGISTER_GRANULE)
    per_simd = min(_MAX_WAVES_PER_SIMD, target.registers // _REGISTER_GRANULE // max(granules, 1))
    occupancy = min(per_simd * target.simds // waves, target.scratch_bytes // max(program.scratch_bytes, 1))
    mix = Counter(next(kind for kind, pattern in _CLASSES.items() if re.match(pattern, name)) for _, name in loop)
    return Report(
        target.name,
        program.scratch_bytes,
        waves,
        counts["vgpr"],
        counts["sgpr"],
        counts["vgpr_spill"],
        occupancy,
        {kind: mix[kind] for kind in _CLASSES if mix[kind]},
        tuple(number for number, _ in loop),
        performance_warnings(program, target, counts["vgpr_spill"]),
        schedules,
    )
