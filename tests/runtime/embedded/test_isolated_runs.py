"""With a quorum or a deadline, every party answers in a worker, which can be killed."""

import ctypes
import dataclasses
import importlib
import os
import resource
import subprocess
import sys
import threading
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from flower_cl import Party, PredictionSharing, RunError, load, simulate
from flower_cl.runtime.embedded import worker, worker_grid, worker_pool
from flower_cl.runtime.embedded.worker import FRAMEWORKS
from tests.helpers import POOL, TEST, own, same_numbers, trio

pytestmark = pytest.mark.usefixtures("no_reports", "quick_workers")


@pytest.fixture(autouse=True)
def nothing_is_left_running():
    before = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= before


def run(parties, workers=1, out=None, **settings):
    strategy = PredictionSharing(**{"rounds": 2, "validation_share": 0, **settings})
    return simulate(strategy, parties, POOL[:100], test=TEST, workers=workers, out=out)


def with_faults(faults):
    """Three parties, of which 'bad' calls ``faults[n]`` in its nth fit with pseudo-labels."""

    class Faulty(LogisticRegression):
        def fit(self, rows, *args, **kwargs):
            if len(rows) > 50:
                with Path("fits").open("a") as fits:
                    fits.write("x")
                self.faults.get(len(Path("fits").read_text()), lambda: None)()
            return super().fit(rows, *args, **kwargs)

    Faulty.faults = faults  # set at run time, so only a pickle by value carries it
    return [*trio()[1:], Party("bad", Faulty(), own(0))]


def ended(pid):
    for _ in range(600):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def test_a_hang_and_a_segfault_each_cost_a_party_one_round():
    def hang():
        ctypes.PyDLL(None).sleep(3600)  # and no other thread of the worker can run

    def segfault():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if child := os.fork():
            Path("child").write_text(str(child))
            ctypes.string_at(0)
        time.sleep(3600)

    with pytest.warns(UserWarning, match="party 'bad' died of signal 11"):
        result = run(with_faults({1: hang, 2: segfault}), rounds=3, quorum=2, deadline=3)
    absences = result.history.dropna(subset="left_out")
    assert absences[["round", "party"]].to_numpy().tolist() == [[1, "bad"], [2, "bad"]]
    late, crashed = absences["left_out"]
    assert late == "missed the deadline"
    assert crashed.startswith("crashed")
    assert result.scores.loc["bad", "together"] > 0.6
    assert ended(int(Path("child").read_text()))


def test_below_quorum_a_hang_stops_the_run_which_resumes_to_the_unbroken_numbers():
    parties = with_faults({1: partial(time.sleep, 3600)})
    with pytest.raises(RunError, match="'bad' missed the deadline"):
        run(parties, deadline=2, out="run")
    run(parties, out="run", resume=True)
    same_numbers(load("run"), run(parties))


def test_workers_give_the_numbers_and_the_warnings_of_this_process(monkeypatch):
    def make_net():
        """Its pickle imports no torch, yet torch must be seeded before it is called."""
        from torch import nn

        return nn.Sequential(nn.Linear(64, 10), nn.Dropout(0.2))

    def warn():
        memory = sklearn.get_config()["working_memory"]
        warnings.warn(f"{memory} MB in {os.getpid()}", ConvergenceWarning, stacklevel=1)

    importlib.import_module("torch")
    monkeypatch.setattr(worker, "FRAMEWORKS", FRAMEWORKS)
    monkeypatch.setattr(worker_grid, "HEAVY_RUN_SECONDS", 0)
    parties = [*with_faults({1: warn}), Party("net", make_net, own(3))]
    with (
        sklearn.config_context(working_memory=77),
        pytest.warns(ConvergenceWarning, match=rf"^77 MB in (?!{os.getpid()}$)"),
    ):
        apart = run(parties, quorum=2, workers=2, block=5)
    same_numbers(apart, run(parties, block=5))


def test_only_the_party_that_cannot_be_pickled_loses_its_protection(monkeypatch):
    lock = threading.Lock()
    nodes = set()

    def locked(truth, guesses):
        with lock:
            return np.mean(truth == guesses)

    def unlocked(truth, guesses):
        return np.mean(truth == guesses)

    def submit(self, item, submit=worker_pool.WorkerPool.submit):
        nodes.add(item.message.metadata.dst_node_id)
        submit(self, item)

    monkeypatch.setattr(worker_pool.WorkerPool, "submit", submit)
    a, b, c = trio(metric=unlocked)
    parties = [a, dataclasses.replace(b, metric=locked), c]
    with pytest.warns(UserWarning, match=r"Party 'b' can't be pickled \(.*lock.* can't stop"):
        apart = run(parties, quorum=2)
    assert nodes == {100, 102}
    same_numbers(apart, run(parties))


@pytest.mark.parametrize(
    ("target", "name", "value"),
    [(worker_pool, "PROGRAM", "import absent"), (sys, "executable", "/absent")],
)
def test_if_no_worker_starts_the_run_goes_on_here_and_says_what_is_lost(
    target, name, value, monkeypatch
):
    monkeypatch.setattr(target, name, value)
    with pytest.warns(UserWarning, match="could not start .* the deadline can't stop a model"):
        here = run(trio()[1:], deadline=3600)  # the default, which counts once it is stated
    same_numbers(here, run(trio()[1:]))


def test_a_hung_worker_and_its_files_go_when_its_caller_is_killed():
    Path("rows").mkdir()
    Path("hung.py").write_text(
        "import ctypes, os\nprint(os.getpid())\nctypes.PyDLL(None).sleep(99)"
    )
    caller = """
import pathlib, time
from flower_cl.runtime.embedded import worker_pool
worker_pool.PROGRAM = "import hung"
hung = worker_pool.Worker(pathlib.Path("rows"))
print(int(hung._process.stdout.readline()), hung._watchdog.pid, flush=True)
time.sleep(99)
"""
    with subprocess.Popen([sys.executable, "-c", caller], stdout=subprocess.PIPE) as process:
        pids = [int(word) for word in process.stdout.readline().split()]
        process.kill()
    assert [ended(pid) for pid in pids] == [True, True]
    assert not Path("rows").exists()
