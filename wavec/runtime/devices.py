"""Where a launch runs: on the CPU, in the simulator, or on a GPU."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

from wavec.ir.core import Parameter
from wavec.runtime.arrays import common_device
from wavec.runtime.cpu import CpuDevice
from wavec.runtime.hip import hip_device
from wavec.runtime.program import Dispatch
from wavec.runtime.simulated import SIMULATION
from wavec.targets.model import Target


class Device(Protocol):
    @property
    def name(self) -> str:
        """ "cpu", "simulator" or "gpu"."""

    @property
    def target(self) -> Target: ...

    @property
    def compute_units(self) -> int: ...

    @property
    def queue(self) -> Hashable:
        """One thread's launches on one queue run in order, so they can share a workspace."""

    def run(self, dispatch: Dispatch) -> None: ...


_CPU = CpuDevice()


def find_device(location: str) -> Device:
    """The device for arrays whose memory is at `location`."""
    simulation = SIMULATION.get()
    if location == "cpu":
        return simulation or _CPU
    if simulation is not None:
        raise ValueError(f"the simulator works on CPU memory, but the arguments are on {location}")
    return hip_device(location)


def device_for(parameters: Sequence[Parameter], arguments: Sequence[Any]) -> Device:
    memories = {p.name: argument for p, argument in zip(parameters, arguments, strict=True) if p.shape is not None}
    return find_device(common_device(list(memories), list(memories.values())))
