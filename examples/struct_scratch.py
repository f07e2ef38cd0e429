"""Struct scratch: a bitonic sort of 256 (key, payload) records in one workgroup."""

import numpy as np

import wavec as wv
from wavec import Grid, Memory, Tile, f64, i32

(N,) = wv.symbols("N")
Entry = wv.struct(key=f64, payload=i32)


@wv.kernel(Tile(N, 256), Grid(1))
def sort(entries: Memory[N, Entry], payloads: Memory[N, i32]):
    shared, t = wv.scratch(256, Entry), wv.iota(wv.tile(N, 0))
    wv.write(wv.read(entries), shared[t])
    for stage in wv.range(1, 9):
        for step in wv.range(stage - 1, -1, -1):
            run, distance = wv.cast(1 << stage, i32), wv.cast(1 << step, i32)
            mine, other = wv.read(shared[t]), wv.read(shared[t ^ distance])
            wants_lower = ((t & run) == 0) == ((t & distance) == 0)
            swap = wv.select(wants_lower, other.key < mine.key, other.key > mine.key)
            wv.write(wv.select(swap, other, mine), shared[t])
    wv.write(wv.read(shared[t]), entries)
    wv.write(wv.read(shared.view(i32)[4 * t + 2]), payloads)  # the third i32 of each 16 bytes is the payload


if __name__ == "__main__":
    entries, payloads = np.zeros(256, Entry.numpy), np.empty(256, np.int32)
    entries["key"], entries["payload"] = np.random.default_rng(0).random(256), np.arange(256)
    order = entries["key"].argsort()
    with wv.simulate("gfx942"):
        sort(entries, payloads)
    np.testing.assert_array_equal(payloads, order)
    print(f"sorted, in {sort.compile('gfx942').report.scratch_bytes} bytes of LDS rather than {256 * Entry.bytes}")
