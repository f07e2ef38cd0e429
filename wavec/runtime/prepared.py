"""A launch with everything worked out that shapes and strides decide. Only addresses and scalars are left."""

import functools
import itertools
import operator
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from wavec.errors import ConfigError
from wavec.ir.recording import Hazard
from wavec.ir.signature import Signature, Variant, offset_name, scalar_name
from wavec.layout.facts import ALIGNMENT
from wavec.runtime.arguments.arrays import Array
from wavec.runtime.arguments.binding import Binding
from wavec.runtime.arguments.classify import share_storages
from wavec.runtime.program import Buffer, Dispatch, Program

_MAX_WORKGROUPS = 2**31 - 2**20
_MAX_GPU_THREADS = 2**32 - 1


def interleave(hazards: Sequence[Hazard], addresses: Sequence[int]) -> bool:
    """Whether the bytes of a written memory may lie among another's."""
    for first, second, low, high in hazards:  # noqa: SIM110, since a generator takes twice as long
        if low < addresses[first] - addresses[second] < high:
            return True
    return False


class _Template(NamedTuple):
    program: Program
    fixed: tuple[int, ...]
    pick: Callable[[tuple[int, ...]], tuple[int, ...]]
    shares_storages: bool


class PreparedLaunch(ABC):
    """Serves any arguments with the same geometry and alignment, and the same scalars where those are checked."""

    def __init__(
        self,
        signature: Signature,
        arrays: Sequence[Array],
        binding: Binding,
        program_for: Callable[[Variant], Program],
        prints: bool,
    ) -> None:
        self.binding, self._program_for = binding, program_for
        self._names = [memory.name for memory in signature.memories]
        self._written = [name in signature.written for name in self._names]
        self._idle = not binding.workgroups or not (signature.written or prints)
        self.hazards = [
            Hazard(first, second, other_low - high, other_high - low)
            for (first, (low, high)), (second, (other_low, other_high)) in itertools.combinations(
                enumerate(binding.spans), 2
            )
            if self._written[first] or self._written[second]
        ]
        self._scalars = [scalar_name(p.name) for p in signature.parameters if p.shape is None]
        count, self._has_starts = len(signature.parameters), any(binding.starts)
        self._join, self._split = struct.Struct(f"<{count}q").pack, struct.Struct(f"<{2 * count}I").unpack
        self._apart = tuple(range(len(arrays)))
        self._templates: dict[tuple[int, ...], _Template] = {}

    def _spans(self, addresses: Sequence[int]) -> list[tuple[int, int]]:
        return [(at + low, at + high) for at, (low, high) in zip(addresses, self.binding.spans, strict=True)]

    def storages(self, addresses: Sequence[int]) -> tuple[int, ...]:
        if interleave(self.hazards, addresses):
            return share_storages(self._spans(addresses), self._written)
        return self._apart

    def _template(self, storages: tuple[int, ...]) -> _Template:
        program = self._program_for(Variant(self.binding.classes, storages))
        limit = min(_MAX_WORKGROUPS, _MAX_GPU_THREADS // program.threads)
        if self.binding.workgroups > limit:
            raise ConfigError(
                f"the grid has {self.binding.workgroups} workgroups, past the limit of {limit}", "Use larger tiles."
            )
        # A launch's constants are picked from the words of its varying values, and then of those that are fixed.
        varying = [*map(offset_name, self._names), *self._scalars]
        fixed = program.abi.pack({**self.binding.values, **dict.fromkeys(varying, 0)})
        sources = list(range(2 * len(varying), 2 * len(varying) + len(fixed)))
        for number, name in enumerate(varying):
            for word, place in enumerate(program.abi.places[name]):
                sources[place] = 2 * number + word
        # Given fewer than two places, `itemgetter` makes no tuple.
        pick = operator.itemgetter(*sources) if len(sources) > 1 else lambda words: tuple(words[at] for at in sources)
        return _Template(program, tuple(fixed), pick, storages != self._apart)

    def _constants(self, template: _Template, places: Sequence[int], scalars: Sequence[int]) -> tuple[int, ...]:
        """`places` are the memories' addresses, or their offsets from their bindings."""
        if self._has_starts:
            places = list(map(operator.add, places, self.binding.starts))
        return template.pick(self._split(self._join(*places, *scalars)) + template.fixed)

    def dispatch(
        self, addresses: Sequence[int], scalars: Sequence[int], apart: bool = False, threads: int = 0
    ) -> Dispatch | None:
        """Takes each memory's address and each scalar's bits, in order. None if the launch would do nothing.

        `apart` promises that no written memory lies among another.
        """
        if self._idle:
            return None
        storages = self._apart if apart else self.storages(addresses)
        if (template := self._templates.get(storages)) is None:
            template = self._templates[storages] = self._template(storages)
        return self._dispatch(template, addresses, scalars, threads)

    @abstractmethod
    def _dispatch(
        self, template: _Template, addresses: Sequence[int], scalars: Sequence[int], threads: int
    ) -> Dispatch: ...


class _ByAddress(PreparedLaunch):
    """Each memory's address is among the constants."""

    def _dispatch(
        self, template: _Template, addresses: Sequence[int], scalars: Sequence[int], threads: int
    ) -> Dispatch:
        constants = self._constants(template, addresses, scalars)
        return tuple.__new__(Dispatch, (template.program, self.binding.workgroups, (), constants, threads, tuple))


class _ByBinding(PreparedLaunch):
    """Each storage is bound, and the constants hold each memory's offset from its binding."""

    def __init__(
        self,
        signature: Signature,
        arrays: Sequence[Array],
        binding: Binding,
        program_for: Callable[[Variant], Program],
        prints: bool,
    ) -> None:
        super().__init__(signature, arrays, binding, program_for, prints)
        self._arrays = [array._replace(owner=None) for array in arrays]
        # A memory with a binding to itself always lies this far into it, so only the scalars change the constants.
        spans = zip(arrays, binding.spans, strict=True)
        self._offsets = [(array.address + low) % ALIGNMENT - low for array, (low, _) in spans]
        self._has_offsets = any(self._offsets)
        self._last: tuple[Sequence[int] | None, tuple[int, ...]] = None, ()

    def _buffers(self, addresses: Sequence[int], program: Program) -> list[Buffer]:
        """IREE marks every binding as aligned and unaliased, so each storage is bound once, from an aligned base."""
        buffers, spans = [], self._spans(addresses)
        for storage, written in enumerate(program.abi.written):
            members = [place for place, number in enumerate(program.variant.storages) if number == storage]
            low, high = min(spans[place][0] for place in members), max(spans[place][1] for place in members)
            arrays = {self._names[place]: self._arrays[place]._replace(address=addresses[place]) for place in members}
            buffers.append(Buffer(low - low % ALIGNMENT, low, high, written, arrays))
        return buffers

    def _dispatch(
        self, template: _Template, addresses: Sequence[int], scalars: Sequence[int], threads: int
    ) -> Dispatch:
        program, workgroups = template.program, self.binding.workgroups
        buffers = functools.partial(self._buffers, addresses, program)
        if template.shares_storages:
            bindings = [each.base for each in buffers()]
            offsets = [at - bindings[storage] for at, storage in zip(addresses, program.variant.storages, strict=True)]
            return Dispatch(program, workgroups, bindings, self._constants(template, offsets, scalars), 0, buffers)
        last_scalars, constants = self._last
        if scalars != last_scalars:
            self._last = scalars, (constants := self._constants(template, self._offsets, scalars))
        bases = list(map(operator.sub, addresses, self._offsets)) if self._has_offsets else addresses
        return tuple.__new__(Dispatch, (program, workgroups, bases, constants, 0, buffers))  # in half the time


LAUNCH_TYPES: dict[str, type[PreparedLaunch]] = {"address": _ByAddress, "binding": _ByBinding}
