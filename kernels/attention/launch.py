"""Chooses a config for each attention kernel, and launches it."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import wavec as wv
from wavec.kernels.attention import rules
from wavec.kernels.attention.decode import decode
from wavec.kernels.attention.kernel import flash
from wavec.kernels.streamk import GemmConfig
from wavec.runtime.arguments.arrays import Array, describe, describe_tensor, is_tensor, require_one_kind
from wavec.runtime.arguments.results import allocator
from wavec.runtime.devices.lookup import find_device
from wavec.targets.model import Gpu, Target

_KEYS_A_WORKGROUP = 256  # fewer are not worth a fix-up
_CPU_ROWS = (16, 64, 256)  # of a tile of queries. Each is a compilation, so they are few
_PACKING_ROWS = 6  # of queries, which take a CPU as long as packing the keys and values does


class Launch(NamedTuple):
    kernel: wv.Kernel
    arguments: Sequence[object]
    config: Any
    symbols: dict[str, int]


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _is_narrow(gpu: Gpu) -> bool:
    """Whether a wave has a quarter of the usual room in its registers, as on RDNA."""
    return gpu.lanes * gpu.wave_registers <= 32 * 256


@functools.singledispatch
def _flash_config(target: Target, units: int, heads: int, queries: int, head_bytes: int, causal: bool) -> wv.Config:
    """Each tile of queries packs the keys and values again, and the last costs as much as a whole one."""

    def cost(rows: int) -> float:
        tiles = -(-queries // rows)
        keys = min((tiles + 1) * rows / 2, queries) if causal else 1  # a tile takes all that its last query sees
        return _round_up(heads * tiles, units) * (rows + _PACKING_ROWS) * keys

    return wv.Config({"BM": min(_CPU_ROWS, key=cost), "BK": 128})


@_flash_config.register
def _(target: Gpu, units: int, heads: int, queries: int, head_bytes: int, causal: bool) -> wv.Config:
    """A wave holds 32 queries or 16, as its registers allow, and a tile each of keys and values fills half the LDS."""
    if _is_narrow(target):
        # Eight waves share the staging. Past 256 bytes, each takes only half of a row of the result.
        rows = 128 if head_bytes <= 256 and queries > 64 else 64 if head_bytes <= 512 else 32
        return wv.Config({"BM": rows, "BK": 64 if head_bytes <= 128 else 32}, waves=min(8, rows // 8))
    each = 32 if head_bytes <= 256 else 16
    waves = 4 if queries > each else 1
    return wv.Config({"BM": each * waves, "BK": max(16, min(64, (1 << 14) // head_bytes // 16 * 16))}, waves=waves)


@functools.singledispatch
def _decode_config(target: Target, group: int, features: int, head_bytes: int) -> GemmConfig:
    return GemmConfig((min(group, 8), _round_up(features, 16), 64))


@_decode_config.register
def _(target: Gpu, group: int, features: int, head_bytes: int) -> GemmConfig:
    if _is_narrow(target):
        # Both products have work for four waves, which share the staging. Loading ahead would spill.
        rows, keys = (16, 64) if head_bytes <= 256 else (32, 32)
        return GemmConfig((rows, _round_up(features, keys), keys), waves=4, stages=1)
    return GemmConfig((16, _round_up(features, 16), max(16, min(64, (1 << 14) // head_bytes // 16 * 16))))


def _exponent_scale(scale: float | None, features: int) -> float:
    """The kernels take powers of two."""
    return (features**-0.5 if scale is None else scale) * math.log2(math.e)


def attention_launch(
    target: Target,
    units: int,
    out: Array,
    q: Array,
    k: Array,
    v: Array,
    lengths: Array | None,
    causal: bool,
    scale: float | None,
) -> Launch:
    head_bytes = max(k.shape[3], v.shape[3]) * q.dtype.bytes
    config = _flash_config(target, units, math.prod(q.shape[:2]), q.shape[2], head_bytes, causal)
    return Launch(flash, (q, k, v, out, _exponent_scale(scale, q.shape[3]), lengths, causal), config, {})


def _by_key_head(array: Array, key_heads: int) -> Array:
    (batch, heads, features), (outer, head, inner) = array.shape, array.strides
    group = heads // max(key_heads, 1)
    return array._replace(shape=(batch, key_heads, group, features), strides=(outer, head * group, head, inner))


def paged_launch(
    target: Target,
    units: int,
    out: Array,
    q: Array,
    key_cache: Array,
    value_cache: Array,
    block_table: Array,
    lengths: Array,
    scale: float | None,
) -> Launch:
    _, key_heads, page_size, features = key_cache.shape
    q, out, keys = _by_key_head(q, key_heads), _by_key_head(out, key_heads), block_table.shape[1] * page_size
    config = _decode_config(target, max(q.shape[2], 1), out.shape[3], max(features, out.shape[3]) * q.dtype.bytes)
    workgroups = min(units, max(math.prod(q.shape[:2]) * -(-keys // _KEYS_A_WORKGROUP), 1))
    arguments = q, key_cache, value_cache, block_table, lengths, out, _exponent_scale(scale, features)
    return Launch(decode, arguments, replace(config, workgroups=workgroups, schedule="streamk"), {"K": keys})


class Operation(NamedTuple):
    names: tuple[str, ...]  # of its arrays
    shape_of: Callable[..., rules.Shape]  # takes the arrays, and checks them
    check_values: Callable[..., None]  # takes them too, where they can be read without waiting for a GPU
    launch_for: Callable[..., Launch]  # takes a target, its compute units, the result, the arrays and the options


ATTENTION = Operation(("q", "k", "v", "lengths"), rules.attention_shape, rules.check_lengths, attention_launch)
PAGED = Operation(
    ("q", "key_cache", "value_cache", "block_table", "lengths"), rules.paged_shape, rules.check_table, paged_launch
)


def run(operation: Operation, given: Sequence[object], *options: object, result: object = None) -> Any:
    """The caller answers for gradients, and for any `result`. A `lengths` that is left out is not among the `given`."""
    arrays = {
        name: (describe_tensor if is_tensor(each) else describe)(name, each)
        for name, each in zip(operation.names, given, strict=False)
    }
    require_one_kind(arrays)
    q, *_ = named = [arrays.get(name) for name in operation.names]
    assert q is not None
    shape, device = operation.shape_of(*named), find_device(q.device)
    if q.device == "cpu" and device.name != "simulator":
        operation.check_values(*named)
    if result is None:
        result = allocator(shape, q.dtype, q.owner)()
    if 0 not in shape:
        launch = operation.launch_for(device.target, device.compute_units, describe("out", result), *named, *options)
        launch.kernel(*launch.arguments, config=launch.config, symbols=launch.symbols)
    return result
