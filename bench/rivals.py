"""wavec's GEMM and its peers, each compiled for an AMD GPU and then checked in the simulator."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import wavec as wv
from wavec.bench.iree_matmul import matmul_assembly
from wavec.bench.trial import Trial, exact_operands
from wavec.dtypes import DType, accumulator_of
from wavec.kernels.streamk import GemmConfig
from wavec.kernels.streamk.plan import compile_gemm
from wavec.kernels.streamk.problem import Problem
from wavec.runtime.compiled import CompiledKernel
from wavec.simulator import Report, launch
from wavec.targets.amdgpu import GPUS

SIZE = 4096  # of the cube that the figures are for
_SHARERS, _STEPS = 2, 8  # the simulated problem is one tile, whose K steps a stream-K kernel splits


@dataclass(frozen=True)
class Case:
    target: str
    tile: tuple[int, int, int]
    waves: int
    dtype: DType = wv.f16
    layout: str = "nt"

    def __str__(self) -> str:
        return f"{self.target}, {'x'.join(map(str, self.tile))}, {self.waves} waves"

    def problem(self, m: int, n: int, k: int) -> Problem:
        return Problem(m, n, k, self.dtype, accumulator_of(self.dtype))

    @property
    def small(self) -> Problem:
        return self.problem(*self.tile[:2], _STEPS * self.tile[2])

    def config(self, workgroups: int | None = None) -> GemmConfig:
        return GemmConfig(tile=self.tile, workgroups=workgroups, schedule="streamk", waves=self.waves)


class Run(NamedTuple):
    asm: str
    report: Report
    exact: bool


def compile_wavec(case: Case, problem: Problem | None = None) -> CompiledKernel:
    problem = problem or case.problem(SIZE, SIZE, SIZE)
    return compile_gemm(problem, case.layout, case.target, GPUS[case.target].compute_units, case.config())


def run_wavec(case: Case) -> Run:
    asm = compile_wavec(case).asm
    if compile_wavec(case, case.small).asm != asm:
        raise AssertionError(f"{case}: the simulated problem would not run the binary that serves {SIZE}³")
    with wv.simulate(case.target) as simulation:
        mistake = Trial(case.small, case.layout, case.config(_SHARERS)).mistake(launches=1)
    return Run(asm, simulation.reports[0], mistake is None)


def _nt_operands(problem: Problem) -> tuple[Any, Any, Any]:
    """A, B transposed, and their product."""
    a, b = exact_operands(problem)
    return a.astype(problem.dtype.numpy), b.T.astype(problem.dtype.numpy, order="C"), a @ b


def triton_arguments(case: Case, streamk: bool) -> tuple[list[Any], Any]:
    """For the simulated problem, with its product."""
    a, b, product = _nt_operands(case.small)
    workspace = [np.full((_SHARERS, *product.shape), np.nan, np.float32), np.zeros(_SHARERS, np.int32)]
    sizes = map(np.int32, (*product.shape, case.small.k))
    return [a, b, np.full(product.shape, np.nan, np.float32), *(workspace if streamk else ()), *sizes], product


def compile_triton(case: Case, streamk: bool, arguments: list[Any]) -> Any:
    from wavec.bench import triton_gemm  # Triton is optional, and slow to import
    from wavec.bench.triton_compile import compile_for

    rows, columns, depth = case.tile
    # Wider LDS reads help on gfx942, but at 256x256 they cost registers that it does not have.
    kpack = 2 if case.target == "gfx942" and rows * columns < 256 * 256 else 1
    options: dict[str, Any] = {"num_warps": case.waves, "num_stages": 2, "matrix_instr_nonkdim": 16, "kpack": kpack}
    kernel = triton_gemm.streamk if streamk else triton_gemm.matmul
    return compile_for(kernel, case.target, arguments, BM=rows, BN=columns, BK=depth, **options)


def run_triton(case: Case, streamk: bool) -> Run:
    arguments, product = triton_arguments(case, streamk)
    compiled = compile_triton(case, streamk, arguments)
    report = compiled.run(_SHARERS if streamk else 1, arguments)
    return Run(compiled.asm, report, np.array_equal(arguments[2], product))


def run_iree(case: Case) -> Run:
    """Its shape is compiled in, so the simulator runs the first workgroup of the whole problem."""
    rows, columns, depth = case.tile
    step = 32 if case.target == "gfx950" else 16
    mma, waves = f"MFMA_F32_16x16x{step}_F16", (2, case.waves // 2)
    asm = matmul_assembly(case.target, "f16", mma, (SIZE, SIZE, SIZE), (rows, columns), waves, depth // step)
    a, b, c = (np.zeros((SIZE, SIZE), dtype) for dtype in (np.float16, np.float16, np.float32))
    a[:rows], b[:columns], product = _nt_operands(case.problem(rows, columns, SIZE))
    report = launch(asm, (1, 1, 1), [a, b, c])
    return Run(asm, report, np.array_equal(c[:rows, :columns], product))
