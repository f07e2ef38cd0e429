"""Runs a PyTorch model's matrix products on wavec. torch is imported only once one of these is called."""

import contextlib
import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch.nn import Module

Model = TypeVar("Model", bound="Module")
_log = logging.getLogger("wavec")


@dataclass(frozen=True)
class LinearReport:
    """A model's linear layers, by their names in `named_modules`."""

    converted: tuple[str, ...]
    left: Mapping[str, str]  # those that run on torch, each with the reason
    quantized: Mapping[str, str] = field(default_factory=dict)  # those of `converted` that are, each with its format
    unquantized: Mapping[str, str] = field(default_factory=dict)  # if any is, the others, each with the reason
    attention: tuple[str, ...] = ()  # the layers whose causal attention over a long prompt may run on wavec too

    def __str__(self) -> str:
        lines = [f"On wavec ({len(self.converted)}): {', '.join(name or 'the model' for name in self.converted)}"]
        lines += [f"Long causal attention may be too, in: {', '.join(self.attention)}"] if self.attention else []
        lines += [f"In {format}: {count} of those" for format, count in Counter(self.quantized.values()).items()]
        lines += [f"Not quantized: {name}, since {reason}." for name, reason in self.unquantized.items()]
        lines += [f"On torch: {name or 'the model'}, since {reason}." for name, reason in self.left.items()]
        return "\n".join(lines)


def replace_linears(model: Model, *, quantize: str | None = None, group: int | None = None) -> Model:
    """Makes a model's linear layers run on wavec, in place, and returns the model.

    Those are `nn.Linear`, the projections of `nn.MultiheadAttention`, and Hugging Face's `Conv1D`. Parameters, ties
    between them, hooks and the state dict stay as they are. It warns of any that it leaves on torch, and logs the
    whole of `report_linears` at the level INFO. In a model of Hugging Face's, causal attention over a long prompt
    follows the layers around it onto wavec, for inference on the CPU.

    With `quantize`, each layer's weight is replaced by `QuantizedWeight.quantize(weight, quantize, group)`, for
    inference. One that is tied to something else, such as an embedding, is kept.
    """
    from wavec.kernels.streamk.pytorch.layers.conversion import convert

    if quantize is None and group is not None:
        raise TypeError("`group` is for a quantized model, so give `quantize` too")
    convert(model, quantize, group)
    report = report_linears(model)
    _log.info("%s", report)
    by_reason: dict[str, list[str]] = {}
    for name, reason in report.left.items():
        by_reason.setdefault(reason, []).append(f"{name or 'the model'} ({type(model.get_submodule(name)).__name__})")
    for reason, layers in by_reason.items():
        warnings.warn(f"these layers stay on torch: {', '.join(layers)}. For each, {reason}.", stacklevel=2)
    if not (report.converted or report.left):
        warnings.warn("the model has no linear layer. `redirect_matmuls` reaches other products.", stacklevel=2)
    return model


def restore_linears(model: Model) -> Model:
    """Undoes `replace_linears`, in place, for a model or any part of one, and returns it.

    A quantized weight becomes a new parameter that holds the rounded values, since the original ones are gone.
    """
    from wavec.kernels.streamk.pytorch.layers.conversion import restore

    restore(model)
    return model


def report_linears(model: "Module") -> LinearReport:
    """Which of a model's linear layers run on wavec now, and why the others do not."""
    from wavec.kernels.streamk.pytorch.layers.causal import may_be_redirected
    from wavec.kernels.streamk.pytorch.layers.conversion import survey, survey_weights

    converted, left = survey(model)
    attention = tuple(name for name, module in model.named_modules() if may_be_redirected(module))
    return LinearReport(tuple(converted), left, *survey_weights(model, converted), attention)


@contextlib.contextmanager
def redirect_matmuls() -> Iterator[None]:
    """Within the block, this thread's calls of `F.linear`, `@`, `torch.addmm` and their kin run on wavec.

    No model is changed, but every call of torch in the block costs a little more.
    """
    from wavec.kernels.streamk.pytorch.layers.redirection import Redirection

    with Redirection():
        yield
