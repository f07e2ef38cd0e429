"""What reaches HIP from a launch is what the simulator is given. Only libamdhip64.so and torch.cuda are stand-ins."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from iree._runtime_libs import _runtime

HERE = Path(__file__).parent
CASES = ["first", "again", "no workspace", "another stream", "another GPU", "another thread", "shared binding", "saved"]


def build_recorder(folder):
    written = (HERE / "recording_hip.c").read_text()
    wanted = {name.decode() for name in re.findall(rb"\0(hip[A-Z]\w+)(?=\0)", Path(_runtime.__file__).read_bytes())}
    rest = sorted((wanted | {"hipEventCreate"}) - set(re.findall(r"hip[A-Z]\w+", written)))
    source = written + "".join(f"int {name}(void) {{ return record(__func__); }}\n" for name in rest)
    flags = ["-shared", "-fPIC", "-Wl,-soname,libamdhip64.so", "-o", "libamdhip64.so"]
    subprocess.run(["cc", *flags, "-x", "c", "-"], input=source, text=True, cwd=folder, check=True)


@pytest.fixture(scope="module")
def launches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hip")
    build_recorder(folder)
    environment = {**os.environ, "PYTHONPATH": str(HERE.parent.parent), "IREE_HIP_DYLIB_PATH": str(folder)}
    done = subprocess.run(
        [sys.executable, "-m", "tests.hip.launches"], cwd=folder, env=environment, capture_output=True, timeout=600
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def named(case, name):
    return [call for call in case["calls"] if call["name"] == name]


@pytest.mark.parametrize("name", CASES)
def test_hip_gets_the_simulators_bindings_constants_and_grid(launches, name):
    expected, (launch,) = launches[name]["simulator"], named(launches[name], "hipModuleLaunchKernel")
    count = len(expected["bindings"])
    assert count == (1 if name in ("shared binding", "saved") else 5)
    for passed, binding in zip(launch["slots"][:count], expected["bindings"], strict=True):
        assert passed == binding or (binding is None and name == "no workspace")
        assert passed % 16 == 0
    assert [slot & 0xFFFFFFFF for slot in launch["slots"][count:]] == expected["constants"]
    assert (launch["grid"], launch["block"], launch["dynamic_lds"]) == (expected["grid"], expected["block"], 0)


@pytest.mark.parametrize("name", CASES)
def test_the_kernel_is_in_torchs_current_stream_when_the_call_returns(launches, name):
    assert [launch["stream"] for launch in named(launches[name], "hipModuleLaunchKernel")] == [launches[name]["stream"]]


@pytest.mark.parametrize("name", CASES)
def test_nothing_is_allocated_or_copied_and_the_caller_never_waits(launches, name):
    calls = launches[name]["calls"]
    if name in ("first", "another stream", "another GPU"):
        calls = calls[calls.index(*named(launches[name], "hipModuleLoadDataEx")) :]  # before that, a device opens
    assert not [call for call in calls if re.search("Malloc|Memcpy|Memset|HostRegister|WaitEvent", call["name"])]
    # IREE's own thread awaits an event, to release the bindings.
    waits = {(call["name"], call["main_thread"]) for call in calls if "Synchronize" in call["name"]}
    assert waits <= {("hipEventSynchronize", False)}


@pytest.mark.parametrize("name", ["first", "shared binding", "saved"])
def test_the_vmfb_holds_the_code_object_whose_assembly_is_simulated(launches, name):
    (load,) = named(launches[name], "hipModuleLoadDataEx")
    assert load["image"] == launches[name]["simulator"]["image"]


@pytest.mark.parametrize("name", ["again", "another thread"])
def test_a_kernel_is_loaded_once_for_a_stream(launches, name):
    assert not named(launches[name], "hipModuleLoadDataEx")


def test_a_launch_that_hip_refuses_raises_at_once_and_so_does_the_next(launches):
    assert ["refused by the recorder" in message for message in launches["refused"]] == [True, True]


def test_matmul_works_in_place_with_a_workspace_for_each_stream(launches):
    for launch in launches["matmul"]:
        assert launch["slots"][:3] == [address - address % 16 for address in launch["matrices"]]
    first, on_another_stream, on_the_first_again = (launch["slots"][3:5] for launch in launches["matmul"])
    assert first == on_the_first_again
    assert set(first).isdisjoint(on_another_stream)
