"""How CPU threads share launches."""

import itertools
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import wavec as wv
from tests.programs import run_python
from tests.runtime.kernels import scaling
from wavec import Grid, Memory, i32
from wavec.runtime.devices.cpu import device, openmp, pool
from wavec.runtime.devices.cpu.pool import WorkerPool
from wavec.targets.cpu import host

(G,) = wv.symbols("G")
_TURNS = 1 << 31


@wv.kernel(Grid(G))
def meet(present: Memory[1, i32], seen: Memory[G, i32]):
    """Each workgroup waits for all the others, for some seconds at most."""
    wv.atomic("add", present[0], 1)
    count, turns = wv.Register[i32](0), wv.Register[wv.i64](0)
    for _ in wv.repeat_while(lambda: (count < G) & (turns < _TURNS)):
        count.set(wv.atomic("load", present[0]))
        turns.set(turns + 1)
    wv.write(count, seen[wv.workgroup()])


@pytest.fixture(params=["torch's team", "own workers"])
def use_threads(request, monkeypatch):
    """Sets the number of threads, in a way that has launches go to the one or the other."""

    def use(count):
        monkeypatch.setenv("WAVEC_NUM_THREADS", str(count))
        torch.set_num_threads(count if request.param == "torch's team" else 1)

    before = torch.get_num_threads()
    if request.param == "torch's team" and sys.platform == "linux":
        monkeypatch.setattr(openmp, "_own", openmp._Own())
        monkeypatch.setattr(openmp, "_STALL_SECONDS", 3600)
        monkeypatch.delattr(WorkerPool, "share")
    yield use
    torch.set_num_threads(before)


@pytest.fixture
def own_workers(monkeypatch):
    monkeypatch.setattr("wavec.runtime.devices.cpu.device.find_team", lambda threads: None)


@pytest.mark.parametrize("threads", [2, 5])
def test_every_worker_takes_part_whether_it_was_waiting_or_asleep(threads, use_threads):
    use_threads(threads)
    for pause in (0, 0, 0.05, 0.0003, 0.0006, 0.001, 0):
        time.sleep(pause)
        seen = np.zeros(threads, np.int32)
        meet(np.zeros(1, np.int32), seen)
        assert seen.tolist() == [threads] * threads


def test_launches_from_several_threads_finish_before_they_return(use_threads):
    use_threads(3)
    kernels = [scaling(2), scaling(3)]

    def launches(number):
        x, wrong = np.ones((16 + 40 * number, 70), np.float32), 0
        for bias in range(40):
            out = np.zeros_like(x)
            kernels[bias % 2](x, out, bias)
            wrong += (out != 2 + bias % 2 + bias).any()
        return wrong

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(launches, range(3))) == [0, 0, 0]


def test_an_interrupt_while_workers_are_woken_spoils_no_later_launch(monkeypatch, own_workers):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setenv("WAVEC_NUM_THREADS", "7")  # no other test has woken so many
    x, out = np.ones((2, 80, 32), np.float32)
    with monkeypatch.context() as patch:
        patch.setattr(WorkerPool, "_wake", interrupt)
        with pytest.raises(KeyboardInterrupt):
            scaling(2)(x, out, 1)
    assert (out == 3).all()
    seen = np.zeros(7, np.int32)
    meet(np.zeros(1, np.int32), seen)
    assert seen.tolist() == [7] * 7


def test_an_interrupt_before_the_workers_are_told_runs_each_workgroup_once(monkeypatch, own_workers):
    @wv.kernel(Grid(G))
    def tally(counts: Memory[G, i32]):
        wv.atomic("add", counts[wv.workgroup()], 1)

    def interrupt(*_):
        raise KeyboardInterrupt

    find = pool._find_routines
    monkeypatch.setattr(pool, "_find_routines", lambda code: find(code)._replace(post=interrupt))
    monkeypatch.setenv("WAVEC_NUM_THREADS", "2")
    counts = np.zeros(5, np.int32)
    with pytest.raises(KeyboardInterrupt):
        tally(counts)
    assert counts.tolist() == [1] * 5


@pytest.mark.parametrize("threads", [1, 3])
def test_a_launch_may_interrupt_another_at_any_line(threads, use_threads):
    """As a signal handler or a finalizer may."""
    use_threads(threads)
    outer, inner, results = scaling(2), scaling(3), []

    def interrupt(frame, event, argument):
        if frame.f_code is not device._launch.__code__:
            return None
        results.append(np.zeros((24, 32), np.float32))
        inner(np.ones((24, 32), np.float32), results[-1], 0)
        return interrupt

    x, out = np.ones((2, 80, 32), np.float32)
    before = sys.gettrace()
    sys.settrace(interrupt)
    try:
        outer(x, out, 0)
    finally:
        sys.settrace(before)
    assert (out == 2).all()
    assert len(results) > 10
    assert (np.array(results) == 3).all()


def test_a_team_larger_than_the_grid_runs_each_workgroup_once(use_threads):
    use_threads(5)
    present, seen = np.zeros(1, np.int32), np.zeros(2, np.int32)
    meet(present, seen)
    assert (present.tolist(), seen.tolist()) == ([2], [2, 2])


@pytest.mark.parametrize("flushing", [False, True])
def test_every_thread_keeps_subnormals_and_gets_its_own_mode_back(flushing, use_threads):
    use_threads(2)
    x, out = np.ones((2, 4000, 32), np.int32)  # the bits of the least f32

    def doubled_by_torch():
        return (torch.from_numpy(x).view(torch.float32) * 2).view(torch.int32)

    doubled_by_torch()  # so that the team does not inherit the mode below
    torch.set_flush_denormal(flushing)
    try:
        before = doubled_by_torch()
        scaling(2)(x.view(np.float32), out.view(np.float32), 0)
        after = doubled_by_torch()
    finally:
        torch.set_flush_denormal(False)
    assert (out == 2).all()
    assert before[0, 0] == (0 if flushing else 2)
    assert torch.equal(before, after)


@pytest.mark.skipif(sys.platform != "linux", reason="torch's team is shared only there")
@pytest.mark.parametrize(("empty_region", "rests"), [(1e-5, False), (0.01, True)])
def test_a_team_that_stalls_gets_a_rest_but_a_long_launch_is_no_stall(empty_region, rests, monkeypatch):
    threads = torch.get_num_threads()
    monkeypatch.setattr(openmp, "_own", openmp._Own())
    team = openmp.find_team(threads)
    clock = itertools.chain([1, 2, 2, 2 + empty_region, 2.1], itertools.repeat(10))
    monkeypatch.setattr(openmp, "perf_counter", clock.__next__)
    team.run(openmp._find_runtime().nothing, 0, threads)
    assert openmp.find_team(threads) is (None if rests else team)
    assert openmp.find_team(threads) is team


def test_a_kernel_does_not_carry_the_code_of_the_worker_pool():
    compiled = scaling(2).compile()
    assert "cmpxchg" not in compiled.mlir
    assert "@post" not in compiled.mlir


LIFE_OF_A_PROCESS = """
import os, signal, threading
import torch

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(120)
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def launch(label):
    import numpy as np
    from tests.runtime.kernels import scaling

    x, out = np.ones((2, 800, 32), np.float32)
    scaling(2)(x, out, 1)
    assert (out == 3).all()
    workers = [each.native_id for each in threading.enumerate() if each.name == "wavec-worker"]
    print(label, [os.sched_getaffinity(each) == os.sched_getaffinity(0) for each in workers], flush=True)

torch.set_num_threads(3)
torch.ones(1 << 20).add_(1)
in_child(lambda: launch("forked before the import"))
launch("with torch")
in_child(lambda: launch("forked"))
cores = os.sched_getaffinity(0)
for label, allowed in ("first core", {min(cores)}), ("last core", {max(cores)}):
    os.sched_setaffinity(0, allowed)
    launch(label)
"""


@pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores to choose from"
)
def test_own_workers_serve_only_where_torchs_team_is_lost_or_on_other_cores():
    assert run_python(LIFE_OF_A_PROCESS, WAVEC_NUM_THREADS="").splitlines() == [
        "forked before the import [True, True]",
        "with torch []",
        "forked [True, True]",
        "first core [True, True]",
        "last core [True, True]",
    ]


CONFINED = """
import os, sys
from pathlib import Path
sys.modules["iree.compiler"] = sys.modules["torch"] = None
os.sched_setaffinity(0, {core := max(os.sched_getaffinity(0))})
import numpy as np
import wavec
from wavec.runtime.devices.threads import thread_count

print(thread_count())
os.environ["WAVEC_NUM_THREADS"] = "3"
for path in sorted(Path("tests/runtime/storage/stored").glob("scale-avx2-*")):
    x, out = np.ones((2, 4000, 36), np.float32)
    wavec.load(path)(x, out, 1)
    assert (out == 3).all()
print({os.sched_getaffinity(int(task)) == {core} for task in os.listdir("/proc/self/task")})
"""


@pytest.mark.skipif(sys.platform != "linux" or host().name == "neon", reason="needs Linux, and holds x86 code")
def test_saved_kernels_of_every_format_stay_inside_the_affinity_with_no_compiler():
    assert run_python(CONFINED, WAVEC_NUM_THREADS="", OMP_NUM_THREADS="") == "1\n{True}\n"
