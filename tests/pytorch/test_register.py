"""A user's kernel as an op."""

import pytest
import torch

import wavec as wv
from tests.pytorch.support import assert_equal, integers
from wavec import Grid, Memory, Register, Tile, f64, i32
from wavec.pytorch import register

N, G = wv.symbols("N G")


@wv.kernel(Tile(N, 64), Grid(N))
def scale(x: Memory[N, f64], y: Memory[N, f64], factor: f64):
    n = wv.workgroup()
    wv.write(wv.read(x[n]) * factor, y[n])


@wv.kernel(Grid(G))
def total(x: Memory[N, f64], parts: Memory[G, f64], arrivals: Memory[1, i32], result: Memory[1, f64]):
    me, subtotal = wv.workgroup(), Register[f64](0)
    for place in wv.range(me, N, G):
        subtotal += wv.read(x[place])
    wv.write(subtotal, parts[me])
    with wv.when(wv.arrive(arrivals[0], G)):
        subtotal.set(0)
        for worker in wv.range(G):
            subtotal += wv.read(parts[worker])
        wv.write(subtotal, result[0])


@wv.kernel(Grid(N))
def add_pairs(x: Memory[2 * N, f64], sums: Memory[N, f64]):
    n = wv.workgroup()
    wv.write(wv.read(sums[n]) + wv.read(x[2 * n]) + wv.read(x[2 * n + 1]), sums[n])


def remember_factor(ctx, inputs, output):
    ctx.factor = inputs[1]


SCALE_INTO = register(scale, "wavec_tests::scale_into")
SCALE = register(
    scale,
    "wavec_tests::scale",
    outputs="y",
    setup_context=remember_factor,
    backward=lambda ctx, grad: SCALE(grad.contiguous(), ctx.factor),
)
TOTAL = register(total, "wavec_tests::total", outputs="result", workspaces="parts")
ADD_PAIRS = register(add_pairs, "wavec_tests::add_pairs", outputs="sums")


def test_schemas_come_from_annotations_and_writes():
    assert [str(op._schema).partition("(")[2] for op in (SCALE_INTO, SCALE, TOTAL)] == [
        "Tensor x, Tensor(a1!) y, float factor) -> ()",
        "Tensor x, float factor) -> Tensor",
        "Tensor x, SymInt G) -> Tensor",
    ]


def test_results(host_backend):
    x, y = integers(100), integers(100)
    torch.ops.wavec_tests.scale_into(x, y, factor=3)
    assert_equal(y, 3 * x)
    assert y._version == 1
    assert_equal(SCALE(x, 2), 2 * x)
    assert_equal(TOTAL(x, 3), x.sum(0, keepdim=True))
    assert_equal(ADD_PAIRS(x), x[::2] + x[1::2])


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (SCALE_INTO, lambda: (integers(9), integers(9), 2.0)),
        (SCALE, lambda: (integers(9, grad=True), 2.0)),
        (TOTAL, lambda: (integers(9), 3)),
        (ADD_PAIRS, lambda: (integers(10),)),
    ],
)
def test_opcheck(op, arguments):
    assert set(torch.library.opcheck(op, arguments()).values()) == {"SUCCESS"}


def test_the_users_backward():
    x = integers(5, grad=True)
    assert torch.autograd.gradcheck(SCALE, (x, 3.0))
    assert torch.autograd.gradgradcheck(SCALE, (x, 3.0))
    assert_equal(torch.func.grad(lambda x: SCALE(x, 3.0).sum())(x), torch.full_like(x, 3))


def test_compile_and_vmap():
    def chain(x):
        y = torch.empty_like(x)
        SCALE_INTO(x, y, 2.0)
        return TOTAL(ADD_PAIRS(y), 3)

    compiled = torch.compile(chain, fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (10, 200):
        assert_equal(compiled(x := integers(size)), 2 * x.sum(0, keepdim=True))
    assert_equal(torch.vmap(chain)(x := integers(3, 10)), 2 * x.sum(1, keepdim=True))


def test_an_unregistered_kernel_breaks_the_graph_and_still_writes():
    @torch.compile(backend="aot_eager")
    def chain(x):
        y = torch.zeros_like(x)
        scale(x + 1, y, 2.0)
        return y + 1

    for size in (10, 20):
        assert_equal(chain(x := integers(size)), 2 * x + 3)


def test_a_missing_derivative_is_an_error_and_never_zeros():
    x = integers(4, grad=True)
    with pytest.raises(NotImplementedError, match="has no backward"):
        TOTAL(x, 3).backward()
    with pytest.raises(NotImplementedError, match="`x` needs a gradient"):
        SCALE_INTO(x, integers(4), 2.0)
    with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
        torch.func.jvp(lambda x: SCALE(x, 2.0), (x,), (x,))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_the_fake_refuses_what_the_kernel_does(device):
    with pytest.raises(TypeError, match="`x` has dtype f32"):
        SCALE(torch.ones(4, device=device), 2.0)
    with pytest.raises(ValueError, match=r"`x` has shape \(5,\)"):
        ADD_PAIRS(integers(5).to(device))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("scale", {}, "a namespace and a name"),
        ("wavec_tests::scale", {}, "already an op"),
        ("wavec_tests::refused", {"outputs": "x"}, "`x` cannot be an output"),
        ("wavec_tests::refused", {"backward": print}, "Name `y` in `outputs`"),
    ],
)
def test_bad_registrations(name, options, message):
    with pytest.raises(ValueError, match=message):
        register(scale, name, **options)
    assert not hasattr(torch.ops.wavec_tests, "refused")
