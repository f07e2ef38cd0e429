"""Fills in what a `GemmConfig` leaves open: from a stored tuning if there is one, and otherwise from a model."""

from wavec.errors import ConfigError
from wavec.kernels.streamk.choose_cpu import choose_for_cpu
from wavec.kernels.streamk.choose_gpu import choose_for_gpu
from wavec.kernels.streamk.config import Choice, GemmConfig
from wavec.kernels.streamk.problem import Form, Problem
from wavec.kernels.streamk.tuning import case_of, find_tuning, warn_unusable
from wavec.targets.model import Gpu, Target

_OPEN = GemmConfig()


def _refusal(problem: Problem, target: Target, units: int, config: GemmConfig, form: Form) -> str | None:
    """Why a config cannot run, if it cannot. Only the compiler knows what fits a target."""
    from wavec.kernels.streamk.plan import compile_gemm, plan_gemm  # which comes here for a config that is open

    try:
        plan_gemm(problem, target, units, config, form)
        compile_gemm(problem, form.layout, target.name, units, config)
    except ConfigError as error:
        return error.cause
    return None


def with_tuning(problem: Problem, target: Target, units: int, config: GemmConfig, form: Form) -> GemmConfig:
    """A winner was measured as a whole and on known sizes, so it joins no choice of the user's and serves no groups."""
    if config != _OPEN or not form.exact:
        return config
    tuning = find_tuning(case := case_of(problem, form.layout, target, units, form.copies))
    if tuning is None or tuning.config == _OPEN:
        return config
    if cause := _refusal(problem, target, units, tuning.config, form):
        warn_unusable(case, cause)
        return config
    return tuning.config


def choose(problem: Problem, target: Target, units: int, config: GemmConfig, form: Form) -> Choice:
    """The model's pick. `units` counts the device's compute units, or CPU threads."""
    if isinstance(target, Gpu):
        return choose_for_gpu(problem, target, units, config, form)
    return choose_for_cpu(problem, target, units, config, form)
