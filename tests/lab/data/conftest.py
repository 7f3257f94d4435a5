import pytest

from hypotest.lab.data import storage


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("HYPOTEST_CACHE", str(folder))
    return folder


@pytest.fixture
def little_memory(monkeypatch):
    """Whatever has more than 500 bytes counts as too large to hold."""
    monkeypatch.setattr(storage, "MAX_IN_MEMORY_BYTES", 500)
