"""Compiled code repeats a recorded launch only while all that the launch relied on is as it was."""

import gc
import math
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from wavec.codegen.cpu.emitter import CpuEmitter
from wavec.ir.recording import Guard
from wavec.kernels.reduce import reduce, rows
from wavec.kernels.streamk import GemmConfig, matmul
from wavec.runtime import replay
from wavec.runtime.arguments import workspace
from wavec.runtime.devices.cpu import CpuDevice, device, openmp
from wavec.runtime.devices.cpu.pool import WorkerPool
from wavec.targets.cpu import CPUS

SPLIT = GemmConfig(workgroups=3, schedule="streamk")  # which takes several threads and a workspace
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="torch's team is shared only there")


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    """With no recording yet, and a team that a busy machine does not send to rest."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    monkeypatch.setenv("WAVEC_NUM_THREADS", "2")
    monkeypatch.setattr(replay, "_own", replay._Own())
    monkeypatch.setattr(openmp, "_own", openmp._Own())
    monkeypatch.setattr(openmp, "_STALL_SECONDS", 3600)
    yield
    torch.set_num_threads(before)


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(function(*arguments)))
    return calls


@pytest.fixture
def long_ways(monkeypatch):
    return count_calls(monkeypatch, CpuDevice, "run")


def factors(rows=20):
    return torch.randint(-9, 9, (rows, 700)).float(), torch.randint(-9, 9, (700, 24)).float()


def multiply(config=SPLIT, rows=20):
    a, b = factors(rows)
    assert torch.equal(matmul(a, b, config=config), a @ b)


def only_recording():
    ((builtin,),) = replay._own.replays.values()
    return builtin.__self__


def bound(recording):
    return replay._routines.bind("replay", recording)


@pytest.mark.parametrize("config", [None, SPLIT])
def test_only_the_first_call_goes_the_long_way(config, long_ways):
    for _ in range(3):
        multiply(config)
    assert len(long_ways) == 1


@pytest.mark.parametrize("shape", [(5, 70), (3, 200, 300), (1, 300_000)])
@pytest.mark.parametrize(("op", "peer"), [("sum", torch.sum), ("max", torch.amax), ("min", torch.amin)])
def test_a_reduction_is_replayed_too(shape, op, peer, long_ways):
    for _ in range(3):
        x = torch.randint(-9, 9, shape).float()
        assert torch.equal(reduce(x, op), peer(x, -1))
    assert len(long_ways) == 1


def test_a_reduction_that_has_run_still_gets_every_check():
    x = torch.randn(5, 70).round()
    reduce(x, "sum")
    assert torch.equal(reduce(x._neg_view(), "sum"), -x.sum(-1))
    with torch.no_grad():
        reduce(x.requires_grad_(), "sum")
    with pytest.raises(ValueError, match="needs a gradient"):
        reduce(x, "sum")
    x.detach_().untyped_storage().resize_(8)
    with pytest.raises(ValueError, match="was shrunk to 8"):
        reduce(x, "sum")


def test_a_storage_is_checked_from_the_offset_on():
    whole = torch.ones(6, 70)
    reduce(whole[:5], "sum")
    last = whole[1:]
    whole.untyped_storage().resize_(whole.nbytes - 4)
    assert replay.replay((rows.reduce, "sum"), (whole[:5],)).tolist() == [70] * 5
    assert replay.replay((rows.reduce, "sum"), (last,)) is None


@pytest.mark.parametrize(
    "change", [lambda patch: torch.set_num_threads(1), lambda patch: patch.setenv("WAVEC_NUM_THREADS", "3")]
)
def test_another_number_of_threads_is_planned_for(change, long_ways, monkeypatch):
    multiply()
    change(monkeypatch)
    multiply(), multiply()
    assert len(long_ways) == 2


@on_linux
def test_a_resting_team_is_passed_over_until_its_rest_ends(long_ways, monkeypatch):
    multiply()
    shared, through_python = count_calls(monkeypatch, WorkerPool, "share"), count_calls(monkeypatch, device, "_launch")
    team = openmp.own_team(2)
    for rests_until, expected in ((0.0, (0, 0)), (math.inf, (1, 1)), (1e-9, (1, 2)), (None, (1, 2))):
        team.rests_until = team.rests_until if rests_until is None else rests_until
        multiply()
        assert (len(shared), len(through_python)) == expected
    assert len(long_ways) == 1


@on_linux
def test_a_long_region_is_reported(monkeypatch):
    monkeypatch.setattr(openmp, "_STALL_SECONDS", 0)
    reports = count_calls(monkeypatch, openmp.Team, "_rest_if_stalled")
    multiply()
    openmp.own_team(2).rests_until = 0.0
    multiply()
    assert len(reports) == 2


@on_linux
@pytest.mark.skipif(sys.platform == "linux" and len(os.sched_getaffinity(0)) < 2, reason="needs a core to give up")
def test_a_team_outside_a_new_affinity_is_not_used(monkeypatch):
    multiply()
    shared, cores = count_calls(monkeypatch, WorkerPool, "share"), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        multiply(), multiply(), multiply()
    finally:
        os.sched_setaffinity(0, cores)
    assert len(shared) == 3


def test_a_launch_inside_a_replay_uses_none_of_its_memory(monkeypatch):
    """As a signal handler's would, while wavec's own workers are being woken."""
    torch.set_num_threads(1)
    multiply()
    wake = WorkerPool._wake

    def interrupted(pool, *arguments):
        inside.append((device._scratch.idle, workspace._idle.workspace))
        multiply()
        wake(pool, *arguments)

    inside = []
    monkeypatch.setattr(WorkerPool, "_wake", interrupted)
    monkeypatch.setattr(device.find_pool(), "_awake", 0)
    multiply()
    assert inside == [(None, None)]


def test_a_finalizer_that_outgrows_the_scratch_stops_the_replay(monkeypatch):
    multiply(None)
    recording = only_recording()

    def allocate():
        monkeypatch.setattr(device._scratch, "idle", device._at_least(device._NO_SCRATCH, 1 << 22))
        return recording.allocate()

    assert bound(recording)(factors()) is not None
    assert bound(recording._replace(allocate=allocate))(factors()) is None


def test_threads_keep_their_own_recordings_and_memory_ends_with_them():
    def work(number):
        for _ in range(20):
            multiply(rows=20 + number % 2)
        together.wait()
        return weakref.ref(device._scratch.idle[2].obj)

    together = threading.Barrier(3, timeout=120)
    with ThreadPoolExecutor(3) as threads:
        scratches = list(threads.map(work, range(3)))
    gc.collect()
    assert [each() for each in scratches] == [None] * 3


def test_no_recording_keeps_a_workspace_that_was_outgrown(monkeypatch):
    monkeypatch.setattr(workspace._idle, "workspace", None)
    multiply()
    outgrown = weakref.ref(workspace._idle.workspace.owner[0])
    multiply(GemmConfig(workgroups=5, schedule="streamk"))
    assert outgrown() is None


def test_a_first_reduction_may_come_inside_a_compiled_function():
    x = torch.randint(-9, 9, (7, 33))
    compiled = torch.compile(lambda x: reduce(x + 1, "or") * 2, backend="eager")
    for _ in range(2):
        assert compiled(x).tolist() == (np.bitwise_or.reduce(x.numpy() + 1, -1) * 2).tolist()


def _fail():
    raise KeyboardInterrupt


@pytest.mark.parametrize("where", ["allocate", "guard", "region guard", "share"])
def test_an_error_comes_through_and_the_result_is_let_go(where):
    multiply()
    recording, made, failing = only_recording(), [], (Guard(_fail, ()),)
    entry = recording.entry

    def allocate():
        made.append(weakref.ref(result := recording.allocate()))
        return _fail() if where == "allocate" else result

    if where == "guard":
        entry = entry._replace(guards=failing)
    elif where == "region guard" and entry.region:
        entry = entry._replace(region=entry.region._replace(guards=failing))
    else:
        entry = entry._replace(region=None, share=lambda header: _fail())
    try:
        bound(recording._replace(allocate=allocate, entry=entry))(factors())
    except KeyboardInterrupt:
        made.append(None)
    assert len(made) == 2 and made[0]() is None


@pytest.mark.parametrize("given", [False, True])
def test_no_reference_is_leaked_or_lost(given):
    def counts():
        watched = a, b, out, a.untyped_storage(), torch.Tensor, torch.strided, None, True, False
        return [sys.getrefcount(each) for each in watched] + [sys.getallocatedblocks()]

    def run(times):
        for _ in range(times):
            matmul(a, b, config=SPLIT, out=out if given else None)
            assert replay.replay(key, (a.T, b, out)[: 2 + given]) is None

    (a, b), out = factors(), torch.empty(20, 24)
    matmul(a, b, config=SPLIT, out=out if given else None)
    ((key, _),) = replay._own.replays
    run(3)
    gc.collect()
    before = counts()
    run(300)
    assert counts() == pytest.approx(before, abs=100)
    assert counts()[:4] == before[:4]


@pytest.mark.parametrize("cpu", CPUS.values(), ids=CPUS)
def test_the_code_compiles_for_every_processor(cpu):
    assert b"\x7fELF" in CpuEmitter(cpu).compile_shared("replay")
