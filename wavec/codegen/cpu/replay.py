"""The code that repeats a recorded launch. It is one small program that serves every kernel.

Its two routines become builtin functions of Python's. Each is bound to its record, and is given a tuple of tensors.
"""

from wavec.codegen.cpu import python_api
from wavec.codegen.cpu.context import CpuContext
from wavec.codegen.cpu.python_api import Python
from wavec.codegen.cpu.task import call
from wavec.codegen.mlir import Ssa
from wavec.ir.abi import CPU_HELPER
from wavec.ir.recording import Entry, Guard, Hazard, Operand, Readers, Recording, Region, Survey

_MIXER = 1_000_003  # a prime, by which sizes are mixed into one number

DECLARATIONS = f"""
    llvm.func internal @survey(%survey: i64, %tensors: i64) -> i64 {{ llvm.return %tensors : i64 }}
    llvm.func internal @replay(%recording: i64, %tensors: i64) -> i64 {{ llvm.return %tensors : i64 }}
    {python_api.DECLARATION}"""


def _require_guards(python: Python, guards: Ssa, *subject: Ssa) -> None:
    def check(_: Ssa, record: Ssa) -> None:
        guard = python.fields(record, Guard)
        python.confirm("PySequence_Contains", guard["allowed"], value := python.call(guard["probe"], *subject))
        python.release(value)

    python.each(guards, check)


def emit_survey(context: CpuContext, record: Ssa, tensors: Ssa) -> Ssa:
    """Gives a number made of the tensors' sizes, by which to look for recordings."""
    mlir, python = context.mlir, Python(context)
    survey = python.fields(record, Survey)
    _require_guards(python, survey["guards"])

    def mix(place: Ssa, mixed: list[Ssa]) -> list[Ssa]:
        _require_guards(python, survey["tensor_guards"], tensor := python.item(tensors, place))
        return [mlir.add(mlir.multiply(mixed[0], _MIXER), python.count(survey["size_of"], tensor))]

    (sizes,) = mlir.loop(0, python.attempt("PyTuple_Size", tensors), [mlir.constant(0, "i64")], mix)
    return python.finish(python.new("PyLong_FromUnsignedLongLong", sizes))


class _Replay:
    def __init__(self, context: CpuContext, record: Ssa, tensors: Ssa) -> None:
        self.context, self.mlir, self.python, self.tensors = context, context.mlir, Python(context), tensors
        self.recording = self.python.fields(record, Recording)
        self.readers = self.python.fields(self.recording["readers"], Readers)
        self.entry = self.python.fields(self.recording["entry"], Entry)

    def require_match(self) -> None:
        python = self.python
        python.confirm(
            "PyObject_IsTrue", like := python.new("PyObject_CallObject", self.recording["matches"], self.tensors)
        )
        python.release(like)

    def require_storage(self, number: Ssa, record: Ssa) -> None:
        """A tensor keeps its shape when its storage is shrunk or freed."""
        mlir, python, readers = self.mlir, self.python, self.readers
        operand, tensor = python.fields(record, Operand), python.item(self.tensors, number)
        end = mlir.add(python.count(readers["storage_offset"], tensor), operand["reach"])
        size = python.count(readers["nbytes"], storage := python.call(readers["untyped_storage"], tensor))
        python.release(storage)
        python.require(mlir.compare("ule", mlir.multiply(end, operand["itemsize"]), size))

    def result(self) -> Ssa:
        python, allocate = self.python, self.recording["allocate"]

        def given() -> list[Ssa]:
            last = python.item(self.tensors, self.mlir.add(python.attempt("PyTuple_Size", self.tensors), -1))
            python.always("Py_IncRef", last)
            return [last]

        return self.mlir.branch(python.is_none(allocate), given, lambda: [python.call(allocate)])[0]

    def slot(self, place: Ssa) -> Ssa:
        return self.mlir.op("llvm.inttoptr", self.mlir.add(self.entry["header_address"], place), to="!llvm.ptr")

    def write_address(self, tensor: Ssa, place: Ssa) -> Ssa:
        address = self.python.count(self.readers["data_ptr"], tensor)
        self.mlir.branch(self.python.going, lambda: self.mlir.store(address, self.slot(place), 4))
        return address

    def write_operand(self, number: Ssa, record: Ssa) -> None:
        mlir, python = self.mlir, self.python
        operand = python.fields(record, Operand)
        address = self.write_address(python.item(self.tensors, number), operand["place"])
        python.require(mlir.compare("eq", mlir.binary("andi", address, mlir.add(operand["alignment"], -1)), 0))

    def write_header(self, result: Ssa) -> None:
        python, header = self.python, self.entry["header"]
        words, size = python.attempt("PyBytes_AsString", header), python.attempt("PyBytes_Size", header)
        python.attempt("memcpy", self.entry["header_address"], words, size)
        python.each(self.recording["operands"], self.write_operand)
        self.write_address(result, self.recording["result_place"])

    def require_apart(self, _: Ssa, record: Ssa) -> None:
        mlir, hazard = self.mlir, self.python.fields(record, Hazard)

        def check() -> None:
            gap = mlir.binary("subi", *(mlir.load(self.slot(hazard[each]), "i64", 4) for each in ("first", "second")))
            below, above = mlir.compare("sle", gap, hazard["low"]), mlir.compare("sge", gap, hazard["high"])
            self.python.require(mlir.binary("ori", below, above))

        mlir.branch(self.python.going, check)

    def call_without_gil(self, function: Ssa, *arguments: Ssa | int) -> None:
        def run() -> None:
            state = self.python.always("PyEval_SaveThread")
            call(self.context, function, *arguments)
            self.python.always("PyEval_RestoreThread", state)

        self.mlir.branch(self.python.going, run)

    def run_alone(self) -> None:
        self.call_without_gil(self.entry["routine"], self.entry["header_address"])

    def can_open_region(self) -> Ssa:
        python, region = self.python, self.entry["region"]

        def ask() -> None:
            python.require(self.mlir.compare("ne", region, python.none))
            _require_guards(python, python.item(region, Region._fields.index("guards")))

        return python.succeeds(ask)

    def run_in_region(self) -> None:
        mlir, python, region = self.mlir, self.python, self.python.fields(self.entry["region"], Region)
        start, argument = python.count(region["clock"]), mlir.add(self.entry["header_address"], CPU_HELPER)
        self.call_without_gil(region["parallel"], self.entry["routine"], argument, region["size"], 0)
        is_long = mlir.compare("sgt", mlir.binary("subi", python.count(region["clock"]), start), region["patience"])
        mlir.branch(is_long, lambda: python.release(python.call(region["report"])))

    def share(self) -> None:
        """Python is given a copy of the header, since a signal handler may use the scratch before it does."""
        python, size = self.python, self.python.attempt("PyBytes_Size", self.entry["header"])
        header = python.new("PyBytes_FromStringAndSize", self.entry["header_address"], size)
        python.release(python.call(self.entry["share"], header))
        python.release(header)

    def emit(self) -> Ssa:
        mlir, python = self.mlir, self.python
        self.require_match()
        python.each(self.recording["operands"], self.require_storage)
        result, in_region = self.result(), self.can_open_region()
        # Allocating can run a finalizer, which may itself launch. So the guards on the thread's memory come last.
        _require_guards(python, self.entry["guards"])
        self.write_header(result)
        python.each(self.recording["hazards"], self.require_apart)
        alone = python.is_none(self.entry["share"])
        mlir.branch(alone, self.run_alone, lambda: mlir.branch(in_region, self.run_in_region, self.share))
        return python.finish(result)


def emit_replay(context: CpuContext, record: Ssa, tensors: Ssa) -> Ssa:
    """Launches, and gives the result. If the recording does not serve these tensors now, it writes to none of them."""
    return _Replay(context, record, tensors).emit()
