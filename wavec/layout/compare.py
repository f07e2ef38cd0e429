"""The stride comparison, and the only place that uses sympy."""

import functools
from collections.abc import Sequence
from typing import Any

from wavec.layout.decision import Decision
from wavec.layout.memory import Layout, packed_strides
from wavec.terms import OPERATORS, Apply, Term, evaluate, symbols_in


def _polynomial(term: Term) -> Any:
    """The term as an expanded polynomial.

    Division, remainder, min and max become opaque functions, equal only to themselves: sympy's own `Mod` and
    `floor` simplify wrongly.
    """
    import sympy  # slow to import, and never needed to launch a compiled kernel

    if not isinstance(term, Apply):
        return sympy.Integer(term) if isinstance(term, int) else sympy.Symbol(term, integer=True, nonnegative=True)
    left, right = _polynomial(term.left), _polynomial(term.right)
    if term.operator in ("add", "sub", "mul"):
        return sympy.expand(OPERATORS[term.operator](left, right))
    if left.is_Integer and right.is_Integer:
        return sympy.Integer(OPERATORS[term.operator](int(left), int(right)))
    if term.operator in ("floordiv", "cdiv") and right.is_Integer and right != 0:
        quotient = sympy.expand(left / right)
        if all(coefficient.is_Integer for coefficient in quotient.as_coefficients_dict().values()):
            return quotient
    return sympy.Function(term.operator)(left, right)


@functools.lru_cache(maxsize=4096)
def provably_equal(left: Term, right: Term) -> bool | None:
    """True or False where that is shown for every value of the symbols, and otherwise None."""
    if left == right:
        return True
    # Most comparisons are settled by trying two sets of values, which spares a first compile the import of sympy.
    difference = Apply("sub", left, right)
    names = sorted(symbols_in(difference))
    samples = {evaluate(difference, {name: base ** (2 + place) for place, name in enumerate(names)}) for base in (2, 3)}
    if not names or len(samples) > 1:
        return None if names else samples == {0}
    zero: bool | None = _polynomial(difference).is_zero
    return zero


def decide(shape: Sequence[Term], physical: Layout) -> Decision:
    """Choose how to address a memory of symbolic `shape` that is stored as `physical`.

    A linearized access takes one offset into a flat view, computed from the symbolic shape. That is right exactly
    when each symbolic stride equals the physical one. A stride does not matter where the only index is 0, and the
    leading extent is part of no stride.
    """
    symbolic = packed_strides(shape)
    verdicts = {
        axis: provably_equal(symbolic[axis], physical.strides[axis])
        for axis in range(len(shape))
        if not (provably_equal(shape[axis], 1) or provably_equal(physical.shape[axis], 1))
    }
    suspects = [axis for axis, equal in verdicts.items() if not equal]
    if not suspects:
        return Decision(True, symbolic, physical.strides)
    parting = max(suspects, key=lambda axis: (verdicts[axis] is False, axis))
    index = tuple(int(axis == parting) for axis in range(len(shape)))
    return Decision(False, symbolic, physical.strides, index, differ=verdicts[parting] is False)
