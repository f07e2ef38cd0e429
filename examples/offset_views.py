"""One byte arena holds the input, the partial results and the counter of a two-stage sum."""

import numpy as np

import wavec as wv
from wavec import Grid, Memory, Register, Tile, f64, i32, u8

G, N, BYTES = wv.symbols("G N BYTES")


@wv.kernel(Tile(N, 128), Grid(G))
def sum_rows(x: Memory[G, N, i32], out: Memory[N, f64], workspace: Memory[BYTES, u8]):
    me = wv.workgroup()
    counter, partials = workspace.view(i32, 1), workspace.view(f64, G, N, offset=8)
    wv.write(wv.cast(wv.read(x[me]), f64) / 2, partials[me])
    with wv.when(wv.arrive(counter[0], G)):
        total = Register[N, f64](0)
        for other in wv.range(G):
            total += wv.read(partials[other])
        wv.write(total, out)


if __name__ == "__main__":
    arena = np.zeros(4096, np.uint8)
    x, out = wv.view(arena, i32, (3, 81)), wv.view(arena, f64, 81, offset=1440)
    x[:] = np.arange(3 * 81).reshape(3, 81)
    sum_rows(x, out, arena[2088:])
    np.testing.assert_array_equal(out, x.sum(0) / 2)
    print("81 f64 at byte 1440:", out[:4], "...")
