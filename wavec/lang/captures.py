"""The Python state that a kernel's function reads, so that changing it leads to a new trace."""

import inspect
import sys
import sysconfig
from collections.abc import Callable
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from wavec.errors import is_internal

_MISSING = object()
_PLAIN = (int, float, str, bytes, type(None))
_LIBRARY_PATHS = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_library(module: str, home: str) -> bool:
    """Whether a module is installed code from another package than the kernel's, which is taken to be constant."""
    if module.partition(".")[0] == home and not is_internal(module):
        return False
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return is_internal(module) or module in sys.builtin_module_names or file.startswith(_LIBRARY_PATHS)


def _cell(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


class Captures:
    """Watches the globals, closures and defaults of a function and its helpers, and what it reads from them."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._home = (function.__module__ or "").partition(".")[0]
        self._entries: list[tuple[dict[Any, Any], Any, object]] = []  # by far the most common, so checked inline
        self._probes: list[tuple[Callable[[], object], object]] = []
        self._seen: set[tuple[int, frozenset[str]]] = set()
        self._visit_function(function, frozenset())

    def changed(self) -> bool:
        for namespace, key, old in self._entries:
            if namespace.get(key, _MISSING) is not old:
                return True
        for probe, old in self._probes:
            new = probe()
            if new is not old and not (type(new) is type(old) and isinstance(old, _PLAIN) and repr(new) == repr(old)):
                return True
        return False

    def _entry(self, namespace: dict[Any, Any], key: object, names: frozenset[str]) -> None:
        self._entries.append((namespace, key, namespace.get(key, _MISSING)))
        self._visit(namespace.get(key), names)

    def _probe(self, probe: Callable[[], object], names: frozenset[str]) -> None:
        self._probes.append((probe, probe()))
        self._visit(self._probes[-1][1], names)

    def _visit_function(self, function: Any, outer_names: frozenset[str]) -> None:
        own = _names(function.__code__)
        names = outer_names | own
        for name in sorted(own & function.__globals__.keys()):
            self._entry(function.__globals__, name, names)
        for cell in function.__closure__ or ():
            self._probe(lambda cell=cell: _cell(cell), names)  # type: ignore[misc]
        self._visit((function.__defaults__, function.__kwdefaults__), names)

    def _visit(self, thing: object, names: frozenset[str]) -> None:
        """`names` are the attributes that the code so far could read."""
        if isinstance(thing, _PLAIN) or (id(thing), names) in self._seen:
            return
        if not isinstance(thing, tuple):  # tuples are also made here, and their ids reused
            self._seen.add((id(thing), names))
        if isinstance(thing, FunctionType):
            if not _is_library(thing.__globals__.get("__name__", ""), self._home):
                self._visit_function(thing, names)
        elif isinstance(thing, MethodType):
            self._visit((thing.__func__, thing.__self__), names)
        elif isinstance(thing, tuple):
            for part in thing:
                self._visit(part, names)
        elif isinstance(thing, dict):
            self._probe(thing.__len__, names)
            for key in thing:
                self._entry(thing, key, names)
        elif isinstance(thing, list):
            self._probe(thing.__len__, names)
            for place in range(len(thing)):
                self._probe(lambda place=place: thing[place], names)  # type: ignore[misc]
        elif isinstance(thing, np.ndarray):
            self._probe(thing.tobytes, names)
        elif isinstance(thing, ModuleType):
            if not _is_library(thing.__name__, self._home):
                self._visit_attributes(thing, names)
        elif not is_internal(type(thing).__module__):
            self._visit_attributes(thing, names)

    def _visit_attributes(self, thing: object, names: frozenset[str]) -> None:
        owners = thing.__mro__ if isinstance(thing, type) else type(thing).__mro__
        members = [m for owner in owners for name, m in vars(owner).items() if name in names or name == "__call__"]
        functions = [f for m in members if isinstance(f := getattr(m, "fget", m), FunctionType)]
        names = names.union(*(_names(function.__code__) for function in functions))
        self._visit(tuple(functions), names)
        for name in sorted(names | {"func", "args", "keywords"} if callable(thing) else names):
            if not name.startswith("__") and inspect.getattr_static(thing, name, _MISSING) is not _MISSING:
                slot = isinstance(inspect.getattr_static(thing, name), MemberDescriptorType)
                read = getattr if slot else inspect.getattr_static
                self._probe(lambda name=name, read=read: read(thing, name, _MISSING), names)  # type: ignore[misc]
