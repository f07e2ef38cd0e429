"""Times rivals in turns, so that a machine's drift falls on all of them alike."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

PAUSE_SECONDS = 0.3  # torch's and OpenBLAS's threads spin for a while after a call, and would slow the next rival
_TURN_SECONDS = 0.1


def rotating(run: Callable[..., Any], buffers: Iterable[Sequence[Any]]) -> Callable[[], Any]:
    """Calls `run` with each set of arguments in turn. A launch that remembers its last addresses gains nothing."""
    calls = itertools.cycle([functools.partial(run, *each) for each in buffers])
    return lambda: next(calls)()


def _turn(run: Callable[[], object], calls: int, wait: Callable[[], object]) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    wait()
    return (time.perf_counter() - start) / calls


def interleave(
    rivals: Mapping[str, Callable[[], object]], rounds: int, wait: Callable[[], object] = lambda: None
) -> dict[str, list[float]]:
    """Seconds a call, for each rival and round. `wait` returns when a device has finished what it was given."""
    calls = {}
    for name, run in rivals.items():
        run()
        calls[name] = max(1, int(_TURN_SECONDS / _turn(run, 1, wait)))
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for number in range(rounds):
        for name in list(rivals)[:: -1 if number % 2 else 1]:
            if len(rivals) > 1 or number == 0:
                time.sleep(PAUSE_SECONDS)
            seconds[name].append(_turn(rivals[name], calls[name], wait))
    return seconds


def speed_ratios(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float, float]:
    """The median, least and greatest of the rounds' ratios. Above 1, ours is faster."""
    ratios = [their / our for our, their in zip(ours, theirs, strict=True)]
    return statistics.median(ratios), min(ratios), max(ratios)
