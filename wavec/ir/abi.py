"""What a launch passes to a compiled kernel, in order: bindings, then 32-bit constants.

A GPU kernel has one binding for each storage, and finds a memory at an offset from it. A CPU kernel is called with its
scratch, whose header holds the constants, and is given addresses.

Where IREE's runtime dispatches a kernel, as it does one that is embedded in a model, even a CPU's has bindings. That
runtime passes only 64 constants, so any further ones lie in a table, which is one more binding.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

from wavec.ir.signature import Signature, Variant, offset_name, scalar_name, stride_name

_IREE_CONSTANTS = 64
CPU_COUNTER_BYTES = 64  # a cache line for the counters from which tasks draw workgroups and their own numbers
_LEAST_HEADER_BYTES = CPU_COUNTER_BYTES + 256  # which is compiled into every kernel saved in formats 2 and 3
CPU_HELPER = 1  # added to the header's address for a task that draws its number, where the first task has 0
# The 64-bit fields that a launch shares with wavec's workers. From "task" on, code says where it was loaded.
MAILBOX = ("state", "pending", "job", "header", "yield", "task", "post", "lead", "survey", "replay", "imports")


@dataclass(frozen=True)
class Abi:
    words: tuple[tuple[str, int], ...]  # each launch value with its count of constants, low half first
    storages: Mapping[str, int]  # by memory
    written: tuple[bool, ...]  # by storage
    in_table: int = 0  # how many of the last constants lie in a table

    @property
    def constants(self) -> int:
        return sum(count for _, count in self.words)

    @property
    def pushed(self) -> int:
        """How many constants are passed directly."""
        return self.constants - self.in_table

    @property
    def bindings(self) -> tuple[bool, ...]:
        """Whether each is written."""
        return (*self.written, False) if self.in_table else self.written

    def through_iree(self) -> "Abi":
        """For a dispatch by IREE's runtime."""
        return replace(self, in_table=max(self.constants - _IREE_CONSTANTS, 0))

    @property
    def places(self) -> dict[str, range]:
        """Which constants hold each launch value."""
        ends = itertools.accumulate(count for _, count in self.words)
        return {name: range(end - count, end) for (name, count), end in zip(self.words, ends, strict=True)}

    @property
    def header_bytes(self) -> int:
        """What precedes a called kernel's scratch: the counters, and then the constants in whole cache lines."""
        size = CPU_COUNTER_BYTES + 4 * self.constants
        return max(size + -size % CPU_COUNTER_BYTES, _LEAST_HEADER_BYTES)

    def pack(self, values: Mapping[str, int]) -> list[int]:
        return [values[name] >> shift & 0xFFFFFFFF for name, count in self.words for shift in range(0, 32 * count, 32)]


def abi_of(signature: Signature, variant: Variant) -> Abi:
    words = [(symbol, 1) for symbol in signature.symbols]
    words += [(scalar_name(p.name), -(-p.dtype.bytes // 4)) for p in signature.parameters if p.shape is None]
    for memory, kind in zip(signature.memories, variant.classes, strict=True):
        words.append((offset_name(memory.name), 2))
        if memory.layout is None and not kind.packed:
            words += [
                (stride_name(memory.name, axis), 2) for axis in range(len(memory.shape or ())) if axis != kind.unit_axis
            ]
    storages = {memory.name: storage for memory, storage in zip(signature.memories, variant.storages, strict=True)}
    written = {storages[name] for name in signature.written}
    return Abi(tuple(words), storages, tuple(storage in written for storage in range(len(set(variant.storages)))))
