"""Emits the body of a builtin function of Python's, which works on Python's objects through its C API.

Objects and numbers are all i64. Once a call has raised or a requirement has failed, later calls are skipped and give 0,
so a body reads as straight-line code. The builtin then raises that error, or else returns None.
"""

from collections.abc import Callable
from typing import NamedTuple

from wavec.codegen.cpu.context import CpuContext
from wavec.codegen.cpu.task import call
from wavec.codegen.mlir import Number, Ssa
from wavec.ir.recording import IMPORTS

DECLARATION = (
    f"llvm.mlir.global internal @imports(dense<0> : tensor<{len(IMPORTS)}xi64>) : !llvm.array<{len(IMPORTS)} x i64>"
)


class Python:
    def __init__(self, context: CpuContext) -> None:
        self.context, self.mlir = context, context.mlir
        self._imports = self.mlir.op("llvm.mlir.addressof", to="!llvm.ptr", global_name="@imports")
        self._going = self.mlir.op("llvm.alloca", self.mlir.constant(1, "i64"), to="!llvm.ptr", elem_type="i1")
        self.mlir.store(self.mlir.constant(1, "i1"), self._going, 1)
        self.none = self._address_of("_Py_NoneStruct")

    def _address_of(self, name: str) -> Ssa:
        return self.mlir.load(self.mlir.offset(self._imports, 8 * IMPORTS.index(name)), "i64", 8)

    @property
    def going(self) -> Ssa:
        return self.mlir.load(self._going, "i1", 1)

    def require(self, condition: Ssa) -> None:
        self.mlir.store(self.mlir.all_of(self.going, condition), self._going, 1)

    def succeeds(self, steps: Callable[[], None]) -> Ssa:
        """Whether some steps met their requirements. Later ones go on either way, unless these raised."""
        before = self.going
        steps()
        after = self.going
        self.mlir.store(before, self._going, 1)
        self.mlir.branch(after, list, lambda: self.require(self._is_calm()))
        return after

    def _is_calm(self) -> Ssa:
        return self.mlir.compare("eq", self.always("PyErr_Occurred"), 0)

    def always(self, function: str, *arguments: Number) -> Ssa:
        """A call that is never skipped."""
        return call(self.context, self._address_of(function), *arguments)

    def attempt(self, function: str, *arguments: Number) -> Ssa:
        skipped = self.mlir.constant(0, "i64")
        return self.mlir.branch(self.going, lambda: [self.always(function, *arguments)], lambda: [skipped])[0]

    def new(self, function: str, *arguments: Number) -> Ssa:
        """Calls one that gives a new reference, which the caller must release or return."""
        result = self.attempt(function, *arguments)
        self.require(self.mlir.compare("ne", result, 0))
        return result

    def call(self, function: Ssa, *argument: Ssa) -> Ssa:
        """Calls an object with one argument or none, for a new reference."""
        return self.new("PyObject_CallOneArg" if argument else "PyObject_CallNoArgs", function, *argument)

    def is_none(self, thing: Ssa) -> Ssa:
        return self.mlir.compare("eq", thing, self.none)

    def release(self, reference: Ssa) -> None:
        self.always("Py_DecRef", reference)

    def confirm(self, function: str, *arguments: Ssa) -> None:
        """Requires that one of the functions that answer 1, 0, or -1 for an error, says 1."""
        self.require(self.mlir.compare("eq", self.mlir.resize(self.attempt(function, *arguments), "i32"), 1))

    def number(self, integer: Ssa) -> Ssa:
        return self.attempt("PyLong_AsUnsignedLongLongMask", integer)

    def count(self, function: Ssa, *argument: Ssa) -> Ssa:
        """Calls an object that gives an int."""
        number = self.number(result := self.call(function, *argument))
        self.release(result)
        return number

    def item(self, items: Ssa, place: Number) -> Ssa:
        """Of a tuple, borrowed."""
        return self.attempt("PyTuple_GetItem", items, place)

    def fields(self, record: Ssa, kind: type[NamedTuple]) -> dict[str, Ssa]:
        """Those that are declared as `int` come as numbers, and the others as borrowed objects."""
        items = {name: self.item(record, place) for place, name in enumerate(kind._fields)}
        return {name: self.number(item) if kind.__annotations__[name] is int else item for name, item in items.items()}

    def each(self, items: Ssa, body: Callable[[Ssa, Ssa], None]) -> None:
        """The body is given each place of a tuple, and its item."""

        def turn(place: Ssa, _: list[Ssa]) -> list[Ssa]:
            body(place, self.item(items, place))
            return []

        self.mlir.loop(0, self.attempt("PyTuple_Size", items), [], turn)

    def finish(self, result: Ssa) -> Ssa:
        """What the builtin returns, given a new reference or 0."""

        def give_up() -> list[Ssa]:
            self.release(result)
            nothing = self.mlir.select(self._is_calm(), self.none, 0)
            self.always("Py_IncRef", nothing)
            return [nothing]

        return self.mlir.branch(self.going, lambda: [result], give_up)[0]
