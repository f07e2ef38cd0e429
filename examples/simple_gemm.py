"""A GEMM with one workgroup for each tile of the result. The same source runs here and compiles for an MI300X.

It also works with the command: wavec compile examples/simple_gemm.py:gemm --target gfx942 --emit asm
"""

import numpy as np

import wavec as wv
from wavec import Grid, Memory, Register, Tile, f16, f32
from wavec.testing import matmul_reference, poisoned

M, N, K, BM, BN, BK = wv.symbols("M N K BM BN BK")


@wv.kernel(Tile(M, BM), Tile(N, BN), Tile(K, BK), Grid(M, N))
def gemm(a: Memory[M, K, f16], b: Memory[N, K, f16], c: Memory[M, N, f32]):
    m, n = wv.workgroup()
    total = Register[M, N, f32](0)
    for k in wv.iterate(K):
        total += wv.mma(wv.read(a[m, k]), wv.read(b[n, k]))
    wv.write(total, c[m, n])


if __name__ == "__main__":
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((rows, 333)).astype(np.float16) for rows in (500, 301))
    c = poisoned((500, 301), f32)
    gemm(a, b, c.array)
    c.check(matmul_reference(a, b.T))
    print("The product is right on the CPU.")
    print(gemm.compile("gfx942", wv.Config({BM: 128, BN: 256, BK: 64}, waves=8)).report)
