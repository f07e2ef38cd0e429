"""A tracing DSL and compiler for tile-level GPU kernels."""

from wavec.dtypes import (
    DType,
    bf16,
    boolean,
    f8e4m3fn,
    f8e4m3fnuz,
    f8e5m2,
    f8e5m2fnuz,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    u8,
)
from wavec.errors import ConfigError, KernelError, LayoutError, TraceError
from wavec.lang.constraints import Grid, Tile
from wavec.lang.control import iterate, otherwise, range, when
from wavec.lang.functions import broadcast, cast, cdiv, max, min, mma, select, unmasked
from wavec.lang.indices import iota, tile, tiles, workgroup
from wavec.lang.memory import Memory, arrive, read, write
from wavec.lang.register import Register
from wavec.layout.memory import MemoryLayout
from wavec.runtime.artifact import load
from wavec.runtime.config import Config
from wavec.runtime.kernel import Kernel, kernel
from wavec.runtime.report import PerformanceWarning
from wavec.runtime.simulated import simulate
from wavec.expressions import symbols

__all__ = [
    "Config",
    "ConfigError",
    "DType",
    "Grid",
    "Kernel",
    "KernelError",
    "LayoutError",
    "Memory",
    "MemoryLayout",
    "PerformanceWarning",
    "Register",
    "Tile",
    "TraceError",
    "arrive",
    "bf16",
    "boolean",
    "broadcast",
    "cast",
    "cdiv",
    "f16",
    "f32",
    "f64",
    "f8e4m3fn",
    "f8e4m3fnuz",
    "f8e5m2",
    "f8e5m2fnuz",
    "i16",
    "i32",
    "i64",
    "i8",
    "iota",
    "iterate",
    "kernel",
    "load",
    "max",
    "min",
    "mma",
    "otherwise",
    "range",
    "read",
    "select",
    "simulate",
    "symbols",
    "tile",
    "tiles",
    "u8",
    "unmasked",
    "when",
    "workgroup",
    "write",
]
