"""Checks the invariants that passes rely on."""

from wavec.errors import CompilerError
from wavec.ir.core import Kernel, Op, Region, Value
from wavec.ir.ops import Compute, For, If
from wavec.ir.traverse import operands, regions


def _require(holds: bool, op: Op | None, problem: str) -> None:
    if not holds:
        raise CompilerError(f"invalid IR: {problem}" + (f" in {type(op).__name__} from {op.location}" if op else ""))


def _alike(first: tuple[Value, ...], second: tuple[Value, ...]) -> bool:
    return [(set(v.dims), v.dtype) for v in first] == [(set(v.dims), v.dtype) for v in second]


def _check_types(op: Op) -> None:
    match op:
        case Compute():
            _require(all(set(v.dims) <= set(op.result.dims) for v in op.operands), op, "an operand cannot broadcast")
            same = op.operands[1:] if op.operator == "select" else op.operands
            _require(len({value.dtype for value in same}) == 1, op, f"the operands of {op.operator} differ in type")
        case For():
            carried = (op.initial, op.body.arguments[1:], op.body.yields)
            _require(all(_alike(op.results, values) for values in carried), op, "carried values differ in type")
        case If():
            branches = (op.then.yields, op.otherwise.yields)
            _require(all(_alike(op.results, values) for values in branches), op, "branches differ in type")


def verify(kernel: Kernel) -> None:
    """Every value is defined once, before its uses and in a region around them, and types agree."""
    seen: set[Value] = set()

    def define(values: tuple[Value, ...], op: Op | None) -> set[Value]:
        _require(seen.isdisjoint(values), op, "a value is defined twice")
        seen.update(values)
        return set(values)

    def check(region: Region, outer: set[Value], owner: Op | None) -> None:
        visible = outer | define(region.arguments, owner)
        for op in region.ops:
            _require(visible.issuperset(operands(op)), op, "an operand is not defined")
            _check_types(op)
            for nested in regions(op).values():
                check(nested, visible, op)
            visible |= define(op.results, op)
        _require(visible.issuperset(region.yields), owner, "a yielded value is not defined")

    check(kernel.body, set(), None)
