"""The code by which wavec's own CPU threads share a launch. It is one small program that serves every kernel.

Waking a thread costs as much as a small GEMM, so the workers wait at a mailbox for launch after launch. The mailbox's
state holds the number of their session in its upper half, and in its lower half the seats that are open in the current
launch. A worker that has long been idle ends the session for all, and they go back to sleep.
"""

from wavec.codegen.cpu.context import CpuContext
from wavec.codegen.cpu.task import call, publish
from wavec.codegen.mlir import Ssa
from wavec.codegen.synchronize import atomic
from wavec.ir.abi import CPU_HELPER, MAILBOX

_SEATS, _SESSION_SHIFT = 2**32 - 1, 32
_PATIENCE = 1000  # idle turns of a worker, each a system call, so a few tenths of a millisecond
_MORE_PATIENT = 16  # times, while others finish a launch

# `post` opens seats and gives the session. `lead` takes part itself, closes the seats, and waits for those who sat.
DECLARATIONS = """
    llvm.func internal @post(%mailbox: !llvm.ptr, %header: i64, %seats: i64, %task: i64) -> i64 {
        llvm.return %seats : i64
    }
    llvm.func internal @lead(%mailbox: !llvm.ptr, %header: i64, %task: i64) { llvm.return }"""


class _Mailbox:
    def __init__(self, context: CpuContext, start: Ssa) -> None:
        self.context, self.start = context, start

    def apply(self, operator: str, field: str, *operands: Ssa | int) -> Ssa:
        mlir = self.context.mlir
        pointer, values = mlir.offset(self.start, 8 * MAILBOX.index(field)), [mlir.resize(n, "i64") for n in operands]
        return atomic(self.context, operator, pointer, *values, kind="i64", ordered=True)

    def change_state(self, old: Ssa, new: Ssa) -> Ssa:
        return self.context.mlir.compare("eq", self.apply("compare_exchange", "state", old, new), old)

    def give_way(self) -> None:
        """Waiting threads yield their cores, which matters where there are more threads than cores."""
        call(self.context, self.apply("load", "yield"))


def emit_post(context: CpuContext, start: Ssa, header: Ssa, seats: Ssa, task: Ssa) -> Ssa:
    mailbox, mlir = _Mailbox(context, start), context.mlir
    for field, value in (("header", mlir.add(header, CPU_HELPER)), ("pending", seats), ("job", task)):
        mailbox.apply("exchange", field, value)
    return mlir.binary("shrui", mailbox.apply("add", "state", seats), _SESSION_SHIFT)


def emit_lead(context: CpuContext, start: Ssa, header: Ssa, task: Ssa) -> None:
    mlir, mailbox = context.mlir, _Mailbox(context, start)
    call(context, task, header)
    untaken = mlir.binary("andi", mailbox.apply("and", "state", ~_SEATS), _SEATS)
    mailbox.apply("add", "pending", mlir.binary("subi", 0, untaken))

    def wait(_: list[Ssa]) -> tuple[Ssa, list[Ssa]]:
        busy = mlir.compare("ne", mailbox.apply("load", "pending"), 0)
        mlir.branch(busy, mailbox.give_way)
        return busy, []

    mlir.repeat([], wait)
    mailbox.apply("exchange", "job", 0)


def emit_serve(context: CpuContext, start: Ssa, session: Ssa) -> None:
    """What IREE dispatches. It first says where the routines are, which is all that it does for a past session."""
    mlir, mailbox = context.mlir, _Mailbox(context, start)
    zero = mlir.constant(0, "i64")
    for routine in ("post", "lead"):
        publish(context, start, routine)

    def work() -> None:
        call(context, mailbox.apply("load", "job"), mailbox.apply("load", "header"))
        mailbox.apply("add", "pending", -1)

    def sit(state: Ssa) -> list[Ssa]:
        mlir.branch(mailbox.change_state(state, mlir.add(state, -1)), work)
        return [zero]

    def idle(state: Ssa, turns: Ssa) -> list[Ssa]:
        def end_session() -> None:
            mailbox.change_state(state, mlir.add(state, 1 << _SESSION_SHIFT))

        mlir.branch(mlir.compare("ult", turns, _PATIENCE * _MORE_PATIENT), mailbox.give_way, end_session)
        between_launches = mlir.compare("eq", mailbox.apply("load", "job"), 0)
        return [mlir.add(turns, mlir.select(between_launches, mlir.constant(_MORE_PATIENT, "i64"), 1))]

    def turn(carried: list[Ssa]) -> tuple[Ssa, list[Ssa]]:
        state = mailbox.apply("load", "state")
        current = mlir.compare("eq", mlir.binary("shrui", state, _SESSION_SHIFT), mlir.resize(session, "i64"))
        is_open = mlir.compare("ne", mlir.binary("andi", state, _SEATS), 0)
        return current, mlir.branch(
            current, lambda: mlir.branch(is_open, lambda: sit(state), lambda: idle(state, *carried)), lambda: carried
        )

    mlir.repeat([zero], turn)
