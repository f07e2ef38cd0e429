"""Derivatives in both modes. Their GEMMs are wavec ops on transposed views, so they are differentiable in turn."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from wavec.pytorch.autograd import Derivative

_OPS = torch.ops.wavec


def _flip(matrices: Any) -> Any:
    return matrices.transpose(-1, -2) if matrices.dim() > 1 else matrices


def _is_transposed(matrices: Any) -> Any:
    return matrices.stride(-1) > 1 and matrices.stride(-2) == 1


def _product_like(like: Any, left: Any, right: Any, multiply: Callable[[Any, Any], Any]) -> Any:
    """`left @ right` in the layout of `like`, or autograd would make a transposed copy to accumulate into."""
    return _flip(multiply(_flip(right), _flip(left))) if _is_transposed(like) else multiply(left, right)


def _gradient(factor: Any, left: Any, right: Any) -> Any:
    """`left @ right`, summed over the batch dimensions along which the factor was broadcast."""
    if factor.dim() == 2 and left.dim() > 2 and left.stride(-2) <= 1 and right.stride(-1) <= 1:
        # The sum over the batch becomes part of K, with no product kept for each sample.
        depth = functools.reduce(operator.mul, right.shape[:-1])
        left, right = _flip(_flip(left).reshape(depth, left.shape[-2])), right.reshape(depth, right.shape[-1])
    return _product_like(factor, left, right, _OPS.matmul).sum_to_size(factor.shape)


def _factor_gradients(grad: Any, a: Any, b: Any, needs_a: bool, needs_b: bool) -> tuple[Any, Any]:
    if a.element_size() == 1:
        raise NotImplementedError(f"a product of {a.dtype} has no backward. Detach its arguments.")
    left, right, grad = a, b, grad.to(a.dtype)
    if b.dim() == 1:
        right, grad = b.unsqueeze(-1), grad.unsqueeze(-1)
    if a.dim() == 1:
        left, grad = a.unsqueeze(0), grad.unsqueeze(-2)
    return (
        _gradient(left, grad, _flip(right)).reshape(a.shape) if needs_a else None,
        _gradient(right, _flip(left), grad).reshape(b.shape) if needs_b else None,
    )


def _save(ctx: Any, *tensors: Any) -> None:
    ctx.save_for_backward(*tensors)
    ctx.save_for_forward(*tensors)


def _primals(ctx: Any) -> list[Any]:
    return [tensor if tensor is None else forward_ad.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]


def _matmul_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    _save(ctx, *inputs[:2])
    ctx.dtype = output.dtype


def _matmul_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    return _factor_gradients(grad, *ctx.saved_tensors, *ctx.needs_input_grad[:2])


def _matmul_jvp(ctx: Any, along_a: Any, along_b: Any, *_: Any) -> Any:
    a, b = _primals(ctx)
    return _OPS.matmul(along_a, b, out_dtype=ctx.dtype) + _OPS.matmul(a, along_b, out_dtype=ctx.dtype)


def _addmm_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    c, a, b, ctx.alpha, ctx.beta, _ = inputs
    _save(ctx, a, b)
    ctx.shape = c.shape


def _addmm_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    scaled = grad if ctx.alpha == 1 else grad * ctx.alpha
    for_c = grad.sum_to_size(ctx.shape) * ctx.beta if ctx.needs_input_grad[0] else None
    return for_c, *_factor_gradients(scaled, *ctx.saved_tensors, *ctx.needs_input_grad[1:3])


def _addmm_jvp(ctx: Any, along_c: Any, along_a: Any, along_b: Any, *_: Any) -> Any:
    a, b = _primals(ctx)
    return _OPS.addmm(_OPS.addmm(along_c, along_a, b, alpha=ctx.alpha, beta=ctx.beta), a, along_b, alpha=ctx.alpha)


def _linear_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    x, weight, bias, ctx.activation, _ = inputs
    _save(ctx, x, weight, bias, output if ctx.activation == "relu" else None)


def _through_activation(activation: str | None, grad: Any, x: Any, weight: Any, bias: Any, output: Any) -> Any:
    if activation is None:
        return grad
    if activation == "relu":
        return torch.ops.aten.threshold_backward(grad, output, 0)
    before = _OPS.linear(x, weight, bias)  # computed again, since the fused forward never stored it
    if activation == "gelu":
        return torch.ops.aten.gelu_backward(grad, before)
    gate = torch.sigmoid(before)
    return grad * gate * (1 + before * (1 - gate))


def _linear_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    x, weight, bias, _ = saved = ctx.saved_tensors
    grad = _through_activation(ctx.activation, grad, *saved)
    for_x, for_weight = _factor_gradients(grad, x, _flip(weight), *ctx.needs_input_grad[:2])
    for_bias = grad.to(bias.dtype).sum_to_size(bias.shape) if ctx.needs_input_grad[2] else None
    return for_x, None if for_weight is None else _flip(for_weight), for_bias


def _linear_jvp(ctx: Any, along_x: Any, along_weight: Any, along_bias: Any, *_: Any) -> Any:
    x, weight, bias, output = _primals(ctx)
    along = _OPS.linear(along_x, weight, along_bias) + _OPS.linear(x, along_weight)
    return _through_activation(ctx.activation, along, x, weight, bias, output)


def _grouped_backward(ctx: Any, grad: Any) -> tuple[Any, ...]:
    a, b, offsets = ctx.saved_tensors
    if a.element_size() == 1:
        raise NotImplementedError(f"a product of {a.dtype} has no backward. Detach its arguments.")

    def multiply(left: Any, right: Any) -> Any:
        return _OPS.grouped_matmul(left, right, offsets)

    needs_a, needs_b = ctx.needs_input_grad[:2]
    if b.dim() == 3:
        return multiply(grad, _flip(b)) if needs_a else None, _product_like(
            b, _flip(a), grad, multiply
        ) if needs_b else None
    return _flip(multiply(b, _flip(grad))) if needs_a else None, multiply(_flip(a), grad) if needs_b else None


def _grouped_jvp(ctx: Any, along_a: Any, along_b: Any, *_: Any) -> Any:
    a, b, offsets = _primals(ctx)
    return _OPS.grouped_matmul(along_a, b, offsets) + _OPS.grouped_matmul(a, along_b, offsets)


MATMUL = Derivative(_matmul_context, _matmul_backward, _matmul_jvp)
ADDMM = Derivative(_addmm_context, _addmm_backward, _addmm_jvp)
LINEAR = Derivative(_linear_context, _linear_backward, _linear_jvp)
GROUPED_MATMUL = Derivative(lambda ctx, inputs, output: _save(ctx, *inputs[:3]), _grouped_backward, _grouped_jvp)
