"""Gives a kernel parameters that are known only when it is made."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any


def also_taking(more: Mapping[str, Any]) -> Callable[[Any], Any]:
    """Spells out a function's `*args` as the named and annotated parameters that a kernel needs."""

    def decorate(function: Any) -> Any:
        *named, rest = inspect.signature(function).parameters.values()
        added = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in more]
        function.__signature__ = inspect.Signature([*named, *added])
        del function.__annotations__[rest.name]
        function.__annotations__.update(more)
        return function

    return decorate
