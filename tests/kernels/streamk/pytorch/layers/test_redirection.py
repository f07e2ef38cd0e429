"""`redirect_matmuls`."""

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from tests.kernels.streamk.pytorch.layers.models import Mixed, check, converted, gradients, mlp
from tests.pytorch.support import reals
from wavec.kernels.streamk import redirect_matmuls
from wavec.kernels.streamk.pytorch.layers import causal

CALLS = {
    "@": (lambda a, b: a @ b, [(2, 5, 3), (3, 4)]),
    "matmul": (torch.matmul, [(3,), (3, 4)]),
    "linalg.matmul": (torch.linalg.matmul, [(5, 3), (3, 4)]),
    "dot": (torch.dot, [(3,), (3,)]),
    "mv": (torch.Tensor.mv, [(5, 3), (3,)]),
    "mm": (torch.Tensor.mm, [(5, 3), (3, 4)]),
    "bmm": (torch.bmm, [(2, 5, 3), (2, 3, 4)]),
    "addmm": (lambda c, a, b: torch.addmm(c, a, b, beta=2, alpha=-1), [(4,), (5, 3), (3, 4)]),
    "baddbmm": (torch.baddbmm, [(5, 4), (2, 5, 3), (2, 3, 4)]),
    "linear": (lambda x, w, b: nn.functional.linear(x, weight=w, bias=b), [(5, 3), (4, 3), (4,)]),
}


@pytest.mark.parametrize("case", CALLS)
def test_each_function_runs_on_wavec_inside_the_block_only(case, launches):
    function, shapes = CALLS[case]
    inputs = [reals(*shape) for shape in shapes]
    check(launches, 1, redirect_matmuls()(function), function, *inputs)
    function(*inputs)
    assert len(launches) == 1


def test_it_reaches_a_model_that_stays_as_it_is(launches):
    model, x = Mixed(), reals(2, 5, 6)
    check(launches, 4, redirect_matmuls()(model), model, x)
    check(launches, 4, redirect_matmuls()(converted(model)), model, x)
    check(launches, 4, redirect_matmuls()(torch.compile(model, backend="aot_eager", fullgraph=True)), model, x)
    torch.testing.assert_close(redirect_matmuls()(gradients)(model, x), gradients(model, x))
    assert type(model.first) is nn.Linear


@torch.no_grad()
def test_it_turns_an_encoders_fast_path_off(launches):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).double().eval()
    check(launches, 4, redirect_matmuls()(layer), layer, reals(3, 5, 8))


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda a: a.long() @ a.long(), "torch.int64"),
        (lambda a: torch.mm(a.to_sparse(), a), "sparse_coo"),
        (lambda a: torch.mm(a, a, out=torch.empty_like(a)), "`out`"),
        (lambda a: torch.mm(a, mat2=a), "by position"),
        (lambda a: torch.addmm(a, a, a, beta=a[0, 0]), "is a tensor"),
    ],
)
def test_what_it_leaves_to_torch_is_reported(call, reason, launches):
    with pytest.warns(UserWarning, match=f"runs on torch, since .*{reason}"):
        check(launches, 0, redirect_matmuls()(call), call, reals(3, 3))


@pytest.mark.parametrize("call", [lambda a: torch.mm(a, a), lambda a: torch.bmm(a, a[:1]), lambda a: a @ a.float()])
def test_what_torch_refuses_is_still_refused(call):
    with pytest.warns(UserWarning, match="runs on torch"), pytest.raises(RuntimeError), redirect_matmuls():
        call(reals(2, 3, 3))


def test_a_checkpoint_gets_the_right_gradients():
    """The weight is square, so the checkpoint would not notice if it were given the transpose."""
    layer, x = nn.Sequential(nn.Linear(6, 6).double(), *mlp()), reals(6, 6, grad=True)
    with pytest.warns(UserWarning, match="inside a checkpoint"), redirect_matmuls():
        found = torch.autograd.grad(checkpoint(layer, x, use_reentrant=False).sum(), x)
    torch.testing.assert_close(found, torch.autograd.grad(layer(x).sum(), x))


def heads(count=4, tokens=260, features=8, dtype=torch.float32):
    """As a model's projections lie: by token, and then by head."""
    return torch.randn(2, tokens, count, features).to(dtype).transpose(1, 2)


ATTENTION = {
    "plain": (1, lambda: (heads(), heads(), heads()), {}),
    "contiguous": (1, lambda: (heads().contiguous(), heads(), heads()), {"scale": 0.7}),
    "one projection": (1, lambda: heads(12).chunk(3, 1), {}),
    "grouped": (1, lambda: (heads(), heads(2), heads(2)), {"enable_gqa": True}),
    "short": (0, lambda: (heads(tokens=255),) * 3, {}),
    "more keys": (0, lambda: (heads(), heads(tokens=300), heads(tokens=300)), {}),
    "broadcast heads": (0, lambda: (heads(), heads(1), heads(1)), {}),
    "broadcast batch": (0, lambda: (heads(), heads()[:1], heads()[:1]), {}),
    "narrow values": (0, lambda: (heads(), heads(), heads(features=4)), {}),
    "wide": (0, lambda: (heads(1, features=264),) * 3, {}),
    "strided": (0, lambda: (heads()[..., ::2],) * 3, {}),
    "no batch": (0, lambda: (heads()[0],) * 3, {}),
    "empty": (0, lambda: (heads()[:0],) * 3, {}),
    "f64": (0, lambda: (heads(dtype=torch.float64),) * 3, {}),
    "gradients": (0, lambda: (heads(), heads(), heads().requires_grad_()), {}),
    "not causal": (0, lambda: (heads(),) * 3, {"is_causal": False}),
    "masked": (0, lambda: (heads(),) * 3, {"is_causal": False, "attn_mask": torch.eye(260, dtype=torch.bool)}),
    "dropout": (0, lambda: (heads(),) * 3, {"dropout_p": 1.0}),
}


@pytest.mark.parametrize("case", ATTENTION)
def test_only_long_causal_attention_is_redirected_and_has_the_strides_of_torchs(case, launches):
    count, make, options = ATTENTION[case]
    tensors, options = make(), {"is_causal": True} | options
    wanted = nn.functional.scaled_dot_product_attention(*tensors, **options)
    with redirect_matmuls():
        result = nn.functional.scaled_dot_product_attention(*tensors, **options)
    torch.testing.assert_close(result, wanted, check_stride=True)
    assert len(launches) == count


def test_zeros_that_have_no_memory_are_left_to_torch():
    """Its own result for them varies from call to call, so there is none to compare."""
    assert causal._attend(heads(), heads(), torch._efficientzerotensor(2, 4, 260, 8), is_causal=True) is None


def test_a_kernel_of_torchs_that_was_asked_for_is_used_and_its_errors_stand(launches):
    with redirect_matmuls():
        with sdpa_kernel(SDPBackend.MATH):
            nn.functional.scaled_dot_product_attention(heads(), heads(), heads(), is_causal=True)
        with pytest.raises(RuntimeError, match="same dtype"):
            nn.functional.scaled_dot_product_attention(heads(), heads(), heads().half(), is_causal=True)
        with pytest.raises(RuntimeError, match="divide"):
            nn.functional.scaled_dot_product_attention(heads(), heads(3), heads(3), is_causal=True, enable_gqa=True)
    assert not launches
