"""An access that leaves its layout is an error before the launch, never a dropped store."""

import numpy as np
import pytest

import wavec as wv
from tests.layout.test_accesses import COLUMN, ROW, START, TILE, WAVES_CASE, P, Q, gather, scatter, slot_writer
from tests.lazy import strided
from wavec import Grid, Memory, MemoryLayout, Tile, f32, i32
from wavec.testing import Placement, poisoned

M, N, G = wv.symbols("M N G")
NOTHING = np.zeros(0)


def assert_untouched(placed):
    placed.check(NOTHING, Placement())


@wv.kernel(Tile(M, 128), Tile(N, 256), Grid(M, N))
def indexed_by_tile(partial_buffer: Memory[2, M, N, f32, MemoryLayout((2, 128, 256))]):
    m, n = wv.workgroup()
    wv.write(1, partial_buffer[1, m, n])


def test_a_tile_index_may_not_pass_the_physical_extent(backend):
    buffer = backend.poisoned((2, 128, 256), f32)
    with pytest.raises(wv.LayoutError, match=r"index 1 of `partial_buffer` reaches element 2047.*physical extent 128"):
        indexed_by_tile(buffer.array, symbols={M: 2048, N: 2048})
    with pytest.raises(wv.LayoutError, match=r"element 256(?s:.*)wv.write\(1, partial_buffer\[1, m, n\]\)"):
        indexed_by_tile(buffer.array, symbols={M: 128, N: 257})
    assert_untouched(buffer)
    indexed_by_tile(buffer.array, symbols={M: 100, N: 256})
    buffer.check(np.ones((100, 256)), Placement(offset=128 * 256))


def test_fixed_symbols_are_checked_when_compiling():
    with pytest.raises(wv.LayoutError, match="physical extent 128"):
        indexed_by_tile.compile("gfx942", WAVES_CASE)


def test_a_tile_larger_than_its_physical_slot_is_refused():
    with pytest.raises(wv.LayoutError, match="element 127, outside its physical extent 64"):
        slot_writer(4, MemoryLayout((4, 64, 256))).compile("cpu", WAVES_CASE)


def test_more_symbolic_slots_than_physical_ones(host_backend):
    buffer = poisoned((2, 128, 256), f32)
    with pytest.raises(wv.LayoutError, match="element 2, outside its physical extent 2"):
        slot_writer(4, MemoryLayout((2, 128, 256)))(TILE, buffer.array, 2, config=WAVES_CASE)
    assert_untouched(buffer)


@pytest.mark.parametrize("slot", [-1, 4])
def test_a_scalar_argument_is_checked_at_each_launch(host_backend, slot):
    write_slot, buffer = slot_writer(4), poisoned((4, 128, 256), f32)
    write_slot.compile(host_backend.target, WAVES_CASE, arguments=[TILE, buffer.array, 0])
    with pytest.raises(wv.LayoutError, match=f"index 0 of `partial_buffer` reaches element {slot},"):
        write_slot(TILE, buffer.array, slot, config=WAVES_CASE)
    assert_untouched(buffer)


def test_an_index_from_memory_that_could_pass_the_physical_extent_is_refused():
    @wv.kernel(Grid(1))
    def indirect(where: Memory[i32], out: Memory[8, f32, MemoryLayout((4,))]):
        wv.write(1, out[wv.read(where)])

    with pytest.raises(wv.LayoutError, match="physical extent 4"):
        indirect.compile()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({Q: 4}, "index 1 of `(out|x)` reaches element 4, outside its physical extent Q = 4"),
        ({START: 1}, "has 15 elements, but its MemoryLayout.*covers elements 1 to 15"),
        ({ROW: 6}, "covers elements 0 to 16"),
    ],
)
def test_reads_and_writes_must_stay_in_the_layout_and_the_buffer(backend, changes, message):
    symbols = {P: 3, Q: 5, ROW: 5, COLUMN: 1, START: 0} | changes
    matrix, flat = backend.poisoned((3, 5), f32), backend.poisoned((15,), f32)
    for kernel, arguments in ((scatter, (matrix, flat)), (gather, (flat, matrix))):
        with pytest.raises(wv.LayoutError, match=message):
            kernel(*(each.array for each in arguments), symbols=symbols)
        assert_untouched(arguments[1])


@pytest.mark.parametrize("strides", [(4, 1), (0, 1), (3, 2)])
def test_a_written_layout_may_not_overlap_itself(backend, strides):
    out = backend.poisoned((40,), f32)
    symbols = {P: 3, Q: 5, ROW: strides[0], COLUMN: strides[1], START: 0}
    with pytest.raises(wv.LayoutError, match="`out` is written, but overlaps itself"):
        scatter(backend.array(np.ones((3, 5)), f32), out.array, symbols=symbols)
    assert_untouched(out)


def test_a_written_argument_may_not_overlap_itself():
    symbols = {P: 3, Q: 5, ROW: 5, COLUMN: 1, START: 0}
    with pytest.raises(wv.LayoutError, match="`out` is written, but overlaps itself"):
        gather(np.ones(15, np.float32), strided(np.ones(15, np.float32), (3, 5), (2, 1)), symbols=symbols)


def test_a_layout_that_is_only_read_may_overlap_itself(backend):
    out = backend.poisoned((3, 5), f32)
    gather(backend.array(np.arange(10), f32), out.array, symbols={P: 3, Q: 5, ROW: 2, COLUMN: 1, START: 1})
    out.check(1 + 2 * np.arange(3)[:, None] + np.arange(5))


def test_a_view_with_other_strides_than_declared_is_refused():
    view = np.ones((3, 10), np.float32)[:, ::2]
    with pytest.raises(wv.LayoutError, match=r"`out` has strides \(10, 2\), but its MemoryLayout has \(5, 1\)"):
        scatter(np.ones((3, 5), np.float32), view, symbols={P: 3, Q: 5, ROW: 5, COLUMN: 1, START: 0})


def next_element(out, me):
    wv.write(1, out[me + 1])


def previous_element(out, me):
    wv.write(1, out[me - 1])


def long_loop(out, me):
    for i in wv.range(N + 1):
        wv.write(1, out[i])


def guarded_next(out, me):
    with wv.when(me + 1 < N):
        wv.write(1, out[me + 1])


def wrapped_next(out, me):
    wv.write(1, out[(me + 1) % N])


def clamped_previous(out, me):
    wv.write(1, out[wv.max(me - 1, 0)])


def empty_loop(out, me):
    for i in wv.range(N, N):
        wv.write(1, out[i])


def cancelling(out, me):
    wv.write(1, out[2 * me - me])


def branch_on_a_symbol(out, me):
    with wv.when(N > 100):
        wv.write(1, out[100])


def over_elements(body):
    @wv.kernel(Grid(N))
    def elements(out: Memory[N, f32]):
        body(out, wv.workgroup())

    return elements


@pytest.mark.parametrize(("body", "reached"), [(next_element, 8), (previous_element, -1), (long_loop, 8)])
def test_an_index_that_provably_leaves_the_shape_is_refused(backend, body, reached):
    out = backend.poisoned((8,), f32)
    with pytest.raises(wv.LayoutError, match=f"reaches element {reached}, outside its symbolic extent N = 8"):
        over_elements(body)(out.array)
    assert_untouched(out)


@pytest.mark.parametrize(
    "body", [guarded_next, wrapped_next, clamped_previous, empty_loop, cancelling, branch_on_a_symbol]
)
def test_an_index_that_stays_inside_raises_no_alarm(body):
    assert over_elements(body).compile(arguments=[np.zeros(8, np.float32)]).ir.startswith("kernel elements")
