"""The Python functions' way into the ops. Dynamo traces all of this."""

# Results come from torch's dispatcher, which is untyped.
# mypy: warn-return-any=False

import numbers
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy

from wavec.dtypes import as_dtype, torch_name
from wavec.kernels.streamk.config import GemmConfig
from wavec.kernels.streamk.epilogue import EpilogueFunction
from wavec.kernels.streamk.pytorch import ops
from wavec.kernels.streamk.pytorch.encoding import encode_config, name_epilogue
from wavec.kernels.streamk.weights.factors import WeightScales
from wavec.runtime.torch_private import guard_identity, watch_guards

PLAIN = (torch.Tensor, torch.nn.Parameter)
_TENSORS = (Tensor, Proxy)  # the second stands for one in `torch.fx.symbolic_trace`
_THIS = sys.modules[__name__]
_WATCH_GUARDS = *watch_guards(keyed=True), *watch_guards(keyed=False)


def _is_watched() -> bool:
    for probe, allowed in _WATCH_GUARDS:  # noqa: SIM110, since a generator takes twice as long
        if probe() not in allowed:
            return True
    return False


def choose_route(*arguments: Any) -> ModuleType | None:
    """This module if anything in torch must see the call, and None if a direct launch, which is quicker, will do."""
    if not isinstance(arguments[0], Tensor):
        return _THIS if isinstance(arguments[0], Proxy) else None
    if is_dynamo_compiling() or _is_watched():
        return _THIS
    for argument in arguments:
        if type(argument) in PLAIN:
            if (argument.requires_grad and torch.is_grad_enabled()) or argument.is_neg() or argument.is_meta:
                return _THIS
        elif argument is not None and isinstance(argument, _TENSORS):
            return _THIS
    return None


def _tensor(name: str, argument: object) -> Tensor:
    if not isinstance(argument, _TENSORS):
        raise TypeError(f"`{name}` is a {type(argument).__name__} among tensors. Pass all tensors or all arrays.")
    return argument


def _operand(name: str, argument: object, like: Tensor) -> Tensor:
    """A number becomes a tensor that the epilogue sees at the same precision."""
    if not isinstance(argument, numbers.Real):
        return _tensor(name, argument)
    whole = isinstance(argument, numbers.Integral) and not like.dtype.is_floating_point
    dtype = torch.int32 if whole else torch.float64 if like.dtype == torch.float64 else torch.float32
    return like.new_full((), argument, dtype=dtype)


def _torch_dtype(dtype: object) -> torch.dtype | None:
    return dtype if dtype is None or isinstance(dtype, torch.dtype) else _convert_dtype(dtype)


def _convert_dtype(dtype: object) -> torch.dtype:
    try:
        return getattr(torch, torch_name(as_dtype(dtype)))
    except TypeError as error:
        raise TypeError(f"`out_dtype`: {error}") from None


def _name(epilogue: EpilogueFunction | None) -> str | None:
    if epilogue is None:
        return None
    guard_identity(epilogue)
    return name_epilogue(epilogue, id(epilogue))


def _out(out: object, out_dtype: object) -> Tensor:
    tensor = _tensor("out", out)
    if out_dtype is not None and tensor.dtype != out_dtype:
        raise TypeError(f"`out` has dtype {tensor.dtype}, but `out_dtype` is {out_dtype}")
    return tensor


def _op(name: str, weight: WeightScales | None) -> Callable[..., Tensor]:
    """The op, or its twin if the second factor holds a quantized weight's values."""
    if weight is None:
        return getattr(ops, name)
    twin, scales, header = ops.QUANTIZED[name], list(weight.arrays), weight.layout.header()
    return lambda a, b, *rest, **keywords: twin(a, b, scales, header, *rest, **keywords)


def matmul(
    a: Tensor,
    b: object,
    out: object,
    out_dtype: object,
    config: GemmConfig | None,
    epilogue: EpilogueFunction | None,
    operands: Sequence[object],
    outputs: Sequence[object],
    weight: WeightScales | None,
) -> Tensor:
    b, out_dtype, code = _tensor("b", b), _torch_dtype(out_dtype), encode_config(config)
    tensors = [_operand("operands", each, a) for each in operands]
    name = _name(epilogue)
    written = [_tensor("outputs", each) for each in outputs]
    if out is None:
        if written:
            op = _op("fused_matmul_outputs", weight)
            return op(a, b, tensors, written, epilogue=name, out_dtype=out_dtype, config=code)
        if name is None:
            return _op("matmul", weight)(a, b, out_dtype=out_dtype, config=code)
        return _op("fused_matmul", weight)(a, b, tensors, epilogue=name, out_dtype=out_dtype, config=code)
    out = _out(out, out_dtype)
    if written:
        _op("matmul_outputs_into", weight)(a, b, out, tensors, written, epilogue=name, config=code)
    else:
        _op("matmul_into", weight)(a, b, out, tensors, epilogue=name, config=code)
    return out


def addmm(c: object, a: Tensor, b: object, alpha: float, beta: float, config: GemmConfig | None) -> Tensor:
    return ops.addmm(_tensor("c", c), a, _tensor("b", b), alpha=alpha, beta=beta, config=encode_config(config))


def linear(
    x: Tensor,
    weight: object,
    bias: object,
    activation: str | None,
    config: GemmConfig | None,
    scales: WeightScales | None,
) -> Tensor:
    bias = None if bias is None else _tensor("bias", bias)
    return _op("linear", scales)(
        x, _tensor("weight", weight), bias, activation=activation, config=encode_config(config)
    )


def scaled_matmul(
    a: Tensor,
    b: object,
    scale_a: object,
    scale_b: object,
    bias: object,
    out: object,
    out_dtype: object,
    config: GemmConfig | None,
    epilogue: EpilogueFunction | None,
    operands: Sequence[object],
) -> Tensor:
    scale_a, scale_b = (float(each) if isinstance(each, int) else each for each in (scale_a, scale_b))
    given = a, _tensor("b", b), _operand("scale_a", scale_a, a), _operand("scale_b", scale_b, a)
    out_dtype, code = _torch_dtype(out_dtype), encode_config(config)
    if bias is None and out is None and epilogue is None:
        return ops.scaled_matmul(*given, out_dtype=out_dtype, config=code)
    further = None if bias is None else _tensor("bias", bias), [_operand("operands", each, a) for each in operands]
    if out is None:
        return ops.fused_scaled_matmul(*given, *further, epilogue=_name(epilogue), out_dtype=out_dtype, config=code)
    ops.scaled_matmul_into(*given, *further, _out(out, out_dtype), epilogue=_name(epilogue), config=code)
    return out


def grouped_matmul(
    a: Tensor,
    b: object,
    offsets: object,
    routing: Sequence[object],
    out: object,
    out_dtype: object,
    config: GemmConfig | None,
    epilogue: EpilogueFunction | None,
    operands: Sequence[object],
    scales: Sequence[object],
    weight: WeightScales | None,
) -> Tensor:
    b, offsets, out_dtype, code = (
        _tensor("b", b),
        _tensor("offsets", offsets),
        _torch_dtype(out_dtype),
        encode_config(config),
    )
    if all(each is None for each in (*routing, *scales, weight, out, out_dtype, epilogue)):
        return ops.grouped_matmul(a, b, offsets, config=code)
    named = zip(("b[1]", "gather", "scatter", "weights"), routing, strict=True)
    second, gather, scatter, weights = [None if each is None else _tensor(name, each) for name, each in named]
    given = a, b, second, offsets, [_operand("operands", each, a) for each in operands], gather, weights
    fused, into, scaled = _op("fused_grouped_matmul", weight), _op("grouped_matmul_into", weight), []
    if scales:
        fused, into = ops.scaled_grouped_matmul, ops.scaled_grouped_matmul_into
        scaled = [[_tensor("scale_b" if place else "scale_a", each) for place, each in enumerate(scales)]]
    if out is None:
        return fused(*given, *scaled, epilogue=_name(epilogue), out_dtype=out_dtype, config=code)
    into(*given, *scaled, scatter, _out(out, out_dtype), epilogue=_name(epilogue), config=code)
    return out
