"""Triton kernels, compiled to assembly for a GPU that is not there."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from wavec.simulator import launch

TYPE_NAMES = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float64": "fp64",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e4m3fnuz": "fp8e4b8",
    "float8_e5m2fnuz": "fp8e5b16",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}
OPTIONS = ("num_warps", "num_stages", "matrix_instr_nonkdim", "kpack", "waves_per_eu")


@dataclass(frozen=True)
class Compiled:
    asm: str
    lds: int

    def run(self, workgroups, args, **options):
        unused_scratch = [np.empty(0, np.uint8)] * 2
        return launch(self.asm, (workgroups, 1, 1), [*args, *unused_scratch], dynamic_lds=self.lds, **options)


def compile_for(kernel, target, args, buffers=True, **constants):
    """Specialize as Triton's JIT would. Without `buffers`, pointers may span over 2 GiB and get global loads."""
    types = tuple("*" * isinstance(arg, np.ndarray) + TYPE_NAMES[arg.dtype.name] for arg in args)
    aligned = tuple(isinstance(arg, np.ndarray) or bool(arg % 16 == 0) for arg in args)
    return _compile(kernel, target, types, aligned, buffers, tuple(constants.items()))


@cache
def _compile(kernel, target, types, aligned, buffers, settings):
    constants = {name: value for name, value in settings if name not in OPTIONS}
    signature = dict(zip(kernel.arg_names, types, strict=False)) | dict.fromkeys(constants, "constexpr")
    attributes = {
        (number,): [["tt.divisibility", 16]] * aligned[number] + [["tt.pointer_range", 32]] * (buffers and "*" in kind)
        for number, kind in enumerate(types)
    }
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, attributes),
        target=GPUTarget("hip", target, 64),
        options={name: value for name, value in settings if name in OPTIONS},
    )
    return Compiled(compiled.asm["amdgcn"], compiled.metadata.shared)


@triton.jit
def tile_product(a, b, rows, columns, first, last, m, n, k, out: tl.constexpr, BK: tl.constexpr, NT: tl.constexpr):
    """A is [m, k]. B is [n, k] if NT, else [k, n]."""
    total = tl.zeros((rows.shape[0], columns.shape[0]), out)
    for step in range(first, last):
        ks = step * BK + tl.arange(0, BK)
        left = tl.load(a + rows[:, None] * k + ks[None, :], (rows[:, None] < m) & (ks[None, :] < k), 0.0)
        where = columns[None, :] * k + ks[:, None] if NT else ks[:, None] * n + columns[None, :]
        right = tl.load(b + where, (columns[None, :] < n) & (ks[:, None] < k), 0.0)
        total = tl.dot(left, right, total, input_precision="ieee", out_dtype=out)
    return total


@triton.jit
def matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, NT: tl.constexpr):
    tile, across = tl.program_id(0), tl.cdiv(n, BN)
    rows, columns = tile // across * BM + tl.arange(0, BM), tile % across * BN + tl.arange(0, BN)
    total = tile_product(a, b, rows, columns, 0, tl.cdiv(k, BK), m, n, k, c.dtype.element_ty, BK, NT)
    tl.store(c + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))


@triton.jit
def spinning_streamk(a, b, c, partials, flags, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """The workgroup that starts a tile waits for the later ones that share it."""
    me, steps, across = tl.program_id(0), tl.cdiv(k, BK), tl.cdiv(n, BN)
    work = tl.cdiv(m, BM) * across * steps
    share = tl.cdiv(work, tl.num_programs(0))
    start, stop = me * share, tl.minimum((me + 1) * share, work)
    slot = tl.arange(0, BM)[:, None] * BN + tl.arange(0, BN)[None, :]
    while start < stop:
        tile = start // steps
        end = tl.minimum(stop, (tile + 1) * steps)
        rows, columns = tile // across * BM + tl.arange(0, BM), tile % across * BN + tl.arange(0, BN)
        total = tile_product(a, b, rows, columns, start % steps, end - tile * steps, m, n, k, tl.float32, BK, True)
        if start % steps != 0:
            tl.store(partials + me * BM * BN + slot, total)
            tl.debug_barrier()
            tl.atomic_xchg(flags + me, 1, sem="release")
        else:
            for other in range(me + 1, tl.cdiv((tile + 1) * steps, share)):
                while tl.atomic_cas(flags + other, 1, 1, sem="acquire") != 1:
                    pass
                total += tl.load(partials + other * BM * BN + slot)
            tl.store(c + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))
        start = end
