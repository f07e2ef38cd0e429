"""`F.linear` on wavec, for whatever a layer may be given, and the forward of the layers that are just that."""

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from wavec.errors import KernelError
from wavec.kernels.streamk.gemm import linear
from wavec.kernels.streamk.launch.shortcut import run_directly
from wavec.kernels.streamk.operations import LINEAR
from wavec.kernels.streamk.pytorch.layers.fallback import report_fallback, why_unsupported
from wavec.kernels.streamk.pytorch.weight import TensorWeight
from wavec.runtime.torch_private import map_jagged, nest, weight_and_bias

_REMEDY = "To run it on torch, call `restore_linears` on it or on the model, or leave `redirect_matmuls`."


class LayerError(RuntimeError, TypeError, ValueError):
    """Caught by code that expects torch's errors, which are the first, and by code that expects wavec's."""


def project(caller: str, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`caller` names the layer in messages. A model makes hundreds of these calls for each token."""
    if type(weight) is TensorWeight:
        return _project_anything(caller, x, weight, bias)
    try:
        result = run_directly(LINEAR, (None,), None, (x, weight) if bias is None else (x, weight, bias), None)
    except (TypeError, ValueError):
        result = None  # the long way finds out why, and what to do
    return _project_anything(caller, x, weight, bias) if result is None else result


def _project_anything(caller: str, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if isinstance(x, Tensor) and x.is_nested:
        if x.layout is torch.jagged:
            return map_jagged(x, lambda values: project(caller, values, weight, bias))
        return _nested_like(x, project(caller, _rows_of(x), weight, bias))
    if type(weight) is not TensorWeight and (reason := why_unsupported(x, weight, bias)):
        report_fallback(caller, reason)
        return nn.functional.linear(x, weight, bias)
    try:
        return linear(x, weight, bias)
    except (TypeError, ValueError, KernelError) as error:
        raise LayerError(f"{caller} cannot run on wavec: {error}\n{_REMEDY}") from error


def _rows_of(nested: Tensor) -> Tensor:
    """The rows of all the sequences, which make one GEMM."""
    return torch.cat([each.unsqueeze(0).flatten(0, -2) for each in nested.unbind()])


def _nested_like(nested: Tensor, rows: Tensor) -> Tensor:
    sequences, start = [], 0
    for each in nested.unbind():
        count = each.unsqueeze(0).flatten(0, -2).size(0)
        sequences.append(rows[start : start + count].view(each.shape[:-1] + rows.shape[1:]))
        start += count
    return nest(sequences)


def _project_in_torchscript(caller: str, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.is_sparse or not x.is_floating_point():
        raise RuntimeError(
            f"{caller} takes no sparse or complex tensor in TorchScript. Call `restore_linears` before scripting it."
        )
    if x.is_nested:
        return _nested_like(x, torch.ops.wavec.linear(_rows_of(x), weight, bias))
    return torch.ops.wavec.linear(x, weight, bias)


vars(project)["__prepare_scriptable__"] = lambda: _project_in_torchscript


# A compiled graph that read a layer's name would serve that layer alone, and not others like it. So no forward lets
# Dynamo see the name.


def linear_forward(self: nn.Linear, input: Tensor) -> Tensor:
    if torch.jit.is_scripting():
        weight, bias = self.weight, self.bias
    else:
        weight, bias = weight_and_bias(self)
    return project("a compiled layer" if is_dynamo_compiling() else self.wavec_name, input, weight, bias)


def subclass_forward(self: nn.Linear, input: Tensor) -> Tensor:
    """A subclass may have its own way to find its weight."""
    return project("a compiled layer" if is_dynamo_compiling() else self.wavec_name, input, self.weight, self.bias)


def conv1d_forward(self: nn.Module, x: Tensor) -> Tensor:
    """Hugging Face's `Conv1D` is a linear layer whose weight is stored transposed, unless it is quantized."""
    if torch.jit.is_scripting():
        weight = self.weight.t()
    else:
        weight = self.weight
        weight = weight if type(weight) is TensorWeight else weight.t()
    return project("a compiled layer" if is_dynamo_compiling() else self.wavec_name, x, weight, self.bias)
