"""Fills in what a `GemmConfig` leaves open: from a stored tuning if there is one, and otherwise from a model."""

from wavec.kernels.streamk.choose_cpu import choose_for_cpu
from wavec.kernels.streamk.choose_gpu import choose_for_gpu, gpu_tiles
from wavec.kernels.streamk.config import Choice, GemmConfig
from wavec.kernels.streamk.problem import Form, Problem
from wavec.kernels.streamk.tuning import case_of, find_tuning
from wavec.targets.model import Gpu, Target

_OPEN = GemmConfig()


def with_tuning(problem: Problem, target: Target, units: int, config: GemmConfig, form: Form) -> GemmConfig:
    """A winner was measured as a whole and on one product, so it joins no choice of the user's and serves no batch."""
    if config != _OPEN or form.copies != 1 or not form.exact:
        return config
    tuning = find_tuning(case_of(problem, form.layout, target, units))
    if tuning is None:
        return config
    crowded = isinstance(target, Gpu) and form.epilogue.function and tuning.config.tile not in gpu_tiles(problem, form)
    return config if crowded else tuning.config


def choose(problem: Problem, target: Target, units: int, config: GemmConfig, form: Form) -> Choice:
    """The model's pick. `units` counts the device's compute units, or CPU threads."""
    if isinstance(target, Gpu):
        return choose_for_gpu(problem, target, units, config, form)
    return choose_for_cpu(problem, target, units, config, form)
