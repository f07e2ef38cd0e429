"""Runs a GEMM on arrays or tensors. All that shapes and strides decide is worked out once, and then looked up."""

import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wavec.dtypes import FP8, DType, f32
from wavec.ir.recording import Hazard
from wavec.kernels.streamk.config import GemmConfig
from wavec.kernels.streamk.launch.plan import Plan, plan_gemm
from wavec.kernels.streamk.launch.storage import arrange_stored
from wavec.kernels.streamk.operations import Gemm, Operation
from wavec.kernels.streamk.problem import result_dtype
from wavec.layout.overlap import overlaps_itself
from wavec.runtime.arguments.arrays import (
    Array,
    describe,
    describe_tensor,
    fingerprint,
    host_view,
    is_tensor,
    mark_written,
    overlap,
    require_one_kind,
)
from wavec.runtime.arguments.classify import is_packed, row_major
from wavec.runtime.arguments.results import allocator
from wavec.runtime.arguments.workspace import give_back_workspace, take_workspace
from wavec.runtime.devices.lookup import Device, find_device
from wavec.runtime.devices.threads import MAX_THREADS
from wavec.runtime.launcher import REMEMBERED_SHAPES, scalar_bits
from wavec.runtime.prepared import PreparedLaunch, interleave
from wavec.runtime.program import Dispatch
from wavec.runtime.replay import Launch, forget_recordings


@dataclass(slots=True)
class PreparedGemm:
    allocate: Callable[[], Any]
    plan: Plan
    units: int | None  # of the device, unless the launch is the same on any number
    scalars: tuple[int, ...] = ()  # the schedule's
    workspace_sizes: tuple[int, int] | None = None  # None if no tile is split
    launch: PreparedLaunch | None = None  # None if the result is empty
    hazards: Sequence[Hazard] = ()  # between the arguments, since nothing lies in the workspace
    numbers: tuple[
        tuple[int, str, DType], ...
    ] = ()  # of each further argument that is a number: its place, name and dtype
    is_stale: Callable[[], bool] | None = None  # with a user's epilogue, which may read Python state that changes
    grouped_extent: int | None = None  # what offsets must stay within, where they can be read without waiting for a GPU
    # The addresses, scalars and dispatch of the last call, since a loop tends to be given the same memory again.
    last: tuple[list[int], tuple[int, ...], Dispatch | None] = ([], (), None)


prepared_gemms: dict[object, PreparedGemm] = {}


def forget_launches() -> None:
    """So that shapes which have run already take up a new tuning."""
    prepared_gemms.clear()
    forget_recordings()


def _as_number(number: Any) -> int | float:
    return int(number) if isinstance(number, numbers.Integral) else float(number)


def check_out_shape(out: Array, gemm: Gemm) -> None:
    result_dtype(f32 if gemm.scaling or gemm.prelude else gemm.a.dtype, out.dtype, "out")
    free = int(gemm.routing.scatter is not None)  # a scatter picks among any number of rows
    if len(out.shape) != len(gemm.shape) or out.shape[free:] != gemm.shape[free:]:
        raise ValueError(f"`out` has shape {out.shape}, but the product has {gemm.shape}")
    if free and out.dtype in FP8:
        raise TypeError(f"`out` has dtype {out.dtype}, to which a `scatter` cannot add")


def _check_written(name: str, array: Array) -> None:
    if not array.writable:
        raise ValueError(f"`{name}` is read-only")
    if not is_packed(array.shape, array.strides) and overlaps_itself(array.shape, array.strides):
        raise ValueError(
            f"`{name}` overlaps itself: shape {array.shape} with strides {array.strides} puts two elements in one place"
        )


def _check_out(out: Array, gemm: Gemm, out_dtype: object) -> None:
    if out_dtype is not None and out.dtype is not gemm.dtype:
        raise TypeError(f"`out` has dtype {out.dtype}, but `out_dtype` is {gemm.dtype}")
    check_out_shape(out, gemm)


def _check_offsets(offsets: Array, extent: int) -> None:
    ends = host_view(offsets)
    if (np.diff(ends, prepend=0, append=extent) < 0).any() or (ends < 0).any():
        raise ValueError(f"`offsets` must rise from 0 to at most {extent} and never fall, but is {ends}")


def _written(operation: Operation, named: Mapping[str, Array | float]) -> dict[str, Array]:
    names = ("out", *operation.names[len(operation.names) - operation.outputs :])
    return {name: array for name in names if isinstance(array := named.get(name), Array)}


def _prepare(
    operation: Operation,
    options: tuple[object, ...],
    named: dict[str, Array | float],
    config: GemmConfig,
    device: Device,
) -> PreparedGemm:
    require_one_kind({name: each for name, each in named.items() if isinstance(each, Array)})
    gemm = operation.check(*options, *(each for name, each in named.items() if name != "out"))
    written = _written(operation, named)
    if "out" in written:
        _check_out(written["out"], gemm, options[0])
    for name, array in written.items():
        _check_written(name, array)
    result = written.get("out") or Array(0, gemm.shape, row_major(gemm.shape), gemm.dtype, gemm.a.device, True, None)
    problem, form, *_ = arranged = arrange_stored(gemm, result)
    target, units = device.target, device.compute_units
    plan = plan_gemm(problem, target, units, config, form)
    on_host = target.compute_units is None  # so its units are threads, and its memory can be read at once
    alone = plan.workgroups == 1 and on_host
    same = alone and all(plan_gemm(problem, target, count, config, form) == plan for count in (1, MAX_THREADS))
    prepared = PreparedGemm(allocator(gemm.shape, gemm.dtype, gemm.a.owner), plan, None if same else units)
    if gemm.offsets and on_host:
        prepared.grouped_extent = problem.k if form.groups == "depth" else gemm.shape[0]
    if 0 in gemm.shape:
        return prepared
    kernel, _, symbols, leaves = plan.call(arranged)
    specialization = kernel.specialize(target, plan.config)
    prepared.launch, addresses, scalars = specialization.launcher.resolve(leaves, symbols)
    prepared.hazards = [each for each in prepared.launch.hazards if max(each[:2]) < len(addresses) - 2]
    dtypes = (each.dtype for each in specialization.signature.parameters if each.shape is None)
    prepared.numbers = tuple(
        (place - 2, name, next(dtypes))
        for place, (name, each) in enumerate(named.items())
        if not isinstance(each, Array)
    )
    prepared.scalars = tuple(scalars[len(prepared.numbers) :])
    if plan.sharers:
        prepared.workspace_sizes = plan.partial_bytes, plan.workspace_bytes - plan.partial_bytes
    if any(map(callable, options[1:])):
        prepared.is_stale = lambda: kernel.specialize(target, plan.config) is not specialization
    return prepared


def _describe(name: str, argument: object) -> Array:
    return describe_tensor(name, argument) if is_tensor(argument) else describe(name, argument)


def _by_name(
    operation: Operation, a: object, b: object, further: Sequence[object], out: object
) -> dict[str, Array | float]:
    named: dict[str, Array | float] = {
        name: _describe(name, each) for name, each in zip(operation.names, (a, b), strict=False)
    }
    for name, each in zip(operation.names[2:], further, strict=False):
        named[name] = _as_number(each) if isinstance(each, numbers.Real) else _describe(name, each)
    return named if out is None else named | {"out": _describe("out", out)}


def run_gemm(
    operation: Operation,
    options: tuple[object, ...],
    a: object,
    b: object,
    further: Sequence[object],
    config: GemmConfig | None,
    out: Any = None,
    recorder: Callable[[Launch], None] | None = None,
) -> Any:
    """`further` holds the operation's other arrays and numbers, in order. The caller answers for gradients.

    A `recorder` is for arguments that are all tensors. It is told of the launch, if that would serve any like these.
    """
    names = operation.names
    (address_a, location, kind_a), (address_b, _, kind_b) = fingerprint(names[0], a), fingerprint(names[1], b)
    addresses = [address_a, address_b, 0]  # in the kernel's order: then the result, further arrays, and the workspace
    device = find_device(location)
    key: tuple[object, ...] = (operation.check, options, config, kind_a, kind_b, device.target)
    for name, argument in zip(names[2:], further, strict=False) if further else ():
        if isinstance(argument, numbers.Real):
            key += (type(argument),)
        else:
            address, _, kind = fingerprint(name, argument)
            addresses.append(address)
            key += (kind,)
    if given := out is not None:
        addresses[2], _, kind = fingerprint("out", out)
        key += ("out", kind)
    if (
        (found := prepared_gemms.get(key)) is None
        or (found.units and found.units != device.compute_units)
        or (found.is_stale and found.is_stale())
    ):
        found = _prepare(operation, options, _by_name(operation, a, b, further, out), config or GemmConfig(), device)
        if len(prepared_gemms) >= REMEMBERED_SHAPES:
            prepared_gemms.clear()
        prepared_gemms[key] = found
    if found.grouped_extent is not None:
        _check_offsets(_describe("offsets", further[0]), found.grouped_extent)
    if not given:
        out = found.allocate()
        addresses[2] = out.ctypes.data if type(out) is np.ndarray else out.data_ptr()
    if found.launch is None:
        return out
    scalars, workspace = found.scalars, None
    if found.numbers:
        scalars = (*[scalar_bits(name, dtype, _as_number(further[at])) for at, name, dtype in found.numbers], *scalars)
    if found.workspace_sizes:
        workspace = take_workspace(queue := device.queue, location, *found.workspace_sizes)
        addresses += workspace.data, workspace.counters
    else:
        addresses += 0, 0
    last_addresses, last_scalars, dispatch = found.last
    if addresses != last_addresses or scalars != last_scalars:
        apart = not ((given or operation.outputs) and interleave(found.hazards, addresses))
        if not apart:
            _check_apart(operation, _by_name(operation, a, b, further, out))
        dispatch = found.launch.dispatch(addresses, scalars, apart, found.units or 0)
        found.last = addresses, scalars, dispatch
    if given:
        mark_written(out)
    for output in further[-operation.outputs :] if operation.outputs else ():
        mark_written(output)
    if dispatch is not None:
        device.run(dispatch)
    if workspace:
        give_back_workspace(queue, workspace)
    if recorder and dispatch and not (given and interleave(found.hazards, addresses)):
        inputs = 0, 1, *range(3, 3 + len(further))
        recorder(Launch(dispatch, inputs, 2, None if given else found.allocate, workspace, found.hazards))
    return out


def _check_apart(operation: Operation, named: Mapping[str, Array | float]) -> None:
    for (name, written), (other, argument) in itertools.product(_written(operation, named).items(), named.items()):
        if other != name and isinstance(argument, Array) and overlap(written, argument):
            raise ValueError(f"`{name}` overlaps `{other}`, which would be overwritten while it is read")
