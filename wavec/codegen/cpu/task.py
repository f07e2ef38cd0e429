"""The routine by which a thread enters a CPU kernel. Each thread of a launch calls it once, with the header."""

from wavec.codegen.cpu.context import CpuContext
from wavec.codegen.mlir import Number, Ssa, constraints
from wavec.codegen.synchronize import count_up
from wavec.ir.abi import CPU_HELPER, MAILBOX

DECLARATION = "llvm.func internal @task(%header: !llvm.ptr) attributes {no_inline} { llvm.return }"


def publish(context: CpuContext, mailbox: Ssa, routine: str) -> None:
    """Tells the host where a routine was loaded. IREE's runtime has no way to ask."""
    mlir = context.mlir
    pointer = mlir.op("llvm.mlir.addressof", to="!llvm.ptr", global_name=f"@{routine}")
    mlir.store(mlir.op("llvm.ptrtoint", pointer, to="i64"), mlir.offset(mailbox, 8 * MAILBOX.index(routine)), 8)


def call(context: CpuContext, function: Ssa, *arguments: Number) -> Ssa:
    """Calls a C function of integers. It is in assembly, since one of IREE's passes refuses any indirect call."""
    mlir, cpu, (result, *registers) = context.mlir, context.target, context.target.call_registers
    operands = ",".join([f"={{{result}}}", "r", *(f"{{{registers[place]}}}" for place in range(len(arguments)))])
    clobbers = [each for each in cpu.call_clobbers if each != result]
    words = (mlir.resize(each, "i64") for each in arguments)
    return mlir.assembly(cpu.call, constraints(operands, clobbers), function, *words, to="i64", calls=True)


def draw(context: CpuContext, counter: Ssa) -> Ssa:
    """Adds one to a counter, and gives the sum."""
    return context.mlir.add(count_up(context, counter), 1)


def join(context: CpuContext, argument: Ssa) -> tuple[Ssa, Ssa, Ssa]:
    """From a task's argument: the header, the task's number, and its first workgroup.

    A helper draws both. The caller has 0 for both, so that launch after launch it finds its scratch and its data in its
    own cache.
    """
    mlir = context.mlir
    helps = mlir.binary("andi", mlir.op("llvm.ptrtoint", argument, to="i64"), CPU_HELPER)
    header = mlir.offset(argument, mlir.binary("subi", 0, helps))
    number, first = mlir.branch(
        mlir.compare("ne", helps, 0),
        lambda: [draw(context, mlir.offset(header, 4)), draw(context, header)],
        lambda: [mlir.constant(0, "i32")] * 2,
    )
    return header, number, first
