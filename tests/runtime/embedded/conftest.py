import pytest


@pytest.fixture
def quick_workers(monkeypatch):
    """Keep workers from importing torch, which takes seconds, only because other tests have."""
    monkeypatch.setattr("flower_cl.runtime.embedded.worker.FRAMEWORKS", ())
