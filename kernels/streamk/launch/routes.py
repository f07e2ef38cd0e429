"""Decides whether a call goes through torch's dispatcher, without importing torch."""

from collections.abc import Callable
from typing import Any


def _never(*arguments: object) -> None:
    return None


# Gives the functions that call the torch ops, or None for a direct launch. Replaced once the ops are registered.
through_torch: Callable[..., Any] = _never
