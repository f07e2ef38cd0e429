"""A quantized weight under torch's transforms."""

import io

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from tests.kernels.streamk.weights.test_checkpoints import read
from tests.kernels.streamk.weights.test_factors import SPLIT, K, N, random_weight
from wavec.kernels.streamk import grouped_matmul, linear, matmul
from wavec.kernels.streamk.launch import run


def activations(*shape):
    return torch.randint(-2, 3, (*shape, K)).half()


def product(x, weight):
    return (x.double() @ weight.dequantize(torch.float64).mT).half()


def doubled(total):
    return 2 * total


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = random_weight("int4", 128, True).to("cpu")
        self.register_buffer("bias", torch.zeros(N).half())

    def forward(self, x):
        return linear(x, self.weight, self.bias, config=SPLIT)


def test_a_warm_call_is_one_launch_that_checks_nothing_again(launches, monkeypatch):
    layer, x = Layer(), activations(19)
    layer(x)
    monkeypatch.delattr(run, "_prepare")
    launches.clear()
    layer.weight.scales *= 2
    assert torch.equal(layer(x), product(x, layer.weight)) and len(launches) == 1


def test_the_op_passes_opcheck():
    layer = Layer()
    weight = layer.weight.values, [layer.weight.scales, layer.weight.zeros], layer.weight.layout.header()
    torch.library.opcheck(torch.ops.wavec.quantized_linear.default, (activations(19), *weight, layer.bias))
    with pytest.raises(ValueError, match="`scales` has 0 tensors"):
        torch.ops.wavec.quantized_linear(activations(19), weight[0], [], weight[2])


def test_every_member_of_the_family_compiles_to_one_graph_and_is_counted():
    layer, stack, ordered = (
        Layer(),
        random_weight("int8", K, shape=(2, N, K)).to("cpu"),
        read("gptq-4-act-order-ragged"),
    )

    def family(x, out):
        matmul(x, layer.weight.mT, out=out, epilogue=doubled, config=SPLIT)
        experts = grouped_matmul(x, stack, torch.tensor([4, 15]))
        return layer(x), experts, linear(x[:, :160].float(), ordered, activation="relu"), out

    x, compiled = activations(19), torch.compile(family, fullgraph=True, backend="aot_eager")
    expected = family(x, torch.empty(19, N).half())
    torch.testing.assert_close(compiled(x, torch.empty(19, N).half()), expected, rtol=0, atol=0)
    assert torch.equal(expected[-1], 2 * product(x, layer.weight))
    with FlopCounterMode(display=False) as counter:
        family(x, torch.empty(19, N).half())
    assert counter.get_total_flops() == 2 * 19 * (3 * N * K + 32 * 160)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_holds_the_packed_weight(strict):
    layer = Layer()
    program = torch.export.export(layer, (activations(6),), dynamic_shapes=({0: torch.export.Dim("m")},), strict=strict)
    assert "wavec.quantized_linear" in program.graph_module.code
    torch.export.save(program, file := io.BytesIO())
    assert torch.equal(torch.export.load(file).module()(x := activations(19)), product(x, layer.weight))


def test_vmap_autocast_and_the_meta_device():
    layer, x = Layer(), activations(2, 19)
    assert torch.equal(torch.vmap(layer)(x), product(x, layer.weight))
    with torch.autocast("cpu", torch.float16):
        assert torch.equal(layer(x[0].float()), product(x[0], layer.weight))
    assert layer.to("meta")(x.to("meta")).shape == (2, 19, N)


def test_a_backward_pass_is_refused():
    result = Layer()(activations(19).requires_grad_())
    with pytest.raises(NotImplementedError, match="A quantized weight is for inference"):
        result.sum().backward()
