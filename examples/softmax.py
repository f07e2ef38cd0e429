"""A row softmax for rows of any length: one pass finds each row's maximum and sum, and a second writes."""

import numpy as np

import wavec as wv
from wavec import Grid, Memory, Register, Tile, f32

M, N = wv.symbols("M N")


@wv.kernel(Tile(M, 4), Tile(N, 256), Grid(M))
def softmax(x: Memory[M, N, f32], out: Memory[M, N, f32]):
    m = wv.workgroup()
    top, total = Register[M, f32](np.finfo(np.float32).min), Register[M, f32](0)
    for n in wv.iterate(N):
        tile = wv.read(x[m, n])
        new_top = wv.max(top, wv.reduce(tile, N, "max"))
        total.set(total * wv.exp(top - new_top) + wv.reduce(wv.exp(tile - new_top), N, "sum"))
        top.set(new_top)
    for n in wv.iterate(N):
        wv.write(wv.exp(wv.read(x[m, n]) - top) / total, out[m, n])


if __name__ == "__main__":
    x = np.random.default_rng(0).normal(-50, 5, (10, 700)).astype(np.float32)
    expected = np.exp(x - x.max(1, keepdims=True))
    for name, context in (("interpreter", wv.interpret()), ("simulator", wv.simulate("gfx942"))):
        out = np.empty_like(x)
        with context:
            softmax(x, out)
        np.testing.assert_allclose(out, expected / expected.sum(1, keepdims=True), rtol=1e-5)
        print(f"{name}: rows sum to {out.sum(1).min():.6f} and more")
