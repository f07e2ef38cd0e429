"""Ops that write in place, where inductor drops a copy that the program needs."""

import pytest
import torch

import wavec as wv
from tests.pytorch.support import Recorder, assert_equal, integers
from wavec import Grid, Memory, f64
from wavec.kernels.streamk import matmul
from wavec.pytorch import register

M, N = wv.symbols("M N")


@wv.kernel(Grid(1))
def reverse(x: Memory[M, N, f64], y: Memory[M, N, f64]):
    for m in wv.range(M):
        for n in wv.range(N):
            wv.write(wv.read(x[M - 1 - m, n]), y[m, n])


REVERSE = register(reverse, "wavec_tests::reverse")


def add(total, operand):
    return total + operand


def reverse_a_clone(x, w):
    REVERSE(x.clone(), x)


def reverse_a_product_with_one(x, w):
    REVERSE(x * 1, x)


def reverse_into_an_overlapping_slice(x, w):
    REVERSE(x[:3].clone(), x[1:])


def reverse_a_broadcast_row(x, w):
    REVERSE(x.clone()[:, :1].expand(4, 4), x)


def multiply_a_clone(x, w):
    matmul(x.clone(), w, out=x)


def multiply_by_a_clone(x, w):
    matmul(w, x.clone().T, out=x)


def add_a_clone(x, w):
    matmul(w, w, out=x, epilogue=add, operands=(x.clone().T,))


def write_a_clone_and_then_its_source(x, w):
    y = x.clone()
    REVERSE(w, y)
    x.copy_(w)
    return y


PROGRAMS = [
    reverse_a_clone,
    reverse_a_product_with_one,
    reverse_into_an_overlapping_slice,
    reverse_a_broadcast_row,
    multiply_a_clone,
    multiply_by_a_clone,
    add_a_clone,
    write_a_clone_and_then_its_source,
]


def test_inductor_gives_what_eager_does(backend, tmp_path_factory, monkeypatch):
    """All in one graph, since inductor takes seconds over each."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "inductor"))
    quick = {"cpp.vec_isa_ok": True, "cpp.simdlen": 1, "cpp_cache_precompile_headers": False, "compile_threads": 1}

    def run(inputs, w):
        return [program(x, w) for program, x in zip(PROGRAMS, inputs, strict=True)]

    w, *given = (integers(4, 4).to(backend.device) for _ in range(len(PROGRAMS) + 1))
    first, expected = given[0].clone(), [x.clone() for x in given]
    assert_equal(torch.compile(run, fullgraph=True, options=quick)(given, w)[-1], run(expected, w)[-1])
    names = [program.__name__ for program in PROGRAMS]
    assert_equal(dict(zip(names, given, strict=True)), dict(zip(names, expected, strict=True)))
    assert_equal(given[0], first.flip(0))


def test_a_graph_copies_only_what_overlaps():
    x, y = integers(4, 4), integers(4, 4)
    with torch.profiler.profile() as profile:
        torch.ops.wavec_tests_unaliased.reverse(x, y)
        torch.ops.wavec_tests_unaliased.reverse(x[:, :2], x[:, 2:])
        torch.ops.wavec_tests_unaliased.reverse(y, y)
    assert [event.name for event in profile.events()].count("aten::clone") == 1


def test_an_eager_call_that_overlaps_is_still_refused():
    x, w = integers(4, 4), integers(4, 4)
    for call in (lambda: matmul(x, w, out=x), lambda: torch.ops.wavec.matmul_into(x, w, x, [])):
        with pytest.raises(ValueError, match="`out` overlaps `a`"):
            call()
        with Recorder(), pytest.raises(ValueError, match="`out` overlaps `a`"):
            call()
