import os

import pytest
from hypothesis import settings

from flower_cl.runtime.processes import QUIET

os.environ.update(QUIET)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path.parent))


def pytest_collection_modifyitems(items):
    """The long tests first, so that no core waits for one at the end."""
    items.sort(key=lambda item: item.get_closest_marker("flower") is None)
