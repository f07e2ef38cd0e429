"""Small kernels that the runtime's tests share, so that few are compiled."""

import wavec as wv
from wavec import Grid, Memory, Register, Tile, f16, f32

M, N, K, BM, BN, BK = wv.symbols("M N K BM BN BK")
SMALL = wv.Config({BM: 32, BN: 32, BK: 32})


def scaling(factor):
    """A new kernel each time, which has compiled nothing yet."""

    @wv.kernel(Tile(M, 8), Tile(N, 32), Grid(M, N))
    def scale(x: Memory[M, N, f32], out: Memory[M, N, f32], bias: f32):
        m, n = wv.workgroup()
        wv.write(wv.read(x[m, n]) * factor + bias, out[m, n])

    return scale


def product(dtype=f16):
    @wv.kernel(Tile(M, BM), Tile(N, BN), Tile(K, BK), Grid(M, N))
    def gemm(a: Memory[M, K, dtype], b: Memory[N, K, dtype], c: Memory[M, N, f32]):
        m, n = wv.workgroup()
        total = Register[M, N, f32](0)
        for k in wv.iterate(K):
            total += wv.mma(wv.read(a[m, k]), wv.read(b[n, k]))
        wv.write(total, c[m, n])

    return gemm
