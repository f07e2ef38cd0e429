"""Integer expressions over symbols: small, frozen, and cheap enough to evaluate at launch."""

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Apply:
    operator: str
    left: "Term"
    right: "Term"

    @functools.cached_property
    def _measures(self) -> tuple[int, int]:
        return 1 + size_of(self.left) + size_of(self.right), 1 + max(depth_of(self.left), depth_of(self.right))


Term: TypeAlias = int | str | Apply  # a string names a symbol

MAX_DEPTH = 200  # of a term that is evaluated, compared or shown, all of which recurse


def size_of(term: Term) -> int:
    """How many operators, symbols and numbers it would take to write the term out."""
    return term._measures[0] if isinstance(term, Apply) else 1


def depth_of(term: Term) -> int:
    return term._measures[1] if isinstance(term, Apply) else 0


def same(left: Term, right: Term) -> bool:
    """Whether two terms are written alike. One that is too deep to compare is only the same as itself."""
    return left is right or (depth_of(left) <= MAX_DEPTH and left == right)


# Division by zero gives zero, as it does inside a kernel.
OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda left, right: left // right if right else 0,
    "cdiv": lambda left, right: -(-left // right) if right else 0,
    "mod": lambda left, right: left % right if right else 0,
    "min": min,
    "max": max,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
}

_INFIX = {
    "add": ("+", 2),
    "sub": ("-", 2),
    "mul": ("*", 3),
    "floordiv": (" // ", 3),
    "mod": (" % ", 3),
    "lt": (" < ", 0),
    "le": (" <= ", 0),
    "eq": (" == ", 0),
    "ne": (" != ", 0),
    "and": (" & ", 1),
    "or": (" | ", 1),
}


def combine(name: str, left: Term, right: Term) -> Term:
    """`left name right`, with constants and identities folded."""
    if isinstance(left, int) and isinstance(right, int):
        return OPERATORS[name](left, right)
    if (name in ("add", "sub") and right == 0) or (name in ("mul", "floordiv", "cdiv") and right == 1):
        return left
    if (name, left) in (("add", 0), ("mul", 1)) or (name in ("min", "max") and same(left, right)):
        return right
    if name == "mul" and 0 in (left, right):
        return 0
    return Apply(name, left, right)


def product(factors: Iterable[Term]) -> Term:
    result: Term = 1
    for factor in factors:
        result = combine("mul", result, factor)
    return result


def evaluate(term: Term, values: Mapping[str, int]) -> int:
    if isinstance(term, Apply):
        return OPERATORS[term.operator](evaluate(term.left, values), evaluate(term.right, values))
    return values[term] if isinstance(term, str) else term


def substitute(term: Term, values: Mapping[str, Term]) -> Term:
    if isinstance(term, Apply):
        return combine(term.operator, substitute(term.left, values), substitute(term.right, values))
    return values.get(term, term) if isinstance(term, str) else term


def symbols_in(*terms: Term) -> frozenset[str]:
    found: set[str] = set()
    for term in terms:
        if isinstance(term, Apply):
            found |= symbols_in(term.left, term.right)
        elif isinstance(term, str):
            found.add(term)
    return frozenset(found)


def show(term: Term, outer: int = 0) -> str:
    """The term as Python source. `outer` is the precedence of the operator around it."""
    if not isinstance(term, Apply):
        return str(term)
    if term.operator not in _INFIX:
        return f"{term.operator}({show(term.left)}, {show(term.right)})"
    sign, precedence = _INFIX[term.operator]
    text = f"{show(term.left, precedence)}{sign}{show(term.right, precedence + 1)}"
    return f"({text})" if precedence < outer else text


def show_all(terms: Iterable[Term]) -> str:
    return f"({', '.join(map(show, terms))})"
