"""Accesses land where the physical layout says, in either form."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wavec as wv
from tests.lazy import lazy_zeros
from wavec import Grid, Memory, MemoryLayout, Tile, f32, i32
from wavec.layout.compare import decide
from wavec.testing import Placement, place, poisoned

S, M, N, P, Q, ROW, COLUMN, START = wv.symbols("S M N P Q ROW COLUMN START")
SLOTS, BM, BN = 38912, 128, 256
WAVES_CASE = wv.Config({M: 2048, N: 2048})
TILE = np.arange(1, BM * BN + 1, dtype=np.float32).reshape(BM, BN)


def slot_writer(slots=SLOTS, layout=None):
    @wv.kernel(Tile(M, BM), Tile(N, BN), Grid(1))
    def write_slot(
        tile: Memory[M, N, f32, MemoryLayout((BM, BN))],
        partial_buffer: Memory[slots, M, N, f32, layout or MemoryLayout((slots, BM, BN))],
        slot: i32,
    ):
        wv.write(wv.read(tile), partial_buffer[slot])

    return write_slot


@wv.kernel(Tile(M, BM), Tile(N, BN), Grid(1))
def read_slot(
    partial_buffer: Memory[SLOTS, M, N, f32, MemoryLayout((SLOTS, BM, BN))],
    tile: Memory[M, N, f32, MemoryLayout((BM, BN))],
    slot: i32,
):
    wv.write(wv.read(partial_buffer[slot]), tile)


def test_the_first_and_last_slot_of_the_buffer_that_broke_wave(host_backend):
    buffer = lazy_zeros(SLOTS * BM * BN, np.float32).reshape(SLOTS, BM, BN)
    assert buffer.nbytes > 4 << 30
    write_slot = slot_writer()
    write_slot(TILE, buffer, 0, config=WAVES_CASE)
    write_slot(-TILE, buffer, SLOTS - 1, config=WAVES_CASE)
    assert np.array_equal(buffer[0], TILE)
    assert np.array_equal(buffer[-1], -TILE)
    wrapped = [(SLOTS - 1) % ((1 << bits) // TILE.nbytes) for bits in (31, 32)]
    assert not buffer[[*range(1, 10), *wrapped, -2]].any()

    for slot, expected in ((0, TILE), (SLOTS - 1, -TILE)):
        out = poisoned((BM, BN), f32)
        read_slot(buffer, out.array, slot, config=WAVES_CASE)
        out.check(expected)


def test_the_symbolic_strides_would_have_missed(host_backend, monkeypatch, tmp_path):
    decision = slot_writer().compile(host_backend.target, WAVES_CASE).accesses[-1].decision
    assert not decision.linearized
    assert np.dot(decision.symbolic_strides, (SLOTS - 1, 0, 0)) > SLOTS * BM * BN

    def linearize_slots(shape, physical):
        honest = decide(shape, physical)
        return replace(honest, linearized=True) if len(shape) == 3 else honest

    monkeypatch.setattr("wavec.passes.address.decide", linearize_slots)
    monkeypatch.setenv("WAVEC_CACHE_DIR", str(tmp_path))  # the wrong kernel must stay out of the shared cache
    buffer = poisoned((16, BM, BN), f32)  # room for the rows that go astray
    slot_writer(16)(TILE, buffer.array, 0, config=WAVES_CASE)
    buffer.check(TILE, Placement(strides=(2048, 1)))
    with pytest.raises(AssertionError, match=r"first, at \(1, 0\), still holds poison(?s:.*)stray writes"):
        buffer.check(TILE, Placement())


def stores(compiled):
    return set(re.findall(r"(?:buffer|global|flat)_store_(\w+)", compiled.asm))


def test_a_multi_dimensional_store_is_just_as_wide():
    multi = slot_writer().compile("gfx942", WAVES_CASE)
    linear = slot_writer().compile("gfx942", wv.Config({M: BM, N: BN}))
    assert [each.accesses[-1].decision.form for each in (multi, linear)] == ["multi-dimensional", "linearized"]
    assert stores(multi) == stores(linear) == {"dwordx4"}


def test_a_multi_dimensional_store_is_just_as_wide_on_a_cpu():
    multi, linear = (slot_writer().compile("avx2", each) for each in (WAVES_CASE, wv.Config({M: BM, N: BN})))
    moves = [re.findall(r"vmov[ua]ps\s+%(.mm)\d+, .*\(", each.asm) for each in (multi, linear)]
    assert set(moves[0]) == set(moves[1]) == {"ymm"}


@wv.kernel(Tile(M, 16), Tile(N, 32), Grid(M, N))
def scatter(x: Memory[M, N, f32], out: Memory[M, N, f32, MemoryLayout((P, Q), (ROW, COLUMN), START)]):
    m, n = wv.workgroup()
    wv.write(wv.read(x[m, n]), out[m, n])


@wv.kernel(Tile(M, 16), Tile(N, 32), Grid(M, N))
def gather(x: Memory[M, N, f32, MemoryLayout((P, Q), (ROW, COLUMN), START)], out: Memory[M, N, f32]):
    m, n = wv.workgroup()
    wv.write(wv.read(x[m, n]), out[m, n])


@pytest.mark.parametrize("order", ["rows", "columns", "neither"])
@settings(max_examples=12)
@given(st.integers(2, 40), st.integers(1, 20), st.integers(0, 3), st.integers(0, 3))
def test_a_declared_layout_places_reads_and_writes(backend, order, m, half_n, padding, start):
    n, start = 2 * half_n + 1, 4 * start + 1  # never aligned, so that all examples are of one class
    strides = {"rows": (n + padding, 1), "columns": (1, m + padding), "neither": (2, 2 * m + padding)}[order]
    symbols = {P: m, Q: n, ROW: strides[0], COLUMN: strides[1], START: start}
    values, placement = np.arange(m * n, dtype=np.float32).reshape(m, n), Placement(strides=strides, offset=start)
    stored, loaded = backend.poisoned((m, n), f32, placement), backend.poisoned((m, n), f32)
    scatter(backend.array(values), stored.buffer, symbols=symbols)
    stored.check(values)
    gather(backend.place(values, placement).buffer, loaded.array, symbols=symbols)
    loaded.check(values)


def test_a_physical_layout_larger_than_the_shape_keeps_its_margin(backend):
    values = np.arange(15, dtype=np.float32).reshape(3, 5)
    out = backend.poisoned((20, 41), f32, Placement(offset=1))
    scatter(backend.array(values), out.buffer, symbols={P: 20, Q: 41, ROW: 41, COLUMN: 1, START: 1})
    out.check(values, Placement(strides=(41, 1), offset=1))


@wv.kernel(Tile(N, 8), Grid(S, M))
def linear(x: Memory[S, M, N, f32], out: Memory[S, M, N, f32, MemoryLayout((P, M, N), (N * M, N, 1), 3)]):
    s, m = wv.workgroup()
    wv.write(wv.read(x[s, m]), out[s, m])


def test_a_linearized_access_keeps_the_offset_and_the_masks(backend):
    values = np.arange(30, dtype=np.float32).reshape(2, 3, 5)
    out = backend.poisoned((4, 3, 5), f32, Placement(offset=3))
    linear(backend.array(values), out.buffer, symbols={P: 4})
    out.check(values, Placement(offset=3))
    assert linear.compile().accesses[-1].decision.linearized


@pytest.mark.parametrize(
    ("placement", "form"), [(Placement(), "linearized"), (Placement(padding=1), "multi-dimensional")]
)
def test_the_strides_of_an_argument_are_its_physical_layout(placement, form):
    x = place(np.zeros((3, 5), np.float32), placement).array
    symbols = {P: 3, Q: 5, ROW: 5, COLUMN: 1, START: 0}
    first, second = scatter.compile(arguments=[x, np.zeros(15, np.float32)], symbols=symbols).layout.splitlines()
    assert f"read x: {form}: " in first
    assert "write out: multi-dimensional: " in second
