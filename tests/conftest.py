import gc
import os
import sys
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path

import joblib
import pytest
from hypothesis import settings
from sklearn.ensemble import ExtraTreesClassifier

from flower_cl.runtime.flower.sandbox import QUIET

os.environ.update(QUIET, MLFLOW_DISABLE_TELEMETRY="true")
# Idle OpenMP and BLAS threads would spin, on cores that other tests need. Their number stays.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")
# Child processes find sitecustomize.py there. Sandboxes and workers get their path from ours.
STARTUP = str(Path(__file__).with_name("startup"))
sys.path.insert(0, STARTUP)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STARTUP, os.environ.get("PYTHONPATH")]))
STATE = tempfile.TemporaryDirectory(prefix="flower-cl-state-")
os.environ["XDG_STATE_HOME"] = STATE.name  # for fixtures of wider scope: never the real home
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path.parent))
    monkeypatch.setenv("XDG_STATE_HOME", f"{tmp_path}-state")


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power. One that checks what is synced patches ``os.fsync`` itself."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture
def one_process(monkeypatch):
    """Make ``workers=1`` the default, for a test that counts or patches what parties do.

    A heavy run would otherwise start workers, which see neither the patches nor the counters.
    """
    monkeypatch.setattr("flower_cl.runtime.embedded.engine.default_workers", lambda job: 1)


@pytest.fixture(scope="module")
def no_reports():
    """Skip report.html, in a module of small runs that each take less time than their report."""
    import_module("flower_cl.cli.run")  # else it could import the patch, and keep it
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flower_cl.runtime.simulation.write_report_if_possible", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def small_forests():
    """Give label sharing's views and its default ensemble few trees, where scores don't matter.

    The parties stay in this process, since workers would not see the patches.
    """
    few_trees = partial(ExtraTreesClassifier, n_estimators=5, min_samples_leaf=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flower_cl.methods.label_sharing.views.TREES_PER_FOLD", 1)
        patch.setattr("flower_cl.methods.label_sharing.local.DEFAULT_ENSEMBLE", few_trees)
        patch.setattr("flower_cl.runtime.embedded.engine.default_workers", lambda job: 1)
        yield


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use one more process than there are cores, since tests of Flower's processes often wait."""
    return joblib.cpu_count() + 1


def is_long(item):
    """Whether a test starts Flower, runs the manual or the examples, or resumes at every write."""
    name = item.path.stem
    return item.get_closest_marker("flower") or name.endswith(("docs", "examples", "test_resume"))


def pytest_collection_finish():
    """Keep the garbage collector from walking through every imported library, again and again."""
    gc.collect()
    gc.freeze()


def pytest_collection_modifyitems(items):
    """Run the files with long tests first, so that no core waits for one at the end.

    A file's tests stay together, so that they share its fixtures.
    """
    long_files = {item.path for item in items if is_long(item)}
    items.sort(key=lambda item: item.path not in long_files)
