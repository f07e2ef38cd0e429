"""What the tracer needs to know about the Python code around a loop or a branch."""

import bisect
import dis
import functools
import re
from collections.abc import Callable, Iterator
from types import CodeType, FrameType

from wavec.errors import is_internal

_WORK = ("CALL", "BINARY", "STORE", "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "FOR_ITER")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RERAISE", "RAISE_VARARGS")
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")

Listing = tuple[dis.Instruction, ...]


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType, file: str, first_line: int) -> Listing:
    """Code objects compare equal wherever they were defined, so the cache also keys on that."""
    return tuple(each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")


def _listing(frame: FrameType) -> Listing:
    return _instructions(frame.f_code, frame.f_code.co_filename, frame.f_code.co_firstlineno)


def _place(frame: FrameType) -> int:
    return bisect.bisect_right(_listing(frame), frame.f_lasti, key=lambda each: each.offset) - 1


def starts_for_statement(frame: FrameType) -> bool:
    """Whether the frame is taking an iterator itself, rather than through `zip`, `enumerate` or the like."""
    return _listing(frame)[_place(frame)].opname in ("GET_ITER", "GET_YIELD_FROM_ITER")


def _accesses(each: dis.Instruction) -> list[tuple[str, str]]:
    """Each ("LOAD" or "STORE", variable) of an instruction, in order. From Python 3.13, one may have two."""
    if each.opname == "LOAD_FAST_AND_CLEAR":  # only sets a variable aside during a comprehension
        return []
    verbs = re.findall(r"(LOAD|STORE)_(?:FAST|DEREF|CLOSURE)", each.opname)
    return list(zip(verbs, each.argval if isinstance(each.argval, tuple) else (each.argval,), strict=False))


def _targets(listing: Listing, place: int) -> list[str]:
    names: list[str] = []
    wanted = 1
    for each in listing[place + 1 :]:
        if each.opname == "UNPACK_SEQUENCE":
            wanted += each.argval - 1
        elif each.opname.startswith(("STORE_FAST", "STORE_DEREF")) and len(names) < wanted:
            names += [name for verb, name in _accesses(each) if verb == "STORE"]
        else:
            break
    return names[:wanted]


def loop_variable(frame: FrameType) -> str | None:
    """The name that the `for` statement being advanced assigns to."""
    listing, place = _listing(frame), _place(frame)
    return next(iter(_targets(listing, place)), None) if listing[place].opname == "FOR_ITER" else None


def _reachable(listing: Listing, start: int, stops: Callable[[dis.Instruction], bool]) -> Iterator[dis.Instruction]:
    """The instructions that can run from `start` on, short of exceptions, up to and including one that `stops`."""
    seen: set[int] = set()
    pending = [start]
    while pending:
        place = pending.pop()
        if place in seen or place == len(listing):
            continue
        seen.add(place)
        yield (each := listing[place])
        if each.opname in _ENDS or stops(each):
            continue
        if each.opcode in dis.hasjrel:
            pending.append(bisect.bisect_left(listing, each.argval, key=lambda other: other.offset))
        if not each.opname.startswith(("JUMP_FORWARD", "JUMP_BACKWARD")):
            pending.append(place + 1)


def _is_read_by_a_helper(frame: FrameType, name: str) -> bool:
    """An inner function may read a variable at any time. That of a `for` statement is taken to be read in its turn."""
    listing = _listing(frame)
    inner = [code for code in frame.f_code.co_consts if isinstance(code, CodeType)]
    return any(name in code.co_freevars and code.co_name not in _COMPREHENSIONS for code in inner) and not any(
        each.opname == "FOR_ITER" and name in _targets(listing, place) for place, each in enumerate(listing)
    )


def is_live(frame: FrameType, name: str) -> bool:
    """Whether a variable's present value may yet be read. What is not the function's own always may."""
    if name not in frame.f_code.co_varnames + frame.f_code.co_cellvars or _is_read_by_a_helper(frame, name):
        return True

    def first_access(each: dis.Instruction) -> str | None:
        return next((verb for verb, variable in _accesses(each) if variable == name), None)

    ahead = _reachable(_listing(frame), _place(frame), lambda each: first_access(each) is not None)
    return any(first_access(each) == "LOAD" for each in ahead)


def _work_after(listing: Listing, start: int) -> set[dis.Positions | None]:
    """The source positions of the work that can follow an instruction, up to the next turn of a loop."""
    return {
        each.positions
        for each in _reachable(listing, start + 1, lambda each: each.opname == "FOR_ITER")
        if each.opname.startswith(_WORK) or (each.opname in _CONSTANTS and each.argval is not None)
    }


def _skips_code(frame: FrameType) -> bool:
    listing, place = _listing(frame), _place(frame)
    # An ordinary exit calls `__exit__(None, None, None)`.
    argument = listing[place - 2 if listing[place - 1].opname == "PRECALL" else place - 1]
    if (argument.opname, argument.argval) != ("LOAD_CONST", None):
        return False
    own = {listing[place].positions}
    handlers = [
        number for number, each in enumerate(listing) if each.opname == "WITH_EXCEPT_START" and each.positions in own
    ]
    ahead = _work_after(listing, place) - own
    return bool(handlers) and all(_work_after(listing, handler) - own != ahead for handler in handlers)


def skips_code(frame: FrameType) -> bool:
    """Whether the `with` block being left was left by a `return`, `break` or `continue` that skips something.

    The block's exception handler resumes at the statement after it, so an ordinary exit has the same future. Where
    a context manager wraps the block, the `with` statement is in one of the frame's callers.
    """
    while not _skips_code(frame):
        if frame.f_back is None or is_internal(frame.f_back.f_globals.get("__name__", "")):
            return False
        frame = frame.f_back
    return True
