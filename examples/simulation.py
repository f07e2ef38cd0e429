"""Runs gfx942 assembly without a GPU, and lets the simulator find a race."""

import numpy as np

import wavec as wv
from wavec import Grid, Memory, Tile, f32
from wavec.kernels.streamk import GemmConfig, matmul
from wavec.simulator import Fault
from wavec.testing import small_integers

M, N, BM, BN = wv.symbols("M N BM BN")


@wv.kernel(Tile(M, BM), Tile(N, BN), Grid(M, N))
def fold_rows(x: Memory[M, N, f32], total: Memory[M, N, f32]):
    """Wrong: the workgroups of a column all update the same tile, with nothing to order them."""
    m, n = wv.workgroup()
    top = wv.tile(M, 0)
    wv.write(wv.read(total[top, n]) + wv.read(x[m, n]), total[top, n])


if __name__ == "__main__":
    a, b = small_integers((96, 256), wv.f16), small_integers((256, 64), wv.f16, seed=1)
    with wv.simulate("gfx942", seed=0) as simulation:
        c = matmul(a, b, out_dtype=f32, config=GemmConfig(tile=(64, 64, 64), workgroups=3, schedule="streamk"))
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32))
    print(simulation.reports[0])

    x, total = np.ones((2, 128, 128), np.float32)
    try:
        with wv.simulate("gfx942"):
            fold_rows(x, total)
    except Fault as fault:
        print(f"\nThe simulator stops the kernel that races:\n{fault}")
    else:
        raise SystemExit("the race should have been found")
