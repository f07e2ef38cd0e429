"""Each of the CPU's micro-kernels, at every width of edge."""

import numpy as np
import pytest

import wavec as wv
from tests.conftest import Backend
from tests.kernels.streamk.products import check_product, in_layout, operands
from wavec.kernels.streamk import GemmConfig, linear, matmul
from wavec.kernels.streamk.problem import Form, Problem
from wavec.kernels.streamk.tuning.choose_cpu import cpu_tiles
from wavec.testing import small_integers

CPU = Backend("cpu", "cpu")


@pytest.mark.parametrize(
    ("tile", "layout", "dtype"),
    [
        ((1, 256, 16), "nn", wv.f32),
        ((18, 256, 16), "nn", wv.f16),
        ((12, 160, 32), "nn", wv.f32),
        ((12, 160, 32), "tt", wv.f64),
        ((2, 96, 32), "nt", wv.f32),
    ],
    ids=["one streamed row", "streamed rows", "strips in place", "packed", "dot products"],
)
def test_every_count_of_columns(tile, layout, dtype):
    for n in range(2, 150):
        m, k = 2 + n % 13, 16 + n % 37
        config = GemmConfig(tile, 1 + n % 3, "streamk")
        check_product(CPU, *operands(m, n, k, dtype), config, in_layout(layout, padding=3, offset=1), dtype)


@pytest.mark.parametrize(
    ("like", "layout", "dtype"),
    [
        ((3, 100_000), "nn", wv.f32),
        ((5, 100_000), "nt", wv.f16),
        ((7, 100_000), "tn", wv.i8),
        ((11, 100_000), "nn", wv.bf16),
        ((100_000, 2), "nn", wv.f16),
        ((100_000, 5), "nn", wv.f32),
        ((100_000, 7), "tn", wv.f32),
        ((100_000, 20), "nt", wv.f64),
    ],
    ids=str,
)
def test_the_shallow_tiles_at_every_depth(like, layout, dtype):
    config = GemmConfig(cpu_tiles(Problem(*like, 4, dtype, dtype), Form(layout=layout))[0], 2, "streamk")
    for k in range(1, 18):
        m, n = (min(side, 1000 + 5 * k) for side in like)
        result = wv.i32 if dtype is wv.i8 else dtype
        check_product(CPU, *operands(m, n, k, dtype), config, in_layout(layout, padding=3, offset=1), result)


@pytest.mark.parametrize("stride", [0, 40, 64, 1024, 1030, 1088, -1024, -1100])
def test_strips_whose_rows_do_and_do_not_share_sets_of_the_cache(stride):
    """Between the rows lie NaNs, which a strip that is read in place must not reach."""
    (a, b), memory = operands(13, 150, 37, wv.f32), np.full(30_000, np.nan, np.float32)
    rows = np.lib.stride_tricks.as_strided(memory[15_000:], a.shape, (4 * stride, 4))
    rows[:] = a
    assert np.array_equal(matmul(rows, b, config=GemmConfig((12, 160, 32), 2, "streamk")), rows.copy() @ b)


@pytest.mark.parametrize("workgroups", [2, 3, 7, 12])
def test_an_epilogue_follows_the_extents(workgroups):
    a, b = operands(250, 230, 300, wv.f32)
    rows, bias = small_integers((250, 1), wv.f32, 3), small_integers((230,), wv.f32, 4)
    config = GemmConfig(workgroups=workgroups, schedule="data-parallel")
    assert np.array_equal(linear(a, b.T, bias, activation="relu", config=config), np.maximum(a @ b + bias, 0))
    assert np.array_equal(matmul(a, b, epilogue=_scale, operands=(rows,), config=config), a @ b * rows)


def _scale(total, rows):
    return total * rows


def test_a_repeated_call_notices_other_memory_and_other_numbers():
    a, b = operands(40, 40, 40, wv.f32)
    first, second = np.zeros((2, 40, 40), np.float32)
    for out, factor in ((first, 1.0), (first, 2.0), (second, 2.0), (second, 2.0)):
        out.fill(0)
        assert np.array_equal(matmul(a, b, out=out, epilogue=_scale, operands=(factor,)), factor * a @ b)
    for _ in range(2):
        with pytest.raises(ValueError, match="`out` overlaps `a`"):
            matmul(a, b, out=a, epilogue=_scale, operands=(2.0,))
