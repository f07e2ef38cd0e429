"""Keeps Python's cycle collector out of a compilation."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Passes make many short-lived objects and hardly any cycles, yet they set off scans of the whole heap."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
