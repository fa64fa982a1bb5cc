"""A model that predicts NaN or infinity is refused, whatever kind of learner it is."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from clients.centroids import Centroids
from flower_cl import Model, Party, PredictionSharing, SetupError, Task, simulate
from flower_cl.errors import PartiesFailed
from tests.helpers import POOL, own, quick, trio

ROWS = np.random.RandomState(0).normal(size=(30, 4)).astype(np.float32)
CODES = np.arange(30) % 3


class Spoils:
    def __init__(self, value=np.nan, where=slice(None)):
        super().__init__()
        self.value, self.where = value, where

    def spoiled(self, answers):
        answers[self.where] = self.value
        return answers


class Predicts(Spoils):
    def fit(self, rows, labels):
        self.size = len(set(labels))

    def predict(self, rows):
        return self.spoiled(np.zeros(len(rows)))


class Margins(Predicts):
    def decision_function(self, rows):
        return self.spoiled(np.ones((len(rows), self.size)))


class Probabilities(Predicts):
    def predict_proba(self, rows):
        return self.spoiled(np.full((len(rows), self.size), 1 / self.size))


class SoundMargins(Probabilities):
    def decision_function(self, rows):
        return np.ones((len(rows), self.size))


class OwnLearner(Spoils, Centroids):
    def predict(self, rows):
        return self.spoiled(super().predict(rows))


class Net(Spoils, torch.nn.Module):
    def __init__(self, value, where):
        super().__init__(value, where)
        self.layer = torch.nn.Linear(4, 3)

    def forward(self, rows):
        return self.layer(rows) if len(rows) < 30 else self.spoiled(self.layer(rows))


def net(value, where):
    return quick(Net(value, where), epochs=1, batch_size=8)


def trained(source):
    model = Model.build(source, Task((0, 1, 2), seed=0), ROWS)
    return model.learn(ROWS, model.targets(CODES))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("kind", [Predicts, Margins, Probabilities, SoundMargins, OwnLearner, net])
def test_a_prediction_that_is_no_number_is_refused(kind):
    assert trained(kind(np.nan, slice(0))).predict_proba(ROWS).shape == (30, 3)
    for value in (np.nan, np.inf, -np.inf):
        for where in (slice(None), 7):
            with pytest.raises(SetupError, match="NaN or infinity"):
                trained(kind(value, where)).predict_proba(ROWS)


class Underflows(OneVsRestClassifier):
    def predict_proba(self, rows):
        shares = 1 / (1 + np.exp(-self.decision_function(rows)))
        return shares / shares.sum(axis=1, keepdims=True)

    def decision_function(self, rows):
        return super().decision_function(rows) - 1e4 * (np.arange(len(rows)) == 7)[:, None]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_row_that_is_far_from_every_class_gets_even_shares():
    shares = trained(Underflows(LogisticRegression())).predict_proba(ROWS)
    np.testing.assert_allclose(shares[7], 1 / 3)
    assert shares[8].std() > 0.01


def test_a_run_names_the_party_whose_model_predicts_nan():
    parties = [*trio()[:2], Party("bad", Probabilities(), own(2))]
    with pytest.raises(PartiesFailed) as raised:
        simulate(PredictionSharing(rounds=1), parties, POOL)
    assert list(raised.value.failures) == ["bad"]
