"""A first kernel: out = alpha * x + y, for matrices of any shape and strides."""

import numpy as np

import wavec as wv
from wavec import Grid, Memory, Tile, f32

M, N, BM, BN = wv.symbols("M N BM BN")


@wv.kernel(Tile(M, BM), Tile(N, BN), Grid(M, N))
def axpy(x: Memory[M, N, f32], y: Memory[M, N, f32], out: Memory[M, N, f32], alpha: f32):
    m, n = wv.workgroup()
    wv.write(alpha * wv.read(x[m, n]) + wv.read(y[m, n]), out[m, n])


if __name__ == "__main__":
    random = np.random.default_rng(0)
    # One compiled kernel serves both shapes, and the tiles at the edges are masked for us.
    for shape in ((1000, 333), (7, 5)):
        x, y = random.standard_normal((2, *shape), np.float32)
        out = np.empty(shape, np.float32)
        axpy(x, y, out, 2.0)
        np.testing.assert_array_equal(out, 2 * x + y)
        print(f"{shape}: equal to NumPy's result")
