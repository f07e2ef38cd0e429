"""Barriers, fences and the wait-free arrival."""

from wavec.codegen.context import Context
from wavec.codegen.mlir import Ssa
from wavec.codegen.scratch import ScratchView
from wavec.codegen.window import PointerWindow
from wavec.ir.ops import Arrive

_ORDERINGS = {"monotonic": 2, "acquire": 4, "release": 5, "acq_rel": 6}
_ATOMIC_OPERATORS = {"xchg": 0, "add": 1}
_WAIT_FOR_MEMORY = 0x0F70  # s_waitcnt vmcnt(0), with the other counters left alone


def _fence(context: Context, ordering: str, scope: str) -> None:
    context.mlir.effect("llvm.fence", ordering=f"{_ORDERINGS[ordering]} : i64", syncscope=f'"{scope}"')


def _atomic(context: Context, operator: str, pointer: Ssa, value: Ssa, ordering: str) -> Ssa:
    scope = {"syncscope": '"agent"'} if context.on_gpu else {}
    codes = {"bin_op": f"{_ATOMIC_OPERATORS[operator]} : i64", "ordering": f"{_ORDERINGS[ordering]} : i64"}
    return context.mlir.op("llvm.atomicrmw", pointer, value, to=value.type, **codes, **scope)


def count_up(context: Context, pointer: Ssa, ordering: str = "monotonic") -> Ssa:
    """Adds one to an i32, and gives what it held before."""
    return _atomic(context, "add", pointer, context.mlir.constant(1, "i32"), ordering)


def emit_barrier(context: Context, memory: bool) -> None:
    if not memory:
        context.mlir.effect("amdgpu.lds_barrier")
        return
    _fence(context, "release", "workgroup")
    context.mlir.effect("rocdl.s.barrier")
    _fence(context, "acquire", "workgroup")


def emit_arrive(context: Context, op: Arrive) -> Ssa:
    mlir, window = context.mlir, PointerWindow(context, op.access)

    def count() -> list[Ssa]:
        before = count_up(context, window.start(), "monotonic" if context.on_gpu else "acq_rel")
        last = mlir.compare("eq", mlir.add(mlir.resize(before, "i64"), 1), context.scalars[op.count])

        def reset() -> None:
            _atomic(context, "xchg", window.start(), mlir.constant(0, "i32"), "monotonic")

        mlir.branch(last, reset)
        return [last]

    def count_if_valid() -> Ssa:
        return mlir.branch(window.valid, count, lambda: [mlir.constant(0, "i1")])[0]

    if op.flag is None:
        return count_if_valid()
    # Every wave releases its own stores, one lane counts, and every wave of the last workgroup acquires.
    if op.fenced:
        _fence(context, "release", "agent")
    else:
        mlir.intrinsic("llvm.amdgcn.s.waitcnt", mlir.constant(_WAIT_FOR_MEMORY, "i32"))
    emit_barrier(context, memory=True)
    flag = ScratchView(context, op.flag, {}).pointer({})
    mlir.branch(
        mlir.compare("eq", context.thread, 0), lambda: mlir.store(mlir.resize(count_if_valid(), "i32"), flag, 4)
    )
    emit_barrier(context, memory=True)
    is_last = mlir.compare("ne", context.uniform(mlir.load(flag, "i32", 4)), 0)
    if op.fenced:
        mlir.branch(is_last, lambda: _fence(context, "acquire", "agent"))
    return is_last
