"""Turns a call's arguments into a dispatch. Nothing here traces or uses sympy, and a repeated shape is looked up."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wavec.dtypes import DType
from wavec.errors import ConfigError
from wavec.ir.core import Parameter
from wavec.ir.signature import Signature, Variant, scalar_name
from wavec.layout.facts import ALIGNMENT
from wavec.runtime.arrays import describe, mark_written
from wavec.runtime.binding import bind
from wavec.runtime.config import symbol_values
from wavec.runtime.devices import Device, device_for
from wavec.runtime.prepared import PreparedLaunch
from wavec.runtime.program import Dispatch, Program
from wavec.targets.model import Gpu, Target
from wavec.terms import symbols_in

REMEMBERED_SHAPES = 1024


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


def scalar_bits(name: str, dtype: DType, value: Any) -> int:
    """An integer as it is, and a float as the signed integer with its bits."""
    if dtype.is_float and isinstance(value, numbers.Real):
        return int(np.array(value, dtype.numpy).view(f"i{dtype.bytes}"))
    if dtype.is_float or not isinstance(value, int | np.integer | np.bool_):
        raise TypeError(f"`{name}` must be a scalar of type {dtype}, not {value!r}")
    low = -(1 << dtype.bits - 1) if dtype.kind == "int" else 0
    if not low <= value < (2 if dtype.kind == "bool" else low + (1 << dtype.bits)):
        raise ValueError(f"`{name}` = {value} does not fit in {dtype}")
    return int(value)


class Launcher:
    def __init__(self, signature: Signature, target: Target, program_for: Callable[[Variant], Program]) -> None:
        self.signature, self.target, self._program_for = signature, target, program_for
        self._on_gpu = isinstance(target, Gpu)
        self._scalars = [scalar_name(p.name) for p in signature.parameters if p.shape is None]
        self._written = [place for place, p in enumerate(signature.parameters) if p.name in signature.written]
        checked = symbols_in(*(check.violated for check in signature.checks))
        self._checked = [place for place, name in enumerate(self._scalars) if name in checked]
        self._alignment_matters = self._on_gpu or any(name.endswith(".address") for name in checked)
        self._prepared: dict[object, PreparedLaunch] = {}

    def resolve(
        self, arguments: Sequence[Any], symbols: Mapping[Any, int] | None
    ) -> tuple[PreparedLaunch, list[int], list[int]]:
        """The launch for arguments like these, with the addresses and scalars that it takes to launch on these."""
        arrays, scalars = [], []
        for parameter, argument in zip(self.signature.parameters, arguments, strict=True):
            if parameter.shape is None:
                scalars.append(scalar_bits(parameter.name, parameter.dtype, argument))
            else:
                arrays.append(argument)
        addresses, given = [array.address for array in arrays], symbol_values(symbols) if symbols else {}
        key = (
            *[array[1:6] for array in arrays],
            *([address % ALIGNMENT for address in addresses] if self._alignment_matters else ()),
            *[scalars[place] for place in self._checked],
            *given.items(),
        )
        if (found := self._prepared.get(key)) is None:
            binding = bind(self.signature, arrays, given, dict(zip(self._scalars, scalars, strict=True)), self._on_gpu)
            found = PreparedLaunch(self.signature, arrays, binding, self._program_for, self._on_gpu)
            if len(self._prepared) >= REMEMBERED_SHAPES:
                self._prepared.clear()
            self._prepared[key] = found
        return found, addresses, scalars

    def variant(self, arguments: Sequence[object], symbols: Mapping[Any, int] | None) -> Variant:
        prepared, addresses, _ = self.resolve(arguments, symbols)
        return Variant(prepared.binding.classes, prepared.storages(addresses))

    def prepare(self, arguments: Sequence[object], symbols: Mapping[Any, int] | None) -> Dispatch | None:
        """None if the launch would do nothing."""
        prepared, addresses, scalars = self.resolve(arguments, symbols)
        return prepared.dispatch(addresses, scalars)

    def launch(self, device: Device, arguments: Sequence[Any], symbols: Mapping[Any, int] | None) -> None:
        dispatch = self.prepare(arguments, symbols)
        if dispatch is not None:
            for place in self._written:
                mark_written(arguments[place].owner)
            device.run(dispatch)

    def call(self, args: Sequence[object], keywords: Mapping[str, object], symbols: Mapping[Any, int] | None) -> None:
        """Launches on the arguments' device, which must be of this launcher's target."""
        signature = self.signature
        arguments = arrange(signature.name, signature.parameters, args, keywords)
        device = device_for(signature.parameters, arguments)
        if device.target is not self.target:
            remedy = f'Pass tensors on such a GPU, or call it inside `with wavec.simulate("{self.target.name}"):`.'
            raise ConfigError(
                f"`{signature.name}` was compiled for {self.target.name}, "
                f"but this launch would run on {device.target.name}",
                remedy if self._on_gpu else "Compile it again for this device.",
            )
        self.launch(device, arguments, symbols)
