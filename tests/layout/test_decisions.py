"""The stride comparison, which chooses between a linearized and a multi-dimensional access."""

import itertools
import math

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

import wavec as wv
from wavec import Grid, Memory, MemoryLayout, f32
from wavec.layout.compare import decide, provably_equal
from wavec.layout.memory import Layout
from wavec.layout.overlap import overlaps_itself
from wavec.terms import Apply, evaluate

S, M, N, P, Q = wv.symbols("S M N P Q")


def access_of(shape, layout, fixed=None):
    @wv.kernel(Grid(1))
    def touch(x: Memory[(*shape, f32, layout)]):
        wv.write(wv.read(x[0, 0, 0]) + 1, x[0, 0, 0])

    read, write = touch.compile("gfx942", wv.Config(fixed)).accesses
    assert (read.operation, write.operation) == ("read", "write")
    assert read.decision == write.decision
    return write


@pytest.mark.parametrize(
    ("shape", "layout", "fixed"),
    [
        pytest.param((S, M, N), MemoryLayout((S, M, N)), None, id="the same"),
        pytest.param((S, M, N), MemoryLayout((S + 7, M, N)), None, id="another leading extent"),
        pytest.param((S, M, N), MemoryLayout((S, M, N), offset=P), None, id="an offset"),
        pytest.param((S, 1, N), MemoryLayout((S, 1, N), (N, 999, 1)), None, id="extent 1"),
        pytest.param((1, M, N), MemoryLayout((1, M + 3, N)), None, id="extent 1 leads"),
        pytest.param((S, M, N), MemoryLayout((S, M, N), (M, 1, P)), {N: 1}, id="extent 1 once substituted"),
        pytest.param((S, M, N), MemoryLayout((S, 128, 256)), {M: 128, N: 256}, id="substitution"),
        pytest.param((S, M, N), MemoryLayout((S, P, Q)), {M: 4, P: 4, N: 8, Q: 8}, id="substitution on both sides"),
        pytest.param((S, M + 1, N), MemoryLayout((S, M + 1, N), (N + N * M, N, 1)), None, id="expansion"),
        pytest.param((S, P + Q, P - Q), MemoryLayout((S, P + Q, P - Q), (P * P - Q * Q, P - Q, 1)), None, id="squares"),
        pytest.param((S, M, 2 * N), MemoryLayout((S, M, 4 * N // 2)), None, id="an exact quotient"),
        pytest.param((S, M, N // 4), MemoryLayout((S, M, N // 4), (N // 4 * M, N // 4, 1)), None, id="one quotient"),
    ],
)
def test_equal_strides_are_linearized(shape, layout, fixed):
    assert access_of(shape, layout, fixed).decision.form == "linearized"


@pytest.mark.parametrize(
    ("shape", "layout", "fixed", "reason"),
    [
        (
            (38912, M, N),
            MemoryLayout((38912, 128, 256)),
            {M: 2048, N: 2048},
            "symbolic strides (4194304, 2048, 1) and physical strides (32768, 256, 1) part at index (0, 1, 0)",
        ),
        (
            (S, M, N),
            MemoryLayout((S, P, Q)),
            None,
            "symbolic strides (M*N, N, 1) and physical strides (P*Q, Q, 1) are not provably equal, "
            "and may part at index (0, 1, 0)",
        ),
        ((4, 5, 6), MemoryLayout((4, 5, 6), (1, 4, 20)), None, "(30, 6, 1) and physical strides (1, 4, 20) part"),
        ((S, M, N), MemoryLayout((S, M, N), (M * N + 1, N, 1)), None, "part at index (1, 0, 0)"),
        ((S, M, N), MemoryLayout((S, M, N // 4 * 4)), None, "not provably equal"),
        ((S, M, 4 * (N % 16) % 32), MemoryLayout((S, M, 4 * N % 32 + N % 2)), None, "not provably equal"),
    ],
)
def test_other_strides_are_multi_dimensional_and_say_why(shape, layout, fixed, reason):
    text = str(access_of(shape, layout, fixed))
    assert text.startswith("test_decisions.py:")
    assert "write x: multi-dimensional: " in text
    assert reason in text


def test_division_never_reaches_sympy(monkeypatch):
    def refuse(*arguments, **keywords):
        raise AssertionError("sympy's own division simplifies wrongly")

    for name in ("Mod", "floor", "ceiling"):
        monkeypatch.setattr(getattr(sympy, name), "__new__", refuse)
    provably_equal.cache_clear()
    extent = 4 * (N % 16) % 32 + wv.cdiv(M, 3) + M // P
    assert access_of((S, M, extent), MemoryLayout((S, M, 2 * extent - extent))).decision.linearized
    assert not access_of((S, M, extent), MemoryLayout((S, M, extent + 1))).decision.linearized


TERMS = st.recursive(
    st.sampled_from(["M", "N", -2, 0, 1, 2, 4]),
    lambda inner: st.builds(
        Apply, st.sampled_from(["add", "sub", "mul", "floordiv", "cdiv", "mod", "min"]), inner, inner
    ),
    max_leaves=5,
)


@settings(max_examples=300)
@given(TERMS, TERMS)
def test_a_proof_holds_at_every_point(left, right):
    points = [{"M": m, "N": n} for m in range(6) for n in range(6)]
    outcomes = {evaluate(left, point) == evaluate(right, point) for point in points}
    assert provably_equal(left, right) is None or outcomes == {provably_equal(left, right)}


def offsets(shape, strides):
    return [sum(map(math.prod, zip(index, strides, strict=True))) for index in itertools.product(*map(range, shape))]


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(1, 3), st.integers(-2, 6)), min_size=1, max_size=3))
def test_concrete_layouts_agree_with_enumeration(axes):
    shape, strides = zip(*axes, strict=True)
    decision, physical = decide(shape, Layout(shape, strides)), offsets(shape, strides)
    assert decision.linearized == (physical == list(range(math.prod(shape))))
    assert overlaps_itself(shape, strides) == (len(set(physical)) < len(physical))
    if not decision.linearized:
        axis = decision.parting_index.index(1)
        assert shape[axis] > 1
        assert decision.symbolic_strides[axis] != strides[axis]
