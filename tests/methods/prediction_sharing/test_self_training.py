"""A party's own unlabeled rows help its final model, and show in nothing that it sends."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from flower_cl import Party, PredictionSharing, SetupError, load, load_scenario, simulate
from flower_cl.methods.prediction_sharing import self_training
from flower_cl.protocol.records import body_hash
from flower_cl.storage.files import read_archive
from tests.helpers import Wire, X, Y, own

pytestmark = pytest.mark.usefixtures("no_reports")

POOL, UNLABELED, TEST = X[400:600], X[600:1200], (X[1400:], Y[1400:])
QUICK = {"rounds": 1, "calibrate": False, "validation_share": 0}


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr(self_training, "TREES", 10)


@pytest.fixture
def every_trial_passes(monkeypatch):
    monkeypatch.setattr(self_training.Refitter, "_helps", lambda *_: True)


def refitted_in(folder):
    saved = Path(folder).glob("*/*/model.zip")
    return sorted(x.parts[-3] for x in saved if "as-taught/model.json" in read_archive(x))


def parties(unlabeled, model=None, **more):
    shared = {"pool": POOL, "test": TEST} | more
    return [
        Party("a", model or DecisionTreeClassifier(), own(0, 100), unlabeled=unlabeled, **shared),
        Party("b", LogisticRegression(), own(1, 100), **shared),
    ]


@pytest.mark.usefixtures("every_trial_passes")
def test_the_final_model_and_the_model_alone_both_learn_from_them():
    strategy = PredictionSharing(metric="brier", **QUICK)
    without = simulate(strategy, parties(None), workers=1)
    simulate(strategy, parties(UNLABELED), workers=1, out="run")
    result = load("run")
    assert (result.scores.loc["a"] < 0.95 * without.scores.loc["a"]).all()
    assert result.scores.loc["b"].equals(without.scores.loc["b"])
    errors = [
        np.square(x.models["a"].predict_proba(TEST[0]) - np.eye(10)[TEST[1]]).sum()
        for x in (result, without)
    ]
    told = [x.scores.loc["a", "together"] for x in (result, without)]
    assert errors[0] / errors[1] == pytest.approx(told[0] / told[1], rel=1e-4)
    assert result.gains.loc["a", "low"] < result.gains.loc["a", "gain"]
    sent = json.loads(Path("run/summary.json").read_text())["parties"]
    assert sent == without.summary["parties"]


def replies_of_two_runs(unlabeled, folder):
    """The second starts from the first."""
    replies = []
    start = {}
    for run in ("first", "second"):
        wire = Wire(parties(unlabeled), folder=folder / "sites")
        settings = {"exchange": "open", **start, **QUICK}  # ciphertexts are new in each run
        wire.start(PredictionSharing(parties=["a", "b"], out=folder / run, **settings))
        replies += [body_hash(reply) for _, _, reply in wire.log]
        start = {"start_from": folder / run}
    return replies


@pytest.mark.usefixtures("every_trial_passes")
def test_nothing_sent_depends_on_them_even_in_a_later_run(tmp_path):
    with_them = replies_of_two_runs(UNLABELED, tmp_path / "with")
    assert refitted_in(tmp_path / "with/sites") == ["a", "a"]
    assert with_them == replies_of_two_runs(None, tmp_path / "without")


def test_a_refit_that_fails_changes_nothing(monkeypatch):
    monkeypatch.setattr(self_training, "TREES", -1)
    with pytest.warns(UserWarning, match="a's unlabeled rows are not used: the refit raised"):
        result = simulate(PredictionSharing(**QUICK), parties(UNLABELED), workers=1)
    without = simulate(PredictionSharing(**QUICK), parties(None), workers=1)
    assert result.summary["parties"] == without.summary["parties"]


@pytest.mark.parametrize("exchange", ["open", "summed"])
def test_they_are_used_only_where_a_trial_shows_a_gain(exchange, monkeypatch):
    monkeypatch.setattr(self_training, "ENOUGH_HELD_OUT", 700)
    rng = np.random.RandomState(0)
    rows = rng.uniform(size=(2500, 3))
    values = rows @ [1, 2, 3] + rng.normal(size=2500)
    models = [LinearRegression(), LinearRegression(), DecisionTreeRegressor()]
    three = [
        Party(name, model, (rows[n:1500:3], values[n:1500:3]), unlabeled=rows[1500:2200])
        for n, (name, model) in enumerate(zip("abc", models, strict=True))
    ]
    strategy = PredictionSharing(task="regression", exchange=exchange, **QUICK)
    test = (rows[2300:], values[2300:])
    simulate(strategy, three, rows[2200:2300], test=test, workers=1, out="run")
    assert refitted_in("run/parties") == ["c"]
    assert load("run").scores.loc["c", "together"] == pytest.approx(
        load("run").models["c"].score(*test), abs=1e-5
    )


def test_rows_that_cannot_be_used_are_named():
    strategy = PredictionSharing(**QUICK)
    with pytest.raises(SetupError, match=r"unlabeled has rows of shape \(3,\)"):
        simulate(strategy, parties(UNLABELED[:, :3]), workers=1)
    with pytest.warns(UserWarning, match="not used: its model learns step by step"):
        simulate(strategy, parties(UNLABELED, GaussianNB()), workers=1)


def test_a_scenario_reads_them_without_changing_how_the_pool_is_read():
    table = pd.DataFrame(
        {"size": np.arange(20), "code": np.arange(20) % 3, "kind": ["x", "y"] * 10}
    )
    table.to_csv("train.csv", index=False)
    table.drop(columns="kind").to_csv("pool.csv", index=False)
    table[["code", "size"]].assign(size=0.5).to_csv("mine.csv", index=False)
    party = '[[party]]\nmodel = "sklearn.tree:DecisionTreeClassifier"\ntrain = "train.csv"\n'
    Path("run.toml").write_text(
        '[data]\npool = "pool.csv"\ntarget = "kind"\n'
        f'{party}name = "a"\nunlabeled = "mine.csv"\n{party}name = "b"\n'
    )
    first, second = load_scenario("run.toml").parties
    assert first.unlabeled["size"].tolist() == [0.5] * 20
    assert second.unlabeled is None
    pd.testing.assert_frame_equal(first.pool, second.pool)
