"""Runs long causal attention on wavec. After the linear layers, it is most of a language model's prefill.

torch's kernel for the CPU takes keys by blocks of 512, and so computes much that the mask then drops.
"""

import functools
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType

import torch
import wrapt
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from wavec.kernels.attention import launch
from wavec.kernels.attention.rules import MAX_FEATURES
from wavec.kernels.streamk.pytorch.layers.stand_ins import Converted
from wavec.runtime.replay import are_plain
from wavec.runtime.torch_private import attention_name

_FEWEST_TOKENS = 256  # below which torch is about as fast, or faster
_MODELING = "transformers.modeling_utils"
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """`scaled_dot_product_attention`, or None for a call that is left to torch."""
    if not are_plain(tensors := (query, key, value)) or attn_mask is not None or dropout_p or not is_causal:
        return None
    if not all(each.dim() == 4 and each.stride(3) == 1 and each.dtype == query.dtype for each in tensors):
        return None
    (batch, heads, tokens, features), key_heads = query.shape, key.size(1)
    if not key.shape == value.shape == (batch, key_heads, tokens, features) or tokens < _FEWEST_TOKENS:
        return None
    if (
        query.dtype not in _DTYPES
        or features > MAX_FEATURES
        or (heads % key_heads if enable_gqa else heads != key_heads)
    ):
        return None
    if not all(each.numel() and each.data_ptr() for each in tensors):
        return None
    if not torch.backends.cuda.flash_sdp_enabled():  # which `sdpa_kernel` sets for the CPU too
        return None
    result = torch.empty_like(query)  # with torch's strides, on which a caller's `view` may rely
    launch.run(launch.ATTENTION, tensors, True, None if scale is None else float(scale), result=result)
    return result


class CausalRedirection(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if func is nn.functional.scaled_dot_product_attention and (result := _attend(*args, **kwargs)) is not None:  # type: ignore[arg-type]
            return result
        return func(*args, **kwargs)


def _is_converted(module: nn.Module) -> bool:
    return getattr(module, "is_causal", None) is True and any(isinstance(each, Converted) for each in module.modules())


class _Sdpa:
    """Hugging Face's layers look their attention function up by name, and pass themselves to it.

    This stands for its "sdpa", which still runs, so masks and options mean what they did.
    """

    def __init__(self, original: Callable[..., object]) -> None:
        functools.update_wrapper(self, original)
        self._original = original

    def __call__(self, module: nn.Module, query: Tensor, *args: object, **kwargs: object) -> object:
        is_long = not is_dynamo_compiling() and type(tokens := query.size(-2)) is int and tokens >= _FEWEST_TOKENS
        if is_long and _is_converted(module):
            with CausalRedirection():
                return self._original(module, query, *args, **kwargs)
        return self._original(module, query, *args, **kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        """As the original, so that a model that was never converted loads without wavec."""
        return operator.getitem, ((self._original,), 0)


def may_be_redirected(module: nn.Module) -> bool:
    """Whether it is a causal attention layer of Hugging Face's whose calls come here."""
    functions = getattr(sys.modules.get(_MODELING), "ALL_ATTENTION_FUNCTIONS", {})
    return attention_name(module) == "sdpa" and isinstance(functions.get("sdpa"), _Sdpa) and _is_converted(module)


def _wrap_sdpa(modeling: ModuleType) -> None:
    if interface := getattr(modeling, "AttentionInterface", None):  # which old releases lack
        interface.register("sdpa", _Sdpa(interface()["sdpa"]))


wrapt.register_post_import_hook(_wrap_sdpa, _MODELING)
