"""A traced region runs in Python once, however often it runs on the device. So it must leave Python's state alone.

The state is everything that the variables of the kernel's function, and of the helpers that it is in, hold. It is
compared before and after the region, and a difference is an error if the kernel may still read it.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FrameType, FunctionType, MemberDescriptorType, ModuleType

import numpy as np

from wavec.errors import TraceError, user_frames
from wavec.expressions import Expression
from wavec.lang.bytecode import is_consulted, is_live
from wavec.lang.captures import Captures
from wavec.lang.iterators import is_opaque_iterator, progress
from wavec.lang.register import Register
from wavec.lang.scope import Scope, Scoped, current
from wavec.terms import same

_MAX_DEPTH = 4
_ABSENT = object()
Leaves = Mapping[str, object]  # by path


@dataclass(frozen=True)
class _Container:
    """Stands for what holds other things, since an equal one may replace it."""

    kind: type
    contents: object = None  # where they have no paths of their own


def _attributes(thing: object) -> dict[str, object]:
    members = (member for owner in type(thing).__mro__ if "__slots__" in vars(owner) for member in vars(owner).values())
    slots = [member.__name__ for member in members if isinstance(member, MemberDescriptorType)]
    return {**{name: getattr(thing, name, None) for name in slots}, **getattr(thing, "__dict__", {})}


def _parts(thing: object) -> dict[str, object]:
    if isinstance(thing, tuple | list | deque):
        items = {f"[{place}]": part for place, part in enumerate(thing)}
        # Appending a traced value rebinds the last item.
        return items | {"[-1]": thing[-1] if thing and isinstance(thing[-1], Scoped) else None}
    if isinstance(thing, dict):
        return {f"[{key!r}]": part for key, part in thing.items()}
    if isinstance(thing, set):
        return {f"[{member!r}]": member for member in thing}
    return {f".{name}": part for name, part in _attributes(thing).items()}


def _leaves(path: str, thing: object, depth: int = 0) -> Iterator[tuple[str, object]]:
    """What a value holds, by path."""
    if depth == _MAX_DEPTH or isinstance(thing, Scoped | Expression | ModuleType) or callable(thing):
        yield path, thing
    elif isinstance(thing, np.ndarray | bytearray):
        yield path, _Container(type(thing), hash(thing.tobytes() if isinstance(thing, np.ndarray) else bytes(thing)))
    elif (parts := _parts(thing)) or isinstance(thing, dict | set):
        yield path, _Container(type(thing), len(thing) if isinstance(thing, tuple) else None)
        for step, part in parts.items():
            yield from _leaves(path + step, part, depth + 1)
    else:
        yield path, _Container(type(thing), progress(thing)) if is_opaque_iterator(thing) else thing


def _variables(frame: FrameType) -> dict[str, object]:
    used_globals = {name: frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals}
    return {**used_globals, **frame.f_locals}


def _harmless(old: object, new: object, scope: Scope) -> bool:
    if isinstance(old, Scoped):
        # Using the new value after the region is an error of its own, so only a next iteration could go wrong.
        local = isinstance(new, Scoped) and not new._scope.is_open
        return local and not (scope.kind == "loop" and id(old) in scope.used)
    if isinstance(old, Expression) and isinstance(new, Expression):
        return same(old.term, new.term)
    if type(old) is type(new) and isinstance(old, int | float | str | _Container):
        return old == new
    # A helper that is defined again.
    return isinstance(old, FunctionType) and isinstance(new, FunctionType) and old.__code__ is new.__code__


def _error(path: str, old: object, new: object, scope: Scope) -> TraceError:
    effect = "the next iteration would not see it" if scope.kind == "loop" else "it would always apply"
    if old is _ABSENT or new is _ABSENT or isinstance(old, _Container):
        remedy = "Keep what changes in a `Register` or in scratch, or unroll with Python's `range`."
    elif isinstance(old, Register):
        remedy = f"`{path}` is a `Register`, so assign to it with `+=` or `.set(...)`."
    else:
        remedy = f"Make `{path}` a `Register` and assign with `+=` or `.set(...)`, or use a new name."
    fate = "added" if old is _ABSENT else "removed" if new is _ABSENT else "rebound"
    if isinstance(old, _Container) and isinstance(new, _Container) and old.kind is new.kind:
        fate = "changed"
    return TraceError(
        f"`{path}` is {fate} inside a traced {scope.kind}; the body is traced once, so {effect}",
        remedy,
        new._location if isinstance(new, Scoped) and not new._scope.is_open else scope.location,
    )


def _kernel_frames() -> Iterator[FrameType]:
    for frame in user_frames():
        yield frame
        if frame.f_code is current().code:
            return


def watch_everything() -> Captures:
    """A wider net than a `Snapshot`, which takes in helpers' own state, but cannot tell whether a change matters."""
    frames = list(_kernel_frames())
    things = tuple(thing for frame in frames for thing in _variables(frame).values())
    return Captures(things, frames[-1].f_globals.get("__name__", ""), [frame.f_code for frame in frames])


def _find_rebound(before: Leaves, after: Leaves, scope: Scope) -> TraceError | None:
    for path, old in before.items():
        if (new := after.get(path, _ABSENT)) is not old and not _harmless(old, new, scope):
            return _error(path, old, new, scope)
    return None


class Snapshot:
    """Python's state as a region opens. A second turn of a loop compares only the variables that the `first` did."""

    def __init__(self, first: "Snapshot | None" = None) -> None:
        self.grew, self._is_second = False, first is not None
        self._frames: dict[FrameType, dict[str, Leaves]] = {}
        for frame in () if current().doubt and not first else _kernel_frames():
            variables = {name: each for name, each in _variables(frame).items() if not first or first._has(frame, name)}
            self._frames[frame] = {name: dict(_leaves(name, thing)) for name, thing in variables.items()}

    def _has(self, frame: FrameType, name: str) -> bool:
        return name in self._frames.get(frame, ())

    def check(self, scope: Scope) -> None:
        """A variable that is always assigned again before it is read is a temporary, and may change freely."""
        for frame, variables in self._frames.items():
            now = _variables(frame)
            for name, before in variables.items():
                after = dict(_leaves(name, now[name])) if name in now else before
                added = [path for path in after if path not in before]
                if (error := _find_rebound(before, after, scope)) is None and not added:
                    continue
                if is_live(frame, name):
                    if error := error or self._find_added(before, after, added, scope):
                        raise error
                    self.grew = True

    def _find_added(self, before: Leaves, after: Leaves, added: list[str], scope: Scope) -> TraceError | None:
        """A container may grow if it is only filled, as a log is. In a loop's first turn any may, as a cache does."""
        if scope.kind == "loop" and not self._is_second:
            return None
        for path in added:
            holder = next(
                path[:end] for end in reversed(range(len(path))) if path[end] in ".[" and path[:end] in before
            )
            in_list = isinstance(kind := before[holder], _Container) and issubclass(kind.kind, list | deque)
            is_local = isinstance(value := after[path], Scoped) and not value._scope.is_open
            if in_list or not (is_local or isinstance(value, _Container) or value is None):
                attribute = re.match(r"\.(\w+)", path[len(holder) :])
                name = attribute[1] if attribute else re.findall(r"[^\W\d]\w*", holder)[-1]
                if any(is_consulted(frame, name) for frame in self._frames):
                    return _error(path, _ABSENT, value, scope)
        return None
