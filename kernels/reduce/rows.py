"""`reduce`: checks its arguments, and launches the reduction kernel."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, overload

import numpy as np

import wavec as wv
from wavec.kernels.reduce.kernel import BC, BR, BS, BT, SPLITS, G, T, reduce_kernel
from wavec.kernels.reduce.operations import BITWISE, NAMES, WITH_IDENTITY, WITH_ONE_RESULT, Operation, find_operation
from wavec.runtime.arguments.arrays import IS_TENSOR, Array, check_storage, describe, fingerprint, torch_module
from wavec.runtime.arguments.classify import row_major
from wavec.runtime.arguments.results import allocator
from wavec.runtime.arguments.types import ArrayOf, Kind
from wavec.runtime.arguments.workspace import give_back_workspace, take_workspace
from wavec.runtime.devices.lookup import Device, find_device
from wavec.runtime.kernel import specialization_of
from wavec.runtime.launcher import REMEMBERED_SHAPES
from wavec.runtime.prepared import PreparedLaunch
from wavec.runtime.replay import Launch, are_plain, record, replay
from wavec.runtime.torch_private import forward_mode_is_active

_FLOATS, _INTEGERS = (wv.f16, wv.bf16, wv.f32, wv.f64), (wv.i32, wv.i64)
_SHORT_ROW, _LONG_TILE, _FEW_ROWS, _COLUMN_TILE = 256, 4096, 32, (64, 64, 16)
_CPU_ELEMENTS_PER_THREAD = 1 << 16  # below which waking another thread costs more than it saves


class _Prepared(NamedTuple):
    """All that the argument's shape and strides decide."""

    operation: Operation
    matrix: tuple[int, int] | None  # the shape to give an argument whose rows are not evenly spaced, by a copy
    allocators: tuple[Callable[[], Any], ...]  # of the values, and of any indices
    launch: PreparedLaunch | None = None  # None if there is no row
    workspace_sizes: tuple[int, int] | None = None  # None if no row is split


_prepared: dict[object, _Prepared] = {}


class _Tiling(NamedTuple):
    rows: int
    columns: int
    turns: int  # the most tiles of a row that one workgroup takes
    wanted: int  # workgroups, below which rows are split
    runs: int | None = None  # into which the rows are gathered, if not a tile each


def _runs_down_columns(x: Array) -> bool:
    return x.strides[0] == 1 and x.strides[1] != 1 and x.shape[0] >= _COLUMN_TILE[0]


def _tile_for_gpu(x: Array, units: int) -> _Tiling:
    if _runs_down_columns(x):
        return _Tiling(*_COLUMN_TILE, units)
    return _Tiling(64, 64, 4, units) if x.shape[1] <= _SHORT_ROW else _Tiling(1, _LONG_TILE, 64, units)


def _tile_for_cpu(x: Array, threads: int) -> _Tiling:
    """A fold stops at the end of a row, so only missing rows are wasted. Larger tiles give longer streams."""
    rows, columns = x.shape
    if _runs_down_columns(x):
        tile = _COLUMN_TILE
    elif rows < _FEW_ROWS or columns > 16 * _LONG_TILE:
        tile = 1, 8 * _LONG_TILE, 64
    elif columns <= _SHORT_ROW:
        tile = 128, _SHORT_ROW, 1
    else:
        tile = (32, _LONG_TILE, 1) if columns <= _LONG_TILE else (4, _LONG_TILE, 16)
    # One run of rows for each thread, which then finds them in its own cache next time.
    busy = max(1, min(threads, rows * columns // _CPU_ELEMENTS_PER_THREAD))
    return _Tiling(*tile, busy, busy)


_TILINGS = {"amdgpu": _tile_for_gpu, "cpu": _tile_for_cpu}  # by back end


def _plan(operation: Operation, x: Array, device: Device) -> tuple[PreparedLaunch, tuple[int, int] | None]:
    """The launch for a matrix, and the sizes of its workspace."""
    rows, columns = x.shape
    height, width, turns, wanted, runs = _TILINGS[device.target.backend](x, device.compute_units)
    blocks, tiles = -(-rows // height), max(1, -(-columns // width))
    splits = max(-(-tiles // turns), min(tiles, wanted // blocks))
    split_rows, counters = (rows, blocks) if splits > 1 else (0, 0)
    grid = {G: min(blocks, runs or blocks), SPLITS: splits}
    count, state = len(operation.parts), operation.state
    written = [
        Array(0, shape, row_major(shape), dtype, x.device, True, None)
        for shape, dtype in (
            ((count, rows), x.dtype),
            ((count * operation.indexed, rows), wv.i64),
            ((split_rows, splits), state),
            ((counters,), wv.i32),
        )
    ]
    config = wv.Config({BR: height, BC: width, BT: turns, BS: 16} | ({T: turns} if turns > 1 else {}))
    launcher = specialization_of(reduce_kernel(operation, turns == 1), device.target, config).launcher
    sizes = split_rows * splits * state.bytes, counters * wv.i32.bytes
    return launcher.resolve([x, *written], grid)[0], sizes if splits > 1 else None


def _as_matrix(x: Array) -> Array | None:
    """With the leading dimensions as one, if their strides allow it."""
    leading = [(extent, stride) for extent, stride in zip(x.shape[:-1], x.strides, strict=False) if extent != 1]
    if any(outer != extent * stride for (_, outer), (extent, stride) in itertools.pairwise(leading)):
        return None
    stride = leading[-1][1] if leading else x.shape[-1] * x.strides[-1]
    return x._replace(shape=(math.prod(x.shape[:-1]), x.shape[-1]), strides=(stride, x.strides[-1]))


def _prepare(x: Array, op: str, device: Device) -> _Prepared:
    dtypes = _INTEGERS if op in BITWISE else _FLOATS + _INTEGERS
    if x.dtype not in dtypes:
        raise TypeError(f"`x` has dtype {x.dtype}, but {op} takes {', '.join(map(str, dtypes))}")
    if not x.shape:
        raise ValueError("`x` has no dimension to reduce")
    *leading, columns = x.shape
    if columns == 0 and op not in WITH_IDENTITY:
        raise ValueError(f"`x` has shape {x.shape}, and an empty row has no {op}")
    operation, rows = find_operation(op, x.dtype), math.prod(leading)
    shape = (len(operation.parts), *leading) if len(operation.parts) > 1 else tuple(leading)
    allocators = tuple(allocator(shape, dtype, x.owner) for dtype in (x.dtype, wv.i64)[: 1 + operation.indexed])
    if not rows:
        return _Prepared(operation, None, allocators)
    if (matrix := _as_matrix(x)) is None:
        return _Prepared(operation, (rows, columns), allocators)
    return _Prepared(operation, None, allocators, *_plan(operation, matrix, device))


@overload
def reduce(x: ArrayOf[Kind], op: Literal["sum", "prod", "and", "or", "min", "max"]) -> Kind: ...
@overload
def reduce(x: ArrayOf[Kind], op: Literal["minmax", "argmin", "argmax", "minmaxloc"]) -> tuple[Kind, ...]: ...
@overload
def reduce(x: ArrayOf[Kind], op: str) -> Any: ...
def reduce(x: Any, op: str) -> Any:
    """Reduces a tensor or an array of f16, bf16, f32, f64, i32 or i64 over its last dimension.

    Results have its dtype. f16 and bf16 are summed and multiplied in f32, and rounded once.

    "sum", "prod", "and", "or", "min" and "max" give one result, "minmax" gives (min, max), "argmin" and "argmax" give
    (value, index), and "minmaxloc" gives (min, its index, max, its index). Indices are i64, ties take the first, and
    NaN behaves as in NumPy.
    """
    if not isinstance(op, str) or op not in NAMES:
        raise ValueError(f"`op` is {op!r}, but must be one of {', '.join(NAMES)}")
    if is_tensor := IS_TENSOR[type(x)]:
        if op in WITH_ONE_RESULT and (result := replay((reduce, op), (x,))) is not None:
            return result
        if (compiler := torch_module().compiler).is_dynamo_compiling():  # which cannot follow a launch
            return compiler.disable(reduce)(x, op)
        if x.is_neg():
            check_storage("x", x)
            x = x.resolve_neg()
        if x.requires_grad or forward_mode_is_active():
            describe("x", x)  # which refuses it if it needs a gradient now
    address, location, kind = fingerprint("x", x)
    device = find_device(location)
    if (found := _prepared.get(key := (op, kind, device.target, units := device.compute_units))) is None:
        if len(_prepared) >= REMEMBERED_SHAPES:
            _prepared.clear()
        found = _prepared[key] = _prepare(describe("x", x), op, device)
    operation, matrix, allocators, launch, workspace_sizes = found
    if matrix:
        flat, leading = reduce(x.reshape(matrix), op), x.shape[:-1]
        return tuple(each.reshape(leading) for each in flat) if type(flat) is tuple else flat.reshape(leading)
    outputs = [allocate() for allocate in allocators]
    if launch is not None:
        addresses = [address, 0, 0, 0, 0]
        for place, output in enumerate(outputs, 1):
            addresses[place] = output.ctypes.data if type(output) is np.ndarray else output.data_ptr()
        if workspace := workspace_sizes and take_workspace(queue := device.queue, location, *workspace_sizes):
            addresses[3:] = workspace.data, workspace.counters
        if (dispatch := launch.dispatch(addresses, (), True, units)) is not None:
            device.run(dispatch)
        if workspace:
            give_back_workspace(queue, workspace)
        if dispatch and is_tensor and op in WITH_ONE_RESULT and are_plain((x,)):
            ran = Launch(dispatch, inputs=(0,), result=1, allocate=allocators[0], workspace=workspace)
            record((reduce, op), (x,), ran)
    if len(operation.parts) > 1:
        return tuple(output[place, ...] for place in range(len(operation.parts)) for output in outputs)
    return tuple(outputs) if operation.indexed else outputs[0]
