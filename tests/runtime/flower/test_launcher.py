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
import tomli_w

from flower_cl import LabelSharing, load, simulate
from tests.helpers import Consortium, cli, same_scores

pytestmark = [pytest.mark.flower, pytest.mark.usefixtures("no_reports")]


@pytest.fixture(autouse=True)
def nothing_is_left_running(monkeypatch):
    monkeypatch.setenv("STARTED_BY_TEST", mark := secrets.token_hex())
    yield
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            assert process.pid == os.getpid() or mark not in process.environ().values()


def give_ray(cores, monkeypatch):
    """Ray starts an actor for each core, and each takes seconds to import the models."""
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", str(cores))


MODELS = """
from pathlib import Path
from sklearn.tree import DecisionTreeClassifier

class Flaky(DecisionTreeClassifier):
    def fit(self, X, y, sample_weight=None):
        if len(X) > 100 and Path(__file__).with_name("broken").exists():
            raise RuntimeError("out of fuel")
        return super().fit(X, y, sample_weight)

def net():
    from torch import nn

    return nn.Sequential(nn.Linear(64, 24), nn.ReLU(), nn.Dropout(0.2), nn.Linear(24, 10))
"""
MIXED = {
    "seed": 3,
    "strategy": {"rounds": 2, "block": 6, "graph": {"kind": "ring", "every": 4}},
    "data": {"dataset": "digits", "train_rows": 50, "pool_rows": 200},
    "party": [
        {"name": "logistic", "model": "sklearn.linear_model:LogisticRegression"},
        {"name": "tree", "model": "mixed_models:Flaky"},
        {"name": "net", "model": "mixed_models:net", "torch": {"epochs": 3}},
        {"name": "xgboost", "model": "xgboost:XGBClassifier", "params": {"n_estimators": 2}},
    ],
}


def test_a_sealed_run_of_mixed_models_fails_and_resumes_to_the_embedded_open_numbers(monkeypatch):
    Path("mixed_models.py").write_text(MODELS)
    Path("mixed.toml").write_text(tomli_w.dumps(MIXED))
    on_flower = "run", "mixed.toml", "--out", "run", "--engine", "flower"
    Path("broken").touch()
    give_ray(1, monkeypatch)
    failed = cli(*on_flower)
    assert failed.exit_code == 1
    assert "Party 'tree': RuntimeError: out of fuel" in failed.stderr

    Path("broken").unlink()
    give_ray(2, monkeypatch)  # so that the parties move between actors
    cli(*on_flower, "--resume")
    cli("run", "mixed.toml", "--out", "unbroken", "--set", "exchange=open")
    assert load("run").summary["exchange"] == "sealed"
    same_scores(load("run"), load("unbroken"))


def test_label_sharing_gets_the_embedded_numbers_and_is_tracked_live_in_this_process(monkeypatch):
    give_ray(1, monkeypatch)
    world = Consortium(pool=60)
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
