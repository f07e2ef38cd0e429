"""The launch layer's own decisions, on pretend GPUs."""

import ctypes
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from iree.turbine.runtime import device as bridge

import wavec as wv
from wavec.runtime import hip
from wavec.runtime.devices import find_device
from wavec.runtime.dlpack import rocm_capsule

from .pretend import pretend


def test_the_target_and_compute_units_come_from_each_device(monkeypatch):
    pretend(monkeypatch, ("gfx90a", 110), ("gfx942", 80), ("gfx950", 256))
    found = [find_device(f"cuda:{index}") for index in range(3)]
    assert [(each.name, each.target.name, each.compute_units) for each in found] == [
        ("gpu", "gfx90a", 110),
        ("gpu", "gfx942", 80),
        ("gpu", "gfx950", 256),
    ]


def test_each_stream_of_each_gpu_is_its_own_queue(monkeypatch):
    machine = pretend(monkeypatch, ("gfx942", 304), ("gfx942", 304))
    first, second = find_device("cuda:0"), find_device("cuda:1")
    default = first.queue
    machine.streams[0] = 0x5000
    assert len({default, first.queue, second.queue, find_device("cpu").queue}) == 4
    machine.streams[0] = 0
    assert find_device("cuda:0").queue == default


@pytest.mark.parametrize(
    ("architecture", "rocm", "location", "message"),
    [
        ("gfx1100", True, "cuda:0", "cuda:0 is a gfx1100"),
        ("gfx908", True, "cuda:0", "cuda:0 is a gfx908"),
        ("NVIDIA H100", False, "cuda:0", "an NVIDIA GPU"),
        ("gfx942", True, "mps:0", "on mps:0, which is not a device"),
    ],
)
def test_an_unsupported_device_is_refused(monkeypatch, architecture, rocm, location, message):
    pretend(monkeypatch, (architecture, 96), rocm=rocm)
    with pytest.raises(wv.ConfigError, match=f"(?s){message}.*gfx90a, gfx942, gfx950"):
        find_device(location)


def test_graph_capture_is_refused_on_the_arguments_gpu(monkeypatch):
    machine = pretend(monkeypatch, ("gfx942", 304), ("gfx942", 304))
    machine.capturing.add(1)
    with pytest.raises(wv.ConfigError, match="cannot be captured in a graph"):
        find_device("cuda:1")
    assert machine.current == 0
    assert find_device("cuda:0").name == "gpu"


def test_a_forked_child_is_refused(monkeypatch):
    pretend(monkeypatch, ("gfx942", 304)).forked = True
    with pytest.raises(wv.ConfigError, match="spawn"):
        find_device("cuda:0")


def missing_library(_):
    raise RuntimeError("'libamdhip64.so' not available")


@pytest.mark.parametrize(
    ("lookup", "message"), [(missing_library, "(?s)not available.*LD_LIBRARY_PATH"), (lambda _: None, "UUID of cuda:0")]
)
def test_a_driver_that_cannot_open_the_gpu_is_explained(monkeypatch, lookup, message):
    pretend(monkeypatch, ("gfx942", 304))
    monkeypatch.setattr(bridge, "lookup_device_from_torch", lookup)
    monkeypatch.setattr(hip, "_bridges", {})
    with pytest.raises(wv.ConfigError, match=message):
        find_device("cuda:0").run(SimpleNamespace(program=SimpleNamespace(loaded={}, file=lambda kind: b"")))


def test_find_gpu_picks_the_first_of_its_kind(monkeypatch):
    pretend(monkeypatch, ("gfx1036", 2), ("gfx90a", 104), ("gfx942", 304), ("gfx942", 304))
    assert [hip.find_gpu(target) for target in (None, "gfx942", "gfx950")] == ["cuda:1", "cuda:2", None]


def test_find_gpu_passes_over_nvidia(monkeypatch):
    pretend(monkeypatch, ("gfx942", 132), rocm=False)
    assert hip.find_gpu() is None


def test_find_gpu_leaves_torch_alone_without_a_driver():
    script = "import sys; from wavec.runtime import hip; hip._DRIVER_FILES = ()\n"
    script += "print(hip.find_gpu(), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["None", "False"]


def test_numpy_reads_the_dlpack_description_as_the_same_bytes():
    data = np.arange(40, dtype=np.uint8)
    capsule = rocm_capsule(3, data.ctypes.data + 8, 20)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    device = (ctypes.c_int32 * 2).from_address(pointer + 8)
    assert list(device) == [10, 3]  # kDLROCM
    device[:] = [1, 0]  # kDLCPU, the only kind that NumPy takes

    class Producer:
        def __dlpack__(self, **_):
            return capsule

    view = np.from_dlpack(Producer())
    assert (view.dtype, view.ctypes.data, view.tolist()) == (np.uint8, data.ctypes.data + 8, list(range(8, 28)))
