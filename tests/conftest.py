import math
import os
import tempfile

import joblib
import pytest
from hypothesis import settings

from flower_cl.runtime.flower.processes import QUIET

os.environ.update(QUIET, MLFLOW_DISABLE_TELEMETRY="true")
STATE = tempfile.TemporaryDirectory(prefix="flower-cl-state-")
os.environ["XDG_STATE_HOME"] = STATE.name  # for fixtures of wider scope: never the real home
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path.parent))
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}-state")


@pytest.fixture(autouse=True)
def a_slow_machine_starts_no_workers(monkeypatch):
    """What a test counts or patches in this process would not reach them."""
    monkeypatch.setattr("flower_cl.runtime.embedded.parallel.HEAVY_RUN_SECONDS", math.inf)
    monkeypatch.setattr("flower_cl.runtime.embedded.isolated.ALONE_SECONDS", math.inf)


@pytest.fixture(autouse=True)
def workers_import_only_what_their_models_need(monkeypatch):
    """Other tests have imported torch here, and every worker would take seconds to follow."""
    monkeypatch.setattr("flower_cl.runtime.embedded.briefing.FRAMEWORKS", ())


@pytest.fixture(scope="module")
def no_reports():
    """For a module of many small runs, each of which takes less time than its report."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flower_cl.runtime.simulation.write_report_if_possible", lambda *_: None)
        yield


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests of Flower's processes often wait."""
    return joblib.cpu_count() + 1


def pytest_collection_modifyitems(items):
    """The long tests first, so that no core waits for one at the end."""
    items.sort(key=lambda item: item.get_closest_marker("flower") is None)
