"""Every use of torch's private names, so that a new release of torch is checked in one place.

Importing this imports no torch. Its functions are for programs that have.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import wrapt

from wavec.ir.recording import Guard

if TYPE_CHECKING:
    from torch import Tensor, device, dtype
    from torch._C import DispatchKeySet, FunctionSchema
    from torch._dynamo.comptime import ComptimeContext
    from torch._ops import OpOverload
    from torch.fx import Node
    from torch.nn import Module

_Class = TypeVar("_Class", bound=type)
torch: Any = None
is_dynamo_compiling: Callable[[], bool] = bool  # which gives False


def _adopt(module: ModuleType) -> None:
    global torch, is_dynamo_compiling
    torch, is_dynamo_compiling = module, module.compiler.is_dynamo_compiling


# The hook runs once torch is imported, or at once if it is. Hooks that use this module are registered later.
wrapt.register_post_import_hook(_adopt, "torch")


def when_dynamo_is_imported(hook: Callable[[], object]) -> None:
    wrapt.register_post_import_hook(lambda _: hook(), "torch._dynamo")


def guard_identity(thing: object) -> None:
    """Makes the graph that Dynamo is tracing serve only this very object.

    Taking its `id` does that too, but older releases then still take any closure with the same code for the same.
    """
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.comptime.comptime(_install_identity_guard)


def _install_identity_guard(frame: ComptimeContext) -> None:
    variable, guards = (
        frame.get_local("thing")._i_will_not_complain_if_bc_breaks_VariableTracker(),
        torch._dynamo.guards,
    )
    if variable.source and not isinstance(variable, torch._dynamo.variables.UserMethodVariable):  # made at each use
        guards.install_guard(variable.source.make_guard(guards.GuardBuilder.ID_MATCH))


def extension_file() -> str:
    """The shared library that links all of torch's others, the GPU's runtime among them."""
    return str(torch._C.__file__)


def stream_reader(device: int) -> Callable[[], int]:
    """Gives the raw handle of the current stream, for a twentieth of what `torch.cuda.current_stream` costs."""
    return functools.partial(torch._C._cuda_getCurrentRawStream, device)


def cpu_allocator() -> Callable[[tuple[int, ...], tuple[int, ...], Any], Any]:
    """`torch.empty_strided` for the CPU by inductor's way, for half the cost."""
    allocate: Callable[..., Any] = torch._C._dynamo.guards._empty_strided_cpu
    return allocate


def gpu_allocator(device: device) -> Callable[[tuple[int, ...], tuple[int, ...], dtype], Tensor]:
    """`torch.empty_strided` for a GPU. On the current one it takes inductor's way, for less than half the cost."""
    quick, current, index = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice, device.index

    def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: dtype) -> Tensor:
        if current() == index:
            return quick(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)

    return allocate


def is_in_bad_fork() -> bool:
    return bool(torch.cuda._is_in_bad_fork())


def increment_version(tensor: Tensor) -> None:
    torch._C._increment_version((tensor,))


def forward_mode_is_active() -> bool:
    return torch is not None and torch.autograd.forward_ad._current_level >= 0


def watch_guards(keyed: bool) -> tuple[Guard, ...]:
    """All hold unless a mode, a transform, autocast, a tracer or a profiler must see each op.

    Those that are `keyed` change the thread's dispatch keys, so a `tensor_matcher` notices them too.
    """
    native = torch._C
    if keyed:
        probes = native._are_functorch_transforms_active, native._is_any_autocast_enabled, native._is_tracing
        return tuple(Guard(probe, (False,)) for probe in probes)
    return (
        Guard(native._len_torch_dispatch_stack, (0,)),  # a matcher overlooks the keys of some, such as fake tensors'
        Guard(native._is_torch_function_mode_enabled, (False,)),
        Guard(functools.partial(vars(torch.autograd.profiler).get, "_is_profiler_enabled"), (False,)),
        Guard(functools.partial(vars(torch.autograd.forward_ad).get, "_current_level"), (-1,)),
    )


def tensor_matcher(tensors: Sequence[Any]) -> Callable[..., bool]:
    """Tells whether tensors are like these in type, dispatch keys, dtype, shape, strides and `requires_grad`.

    It is Dynamo's guard, and takes less time than reading two of those from Python. It refuses a tensor given twice.
    Give it only tensors that have sizes and strides: a nested one aborts the process.
    """
    guards = torch._C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    check: Callable[..., bool] = guards.check
    return check


def may_need_gradients(args: Sequence[object]) -> bool:
    return forward_mode_is_active() or bool(torch.is_grad_enabled() and torch._C._any_requires_grad(*args))


def forward_gradients_are_on() -> bool:
    return bool(torch._C._is_fwd_grad_enabled())


def forward_gradients(on: bool) -> AbstractContextManager[object]:
    manager: AbstractContextManager[object] = torch.autograd.forward_ad._set_fwd_grad_enabled(on)
    return manager


def apply_at_this_level(function: Any, *args: object) -> Any:
    """`Function.apply` would hand over to `torch.func`, which has already chosen the level that is running."""
    with torch._functorch.utils.enable_single_level_autograd_function():
        return super(torch.autograd.Function, function).apply(*args)


def below_autograd(op: OpOverload, keys: DispatchKeySet, args: Sequence[object], keywords: dict[str, object]) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & torch._C._after_autograd_keyset, *args, **keywords)


def backend_follows_autograd(keys: DispatchKeySet) -> bool:
    following = (keys & torch._C._after_autograd_keyset).highestPriorityTypeId()
    return following in (torch._C.DispatchKey.CPU, torch._C.DispatchKey.CUDA)


def excluding(key: str) -> Callable[[], AbstractContextManager[object]]:
    """Makes guards within which a dispatch key is skipped."""
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    return functools.partial(torch._C._ExcludeDispatchKeyGuard, keys)


def schema_of(op: OpOverload | str) -> FunctionSchema:
    """Of an op's overload, or of a name such as "wavec::matmul"."""
    schema: FunctionSchema = torch._C._get_schema(op, "") if isinstance(op, str) else op._schema
    return schema


def weight_and_bias(layer: Module) -> tuple[Tensor, Tensor | None]:
    """Far quicker than the attributes, for which a module looks only after Python has failed to find them."""
    parameters = layer._parameters
    if "weight" in parameters and "bias" in parameters:
        return parameters["weight"], parameters["bias"]
    if "weight" in layer._modules and "bias" in parameters:  # a quantized weight
        return layer._modules["weight"], parameters["bias"]
    return layer.weight, layer.bias  # pruning and parametrizations put something else in a parameter's place


def attention_name(layer: Module) -> str | None:
    """The name under which a layer of Hugging Face's looks its attention function up."""
    return getattr(getattr(layer, "config", None), "_attn_implementation", None)


def buffers_of(module: Module) -> dict[str, Any]:
    """In the order of their registration. Far quicker than the attributes, likewise."""
    buffers: dict[str, Any] = module._buffers
    return buffers


def on_conversion(handle: Callable[[Any, Callable[[Tensor], Tensor]], None]) -> Callable[[_Class], _Class]:
    """Lets a class of modules apply for itself the function by which `to`, `half` and their kin convert a tensor."""

    def apply(module: Module, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Module:
        handle(module, convert)
        return module

    def decorate(kind: Any) -> Any:
        kind._apply = apply
        return kind

    return decorate


def saved_tensors_are_hooked() -> bool:
    return not torch.compiler.is_dynamo_compiling() and (
        torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
    )


def passes_any_op_on(kind: type) -> bool:
    """Whether a class is one of torch's own that stand for a plain tensor: fake, functional, lazy or sharded."""
    return kind.__module__.startswith(
        ("torch._subclasses.", "torch.nn.parameter", "torch.distributed.tensor", "torch.distributed._functional")
    )


def nest(sequences: list[Tensor]) -> Tensor:
    """`torch.nested.as_nested_tensor`, in a form that TorchScript compiles."""
    return torch._nested_tensor_from_tensor_list(sequences)


def map_jagged(nested: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies a function of rows to a jagged tensor's values, and keeps what is known of its lengths."""
    if nested._ragged_idx == nested.dim() - 1:
        raise ValueError("a jagged tensor's rows must have one length, but its last dimension is the ragged one")
    return torch.nested.nested_tensor_from_jagged(
        function(nested.values()),
        nested.offsets(),
        nested.lengths(),
        nested._ragged_idx,
        nested._maybe_min_seqlen,
        nested._maybe_max_seqlen,
    )


def shard_by_keywords(op: OpOverload, keywords: list[str]) -> None:
    """DTensor remembers an op's strategy without regard to its keywords, unless they are listed."""
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._op_schema import RuntimeSchemaInfo

    info = RuntimeSchemaInfo(static_kwargkey=keywords, needs_pytree=True)
    DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[op] = info


def functionalization_mode() -> Any:
    """The class of dispatch mode under which torch.compile turns a graph's writes into values."""
    from torch._subclasses.functional_tensor import FunctionalTensorMode

    return FunctionalTensorMode


def traced_base(tensor: Tensor) -> tuple[Tensor, Node | None]:
    """Under functionalization: the tensor that this is a view of, or itself, and its node in any graph being traced."""
    from torch._higher_order_ops.auto_functionalize import get_base
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

    base = tensor if get_base(tensor) is None else get_base(tensor)
    if (mode := get_proxy_mode()) is None or not isinstance(base, torch._subclasses.functional_tensor.FunctionalTensor):
        return base, None
    return base, get_proxy_slot(base.from_functional(), mode.tracer, None, lambda slot: slot.proxy.node)


def int8_weight_product() -> tuple[str, Callable[..., Tensor]]:
    """A peer for benchmarks, with its name. It takes activations, an N x K weight, and a scale for each row."""
    return "torch._weight_int8pack_mm", torch._weight_int8pack_mm


def int4_weight_product() -> tuple[str, Callable[..., Tensor]]:
    """Likewise. It takes activations, what `pack_int4_weight` gave, the group, and each group's scale and offset."""
    return "torch._weight_int4pack_mm_for_cpu", torch._weight_int4pack_mm_for_cpu


def pack_int4_weight(codes: Tensor) -> Tensor:
    packed: Tensor = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
    return packed
