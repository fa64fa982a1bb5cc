"""Quantile models teach each other the quantile that they share, and nobody else."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_pinball_loss
from xgboost import XGBRegressor

from flower_cl import Party, PredictionSharing, RunError, simulate
from flower_cl.methods.prediction_sharing.heard import SenderPredictions, build_heard
from flower_cl.tasks.columns import MultiOutput

pytestmark = pytest.mark.usefixtures("no_reports")

RNG = np.random.RandomState(0)
ROWS = RNG.normal(size=(4000, 3))
NUMBERS = 2 * ROWS[:, 0] + RNG.normal(size=4000)
POOL, TEST = ROWS[1000:1400], slice(2000, None)


def party(number, quantile=None, labels=NUMBERS, size=100):
    model = Ridge()
    if quantile:
        settings = {"n_estimators": 20, "max_depth": 2, "n_jobs": 1}
        model = XGBRegressor(objective="reg:quantileerror", quantile_alpha=quantile, **settings)
    own = slice(100 * number, 100 * number + size)
    return Party(f"p{number}", model, (ROWS[own], labels[own]), serves="pool")


def predictions(parties, rounds=2, **settings):
    strategy = PredictionSharing(rounds=rounds, block=7, **settings)
    result = simulate(strategy, parties, POOL, workers=1)
    return {name: model.predict(ROWS[TEST]) for name, model in result.models.items()}


@pytest.mark.parametrize("several", [False, True], ids=["one number", "several"])
def test_they_gain_in_pinball_loss_and_keep_their_coverage(several, decisions):
    labels = pd.DataFrame({"x": NUMBERS, "y": -NUMBERS}) if several else NUMBERS
    parties = [party(0, 0.9, labels, 30), party(1, 0.9, labels, 500), party(7, None, labels)]
    truth = np.asarray(labels[TEST])
    together, alone = predictions(parties, rounds=3), predictions(parties, rounds=0)
    decision = decisions["p0"].columns["x"] if several else decisions["p0"]
    assert "pinball loss" in decision.why
    before, after = (mean_pinball_loss(truth, x["p0"], alpha=0.9) for x in (alone, together))
    assert after < 0.85 * before
    for name in ("p0", "p1"):
        assert np.mean(truth <= together[name]) == pytest.approx(0.9, abs=0.06)
    assert np.mean(truth <= together["p7"]) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    "settings",
    [
        {"exchange": "summed"},
        {"exchange": "open", "consensus": lambda heard: heard.predictions.mean(axis=0)},
        {"consensus": "even"},
    ],
    ids=["summed", "a rule at the coordinator", "even"],
)
def test_no_model_learns_from_another_quantile_even_unchecked(settings):
    parties = [party(0, 0.9), party(1, 0.8), party(2), party(3)]
    together = predictions(parties, keep_own=False, **settings)
    alone = predictions(parties, rounds=0)
    for name in ("p0", "p1"):
        np.testing.assert_array_equal(together[name], alone[name])
    assert np.mean(together["p2"]) == pytest.approx(np.mean([alone["p2"], alone["p3"]]), abs=0.1)


def test_senders_are_matched_column_by_column():
    def sent(quantiles):
        return SenderPredictions(np.ones((1, 2)), None, None, quantiles=quantiles)

    senders = {
        "a": sent([0.9, None]),
        "b": sent(None),
        "c": sent([0.9, 0.9]),
        "d": sent([0.1, 0.1]),
    }
    edges = dict.fromkeys(senders, 1.0)
    heard = build_heard("a", 0, edges, senders, "r2", MultiOutput("xy"), [0.9, None])
    assert heard.names == ("a", "b", "c")
    np.testing.assert_array_equal(heard.predictions[:, 0], [[1, 1], [np.nan, 1], [1, np.nan]])


def test_a_party_without_labels_is_told_why_a_sum_of_quantile_models_is_empty():
    parties = [party(0, 0.9), party(1, 0.9), party(2, 0.9), Party("new", Ridge())]
    with pytest.raises(RunError, match="doesn't predict a quantile"):
        predictions(parties, exchange="summed")
