"""`select`, on values, structs and memories."""

from dataclasses import replace
from typing import Any

from wavec.dtypes import Record, boolean
from wavec.errors import TraceError
from wavec.ir.core import Region
from wavec.ir.ops import If
from wavec.lang.memory import Memory, Place, require_alike
from wavec.lang.register import RecordRegister, as_record
from wavec.lang.scope import current
from wavec.lang.values import Traced, apply, as_condition, as_operand, derive, describe, join_edges, unify


def _select_memory(condition: object, chosen: Memory, other: Memory) -> Memory:
    require_alike(chosen, other)
    choice = If(as_condition(condition), Region((), (chosen._value,)), Region((), (other._value,)))
    name = chosen._name if chosen._name == other._name else f"{chosen._name} or {other._name}"
    exact = chosen._exact and other._exact and chosen._shape == other._shape
    return Memory(name, current().builder.define(choice, chosen._value.type), chosen._shape, exact)


def select(condition: object, chosen: object, other: object) -> Any:
    """`chosen` where the condition holds, and `other` elsewhere. A scalar condition also chooses between two
    memories, or two places in memory."""
    if isinstance(chosen, Memory) and isinstance(other, Memory):
        return _select_memory(condition, chosen, other)
    if isinstance(chosen, Place) and isinstance(other, Place):
        first, second = chosen._as_memory(), other._as_memory()
        if set(first._shape) == set(second._shape) and first._shape != second._shape:
            second = second.transpose(*map(second._shape.index, first._shape))
        return _select_memory(condition, first, second)[() if chosen._access.dims else 0]
    if isinstance(chosen, Record | RecordRegister):
        pairs = zip(chosen, as_record(other, chosen._struct), chosen._struct.fields, strict=True)
        return Record(chosen._struct, tuple(_select_field(condition, *each) for each in pairs))
    return derive("select", (chosen, other), _select_values(condition, unify([chosen, other])))


def _select_field(condition: object, chosen: object, other: object, field: Any) -> Any:
    return _select_values(condition, unify([chosen, other], field.dtype))


def _select_values(condition: object, operands: list[Any]) -> Any:
    test = as_operand(condition)
    if test.value.dtype is not boolean:
        raise TraceError(f"a condition must be boolean, not {describe(test.value)}", "Compare it with something.")
    result = apply("select", [test, *operands])
    if test.value.dims:
        return result
    # One whole side is taken, so the edges of the other must not apply.
    dims = result._operand.value.dims
    varying = [replace(each, uniform=each.uniform | set(dims).difference(each.value.dims)) for each in operands]
    return Traced(replace(result._operand, edges=join_edges(varying, dims)))
