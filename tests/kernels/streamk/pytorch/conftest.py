from typing import NamedTuple

import pytest

from tests.pytorch.conftest import seeded  # noqa: F401
from wavec.runtime import replay
from wavec.runtime.devices.cpu import device


class Launch(NamedTuple):
    program: object
    workgroups: int


@pytest.fixture
def launches(monkeypatch):
    """Each launch on the CPU during the test, those that are replayed included."""
    seen, launch, bind = [], device._launch, replay._Routines.bind

    def watch(task, constants, workgroups, threads):
        seen.append(Launch(task.program, workgroups))
        launch(task, constants, workgroups, threads)

    def bind_and_watch(routines, name, record):
        builtin, recorded = bind(routines, name, record), seen[-1]

        def watch_replay(tensors):
            before = len(seen)
            if (result := builtin(tensors)) is not None:
                seen[before:] = [recorded]
            return result

        return watch_replay if name == "replay" else builtin

    monkeypatch.setattr(device, "_launch", watch)
    monkeypatch.setattr(replay._Routines, "bind", bind_and_watch)
    monkeypatch.setattr(replay, "_own", replay._Own())
    return seen
