"""Runs on Flower's real Simulation Runtime. Each pays for starting Ray, so there are few."""

import os
import secrets
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from xgboost import XGBClassifier

from flower_cl import LabelSharing, Party, PredictionSharing, Topology, load, simulate
from tests.helpers import (
    POOL,
    ROOT,
    TEST,
    Consortium,
    cli,
    net,
    own,
    quick,
    same_scores,
    trio,
)

pytestmark = [pytest.mark.flower, pytest.mark.usefixtures("no_reports")]


@pytest.fixture(autouse=True)
def nothing_is_left_running(monkeypatch):
    monkeypatch.setenv("STARTED_BY_TEST", mark := secrets.token_hex())
    yield
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            assert process.pid == os.getpid() or mark not in process.environ().values()


@pytest.fixture
def one_actor(monkeypatch):
    """Give Ray one core, so that it starts one actor. Each takes seconds to import the models."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


def test_mixed_models_get_the_embedded_open_numbers_when_sealed():
    parties = [
        *trio()[:2],
        Party("net", quick(net(), epochs=3), own(2)),
        Party("xgboost", XGBClassifier(n_estimators=5), own(3)),
    ]
    strategy = partial(PredictionSharing, rounds=2, block=6, graph=Topology("ring", every=4))
    run = partial(simulate, parties=parties, pool=POOL, test=TEST, seed=3)
    same_scores(run(strategy(), engine="flower"), run(strategy(exchange="open")))


FLAKY = """
from pathlib import Path
from sklearn.tree import DecisionTreeClassifier

class Flaky(DecisionTreeClassifier):
    def fit(self, X, y, sample_weight=None):
        if len(X) > 100 and Path(__file__).with_name("broken").exists():
            raise RuntimeError("out of fuel")
        return super().fit(X, y, sample_weight)
"""


@pytest.mark.usefixtures("one_actor")
def test_a_failed_run_exits_non_zero_and_then_resumes():
    Path("flaky.py").write_text(FLAKY)
    command = ["run", ROOT / "simulations/pair.toml", "--set", "party.tree.model=flaky:Flaky"]
    command += ["--set", f"python_path=['{Path.cwd()}']", "--set", "rounds=1"]
    command += ["--set", "data.pool_rows=200"]
    Path("broken").touch()
    failed = cli(*command, "--out", "run", "--engine", "flower")
    assert failed.exit_code == 1
    assert "Party 'tree': RuntimeError: out of fuel" in failed.stderr
    Path("broken").unlink()
    cli(*command, "--out", "run", "--engine", "flower", "--resume")
    cli(*command, "--out", "unbroken")
    same_scores(load("run"), load("unbroken"))


@pytest.mark.usefixtures("one_actor")
def test_label_sharing_gets_the_embedded_numbers_and_is_tracked_live_in_this_process():
    world = Consortium()
    records = []
    tracked = Path("tracked").absolute()
    only_here = threading.Lock()  # a tracker needn't be fit to pickle

    def track(record):
        with only_here:
            # Only the embedded engine skips the cipher, and so sends fewer bytes.
            records.append(record | dict.fromkeys(["run", "bytes_sent", "bytes_received"]))
        tracked.touch()

    truth = world.truth

    def oracle(ids):
        give_up = time.monotonic() + 60
        while not tracked.exists():
            assert time.monotonic() < give_up, "round 0 was not tracked while the run went on"
            time.sleep(0.05)
        return truth.loc[ids]

    strategy = LabelSharing(oracle=oracle, budget=20, trackers=[track])
    run = partial(simulate, strategy, world.parties())
    same_scores(run(engine="flower"), run())
    assert len(records) == 18
    assert records[:9] == records[9:]
