"""A CPU kernel's functions, and their way through IREE to a vmfb."""

import functools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from iree.compiler import ir

from wavec.codegen.cpu import replay, task, worker_pool
from wavec.codegen.cpu.body import CpuBodyEmitter
from wavec.codegen.cpu.context import CpuContext
from wavec.codegen.cpu.tables import CpuMlir
from wavec.codegen.emitter import Embedded, Emitter
from wavec.codegen.entry import (
    Grid,
    binding_address,
    bound_launch_values,
    dispatch_index,
    inside,
    launch_values,
    pushed_constant,
)
from wavec.codegen.iree.driver import COMMON_FLAGS, compile_module, to_bytecode_host_first
from wavec.codegen.iree.module import Skeleton, host_function, skeleton, symbol_of
from wavec.codegen.mlir import Mlir, Module, Operation, Ssa, constraints
from wavec.codegen.synchronize import count_up
from wavec.ir.abi import CPU_COUNTER_BYTES, Abi
from wavec.passes.lower import Lowered
from wavec.passes.specialize import tile_sizes
from wavec.targets.model import Cpu


def _bound_pointer(mlir: Mlir, layout: str, binding: int) -> Ssa:
    return mlir.op("llvm.inttoptr", binding_address(mlir, layout, binding, written=True), to="!llvm.ptr")


def _called_by_the_host(symbol: str, routines: str) -> Skeleton:
    """What IREE dispatches of such code takes only a mailbox and the number of a session."""
    return skeleton(symbol, [True], 1, routines=routines, host=host_function(symbol, [True], 1))


def _emit_task(
    context: CpuContext,
    lowered: Lowered,
    launch: Mapping[str, Ssa],
    scratch: Ssa,
    number: Ssa,
    first: Ssa,
    draw: Callable[[], Ssa],
) -> None:
    """Each task has its own scratch. After its `first` workgroup, it draws others from a shared counter."""
    mlir, cpu = context.mlir, context.target
    context.scratch = mlir.offset(scratch, mlir.multiply(mlir.resize(number, "i64"), lowered.scratch_bytes))
    saved, exact = (mlir.offset(context.scratch, lowered.scratch_bytes - back) for back in (8, 4))
    clobbers = constraints("r", cpu.float_control_clobbers)
    mlir.assembly(cpu.save_float_control, clobbers, saved)
    mlir.store(mlir.binary("andi", mlir.load(saved, "i32", 4), ~cpu.flush_bits), exact, 4)
    mlir.assembly(cpu.load_float_control, clobbers, exact)
    grid = Grid(CpuBodyEmitter, context, lowered.kernel, launch)
    total = functools.reduce(mlir.multiply, grid.extents)

    def run(number: Ssa) -> list[Ssa]:
        grid.emit_workgroup(number)
        return [draw()]

    def turn(carried: list[Ssa]) -> tuple[Ssa, list[Ssa]]:
        exists = mlir.compare("ult", mlir.resize(carried[0], "i64"), total)
        return exists, mlir.branch(exists, lambda: run(*carried), lambda: carried)

    mlir.repeat([first], turn)
    mlir.assembly(cpu.load_float_control, clobbers, saved)


class CpuEmitter(Emitter):
    most_bindings = 32

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu

    @property
    def flags(self) -> tuple[str, ...]:
        return (
            *COMMON_FLAGS,
            "--iree-hal-target-device=local",
            "--iree-hal-local-target-device-backends=llvm-cpu",
            f"--iree-llvmcpu-target-triple={self.cpu.triple}",
            f"--iree-llvmcpu-target-cpu={self.cpu.model}",
            "--iree-llvmcpu-debug-symbols=false",
            "--iree-llvmcpu-link-ukernel-bitcode=false",
        )

    @contextmanager
    def _inside(self, function: Operation, lowered: Lowered | None = None) -> Iterator[tuple[CpuContext, list[Ssa]]]:
        with inside(function, functools.partial(CpuMlir, cpu=self.cpu)) as (mlir, arguments):
            yield CpuContext(mlir, self.cpu, tile_sizes(lowered.kernel) if lowered else {}, threads=1), arguments

    def module(self, lowered: Lowered, abi: Abi) -> Module:
        """The host calls the kernel directly. The function that IREE dispatches only says where it is."""
        module, (locate, routine), layout = _called_by_the_host(symbol_of(lowered.kernel.name), task.DECLARATION)
        with self._inside(locate) as (context, _):
            task.publish(context, _bound_pointer(context.mlir, layout, 0), "task")
        with self._inside(routine, lowered) as (context, (argument,)):
            mlir, (header, number, first) = context.mlir, task.join(context, argument)
            launch = launch_values(
                mlir, abi, lambda n: mlir.load(mlir.offset(header, CPU_COUNTER_BYTES + 4 * n), "i32", 4)
            )
            draw = functools.partial(task.draw, context, header)
            _emit_task(context, lowered, launch, mlir.offset(header, abi.header_bytes), number, first, draw)
        return module

    def compile(self, lowered: Lowered, abi: Abi, listing: bool) -> dict[str, bytes]:
        title = f"`{lowered.kernel.name}` for {self.cpu.name}"
        return compile_module(title, self.flags, lambda: self.module(lowered, abi), to_bytecode_host_first, listing)

    def embed(self, lowered: Lowered, abi: Abi, symbol: str, units: int, file: Callable[[str], bytes]) -> Embedded:
        """Another module's tensors have no fixed address, so they are bound, as are the counter and the scratch."""
        workspaces = (CPU_COUNTER_BYTES, True), (units * lowered.scratch_bytes, False)
        abi = self.dispatched_by_iree(lowered, abi, len(workspaces))
        module, (function,), layout = skeleton(symbol, (*abi.bindings, True, True), abi.pushed)
        with self._inside(function, lowered) as (context, _):
            mlir, launch = context.mlir, bound_launch_values(context, layout, abi)
            counter, scratch = (_bound_pointer(mlir, layout, len(abi.bindings) + place) for place in range(2))
            draw = functools.partial(count_up, context, counter)
            _emit_task(context, lowered, launch, scratch, dispatch_index(mlir), draw(), draw)
        return Embedded(module, symbol, abi, workspaces, units)

    def _pool_module(self) -> Module:
        module, (serve, post, lead), layout = _called_by_the_host("worker_pool", worker_pool.DECLARATIONS)
        with self._inside(serve) as (context, _):
            mailbox, session = _bound_pointer(context.mlir, layout, 0), pushed_constant(context.mlir, layout, 0)
            worker_pool.emit_serve(context, mailbox, session)
        with self._inside(post) as (context, arguments):
            ir.InsertionPoint.current.ref_operation.operands[0] = worker_pool.emit_post(context, *arguments)
        with self._inside(lead) as (context, arguments):
            worker_pool.emit_lead(context, *arguments)
        return module

    def _replay_module(self) -> Module:
        module, (locate, *routines, _), layout = _called_by_the_host("recordings", replay.DECLARATIONS)
        with self._inside(locate) as (context, _):
            for name in ("survey", "replay", "imports"):
                task.publish(context, _bound_pointer(context.mlir, layout, 0), name)
        for routine, emit in zip(routines, (replay.emit_survey, replay.emit_replay), strict=True):
            with self._inside(routine) as (context, arguments):
                ir.InsertionPoint.current.ref_operation.operands[0] = emit(context, *arguments)
        return module

    def compile_shared(self, name: str) -> bytes:
        """The vmfb of code that serves every kernel: the worker "pool", or the "replay" of a recorded launch."""
        build = {"pool": self._pool_module, "replay": self._replay_module}[name]
        return compile_module(f"the {name} code for {self.cpu.name}", self.flags, build)["vmfb"]
