"""Catches Python assignments that a traced loop or branch would silently not carry."""

from collections.abc import Iterator
from types import FrameType, FunctionType, ModuleType

from wavec.errors import TraceError, user_frames
from wavec.lang.bytecode import loop_variables
from wavec.lang.scope import Scope, Scoped, current
from wavec.expressions import Expression

_MAX_DEPTH = 3


def _leaves(path: str, thing: object, depth: int = 0) -> Iterator[tuple[str, object]]:
    parts: list[tuple[str, object]]
    if depth == _MAX_DEPTH or isinstance(thing, Scoped | Expression | ModuleType) or callable(thing):
        parts = []
    elif isinstance(thing, list | tuple):
        parts = [(f"{path}[{place}]", part) for place, part in enumerate(thing)]
    elif isinstance(thing, dict):
        parts = [(f"{path}[{key!r}]", part) for key, part in thing.items()]
    else:
        parts = [(f"{path}.{name}", part) for name, part in getattr(thing, "__dict__", {}).items()]
    if not parts:
        yield path, thing
    for part_path, part in parts:
        yield from _leaves(part_path, part, depth + 1)


def _variables(frame: FrameType) -> dict[str, object]:
    counters = loop_variables(frame)
    used_globals = {name: frame.f_globals.get(name) for name in frame.f_code.co_names}
    names = {name: thing for name, thing in used_globals.items() if isinstance(thing, int | float | Scoped)}
    names.update(frame.f_locals)
    return {path: leaf for name, thing in names.items() if name not in counters for path, leaf in _leaves(name, thing)}


def _harmless(old: object, new: object, scope: Scope) -> bool:
    if isinstance(old, Scoped):
        # A name reused for a temporary. Using it after the region is an error of its own.
        local = isinstance(new, Scoped) and (new._scope is scope or not new._scope.is_open)
        return (local and not (scope.kind == "loop" and id(old) in scope.used)) or not old._scope.is_open
    if isinstance(old, Expression) and isinstance(new, Expression):
        return old.term == new.term
    if type(old) is type(new) and isinstance(old, int | float | str):
        return old == new
    # A helper that is defined again.
    return isinstance(old, FunctionType) and isinstance(new, FunctionType) and old.__name__ == new.__name__


class Snapshot:
    """The variables of the kernel's function, and of the helpers that it is in, as a region opens."""

    def __init__(self) -> None:
        self._frames: list[tuple[FrameType, dict[str, object]]] = []
        for frame in user_frames():
            self._frames.append((frame, _variables(frame)))
            if frame.f_code is current().code:
                break

    def check(self, scope: Scope) -> None:
        for frame, before in self._frames:
            after = _variables(frame)
            for path, old in before.items():
                new = after.get(path, old)
                if new is not old and not _harmless(old, new, scope):
                    effect = "the next iteration would not see it" if scope.kind == "loop" else "it would always apply"
                    made_here = isinstance(new, Scoped) and not new._scope.is_open
                    raise TraceError(
                        f"`{path}` is rebound inside a traced {scope.kind}; the body is traced once, so {effect}",
                        f"Make `{path}` a `Register` and assign with `+=` or `.set(...)`, or use a new name.",
                        new._location if isinstance(new, Scoped) and made_here else scope.location,
                    )
