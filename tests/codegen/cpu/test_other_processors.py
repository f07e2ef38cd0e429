"""The vector widths and register blocks of every CPU target, run on whichever processor is here.

LLVM lowers a vector of any width to the instructions that it has, so only its last step differs from the real target's.
"""

from dataclasses import replace

import numpy as np
import pytest

import wavec as wv
from tests.conftest import Backend
from tests.kernels.streamk.products import check_product, in_layout, operands
from wavec.kernels.reduce import reduce
from wavec.kernels.streamk import GemmConfig
from wavec.kernels.streamk.problem import Form, Problem
from wavec.kernels.streamk.tuning.choose_cpu import cpu_tiles
from wavec.runtime.build import Specialization
from wavec.runtime.devices.cpu import CpuDevice
from wavec.targets.cpu import CPUS, host

CPU = Backend("cpu", "cpu")
INSTRUCTIONS = (
    *("triple", "model", "call", "call_registers", "call_clobbers"),
    *("save_float_control", "load_float_control", "flush_bits", "float_control_clobbers", "permutes"),
)
BORROWED = {
    name: replace(cpu, name=f"{name}-on-{host().name}", **{field: getattr(host(), field) for field in INSTRUCTIONS})
    for name, cpu in CPUS.items()
    if cpu is not host()
}


@pytest.fixture(params=BORROWED)
def other_cpu(request, monkeypatch):
    """Launches on the CPU compile for another target, but with this processor's instructions."""
    cpu, targets, program = BORROWED[request.param], set(), Specialization.program

    def watch(specialization, *arguments):
        targets.add(specialization.target)
        return program(specialization, *arguments)

    monkeypatch.setattr(CpuDevice, "target", cpu)
    monkeypatch.setattr(Specialization, "program", watch)
    yield cpu
    assert targets == {cpu}


@pytest.mark.parametrize(
    ("like", "layout", "dtype"),
    [
        ((2000, 2000, 2000), "nt", wv.f32),
        ((2000, 2000, 2000), "tn", wv.bf16),
        ((4000, 60, 2000), "nn", wv.f64),
        ((1, 4000, 4000), "nt", wv.f16),
        ((4000, 8, 4000), "nn", wv.f32),
        ((16, 4000, 4000), "nn", wv.f32),
        ((100_000, 3, 4), "nn", wv.f32),
        ((5, 100_000, 4), "nn", wv.f32),
    ],
    ids=["square", "turned", "tall", "one row of dots", "eight columns of dots", "streamed", "shallow", "wide"],
)
def test_the_default_tiles_at_many_edges(other_cpu, like, layout, dtype):
    tile = cpu_tiles(Problem(*like, dtype, dtype), Form(layout=layout))[0]
    rng = np.random.default_rng(0)
    shapes = [rng.integers(2, min(side + side // 2 + 3, 330), endpoint=True, size=24) for side in tile]
    for number, shape in enumerate([*zip(*shapes, strict=True), [min(side, 300) + 1 for side in tile]]):
        config = GemmConfig(tile, 1 + number % 3, "streamk")
        check_product(CPU, *operands(*map(int, shape), dtype), config, in_layout(layout, padding=3, offset=1), dtype)


def test_reductions(other_cpu):
    rng = np.random.default_rng(0)
    for shape in [*((37 + count, count) for count in range(1, 80, 3)), (1, 40_001)]:
        values = rng.integers(-999, -1, shape).astype("f4")
        assert np.array_equal(reduce(values, "max"), values.max(-1))
