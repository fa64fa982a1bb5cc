"""Flower's own strategies as a baseline, which must be as strong as the parties' models allow."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.serverapp.strategy import FedAvg, FedXgbCyclic
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier

from flower_cl import Party, PredictionSharing, Scenario, compare
from tests.helpers import POOL, TEST, X, Y, net, own, quick

pytestmark = pytest.mark.usefixtures("one_process")


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr("flower_cl.runtime.comparison.nets.ROUNDS", 20)
    monkeypatch.setattr("flower_cl.runtime.comparison.linear.ROUNDS", 100)


def compared(models, trains, pool=POOL[:50], test=TEST, **settings):
    members = [
        Party(f"p{number}", model, train, pool=pool, test=test)
        for number, (model, train) in enumerate(zip(models, trains, strict=True))
    ]
    strategy = PredictionSharing(rounds=0, validation_share=0, **settings)
    return compare(Scenario(strategy, members), baselines=["pooled", "flower"])


def halves():
    """Two parties' rows, each with half of the classes."""
    return [(X[:300][Y[:300] % 2 == half], Y[:300][Y[:300] % 2 == half]) for half in (0, 1)]


def counting(strategy):
    real = strategy.aggregate_train
    return patch.object(strategy, "aggregate_train", autospec=True, side_effect=real)


@pytest.mark.parametrize(
    ("model", "labels", "metric"),
    [
        (XGBClassifier, Y, "log-loss"),
        (XGBClassifier, np.where(Y == 3, "three", "other"), "log-loss"),
        (partial(XGBClassifier, enable_categorical=True), Y % 3, "log-loss"),
        (XGBRegressor, Y * 1000.5, "r2"),
    ],
)
def test_turns_on_the_same_rows_give_the_pooled_booster(model, labels, metric):
    rows = pd.DataFrame(X[:, 18:22], columns=list("abcd"))
    rows["kind"] = pd.Categorical(np.where(Y > 4, "high", "low"))
    trains = [(rows[:100], labels[:100])] * 2
    test = rows[1400:], labels[1400:]
    with counting(FedXgbCyclic) as rounds:
        table = compared([model(n_estimators=7)] * 2, trains, rows[400:450], test, metric=metric)
    assert (table.attrs["flower"], rounds.call_count) == ("FedXgbCyclic", 7)
    assert table["flower"].tolist() == pytest.approx(table["pooled"].tolist(), rel=1e-4)


@pytest.mark.parametrize(
    ("model", "strategy", "least"),
    [
        (XGBClassifier(n_estimators=20), FedXgbCyclic, 0.6),
        (LogisticRegression(class_weight="balanced"), FedAvg, 0.85),
        (quick(net(), epochs=10, optimizer=partial(torch.optim.SGD, lr=0.3)), FedAvg, 0.85),
    ],
    ids=["trees", "logistic", "net"],
)
def test_parties_that_lack_classes_learn_them_all(model, strategy, least):
    with counting(strategy) as rounds:
        table = compared([model] * 2, halves())
    assert rounds.called
    assert table.attrs["flower"] == strategy.__name__
    assert table["alone"].max() < 0.55
    assert table["flower"].min() > least


def test_nets_in_regression_share_one_scale_and_the_result_repeats():
    targets = 500 + 100 * X[:, 20:28].sum(axis=1)
    order = np.argsort(targets[:200])
    trains = [(X[part], targets[part]) for part in (order[:60], order[60:])]
    model = quick(net(outputs=1), epochs=10, optimizer=partial(torch.optim.Adam, lr=0.01))
    test = X[1400:], targets[1400:]
    first, again = (compared([model] * 2, trains, test=test, task="regression") for _ in range(2))
    assert first["flower"].min() > max(first["alone"].max(), 0.7)
    pd.testing.assert_frame_equal(first, again, check_exact=True)


@pytest.mark.parametrize(
    ("models", "reason"),
    [
        ([quick(net(), epochs=1), quick(torch.nn.Linear(64, 10), epochs=1)], "nets differ"),
        ([XGBClassifier(n_estimators=1), LogisticRegression()], "FedXgbCyclic needs XGBoost"),
        ([XGBRFClassifier(n_estimators=1)] * 2, "not for XGBoost's forests"),
        ([LogisticRegression()], "fewer than two parties"),
    ],
)
def test_where_no_strategy_applies_one_line_says_why(models, reason):
    table = compared(models, [own(number) for number in range(len(models))])
    (note,) = table.attrs["notes"]
    assert reason in note
    assert table["flower"].isna().all()
    assert table["pooled"].notna().all()


def test_a_party_that_fails_is_not_silently_left_out():
    with patch(
        "flower_cl.runtime.comparison.linear.GlobalLogistic.train", side_effect=OSError("x")
    ):
        table = compared([LogisticRegression()] * 2, halves())
    assert table["flower"].isna().all()
    assert table.attrs["notes"] == ["No baseline from Flower: it failed with OSError: x."]
