"""The element-wise operators, on scalars and vectors alike."""

from collections.abc import Sequence

from wavec.codegen.casts import cast, register_type
from wavec.codegen.elementary import FUNCTIONS, elementary
from wavec.codegen.mlir import Mlir, Ssa, element_of, width_of
from wavec.dtypes import DType, bf16, f32
from wavec.ir.builder import COMPARISONS
from wavec.ir.ops import Compute

_LARGEST_WORD = 2**32 - 1
_FLOAT = {
    "add": "arith.addf",
    "sub": "arith.subf",
    "mul": "arith.mulf",
    "div": "arith.divf",
    "neg": "arith.negf",
    "abs": "math.absf",
}
_FLOAT_TESTS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTEGER = {"add": "addi", "sub": "subi", "mul": "muli", "and": "andi", "or": "ori", "xor": "xori"}


def _long_division(mlir: Mlir, dividend: Ssa, divisor: Ssa) -> Ssa:
    """One bit a turn. A GPU has no 64-bit divide, and LLVM's inline expansion is over a hundred instructions."""

    def turn(_: Ssa, state: list[Ssa]) -> list[Ssa]:
        bits, rest = state
        rest = mlir.binary("ori", mlir.binary("shli", rest, 1), mlir.binary("shrui", bits, 63))
        less = mlir.binary("subi", rest, divisor)
        fits = mlir.compare("sge", less, 0)
        return [
            mlir.binary("ori", mlir.binary("shli", bits, 1), mlir.resize(fits, "i64")),
            mlir.select(fits, less, rest),
        ]

    return mlir.loop(0, mlir.constant(64, "i32"), [dividend, mlir.constant(0, "i64")], turn)[0]


def divide_unsigned(mlir: Mlir, dividend: Ssa, divisor: Ssa, native: bool) -> Ssa:
    """`native` says whether the target divides 64-bit scalars in hardware."""
    if native or element_of(dividend) != "i64" or width_of(dividend):
        return mlir.binary("divui", dividend, divisor)
    # Any larger divisor also gives zero, so only the dividend has to fit.
    small = mlir.compare("ult", dividend, _LARGEST_WORD)

    def short() -> list[Ssa]:
        words = (mlir.resize(each, "i32") for each in (dividend, mlir.binary("minui", divisor, _LARGEST_WORD)))
        return [mlir.resize(mlir.binary("divui", *words), "i64")]

    return mlir.once(
        ("divide", dividend, divisor),
        lambda: mlir.branch(small, short, lambda: [_long_division(mlir, dividend, divisor)])[0],
    )


def _divide(mlir: Mlir, operator: str, left: Ssa, right: Ssa, dtype: DType, known: int | None, native: bool) -> Ssa:
    """Python's rounding, and zero for a divisor of zero. Only magnitudes are divided, so nothing can trap."""
    signed, zero = dtype.kind == "int", mlir.compare("eq", right, 0)
    if known is not None and known > 0 and known & known - 1 == 0:
        quotient = mlir.binary("shrsi" if signed else "shrui", left, known.bit_length() - 1)
        rest = mlir.binary("andi", left, known - 1)
    else:
        sizes = [_integer(mlir, "abs", [value], dtype) for value in (left, right)]
        quotient = divide_unsigned(mlir, sizes[0], mlir.select(zero, 1, sizes[1]), native or known is not None)
        if signed:
            inexact = mlir.compare("ne", mlir.multiply(quotient, sizes[1]), sizes[0])
            down = mlir.binary("subi", 0, mlir.add(quotient, mlir.resize(inexact, element_of(left))))
            quotient = mlir.select(mlir.compare("slt", mlir.binary("xori", left, right), 0), down, quotient)
        rest = mlir.binary("subi", left, mlir.multiply(quotient, right))
    if operator == "cdiv":
        quotient = mlir.add(quotient, mlir.resize(mlir.compare("ne", rest, 0), element_of(left)))
    return mlir.select(zero, 0, rest if operator == "mod" else quotient)


def _integer(mlir: Mlir, operator: str, values: Sequence[Ssa], dtype: DType) -> Ssa:
    sign, first = "s" if dtype.kind == "int" else "u", values[0]
    if operator in _INTEGER:
        return mlir.binary(_INTEGER[operator], *values)
    if operator in COMPARISONS:
        return mlir.compare(operator if operator in ("eq", "ne") else sign + operator, *values)
    if operator in ("min", "max"):
        return mlir.binary(f"{operator}{sign}i", *values)
    if operator == "not":
        return mlir.binary("xori", first, -1)
    if operator in ("neg", "abs"):
        negated = mlir.binary("subi", 0, first)
        return negated if operator == "neg" else mlir.select(mlir.compare(f"{sign}lt", first, 0), negated, first)
    # Shifting by the width or more shifts every bit out, as in NumPy.
    count = mlir.binary("minui", values[1], dtype.bits - 1)
    if operator == "shr" and sign == "s":
        return mlir.binary("shrsi", first, count)
    shifted = mlir.binary({"shl": "shli", "shr": "shrui"}[operator], first, count)
    return mlir.select(mlir.compare("ult", values[1], dtype.bits), shifted, 0)


def _float(mlir: Mlir, operator: str, values: Sequence[Ssa]) -> Ssa:
    if operator in ("min", "max"):
        # IREE turns arith's own into an instruction that drops NaN.
        first, second = values
        ahead = mlir.compare("olt", *(values if operator == "min" else values[::-1]))
        return mlir.select(mlir.binary("ori", ahead, mlir.compare("uno", first, first)), first, second)
    return (
        mlir.compare(_FLOAT_TESTS[operator], *values) if operator in COMPARISONS else mlir.op(_FLOAT[operator], *values)
    )


def compute(mlir: Mlir, op: Compute, values: Sequence[Ssa], divisor: int | None, native_division: bool) -> Ssa:
    """`values` all have one shape. `divisor` is the last operand's value, if that is constant."""
    operator, dtype = op.operator, op.operands[-1].dtype
    if operator == "broadcast":
        return values[0]
    if operator == "select":
        return mlir.select(*values)
    if operator == "cast":
        return cast(mlir, values[0], dtype, op.result.dtype)
    if operator == "bitcast":
        return mlir.convert("bitcast", values[0], register_type(op.result.dtype))
    if operator in FUNCTIONS:
        return elementary(mlir, operator, values[0])
    if operator in ("floordiv", "cdiv", "mod"):
        return _divide(mlir, operator, values[0], values[1], dtype, divisor, native_division)
    if not dtype.is_float:
        return _integer(mlir, operator, values, dtype)
    if dtype is not bf16:
        return _float(mlir, operator, values)
    result = _float(mlir, operator, [cast(mlir, value, dtype, f32) for value in values])
    return result if operator in COMPARISONS else cast(mlir, result, f32, dtype)
