"""A config and an epilogue in the plain types that an op's schema allows."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, get_args

import torch
import wrapt

from wavec.kernels.streamk.config import GemmConfig, Schedule
from wavec.runtime.config import HandOff

_SCHEDULES, _HAND_OFFS = (None, *get_args(Schedule)), get_args(HandOff)
_epilogues: weakref.WeakValueDictionary[str, Callable[..., Any]] = weakref.WeakValueDictionary()
_in_graphs: dict[str, Callable[..., Any]] = {}  # a graph holds only the name, and may run at any time


def encode_config(config: GemmConfig | None) -> list[int] | None:
    """Tile, workgroups, schedule, waves and hand-off, with 0 for what is left open. Exported programs store this."""
    if config is None:
        return None
    waves = config.waves if isinstance(config.waves, tuple) else (config.waves or 0, 0)
    choices = _SCHEDULES.index(config.schedule), *waves, _HAND_OFFS.index(config.hand_off)
    return [*(config.tile or (0, 0, 0)), config.workgroups or 0, *choices]


def decode_config(code: Sequence[int] | None) -> GemmConfig | None:
    if code is None:
        return None
    if len(code) != 8 or not 0 <= code[4] < len(_SCHEDULES) or not 0 <= code[7] < len(_HAND_OFFS):
        raise ValueError(f"`config` is {code}, which encodes no GemmConfig. Pass one to the Python function instead.")
    m, n, k, workgroups, schedule, rows, columns, hand_off = code
    tile, waves = (m, n, k) if m or n or k else None, (rows, columns) if columns else rows or None
    return GemmConfig(tile, workgroups or None, _SCHEDULES[schedule], waves, hand_off=_HAND_OFFS[hand_off])


def name_epilogue(function: Callable[..., Any], identity: int) -> str:
    """Taking `id(function)` makes Dynamo guard on the function itself, and not only on its code."""
    name = f"{getattr(function, '__name__', 'epilogue')}_{identity:x}"
    _epilogues[name] = function
    if torch.compiler.is_compiling():
        _in_graphs[name] = function
    return name


def find_epilogue(name: str) -> Callable[..., Any]:
    if (function := _epilogues.get(name)) is None:
        raise ValueError(f"the epilogue {name} is a Python function of another process. Export the model again here.")
    return function


wrapt.register_post_import_hook(lambda _: torch.compiler.assume_constant_result(name_epilogue), "torch._dynamo")
