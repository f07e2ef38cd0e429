"""A GEMM fused with a row argmax: the nearest key for each query, without ever storing the scores."""

import numpy as np

import wavec as wv
from wavec import Grid, Memory, Register, Tile, f16, f32, i32
from wavec.kernels.reduce import reduce

M, N, K, BM, BN, BK = wv.symbols("M N K BM BN BK")
Best = wv.struct(score=f32, index=i32)
NOTHING = Best(-np.inf, 2**31 - 1)


def better(first, second):
    tied = first.score == second.score
    return wv.select((first.score > second.score) | (tied & (first.index < second.index)), first, second)


@wv.kernel(Tile(M, BM), Tile(N, BN), Tile(K, BK), Grid(M))
def nearest(queries: Memory[M, K, f16], keys: Memory[N, K, f16], out: Memory[M, i32]):
    m = wv.workgroup()
    best = Register[M, Best](NOTHING)
    for n in wv.iterate(N):
        scores = Register[M, N, f32](0)
        for k in wv.iterate(K):
            scores += wv.mma(wv.read(queries[m, k]), wv.read(keys[n, k]))
        best.set(better(best, wv.reduce(Best(scores, wv.iota(n)), N, better, NOTHING)))
    wv.write(best.index, out[m])


if __name__ == "__main__":
    random = np.random.default_rng(0)
    queries, keys = (random.integers(-4, 5, (rows, 100)).astype(np.float16) for rows in (300, 1000))
    out = np.empty(300, np.int32)
    nearest(queries, keys, out)
    scores = queries.astype(np.float32) @ keys.T.astype(np.float32)
    np.testing.assert_array_equal(out, scores.argmax(1))
    np.testing.assert_array_equal(out, reduce(scores, "argmax")[1])  # the shipped reduction, unfused
    print("nearest keys:", out[:8], "...")
