"""Makes any build of torch answer as one with GPUs would."""

import contextlib
import uuid
from dataclasses import dataclass, field
from types import SimpleNamespace

import torch

from wavec.runtime import hip


@dataclass
class Machine:
    gpus: list  # of (architecture, compute units)
    current: int = 0
    streams: dict = field(default_factory=dict)  # the current one, by GPU
    capturing: set = field(default_factory=set)  # GPUs
    forked: bool = False

    def _index(self, device):
        return self.current if device is None else device if isinstance(device, int) else device.index

    def properties(self, device):
        index = self._index(device)
        architecture, units = self.gpus[index]
        return SimpleNamespace(
            name="a pretend GPU",
            gcnArchName=f"{architecture}:sramecc+:xnack-",
            multi_processor_count=units,
            uuid=uuid.UUID(bytes=bytes([index + 1] * 16)),
        )

    def stream(self, device=None):
        return self.streams.get(self._index(device), 0)

    @contextlib.contextmanager
    def select(self, device):
        previous, self.current = self.current, self._index(device)
        try:
            yield
        finally:
            self.current = previous


def pretend(patch, *gpus, rocm=True):
    machine = Machine(list(gpus))
    patch.setattr(torch.version, "hip", "7.0" if rocm else None)
    patch.setattr(torch._C, "_cuda_getCurrentRawStream", machine.stream, raising=False)
    answers = {
        "device": machine.select,
        "device_count": lambda: len(gpus),
        "get_device_properties": machine.properties,
        "current_stream": lambda device=None: SimpleNamespace(cuda_stream=machine.stream(device)),
        "is_current_stream_capturing": lambda: machine.current in machine.capturing,
        "_is_in_bad_fork": lambda: machine.forked,
    }
    for name, answer in answers.items():
        patch.setattr(torch.cuda, name, answer)
    patch.setattr(hip, "_DRIVER_FILES", (__file__,))
    patch.setattr(hip, "_describe", hip._describe.__wrapped__)  # so that no pretend GPU is remembered
    return machine
