"""A product that has run before on plain CPU tensors still gets every check."""

import pytest
import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import wavec as wv
from wavec.kernels.streamk import GemmConfig, linear, matmul
from wavec.kernels.streamk.launch import shortcut
from wavec.kernels.streamk.operations import MATMUL
from wavec.runtime.devices.interpreted import _Interpreter


@pytest.fixture
def warm():
    """A, B and a result, with whose like `matmul` has run."""
    a, b, out = (each.clone() for each in torch.randint(-9, 9, (3, 16, 16)).float())
    matmul(a, b), matmul(a, b, out=out)
    return a, b, out


def test_other_buffers_and_strides_need_not_go_the_long_way(monkeypatch):
    split = GemmConfig(workgroups=3, schedule="streamk")
    for turn in range(5):
        if turn == 2:  # the first turn's recordings may be of a scratch that has grown since
            monkeypatch.delattr(shortcut, "run_gemm")
        (a, b), bias, out = torch.randint(-9, 9, (2, 20, 300)).float(), torch.randn(20).round(), torch.empty(20, 20)
        assert torch.equal(matmul(a, b.T), a @ b.T)
        assert torch.equal(matmul(a, b.T.contiguous()), a @ b.T)
        assert torch.equal(matmul(a, b.T, out=out, config=split), a @ b.T)
        assert out._version == 1
        with torch.no_grad():
            assert torch.equal(linear(a, torch.nn.Parameter(b), bias, activation="relu"), (a @ b.T + bias).relu())


@pytest.mark.parametrize("place", range(3))
def test_a_shrunk_storage_is_refused(warm, place):
    warm[place].untyped_storage().resize_(1020)
    with pytest.raises(ValueError, match="was shrunk to 1020"):
        matmul(*warm[:2], out=warm[2])


def test_a_result_that_overlaps_or_is_misaligned_is_refused(warm):
    a, b, _ = warm
    with pytest.raises(ValueError, match="`out` overlaps `b`"):
        matmul(a, b, out=b)
    with pytest.raises(ValueError, match="misaligned"):
        matmul(a, b, out=torch.frombuffer(bytearray(1025), dtype=torch.float32, offset=1).view(16, 16))


def test_views_that_only_interleave_are_served_and_leave_no_recording_for_those_that_overlap():
    a, wide = torch.randint(-9, 9, (16, 16)).float(), torch.randint(-9, 9, (16, 32)).float()
    for _ in range(2):
        assert torch.equal(matmul(a, wide[:, :16], out=wide[:, 16:]), a @ wide[:, :16])
        assert torch.equal(matmul(a, wide[:, :16], out=torch.empty(16, 32)[:, 16:]), a @ wide[:, :16])
        with pytest.raises(ValueError, match="`out` overlaps `b`"):
            matmul(a, wide[:, :16], out=wide[:, 15:31])


def test_a_refused_call_leaves_the_version_alone(warm):
    a, b, _ = warm
    with pytest.raises(ValueError, match="overlaps"):
        matmul(a, b, out=b)
    assert b._version == 0


def test_a_negated_or_meta_tensor_still_reaches_torch(warm):
    a, b, _ = warm
    assert torch.equal(matmul(a._neg_view(), b), -a @ b)
    assert matmul(a.to("meta"), b.to("meta")).is_meta
    assert matmul(a.requires_grad_(), b).grad_fn is not None


def test_modes_still_see_the_op(warm):
    class Dispatches(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(str(op))
            return op(*args, **kwargs or {})

    class Functions(TorchFunctionMode):
        __torch_function__ = Dispatches.__torch_dispatch__

    for mode in (Dispatches, Functions):
        seen = []
        with mode():
            matmul(*warm[:2])
        assert sum(each.startswith("wavec.matmul") for each in seen) == 1
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert isinstance(matmul(*warm[:2]), FakeTensor)


def test_an_empty_input_does_not_pass_for_one_fewer(warm):
    x, weight, _ = warm
    linear(x, weight[:1])
    assert linear(x[:0], weight, x[0]).shape == (0, 16)


def test_an_interrupt_comes_through_and_counts_as_a_write(warm, monkeypatch):
    def interrupt(key, tensors):
        raise KeyboardInterrupt

    monkeypatch.setattr(shortcut, "replay", interrupt)
    version = warm[2]._version
    for out in (warm[2], warm[2].numpy()):
        with pytest.raises(KeyboardInterrupt):
            matmul(*warm[:2], out=out)
    assert warm[2]._version == version + 1


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_autocast_transforms_tracers_and_the_profiler_still_see_the_op(warm):
    a, b, _ = warm
    with torch.autocast("cpu", torch.bfloat16):
        assert matmul(a, b).dtype is torch.bfloat16
    assert torch.equal(torch.vmap(matmul, (0, None))(torch.stack([a, b]), b), torch.stack([a @ b, b @ b]))
    with forward_ad.dual_level():
        assert torch.equal(forward_ad.unpack_dual(matmul(forward_ad.make_dual(a, b), b)).tangent, b @ b)
    assert torch.equal(torch.jit.trace(lambda x, y: matmul(x, y), (a, b))(b, a), b @ a)
    with torch.profiler.profile() as profile:
        matmul(a, b)
    assert "wavec::matmul" in {each.name for each in profile.events()}


def test_tensors_of_the_same_sizes_are_told_apart(warm):
    a, b, _ = warm
    for _ in range(2):
        for left, right in ((a.T, b), (a, b.T), (a, a), (a.view(8, 32), b.view(32, 8)), (a[0].expand(16, 16), b)):
            assert torch.equal(matmul(left, right), left @ right)
        with pytest.raises(TypeError, match="dtype"):
            matmul(a, b.int())
        with pytest.raises((TypeError, RuntimeError), match=r"(?i)dense|sparse"):
            matmul(a, b.to_sparse())
        with pytest.raises(TypeError, match="Pass all tensors or all arrays"):
            matmul(a, b, out=b.numpy().copy())


@pytest.mark.filterwarnings("ignore:.*(prototype|beta)")
@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("odd", [lambda x: torch.nested.as_nested_tensor([x[:5], x[5:]]), torch.Tensor.to_sparse_csr])
def test_a_tensor_without_strides_is_left_to_the_long_way(warm, odd, place):
    a, b, out = (odd(each) if number == place else each for number, each in enumerate(warm))
    assert shortcut.run_directly(MATMUL, (None, None), None, (a, b), out) is None


def test_a_weight_that_ran_without_gradients_gets_them_later(warm):
    x, weight = warm[0], torch.nn.Parameter(warm[1])
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert torch.equal(matmul(x, weight), x @ weight)
            assert matmul(x, weight).is_inference() == (mode is torch.inference_mode)
    assert matmul(x, weight).grad_fn is not None


def test_the_interpreter_is_not_passed_by(warm, monkeypatch):
    seen, run = [], _Interpreter.run
    monkeypatch.setattr(_Interpreter, "run", lambda *arguments: seen.append(run(*arguments)))
    with wv.interpret():
        assert torch.equal(matmul(*warm[:2]), warm[0] @ warm[1])
    assert len(seen) == 1
