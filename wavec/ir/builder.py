"""Appends ops to a list, for the tracer and the passes."""

from collections.abc import Callable
from dataclasses import replace

from wavec.dtypes import DType, boolean, i64
from wavec.errors import Location
from wavec.ir.core import Op, TileType, Type, Value
from wavec.ir.ops import Argument, Compute, Constant
from wavec.terms import Apply, Term

COMPARISONS = ("lt", "le", "eq", "ne")


class Builder:
    def __init__(self, locate: Callable[[], Location | None] = lambda: None) -> None:
        self.ops: list[Op] = []
        self._locate = locate

    def add(self, op: Op) -> None:
        self.ops.append(replace(op, location=op.location or self._locate()))

    def define(self, op: Op, result: Type) -> Value:
        value = Value(result)
        self.add(replace(op, results=(value,)))
        return value

    def constant(self, value: bool | int | float, dtype: DType = i64, dims: tuple[str, ...] = ()) -> Value:
        return self.define(Constant(value), TileType(dims, dtype))

    def compute(self, operator: str, *operands: Value | int, dtype: DType | None = None) -> Value:
        """An element-wise op. Plain ints take the type of the last value among the operands."""
        like = next((operand.dtype for operand in reversed(operands) if isinstance(operand, Value)), i64)
        values = tuple(operand if isinstance(operand, Value) else self.constant(operand, like) for operand in operands)
        dims = max((value.dims for value in values), key=len)
        return self.define(
            Compute(operator, values), TileType(dims, dtype or (boolean if operator in COMPARISONS else like))
        )

    def cast(self, value: Value, dtype: DType) -> Value:
        return value if value.dtype is dtype else self.compute("cast", value, dtype=dtype)

    def term(self, term: Term) -> Value:
        """A part that occurs twice is computed once."""
        values: dict[int, Value] = {}  # by id, since hashing a term recurses
        pending = [term]
        while pending:
            if id(part := pending.pop()) in values:
                continue
            if not isinstance(part, Apply):
                values[id(part)] = self._leaf(part)
            elif id(part.left) in values and id(part.right) in values:
                left, right = values[id(part.left)], values[id(part.right)]
                if left.dtype is not right.dtype or part.operator in ("add", "sub", "floordiv", "cdiv", "mod"):
                    left, right = self.cast(left, i64), self.cast(right, i64)  # a condition counts as 0 or 1
                values[id(part)] = self.compute(part.operator, left, right)
            else:
                pending += [part, part.right, part.left]
        return values[id(term)]

    def _leaf(self, term: int | str) -> Value:
        if isinstance(term, str):
            return self.define(Argument(term), TileType((), i64))
        return self.constant(term, boolean if isinstance(term, bool) else i64)
