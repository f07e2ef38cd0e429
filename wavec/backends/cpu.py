"""The back end for CPUs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from wavec.backends.backend import Backend, Cached, Compilation, Files, LazyFiles, PassList
from wavec.ir.core import Kernel
from wavec.ir.verifier.cpu_rules import CPU_MACHINE
from wavec.ir.verifier.invariants import Form
from wavec.passes.allocate import allocate_scratch, scratch_bytes
from wavec.passes.cpu.accumulate import fuse_accumulator_ends
from wavec.passes.cpu.bufferize import bufferize
from wavec.passes.cpu.clip_to_writes import clip_to_writes
from wavec.passes.cpu.distribute import distribute_over_loops
from wavec.passes.cpu.pack import pack_operands
from wavec.passes.cpu.widen import widen_decoding
from wavec.passes.fuse_elementwise import fuse_elementwise
from wavec.passes.hoist_operands import hoist_operands
from wavec.passes.options import GpuOptions
from wavec.passes.runner import Pass
from wavec.targets.model import Cpu

if TYPE_CHECKING:
    from wavec.codegen.cpu.emitter import CpuEmitter

_shared: dict[tuple[str, Cpu], bytes] = {}


def passes(cpu: Cpu) -> list[Pass]:
    return [
        Pass(Form.FLAT, widen_decoding),
        Pass(Form.FUSED, fuse_elementwise, widen_operands=True),
        Pass(Form.DISTRIBUTED, distribute_over_loops, cpu),
        Pass(Form.STAGED, pack_operands, cpu),
        Pass(Form.STAGED, hoist_operands),
        Pass(Form.PLACED, bufferize, cpu),
        Pass(Form.PLACED, clip_to_writes),
        Pass(Form.PLACED, fuse_accumulator_ends),
        Pass(Form.ALLOCATED, allocate_scratch, cpu),
    ]


@dataclass(frozen=True)
class CpuBackend(Backend):
    title, saved_files = "CPU", ("vmfb", "pool")
    cpu: Cpu

    def pass_lists(self, kernel: Kernel, options: GpuOptions) -> list[PassList]:
        return [PassList(CPU_MACHINE, passes(self.cpu))]

    @property
    def emitter(self) -> "CpuEmitter":
        from wavec.codegen.cpu.emitter import CpuEmitter

        return CpuEmitter(self.cpu)

    def later_files(self, compilation: Compilation) -> LazyFiles:
        def listed() -> Files:
            return self.emitter.compile(compilation.lowered(), compilation.abi, listing=True)

        return {
            "asm": lambda: compilation.cached(f"listed {compilation.description}", listed)["asm"],
            "pool": lambda: self.shared("pool", compilation.cached),
            "replay": lambda: self.shared("replay", compilation.cached),
        }

    def shared(self, name: str, cached: Cached) -> bytes:
        """Code that is the same for every kernel, which a process looks up once."""
        if (key := (name, self.cpu)) not in _shared:
            _shared[key] = cached(f"{name} {self.cpu.name}", lambda: {name: self.emitter.compile_shared(name)})[name]
        return _shared[key]

    def restore(self, version: int, files: Files) -> LazyFiles:
        """Before format 4, a kernel had the worker pool's code in its own vmfb."""
        vmfb, pool = files["vmfb"], files["pool" if version > 3 else "vmfb"]
        return {"vmfb": lambda: vmfb, "pool": lambda: pool}

    def heeded(self, options: GpuOptions) -> GpuOptions:
        return GpuOptions()

    def scratch_bytes(self, kernel: Kernel) -> int:
        """With one more cache line, where a task keeps its floating-point control words."""
        size, line = scratch_bytes(kernel), self.cpu.cache_line
        return size + -size % line + line
