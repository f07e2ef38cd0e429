"""A mode of torch's in which its matrix products run on wavec, whoever calls them."""

import functools
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from wavec.kernels.streamk.gemm import addmm, matmul
from wavec.kernels.streamk.pytorch.layers.attention import Attention, multi_head_attention
from wavec.kernels.streamk.pytorch.layers.causal import CausalRedirection
from wavec.kernels.streamk.pytorch.layers.fallback import report_fallback, why_unsupported
from wavec.kernels.streamk.pytorch.layers.projection import project
from wavec.runtime.torch_private import saved_tensors_are_hooked

# Each takes the arguments of a function of torch's, and gives its result, or else the reason to leave it to torch.
Redirect = Callable[..., object]


def _product(ranks: tuple[int, int] | None, added: int, /, *tensors: Tensor, **options: float) -> Tensor | str:
    """`ranks` are those that the factors must have, and `added` counts the tensors that come before them."""
    if len(tensors) != added + 2 or not all(isinstance(each, Tensor) for each in tensors):
        return "its arguments are not just tensors, given by position"
    if unknown := [name for name in options if not (added and name in ("alpha", "beta"))]:
        return f"it is given `{unknown[0]}`"
    if any(isinstance(factor, Tensor) for factor in options.values()):
        return "`alpha` or `beta` is a tensor"
    if reason := why_unsupported(*tensors):
        return reason
    a, b = tensors[added:]
    if ranks is not None and ((a.dim(), b.dim()) != ranks or a.shape[:-2] != b.shape[:-2]):
        return "it does not broadcast"
    try:
        return (
            addmm(tensors[0], a, b, alpha=options.get("alpha", 1), beta=options.get("beta", 1))
            if added
            else matmul(a, b)
        )
    except (TypeError, ValueError) as error:
        return str(error)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return project("`linear`", input, weight, bias)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None] | str:
    if static_k is not None or static_v is not None:
        return "it is given `static_k` or `static_v`"
    weights = [q_proj_weight, k_proj_weight, v_proj_weight] if use_separate_proj_weight else [in_proj_weight]
    parameters = weights, in_proj_bias, out_proj_weight, out_proj_bias, bias_k, bias_v
    layer = Attention("attention", num_heads, *parameters, add_zero_attn, dropout_p, training, batch_first=False)
    return multi_head_attention(
        layer, query, key, value, key_padding_mask, attn_mask, need_weights, average_attn_weights, is_causal
    )


_PRODUCTS = {
    "matmul": (None, 0),
    "dot": ((1, 1), 0),
    "mv": ((2, 1), 0),
    "mm": ((2, 2), 0),
    "bmm": ((3, 3), 0),
    "addmm": ((2, 2), 1),
    "baddbmm": ((3, 3), 1),
}
_REDIRECTS: dict[object, Redirect] = {
    getattr(home, name): functools.partial(_product, *form)
    for name, form in _PRODUCTS.items()
    for home in (torch, Tensor)
}
_REDIRECTS |= dict.fromkeys((Tensor.__matmul__, torch.linalg.matmul), _REDIRECTS[torch.matmul])
_REDIRECTS |= {functional.linear: _linear, functional.multi_head_attention_forward: _attention}


class Redirection(CausalRedirection):
    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if (redirect := _REDIRECTS.get(func)) is not None:
            if torch.is_grad_enabled() and saved_tensors_are_hooked():
                # A checkpoint runs its forward again outside any mode, and takes the tensors that torch's op then
                # saves for those that ours saved.
                result: object = "it is inside a checkpoint, or other hooks on saved tensors. Use `replace_linears`"
            else:
                result = redirect(*args, **kwargs)
            if not isinstance(result, str):
                return result
            report_fallback(f"`{func.__name__}`", result)
        elif func is functional.scaled_dot_product_attention:
            return super().__torch_function__(func, types, args, kwargs)
        return func(*args, **kwargs)
