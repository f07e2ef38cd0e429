"""What the tracer needs to know about the Python code around a loop or a branch."""

import dis
import functools
from types import CodeType, FrameType

_WORK = ("CALL", "BINARY", "STORE", "LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "FOR_ITER")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RERAISE", "RAISE_VARARGS", "FOR_ITER")


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType, file: str, first_line: int) -> tuple[dis.Instruction, ...]:
    return tuple(each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")


def _listing(frame: FrameType) -> tuple[dis.Instruction, ...]:
    return _instructions(frame.f_code, frame.f_code.co_filename, frame.f_code.co_firstlineno)


def _place(frame: FrameType) -> int:
    return max(place for place, each in enumerate(_listing(frame)) if each.offset <= frame.f_lasti)


def starts_for_statement(frame: FrameType) -> bool:
    """Whether the frame is taking an iterator itself, rather than through `zip`, `enumerate` or the like."""
    return _listing(frame)[_place(frame)].opname in ("GET_ITER", "GET_YIELD_FROM_ITER")


def _targets(listing: tuple[dis.Instruction, ...], place: int) -> list[str]:
    names: list[str] = []
    wanted = 1
    for each in listing[place + 1 :]:
        if each.opname == "UNPACK_SEQUENCE":
            wanted += each.argval - 1
        elif each.opname.startswith(("STORE_FAST", "STORE_DEREF")) and len(names) < wanted:
            stored = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            names += stored[: each.opname.count("STORE")]
        else:
            break
    return names[:wanted]


def loop_variable(frame: FrameType) -> str | None:
    """The name that the `for` statement being advanced assigns to."""
    listing, place = _listing(frame), _place(frame)
    return next(iter(_targets(listing, place)), None) if listing[place].opname == "FOR_ITER" else None


def loop_variables(frame: FrameType) -> set[str]:
    """The names that any `for` statement of the frame's function assigns to."""
    listing = _listing(frame)
    return {
        name for place, each in enumerate(listing) if each.opname == "FOR_ITER" for name in _targets(listing, place)
    }


def _work_after(listing: tuple[dis.Instruction, ...], start: int) -> set[dis.Positions | None]:
    """The source positions of the work that can follow an instruction, up to the next turn of a loop."""
    places = {each.offset: place for place, each in enumerate(listing)}
    seen: set[int] = set()
    pending = [start + 1]
    while pending:
        place = pending.pop()
        if place in seen or place == len(listing):
            continue
        seen.add(place)
        each = listing[place]
        if each.opname in _ENDS:
            continue
        if each.opcode in dis.hasjrel:
            pending.append(places[min(offset for offset in places if offset >= each.argval)])
        if not each.opname.startswith(("JUMP_FORWARD", "JUMP_BACKWARD")):
            pending.append(place + 1)
    return {listing[place].positions for place in seen if listing[place].opname.startswith(_WORK)}


def skips_code(frame: FrameType) -> bool:
    """Whether the `with` block being left was left by a `return`, `break` or `continue` that skips something.

    The block's exception handler resumes at the statement after it, so an ordinary exit has the same future.
    """
    listing, place = _listing(frame), _place(frame)
    handlers = [
        number
        for number, each in enumerate(listing)
        if each.opname == "WITH_EXCEPT_START" and each.positions == listing[place].positions
    ]
    own = {listing[place].positions}
    ahead = _work_after(listing, place) - own
    return bool(handlers) and all(_work_after(listing, handler) - own != ahead for handler in handlers)
