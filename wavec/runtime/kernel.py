"""The `@kernel` decorator and the callable that it makes."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wavec.errors import TraceError, user_frames
from wavec.ir.core import Kernel as TracedKernel
from wavec.lang.captures import Captures
from wavec.lang.scope import ACTIVE
from wavec.lang.tracer import read_annotations, trace
from wavec.runtime.arrays import torch_module
from wavec.runtime.build import Specialization
from wavec.runtime.classify import typical_variant
from wavec.runtime.compiled import CompiledKernel
from wavec.runtime.config import Config
from wavec.runtime.devices import find_device
from wavec.runtime.launcher import read_call
from wavec.targets.lookup import find_target
from wavec.targets.model import Gpu, Target

_DEFAULT_CONFIG = Config()


@dataclass(frozen=True)
class _Trace:
    kernel: TracedKernel
    captures: Captures
    specializations: dict[tuple[Target, Config], Specialization] = field(default_factory=dict)

    def specialize(self, target: Target, config: Config | None) -> Specialization:
        if config is not None and not isinstance(config, Config):
            raise TypeError(f"`config` must be a wavec.Config, not {type(config).__name__}")
        key = (target, config or _DEFAULT_CONFIG)
        if (found := self.specializations.get(key)) is None:
            found = self.specializations[key] = Specialization(self.kernel, *key)
        return found


class Kernel:
    """A function over tiles. Calling it with tensors or arrays launches it, and results land in place.

    It is traced when first used, and again if a global or a closure that it reads has changed.
    """

    def __init__(self, function: Callable[..., None], constraints: Sequence[object]) -> None:
        if not inspect.isfunction(function):
            raise TraceError(f"a kernel must be a plain function, not {function!r}", "Decorate a `def`.")
        self._function, self._constraints = function, tuple(constraints)
        self._annotations = read_annotations(function, dict(next(user_frames()).f_locals))
        self._latest: _Trace | None = None
        functools.update_wrapper(self, function)

    def _trace(self) -> _Trace:
        if self._latest is None or self._latest.captures.changed():
            self._latest = _Trace(trace(self._function, self._annotations, self._constraints), Captures(self._function))
        return self._latest

    def __call__(
        self, *args: object, config: Config | None = None, symbols: Mapping[Any, int] | None = None, **keywords: object
    ) -> None:
        """`symbols` binds, for this launch only, those that no argument's shape does."""
        if (torch := torch_module()) is not None and torch.compiler.is_dynamo_compiling():
            # Dynamo cannot see what a launch writes, so the graph breaks here. A registered op needs no break.
            torch.compiler.disable(self._launch)(args, keywords, config, symbols)
        else:
            self._launch(args, keywords, config, symbols)

    def _launch(
        self,
        args: Sequence[object],
        keywords: Mapping[str, object],
        config: Config | None,
        symbols: Mapping[Any, int] | None,
    ) -> None:
        if ACTIVE.get() is not None:
            raise TraceError("a kernel cannot launch another kernel", "Share code through a plain function.")
        traced = self._trace()
        call = read_call(traced.kernel.name, traced.kernel.parameters, args, keywords)
        device = find_device(call.location)
        traced.specialize(device.target, config).launcher.launch(device, call, symbols)

    def compile(
        self,
        target: str = "cpu",
        config: Config | None = None,
        *,
        arguments: Sequence[object] | None = None,
        symbols: Mapping[Any, int] | None = None,
    ) -> CompiledKernel:
        """Compiles for the class of `arguments`, or else for packed and aligned ones. No GPU is needed."""
        traced = self._trace()
        specialization = traced.specialize(find_target(target), config)
        if arguments is None:
            variant = typical_variant(specialization.signature, isinstance(specialization.target, Gpu))
        else:
            variant = specialization.launcher.variant(arguments, symbols)
        return CompiledKernel(specialization, variant)


def specialization_of(kernel: Kernel, target: Target, config: Config | None) -> Specialization:
    """For the library's own launch paths. It is a new object whenever the kernel has been traced again."""
    return kernel._trace().specialize(target, config)


def kernel(*constraints: object) -> Callable[[Callable[..., None]], Kernel]:
    """Makes a function a kernel, given a `Tile` for each tiled dimension and one `Grid`."""
    if len(constraints) == 1 and inspect.isfunction(constraints[0]):
        raise TraceError("`@wv.kernel` needs its constraints", "Write `@wv.kernel(Tile(M, BM), Grid(M))`.")
    return lambda function: Kernel(function, constraints)
