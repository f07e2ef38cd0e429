import pytest

from wavec.runtime import build


@pytest.fixture
def lookups(monkeypatch):
    """The descriptions that kernels look up in the disk cache. Each distinct one is a distinct compilation."""
    seen, cached = [], build.cached

    def record(description, compile_files):
        seen.append(description)
        return cached(description, compile_files)

    monkeypatch.setattr(build, "cached", record)
    return seen
