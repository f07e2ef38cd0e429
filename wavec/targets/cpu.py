"""The CPUs."""

import functools
import os
import platform

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[attr-defined,import-not-found,unused-ignore]

from wavec.errors import ConfigError
from wavec.targets.model import Cpu


def _x86(name: str, model: str, vector_bytes: int, registers: int) -> Cpu:
    triple = "x86_64-unknown-unknown-eabi-elf"
    scalars = ("rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "flags")
    return Cpu(
        name,
        triple,
        model,
        vector_bytes,
        registers,
        "stmxcsr ($0)",
        "ldmxcsr ($0)",
        flush_bits=0x8040,
        call="callq *$1",
        call_registers=("rax", "rdi", "rsi", "rdx", "rcx"),
        call_clobbers=(*scalars, *(f"xmm{number}" for number in range(registers))),
        quick_masked_stores=name == "avx512",
        permutes=((8, "llvm.x86.avx2.permd"), (16, "llvm.x86.avx512.permvar.si.512"))[: vector_bytes // 32],
    )


AVX2 = _x86("avx2", "x86-64-v3", 32, 16)
AVX512 = _x86("avx512", "x86-64-v4", 64, 32)
NEON = Cpu(
    "neon",
    "aarch64-unknown-unknown-eabi-elf",
    "generic",
    16,
    32,
    "mrs x9, fpcr\n str w9, [$0]",
    "ldr w9, [$0]\n msr fpcr, x9",
    flush_bits=1 << 24,
    call="blr $1",
    call_registers=("x0", "x0", "x1", "x2", "x3"),
    call_clobbers=(*(f"x{number}" for number in range(19)), "lr", "cc", *(f"v{number}" for number in range(32))),
    float_control_clobbers=("x9",),
)
CPUS = {cpu.name: cpu for cpu in (AVX2, AVX512, NEON)}


@functools.cache
def host() -> Cpu:
    """This machine's CPU. Code for it runs on any processor with the same vector extension."""
    if os.name != "posix":  # kernels are entered by that calling convention
        raise ConfigError("the CPU target needs Linux or macOS", "On Windows, use WSL.")
    for feature, cpu in (("AVX512_SKX", AVX512), ("AVX2", AVX2), ("ASIMD", NEON)):
        if __cpu_features__.get(feature):
            return cpu
    raise ConfigError(f"this {platform.machine()} processor has none of AVX2, AVX-512 and NEON", "Compile for a GPU.")
