"""Run in a process of its own, in a folder with the recording libamdhip64.so.

Launches each case in the simulator, and then on the same memory as if it were a GPU's. Everything from the kernel's
call down to HIP is real: wavec's launcher, turbine's bridge, the vmfb's host code and IREE's HIP driver.
"""

import ctypes
import json
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import wavec as wv
from wavec import simulator
from wavec.kernels.streamk import GemmConfig, matmul
from wavec.kernels.streamk.plan import plan_gemm
from wavec.kernels.streamk.problem import Problem
from wavec.runtime.arrays import Array, describe
from wavec.runtime.workspace import take_workspace
from wavec.targets.amdgpu import GFX942
from wavec.testing import Placement, matmul_reference, place, poisoned, small_integers

from .pretend import pretend

N, BN = wv.symbols("N BN")


@wv.kernel(wv.Tile(N, BN), wv.Grid(N))
def scale(x: wv.Memory[N, wv.f32], y: wv.Memory[N, wv.f32], factor: wv.f32):
    n = wv.workgroup()
    wv.write(wv.read(x[n]) * factor, y[n])


def gemm_case(workgroups):
    """Padded views at odd offsets. With 4 workgroups no tile is split, and the workspace's bindings are empty."""
    a, b = small_integers((50, 100), wv.f16), small_integers((100, 60), wv.f16, seed=1)
    odd = Placement(offset=3, padding=5)
    c = poisoned((50, 60), wv.f32, odd)
    config = GemmConfig(tile=(32, 32, 32), workgroups=workgroups, schedule="streamk")
    plan = plan_gemm(Problem(50, 60, 100, wv.f16, wv.f32), GFX942, 304, config)
    workspace = take_workspace("cpu", "cpu", plan.partial_bytes, plan.workspace_bytes - plan.partial_bytes)
    matrices = [describe("matrix", each.array) for each in (place(a, odd), place(b, odd), c)]
    options = {"config": plan.config, "symbols": {"G": workgroups}}
    return plan.kernel, plan.arguments(*matrices, workspace), options, lambda: c.check(matmul_reference(a, b))


def interleaved_case():
    """Two arguments in one binding, and a constant whose top bit is set."""
    both = np.arange(201, dtype=np.float32)[1:]
    arguments = describe("x", both[0::2]), describe("y", both[1::2]), -2.0
    return scale, arguments, {}, lambda: np.testing.assert_array_equal(both[1::2], -2 * both[0::2])


def simulated(kernel, arguments, options):
    """What the simulator is given."""
    seen, launch = {}, simulator.launch

    def spy(asm, grid, args, **settings):
        pointers = [arg for arg in args if isinstance(arg, simulator.Pointer)]
        seen["bindings"] = [p.array.ctypes.data - p.lead if p.array.size else None for p in pointers]
        seen.update(grid=grid, constants=[int(arg) for arg in args[len(pointers) :]])
        return launch(asm, grid, args, **settings)

    with pytest.MonkeyPatch.context() as patch, wv.simulate("gfx942"):
        patch.setattr(simulator, "launch", spy)
        kernel(*arguments, **options)
    compiled = kernel.compile("gfx942", arguments=arguments, **options)
    return {**seen, "image": compiled.hsaco.hex(), "block": [64 * compiled.report.waves, 1, 1]}


def on(location, arguments):
    return [each._replace(device=location) if isinstance(each, Array) else each for each in arguments]


def matmul_on(machine, stream, log):
    """The launch that `matmul` makes, with the workspace that it picks."""
    odd, empty = Placement(offset=3, padding=5), torch.empty
    matrices = [poisoned(*each, odd).array for each in (((50, 100), wv.f16), ((100, 60), wv.f16), ((50, 60), wv.f32))]
    a, b, c = on("cuda:0", [describe("matrix", each) for each in matrices])
    machine.streams[0] = stream
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "empty", lambda *shape, device, **options: empty(*shape, **options))
        matmul(a, b, out=c, config=GemmConfig(tile=(32, 32, 32), workgroups=7, schedule="streamk"))
    (launch,) = (call for call in calls_in(log) if call["name"] == "hipModuleLaunchKernel")
    return {**launch, "matrices": [each.address for each in (a, b, c)]}


def calls_in(log):
    """Those since it was last read."""
    return list(map(json.loads, log.readlines()))


def main():
    ctypes.CDLL(str(Path("libamdhip64.so").resolve()))  # later loads by name then find this one
    machine, results = pretend(pytest.MonkeyPatch(), ("gfx942", 304), ("gfx942", 80)), {}
    log = Path("calls.jsonl").open()  # noqa: SIM115

    def observe(name, case, *, stream=0, gpu=0, launch=lambda run: run()):
        kernel, arguments, options, check = case
        expected = simulated(kernel, arguments, options)
        check()
        machine.streams[gpu] = stream
        launch(lambda: kernel(*on(f"cuda:{gpu}", arguments), **options))
        results[name] = {"simulator": expected, "stream": stream, "calls": calls_in(log)}

    def in_a_thread(run):
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()

    def saved(case):
        kernel, arguments, _, _ = case
        kernel.compile("gfx942", arguments=arguments).save("scale.wavec")
        return lambda _: wv.load("scale.wavec")(*on("cuda:0", arguments))

    observe("first", gemm_case(7))
    observe("again", gemm_case(5))
    observe("no workspace", gemm_case(4))
    observe("another stream", gemm_case(7), stream=0x7F00_1234_5600)
    observe("another GPU", gemm_case(7), gpu=1, stream=0x7F00_0000_9900)
    observe("another thread", gemm_case(7), launch=in_a_thread)
    observe("shared binding", interleaved_case())
    observe("saved", case := interleaved_case(), launch=saved(case))
    results["matmul"] = [matmul_on(machine, stream, log) for stream in (0, 0x7F00_1234_5600, 0)]
    results["refused"] = []
    for _ in range(2):
        with pytest.raises(Exception) as caught:
            observe("refused", interleaved_case(), stream=0xBAD0)
        results["refused"].append(f"{caught.typename}: {caught.value}")
    print(json.dumps(results))


if __name__ == "__main__":
    main()
