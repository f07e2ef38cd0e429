"""`wavec gemm`: runs, verifies and times the stream-K GEMM, or shows what it compiles to."""

from typing import Annotated, Literal

import typer

from wavec.cli.emit import Stage, emit
from wavec.cli.messages import explained
from wavec.cli.options import HandOffOption, Output, Target, Waves, parse_tile, parse_waves
from wavec.dtypes import as_dtype
from wavec.kernels.streamk import GemmConfig
from wavec.kernels.streamk.config import Schedule
from wavec.kernels.streamk.plan import compile_gemm
from wavec.kernels.streamk.problem import Problem, result_dtype
from wavec.runtime.threads import thread_count
from wavec.targets.lookup import find_target
from wavec.targets.model import Gpu


def gemm(
    m: Annotated[int, typer.Argument(metavar="M")],
    n: Annotated[int, typer.Argument(metavar="N")],
    k: Annotated[int, typer.Argument(metavar="K")],
    dtype: str = "f16",
    out_dtype: str | None = None,
    layout: Literal["nn", "nt", "tn", "tt"] = "nt",
    target: Target = "cpu",
    tile: str | None = None,
    waves: Waves = None,
    workgroups: int | None = None,
    schedule: Schedule | None = None,
    hand_off: HandOffOption = "write-through",
    stage: Annotated[Stage, typer.Option("--emit")] = "report",
    output: Output = None,
) -> None:
    with explained():
        problem = Problem(m, n, k, as_dtype(dtype), result_dtype(as_dtype(dtype), out_dtype, "--out-dtype"))
        config = GemmConfig(parse_tile(tile), workgroups, schedule, parse_waves(waves), hand_off=hand_off)
        model = find_target(target)
        units = model.compute_units if isinstance(model, Gpu) else thread_count()
        emit(compile_gemm(problem, layout, target, units, config), stage, output)
