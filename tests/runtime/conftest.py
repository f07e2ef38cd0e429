import pytest

from wavec.backends.cpu import CpuBackend
from wavec.runtime import build
from wavec.targets.cpu import host


@pytest.fixture
def lookups(monkeypatch):
    """The descriptions that kernels look up in the disk cache. Each distinct one is a distinct compilation."""
    seen, cached = [], build.cached

    def record(description, compile_files):
        seen.append(description)
        return cached(description, compile_files)

    monkeypatch.setattr(build, "cached", record)
    return seen


@pytest.fixture(scope="package", autouse=True)
def shared_code():
    """A process looks it up once, which should not fall in whichever test of the cache comes first."""
    for name in ("pool", "replay"):
        CpuBackend(host()).shared(name, build.cached)
