"""The GEMM family, for torch tensors and NumPy arrays. Every member is one launch of the stream-K kernel."""

# Results come from torch's dispatcher and its allocator, which are untyped.
# mypy: warn-return-any=False

import numbers
from collections.abc import Sequence

from wavec.kernels.streamk import operations
from wavec.kernels.streamk.config import GemmConfig, check_config
from wavec.kernels.streamk.epilogue import EpilogueFunction
from wavec.kernels.streamk.launch import routes
from wavec.kernels.streamk.launch.run import run_gemm
from wavec.kernels.streamk.launch.shortcut import run_directly
from wavec.kernels.streamk.scaling.operations import scaled_call, scaled_grouped_call
from wavec.kernels.streamk.weights.factors import QUANTIZED, QUANTIZED_LINEAR, split_experts, split_weight, with_scales
from wavec.kernels.streamk.weights.weight import QuantizedWeight, Transposed
from wavec.runtime.arguments.types import AnyArray, ArrayOf, DTypeLike, Kind

_Experts = AnyArray | QuantizedWeight | Transposed


def matmul(
    a: ArrayOf[Kind],
    b: AnyArray | Transposed,
    *,
    out: AnyArray | None = None,
    out_dtype: "DTypeLike | None" = None,
    config: GemmConfig | None = None,
    epilogue: EpilogueFunction | None = None,
    operands: Sequence[AnyArray | float] = (),
    outputs: Sequence[AnyArray] = (),
) -> Kind:
    """`a @ b` by torch.matmul's rules for vectors, batches and broadcasting, with any strides.

    The result is of the inputs' kind, and has their dtype (i32 for i8, and f32 for fp8) unless `out` or `out_dtype`
    says otherwise. Sums are kept in f32, f64 or i32, and one config gives the same bits on every run.
    In an fp8 dtype that has no infinity, a result that is too large becomes the largest that there is.

    `epilogue(total, *operands, *outputs)` is traced into the kernel, and gives what is stored for a finished tile. An
    operand is a number, or an array that broadcasts to the result. An output is such an array too, which the epilogue
    updates through an `Output`. With the parameter `*, position`, it is also told the tile's `Position`.

    `b` may be the `mT` of a `QuantizedWeight`.
    """
    if config is not None:
        check_config(config)
    scales = None
    if isinstance(b, QUANTIZED):
        if not isinstance(b, Transposed):
            raise TypeError("a QuantizedWeight is N x K and multiplies along K, so pass its `mT` as `b`")
        a, b, scales = split_weight("a", a, b.weight)
    if plain := epilogue is scales is None and type(operands) is type(outputs) is tuple and not (operands or outputs):
        if (result := run_directly(operations.MATMUL, (out_dtype, None), config, (a, b), out)) is not None:
            return result
        ops = routes.through_torch(a, b, out)
    else:
        _check_epilogue(epilogue, operands, outputs)
        ops = routes.through_torch(a, b, out, *operands, *outputs)
    if ops is not None:
        return ops.matmul(a, b, out, out_dtype, config, epilogue, operands, outputs, scales)
    if plain:
        return run_gemm(operations.MATMUL, (out_dtype, None), a, b, (), config, out)
    operation = operations.matmul_with(len(operands), len(outputs))
    return run_gemm(*with_scales(scales, operation, (out_dtype, epilogue), a, b, (*operands, *outputs)), config, out)


def _check_epilogue(epilogue: object, operands: object, outputs: object) -> None:
    for name, given in (("operands", operands), ("outputs", outputs)):
        if not isinstance(given, (tuple, list)):
            raise TypeError(f"`{name}` must be a tuple or a list, not {type(given).__name__}")
        if len(given) > operations.MAX_OPERANDS:
            raise ValueError(f"there are {len(given)} `{name}`, past the limit of {operations.MAX_OPERANDS}")
    if not callable(epilogue) and (epilogue is not None or operands or outputs):
        raise TypeError(f"`epilogue` must be a function of the sum and the `operands`, not {type(epilogue).__name__}")


def addmm(
    c: AnyArray,
    a: ArrayOf[Kind],
    b: AnyArray,
    *,
    alpha: float = 1,
    beta: float = 1,
    config: GemmConfig | None = None,
) -> Kind:
    """`beta * c + alpha * matmul(a, b)`, rounded once. `c` broadcasts. A term whose factor is 0 adds no NaN."""
    check_config(config)
    if (ops := routes.through_torch(a, b, c)) is not None:
        return ops.addmm(c, a, b, alpha, beta, config)
    for name, factor in (("alpha", alpha), ("beta", beta)):
        if not isinstance(factor, numbers.Real):
            raise TypeError(f"`{name}` must be a real number, not {type(factor).__name__}")
    return run_gemm(operations.ADDMM, (), a, b, (c, alpha, beta), config)


def linear(
    x: ArrayOf[Kind],
    weight: AnyArray | QuantizedWeight,
    bias: AnyArray | None = None,
    *,
    activation: str | None = None,
    config: GemmConfig | None = None,
) -> Kind:
    """`activation(x @ weight.mT + bias)`, rounded once.

    The activation is "relu", "gelu" (the exact one), "gelu_tanh" or "silu". A `QuantizedWeight` is decoded tile by
    tile in the kernel, and `x` is not rounded for it.
    """
    check_config(config)
    options: tuple[object, ...]
    further: tuple[AnyArray, ...]
    if isinstance(weight, QuantizedWeight):
        x, weight, scales = split_weight("x", x, weight)
        operation, options, further = QUANTIZED_LINEAR[len(scales.arrays)], (activation, scales.layout), scales.arrays
    else:
        operation, options, further, scales = operations.LINEAR, (activation,), (), None
    inputs = (x, weight, *further) if bias is None else (x, weight, *further, bias)
    if (result := run_directly(operation, options, config, inputs, None)) is not None:
        return result
    if (ops := routes.through_torch(x, weight, bias)) is not None:
        return ops.linear(x, weight, bias, activation, config, scales)
    return run_gemm(operation, options, x, weight, inputs[2:], config)


def scaled_matmul(
    a: ArrayOf[Kind],
    b: AnyArray,
    scale_a: AnyArray | float,
    scale_b: AnyArray | float,
    bias: AnyArray | None = None,
    *,
    out: AnyArray | None = None,
    out_dtype: "DTypeLike | None" = None,
    config: GemmConfig | None = None,
    epilogue: EpilogueFunction | None = None,
    operands: Sequence[AnyArray | float] = (),
) -> Kind:
    """The product of fp8, fp4 or i8 matrices times their scales, plus a bias. It is f32 unless told otherwise.

    The scales' shapes and dtype say what they cover, with every division rounded up:

    - Floats: one value, or one for each row of `a` and for each column of `b`.
    - Blocks of 128: (M, K/128) with (K/128, N/128), as in DeepSeek. Either side may have M/128 or N instead.
    - MXFP8 and MXFP4: f8e8m0 or its bytes, (M, K/32) with (N, K/32) or its transpose.

    fp4 comes as bytes, packed along K. `epilogue(total, *operands)` is as for `matmul`, and is given the total after
    the scales and the bias.
    """
    check_config(config)
    _check_epilogue(epilogue, operands, ())
    if (ops := routes.through_torch(a, b, scale_a, scale_b, bias, out, *operands)) is not None:
        return ops.scaled_matmul(a, b, scale_a, scale_b, bias, out, out_dtype, config, epilogue, operands)
    operation, further = scaled_call((scale_a, scale_b), bias, operands)
    return run_gemm(operation, (out_dtype, epilogue), a, b, further, config, out)


def grouped_matmul(
    a: ArrayOf[Kind],
    b: _Experts | tuple[_Experts, _Experts],
    offsets: AnyArray,
    *,
    scale_a: AnyArray | None = None,
    scale_b: AnyArray | tuple[AnyArray, AnyArray] | None = None,
    gather: AnyArray | None = None,
    scatter: AnyArray | None = None,
    weights: AnyArray | None = None,
    out: AnyArray | None = None,
    out_dtype: "DTypeLike | None" = None,
    config: GemmConfig | None = None,
    epilogue: EpilogueFunction | None = None,
    operands: Sequence[AnyArray | float] = (),
) -> Kind:
    """For a mixture of experts: rows `offsets[g - 1]` up to `offsets[g]` of the M x K `a` are multiplied by `b[g]`.

    The first group starts at row 0, groups may be empty, and rows past the last group give zeros. If `b` is a single
    matrix, the groups cut K instead, and the result holds a matrix for each: that is the gradient of the experts.

    With `gather`, the rows are those of `a[gather]`. Each row of the result is scaled by its one of the `weights`, and
    with `scatter`, row i is added to `out[scatter[i]]`. An index that is out of range reads zeros, or adds nothing.

    `epilogue(total, *operands)` is as for `matmul`, and comes before the weights. Its operands broadcast to the groups,
    the rows and the columns. If `b` is a pair, such as `(gate, up)`, the epilogue takes both totals and gives one.

    `scale_a` and `scale_b` are as for `scaled_matmul`, with the groups first in `scale_b`, which is a pair if `b` is.
    `b` may also be an E x N x K `QuantizedWeight`, or a pair of them. It stands for its `mT`, which will do too.
    """
    check_config(config)
    _check_epilogue(epilogue, operands, ())
    second = None
    if isinstance(b, (tuple, list)):
        if len(b) != 2 or b[1] is None:
            raise TypeError("`b` must be a tensor or an array, or a pair of them")
        b, second = b
    if scatter is not None and out is None:
        raise TypeError("`scatter` adds to the rows of `out`, so give that too, filled with zeros for a plain sum")
    own = None
    if isinstance(b, QUANTIZED) or isinstance(second, QUANTIZED):
        if scale_a is not None or scale_b is not None:
            raise TypeError("a QuantizedWeight has its own scales, so leave out `scale_a` and `scale_b`")
        a, b, second, own = split_experts(a, b, second)
    routing = second, gather, scatter, weights
    if (scale_a is None) != (scale_b is None):
        raise TypeError("`scale_a` and `scale_b` go together, so give both or neither")
    scales = () if scale_a is None else (scale_a, *(scale_b if isinstance(scale_b, (tuple, list)) else [scale_b]))
    if (ops := routes.through_torch(a, b, offsets, out, *routing, *scales, *operands)) is not None:
        return ops.grouped_matmul(a, b, offsets, routing, out, out_dtype, config, epilogue, operands, scales, own)
    operation, further = scaled_grouped_call(offsets, routing, scales, operands)
    return run_gemm(*with_scales(own, operation, (out_dtype, epilogue), a, b, further), config, out)
