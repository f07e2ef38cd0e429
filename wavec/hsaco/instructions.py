"""A code object's machine code as assembly.

With its `dumpcode` feature, LLVM notes each instruction's text and encoding in a section of the object, as it emits
them. That record lacks labels, padding and inline assembly, so it is only matched against the code, which decides.
"""

import struct
from collections.abc import Iterator, Sequence

from wavec.hsaco.elf import CodeObject

RECORD = ".AMDGPU.disasm"
_UNRESOLVED = '""'  # how the record spells a label
_NOP = 0xBF800000
_PROGRAM_CONTROL = {0xBF80: "s_nop {}", 0xBF8A: "s_barrier", 0xBF8F: "s_setprio {}"}  # by the word's upper half
_WAIT = 0xBF8C


def _unrecorded(word: int) -> str:
    """A word of inline assembly. What is not understood stays data, which the simulator refuses to run."""
    opcode, operand = divmod(word, 1 << 16)
    if opcode == _WAIT:
        counts = {"vmcnt": (operand & 15 | operand >> 14 << 4, 63), "expcnt": (operand >> 4 & 7, 7)}
        counts["lgkmcnt"] = operand >> 8 & 15, 15
        waits = [f"{name}({count})" for name, (count, most) in counts.items() if count < most]
        return f"s_waitcnt {' '.join(waits) or 'vmcnt(63)'}"
    return _PROGRAM_CONTROL[opcode].format(operand) if opcode in _PROGRAM_CONTROL else f".long {word:#010x}"


def _is_branch(text: str) -> bool:
    return text.startswith(("s_branch", "s_cbranch"))


def _matches(text: str, recorded: Sequence[int], found: Sequence[int]) -> bool:
    """The record has zeros where a label's distance or a symbol's address was filled in later."""
    if _is_branch(text):
        return recorded[0] >> 16 == found[0] >> 16
    return recorded[0] == found[0] if _UNRESOLVED in text or "@" in text else tuple(recorded) == found


def _placed(record: str, words: tuple[int, ...]) -> Iterator[tuple[int, str]]:
    """Each statement, with the index of its first word."""
    at = 0
    for line in record.splitlines():
        text, _, encoding = line.rpartition(";")
        if not (text := text.strip()):
            continue
        recorded, start = [int(word, 16) for word in encoding.split()], at
        while at < len(words) and not _matches(text, recorded, words[at : at + len(recorded)]):
            at += 1
        if at == len(words):
            raise ValueError(f"the code object's code lacks `{text}`, which its record of instructions has")
        alignment = (at - start).bit_length()
        if set(words[start:at]) == {_NOP} and at % (1 << alignment) == 0:
            yield start, f".p2align {alignment + 2}"
        else:
            yield from ((place, _unrecorded(words[place])) for place in range(start, at))
        yield at, text
        at += len(recorded)


def _signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def instruction_lines(code_object: CodeObject) -> list[str]:
    if RECORD not in code_object.sections:
        raise ValueError("the code object has no record of its instructions, so wavec did not compile it")
    code = code_object.sections[".text"]
    words = struct.unpack(f"<{len(code) // 4}I", code)
    texts = dict(_placed(code_object.sections[RECORD].decode(), words))
    targets = {at: at + 1 + _signed(words[at], 16) for at, text in texts.items() if _is_branch(text)}
    # A branch too long for 16 bits reads the program counter, and adds the two halves of a distance to it.
    far = [at + 1 for at, text in texts.items() if text.startswith("s_getpc") and _UNRESOLVED in texts[at + 1]]
    targets |= {at: at + _signed(words[at + 1], 32) // 4 for at in far}
    labels = {at: f".LBB0_{number}" for number, at in enumerate(sorted({*targets.values()}))}
    for at, target in targets.items():
        if at in far:
            for place, half in ((at, "&4294967295"), (at + 2, ">>32")):
                texts[place] = f"{texts[place].rpartition(',')[0]}, ({labels[target]}-.Lpost_getpc{at}){half}"
        else:
            texts[at] = f"{texts[at].split()[0]} {labels[target]}"
    labels |= {at: f".Lpost_getpc{at}" for at in far}
    return [line for at, text in texts.items() for line in (*([f"{labels[at]}:"] if at in labels else ()), f"\t{text}")]
