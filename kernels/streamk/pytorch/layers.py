"""`nn.Linear` on wavec."""

import warnings
from typing import Any

import torch

from wavec.kernels.streamk.gemm import linear
from wavec.runtime.torch_private import print_as


class Linear(torch.nn.Linear):
    def forward(self, input: Any) -> Any:
        return linear(input, self.weight, self.bias)


print_as(Linear, "WavecLinear")


def convert_linears(model: Any) -> Any:
    """Changes each layer's class, so that whatever refers to the layer or its parameters still does."""
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"`model` must be a torch.nn.Module, not {type(model).__name__}")
    left = []
    for name, module in model.named_modules():
        if type(module) is torch.nn.Linear and "forward" not in vars(module):
            module.__class__ = Linear
        elif isinstance(module, torch.nn.Linear) and not isinstance(module, Linear):
            left.append(f"{name or 'the model'} ({type(module).__name__})")
    if left:
        warnings.warn(
            f"these layers stay on torch, since they subclass nn.Linear or wrap its forward: {', '.join(left)}",
            stacklevel=3,
        )
    return model
