"""Turns a call's arguments into a dispatch. Nothing here traces or uses sympy, and a repeated shape is looked up."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wavec.errors import ConfigError
from wavec.ir.core import Parameter
from wavec.ir.signature import Signature, Variant, offset_name, scalar_name
from wavec.layout.facts import ALIGNMENT
from wavec.runtime.arrays import Array, describe, mark_written
from wavec.runtime.binding import Binding, bind
from wavec.runtime.classify import share_storages
from wavec.runtime.config import symbol_values
from wavec.runtime.devices import Device, device_for
from wavec.runtime.program import Buffer, Dispatch, Program
from wavec.targets.model import Gpu, Target
from wavec.terms import symbols_in

_REMEMBERED_SHAPES = 1024
_MAX_WORKGROUPS = 2**31 - 2**20
_MAX_GPU_THREADS = 2**32 - 1


def arrange(
    name: str, parameters: Sequence[Parameter], args: Sequence[object], keywords: Mapping[str, object]
) -> list[object]:
    """A call's arguments in order, with each memory described."""
    if keywords or len(args) != len(parameters):
        names = [parameter.name for parameter in parameters]
        if len(args) > len(names) or keywords.keys() != set(names[len(args) :]):
            given = [f"{len(args)} positional arguments", *(f"`{keyword}`" for keyword in keywords)]
            raise TypeError(f"`{name}` takes ({', '.join(names)}), but was given {' and '.join(given)}")
        args = [*args, *(keywords[each] for each in names[len(args) :])]
    return [arg if p.shape is None else describe(p.name, arg) for p, arg in zip(parameters, args, strict=True)]


def _scalar_bits(parameter: Parameter, value: Any) -> int:
    """An integer as it is, and a float as its bit pattern."""
    dtype = parameter.dtype
    if dtype.is_float and isinstance(value, numbers.Real):
        return int(np.array(value, dtype.numpy).view(f"u{dtype.bytes}"))
    if dtype.is_float or not isinstance(value, int | np.integer | np.bool_):
        raise TypeError(f"`{parameter.name}` must be a scalar of type {dtype}, not {value!r}")
    low = -(1 << dtype.bits - 1) if dtype.kind == "int" else 0
    if not low <= value < (2 if dtype.kind == "bool" else low + (1 << dtype.bits)):
        raise ValueError(f"`{parameter.name}` = {value} does not fit in {dtype}")
    return int(value)


class Launcher:
    def __init__(self, signature: Signature, target: Target, program_for: Callable[[Variant], Program]) -> None:
        self.signature, self.target, self._program_for = signature, target, program_for
        self._on_gpu = isinstance(target, Gpu)
        self._names = [parameter.name for parameter in signature.memories]
        self._written = [name in signature.written for name in self._names]
        self._checked = sorted(
            name for name in symbols_in(*(check.violated for check in signature.checks)) if "." in name
        )
        self._bindings: dict[object, tuple[Binding, dict[tuple[int, ...], Program]]] = {}

    def _bind(
        self, arrays: Sequence[Array], symbols: Mapping[Any, int] | None, scalars: Mapping[str, int]
    ) -> tuple[Binding, dict[tuple[int, ...], Program]]:
        given = symbol_values(symbols) if symbols else {}
        key = (
            *[array[1:6] for array in arrays],
            *([array.address % ALIGNMENT for array in arrays] if self._on_gpu else ()),
            *[scalars[name] for name in self._checked],
            *given.items(),
        )
        found = self._bindings.get(key)
        if found is None:
            found = bind(self.signature, arrays, given, scalars, self._on_gpu), {}
            if len(self._bindings) >= _REMEMBERED_SHAPES:
                self._bindings.clear()
            self._bindings[key] = found
        return found

    def _buffers(self, arrays: Sequence[Array], spans: Sequence[tuple[int, int]], program: Program) -> list[Buffer]:
        """IREE marks every binding as aligned and unaliased, so each storage is bound once, from an aligned base."""
        buffers = []
        for storage, written in enumerate(program.abi.written):
            members = [place for place, number in enumerate(program.variant.storages) if number == storage]
            low, high = min(spans[place][0] for place in members), max(spans[place][1] for place in members)
            buffers.append(
                Buffer(
                    low - low % ALIGNMENT, low, high, written, {self._names[place]: arrays[place] for place in members}
                )
            )
        return buffers

    def variant(self, arguments: Sequence[object], symbols: Mapping[Any, int] | None) -> Variant:
        binding, _, _, spans, _ = self._resolve(arguments, symbols)
        return Variant(binding.classes, share_storages(spans, self._written))

    def _resolve(
        self, arguments: Sequence[Any], symbols: Mapping[Any, int] | None
    ) -> tuple[Binding, dict[tuple[int, ...], Program], list[Array], list[tuple[int, int]], dict[str, int]]:
        arrays, scalars = [], {}
        for parameter, argument in zip(self.signature.parameters, arguments, strict=True):
            if parameter.shape is None:
                scalars[scalar_name(parameter.name)] = _scalar_bits(parameter, argument)
            else:
                arrays.append(argument)
        binding, programs = self._bind(arrays, symbols, scalars)
        spans = [
            (array.address + low, array.address + high)
            for array, (low, high) in zip(arrays, binding.spans, strict=True)
        ]
        return binding, programs, arrays, spans, scalars

    def prepare(self, arguments: Sequence[object], symbols: Mapping[Any, int] | None) -> Dispatch | None:
        """None if the launch would do nothing."""
        binding, programs, arrays, spans, values = self._resolve(arguments, symbols)
        if not binding.workgroups or not self.signature.written:
            return None
        storages = share_storages(spans, self._written)
        if storages not in programs:
            programs[storages] = self._program_for(Variant(binding.classes, storages))
        program = programs[storages]
        limit = min(_MAX_WORKGROUPS, _MAX_GPU_THREADS // program.threads)
        if binding.workgroups > limit:
            raise ConfigError(
                f"the grid has {binding.workgroups} workgroups, past the limit of {limit}", "Use larger tiles."
            )
        buffers = self._buffers(arrays, spans, program) if self._on_gpu else []
        values.update(binding.values)
        for name, array, start, storage in zip(
            self._names, arrays, binding.starts, program.variant.storages, strict=True
        ):
            values[offset_name(name)] = array.address + start - (buffers[storage].base if buffers else 0)
        return Dispatch(program, binding.workgroups, buffers, program.abi.pack(values))

    def launch(self, device: Device, arguments: Sequence[Any], symbols: Mapping[Any, int] | None) -> None:
        dispatch = self.prepare(arguments, symbols)
        if dispatch is not None:
            for parameter, argument in zip(self.signature.parameters, arguments, strict=True):
                if parameter.name in self.signature.written:
                    mark_written(argument)
            device.run(dispatch)

    def call(self, args: Sequence[object], keywords: Mapping[str, object], symbols: Mapping[Any, int] | None) -> None:
        """Launches on the arguments' device, which must be of this launcher's target."""
        signature = self.signature
        arguments = arrange(signature.name, signature.parameters, args, keywords)
        device = device_for(signature.parameters, arguments)
        if device.target is not self.target:
            remedy = f'Pass tensors on such a GPU, or call it inside `with wavec.simulate("{self.target.name}"):`.'
            raise ConfigError(
                f"`{signature.name}` was compiled for {self.target.name}, but this launch would run on {device.target.name}",
                remedy if self._on_gpu else "Compile it again for this device.",
            )
        self.launch(device, arguments, symbols)
