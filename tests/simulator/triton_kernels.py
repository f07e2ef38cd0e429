"""Triton kernels with masks: a matmul, and a stream-K that spins."""

import triton
import triton.language as tl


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
