"""Launches on an AMD GPU through IREE's HIP driver, which iree-turbine opens on torch's current stream.

IREE returns once the kernel is in that stream, so a launch is ordered like any torch op and waits for nothing.
"""

import functools
import os
import threading
from dataclasses import dataclass
from typing import Any

import iree.runtime as runtime

from wavec.errors import ConfigError
from wavec.runtime.dlpack import rocm_capsule
from wavec.runtime.program import Dispatch, Program
from wavec.targets.amdgpu import GPUS
from wavec.targets.model import Gpu

_DRIVER_FILES = ("/dev/kfd", "/dev/dxg")  # on Linux, and under WSL
_ELSEWHERE = f"Use one of the AMD GPUs {', '.join(GPUS)} with a ROCm build of torch, or move the arguments to the CPU."

# By queue. turbine would open one for each thread too, and each holds 128 MiB of pinned memory until exit.
_bridges: dict[tuple[int, int], Any] = {}
_opening = threading.Lock()


def _architecture(properties: Any) -> str:
    """Without features, as in "gfx942:sramecc+:xnack-"."""
    return str(properties.gcnArchName).partition(":")[0]


def find_gpu(target: str | None = None) -> str | None:
    """The torch device of the first supported GPU, or of the first that is a `target`."""
    if not any(map(os.path.exists, _DRIVER_FILES)):
        return None  # and torch, which takes seconds, stays unimported
    import torch

    count = torch.cuda.device_count() if torch.version.hip else 0
    kinds = {f"cuda:{index}": _architecture(torch.cuda.get_device_properties(index)) for index in range(count)}
    return next((location for location, kind in kinds.items() if kind in GPUS and target in (None, kind)), None)


def _open(device: Any) -> Any:
    """An IREE device on the current stream of a torch device."""
    from iree.turbine.runtime.device import lookup_device_from_torch

    remedy = "If libamdhip64.so was not found, add the folder of the one that torch uses to LD_LIBRARY_PATH."
    try:
        bridge = lookup_device_from_torch(device)
    except (RuntimeError, ValueError, OSError) as error:
        raise ConfigError(f"IREE's HIP driver cannot open {device}: {error}", remedy) from error
    if bridge is None:
        raise ConfigError(f"IREE's HIP driver sees no GPU with the UUID of {device}", "Check that both use one ROCm.")
    return bridge


@dataclass(frozen=True)
class HipDevice:
    device: Any  # torch's
    target: Gpu
    compute_units: int
    name: str = "gpu"

    @property
    def queue(self) -> tuple[int, int]:
        import torch

        return self.device.index, torch.cuda.current_stream(self.device).cuda_stream

    def _load(self, queue: tuple[int, int], program: Program) -> Any:
        vmfb = program.file("vmfb")
        with _opening:
            if queue not in _bridges:
                _bridges[queue] = _open(self.device)
        bridge = _bridges[queue]
        module = runtime.VmModule.copy_buffer(bridge.vm_instance, vmfb)
        context = runtime.VmContext(bridge.vm_instance, [bridge.create_hal_module(), module])
        # The first to load stays, since its kernel may be running.
        return program.loaded.setdefault(queue, (bridge, context, module.lookup_function("main")))

    def run(self, dispatch: Dispatch) -> None:
        queue, program = self.queue, dispatch.program
        bridge, context, main = program.loaded.get(queue) or self._load(queue, program)
        sizes = [buffer.high - buffer.base for buffer in dispatch.buffers]
        arguments = runtime.VmVariantList(2 * len(sizes) + len(dispatch.constants) + 3)
        # A binding is a range of bytes, not a tensor. turbine's own import would also make the default stream wait.
        for buffer, size in zip(dispatch.buffers, sizes, strict=True):
            view = bridge.hal_device.from_dlpack_capsule(rocm_capsule(self.device.index, buffer.base, size))
            arguments.push_ref(view.get_buffer())
        for number in (*sizes, dispatch.workgroups, *dispatch.constants):
            arguments.push_int(number)
        done = bridge.hal_device.create_semaphore(0)
        arguments.push_ref(runtime.HalFence(0))
        arguments.push_ref(runtime.HalFence.create_at(done, 1))
        context.invoke(main, arguments, runtime.VmVariantList(len(sizes)))
        # If HIP refused the kernel, only the semaphore was told. This raises then, and never waits.
        done.query()


@functools.cache
def _describe(location: str) -> HipDevice:
    import torch

    device = torch.device(location)
    if device.type != "cuda":
        raise ConfigError(f"the arguments are on {location}, which is not a device that wavec supports", _ELSEWHERE)
    # turbine would take an NVIDIA GPU for an AMD one.
    if not torch.version.hip:
        raise ConfigError(f"the arguments are on {location}, an NVIDIA GPU, which wavec does not support", _ELSEWHERE)
    properties = torch.cuda.get_device_properties(device)
    if (architecture := _architecture(properties)) not in GPUS:
        raise ConfigError(f"{location} is a {architecture} ({properties.name}), which is not supported", _ELSEWHERE)
    return HipDevice(device, GPUS[architecture], properties.multi_processor_count)


def hip_device(location: str) -> HipDevice:
    """The GPU at a torch device such as "cuda:0". A launch that cannot work is refused here, before it allocates."""
    import torch

    found = _describe(location)
    if torch.cuda._is_in_bad_fork():
        raise ConfigError("a forked child cannot use its parent's GPU", 'Start processes with the "spawn" method.')
    with torch.cuda.device(found.device):
        if torch.cuda.is_current_stream_capturing():
            raise ConfigError(
                "a wavec launch cannot be captured in a graph, because IREE submits and awaits it on other threads",
                "Launch it outside the capture. With `torch.compile`, use a mode without CUDA graphs.",
            )
    return found
