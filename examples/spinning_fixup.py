"""The fix-up of the Stream-K paper (Osama et al., 2023), in which a tile's first workgroup waits for the others.

It is right only while all of them are resident at once. With one at a time, the simulator reports the deadlock that
`wv.arrive` avoids. A CPU with fewer threads than workgroups would hang in the same way.
"""

import numpy as np

import wavec as wv
from wavec import Grid, Memory, MemoryLayout, Register, Tile, f16, f32, i32
from wavec.simulator import Fault

M, N, K, G = wv.symbols("M N K G")


@wv.kernel(Tile(M, 32), Tile(N, 32), Tile(K, 32), Grid(G))
def spinning(
    a: Memory[M, K, f16],
    b: Memory[N, K, f16],
    c: Memory[M, N, f32],
    partials: Memory[G, M, N, f32, MemoryLayout((G, 32, 32))],
    ready: Memory[G, i32],
):
    me, steps = wv.workgroup(), wv.tiles(K)
    iterations = wv.tiles(M) * wv.tiles(N) * steps
    share = wv.cdiv(iterations, G)
    low, high = me * share, wv.min((me + 1) * share, iterations)
    for number in wv.range(low // steps, wv.cdiv(high, steps)):
        m, n, begin = wv.tile(M, number // wv.tiles(N)), wv.tile(N, number % wv.tiles(N)), number * steps
        total = Register[M, N, f32](0)
        for k in wv.iterate(K, wv.max(low - begin, 0), wv.min(high - begin, steps)):
            total += wv.mma(wv.read(a[m, k]), wv.read(b[n, k]))
        with wv.when(low > begin):
            wv.write(total, partials[me])
            wv.atomic("exchange", ready[me], 1)
        with wv.otherwise():
            for other in wv.range(me + 1, wv.cdiv(begin + steps, share)):
                for _ in wv.repeat_while(lambda other=other: wv.atomic("load", ready[other]) == 0):
                    pass
                total += wv.read(partials[other])
            wv.write(total, c[m, n])


def run(resident):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 160)).astype(np.float16)
    c = np.empty((64, 64), np.float32)
    with wv.simulate("gfx942", resident=resident):
        spinning(a, b, c, np.empty((7, 32, 32), np.float32), np.zeros(7, np.int32))
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T.astype(np.float32))


if __name__ == "__main__":
    run(resident=None)
    print("all workgroups resident: exact")
    try:
        run(resident=1)
    except Fault as fault:
        assert fault.kind == "deadlock"
        print(f"one resident: {fault}")
    else:
        raise AssertionError("the deadlock was not found")
