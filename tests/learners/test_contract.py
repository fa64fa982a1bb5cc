from functools import partial

import numpy as np
import pytest
import torch
from sklearn import ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from xgboost import XGBClassifier, XGBRegressor

from clients.centroids import Centroids
from clients.nets import dense
from flower_cl import TorchLearner, check_learner

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


class OnlyFitAndPredict:
    def fit(self, rows, labels):
        self.rows, self.labels = rows, labels

    def predict(self, rows):
        return self.labels[np.abs(rows[:, None] - self.rows).sum(axis=2).argmin(axis=1)]


FAST = partial(torch.optim.SGD, lr=0.3, momentum=0.9)
CLASSIFIERS = [
    linear_model.LogisticRegression(),
    linear_model.SGDClassifier(),
    linear_model.RidgeClassifier(),
    linear_model.LogisticRegression(class_weight={0: 1, 1: 2, 2: 3}),
    naive_bayes.MultinomialNB(),
    neighbors.KNeighborsClassifier(),
    neural_network.MLPClassifier((8,), learning_rate_init=0.05, max_iter=30),
    svm.SVC(decision_function_shape="ovo"),
    LinearDiscriminantAnalysis(),
    tree.DecisionTreeClassifier(),
    ensemble.RandomForestClassifier(5),
    ensemble.BaggingClassifier(neighbors.KNeighborsClassifier(), 3),
    make_pipeline(StandardScaler(), svm.LinearSVC()),
    make_pipeline(StandardScaler(), neighbors.KNeighborsClassifier()),
    XGBClassifier(n_estimators=5, subsample=0.8),
    XGBClassifier(n_estimators=5, objective="multi:softprob"),
    OnlyFitAndPredict(),
    Centroids,
    partial(dense, [16]),
    TorchLearner(
        nn.Sequential(nn.LazyLinear(9), nn.BatchNorm1d(9), nn.Dropout(0.1), nn.Linear(9, 3)),
        optimizer=FAST,
        epochs=9,
    ),
    TorchLearner(
        nn.Linear(8, 3).double(),
        optimizer=FAST,
        loss=nn.CrossEntropyLoss(),
        epochs=9,
        augment=lambda x: x + torch.randn_like(x) / 9,
    ),
]


@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_classifiers_meet_the_contract(model):
    assert check_learner(model) is None


@pytest.mark.parametrize(
    "model",
    [
        linear_model.Ridge(),
        linear_model.SGDRegressor(),
        XGBRegressor(n_estimators=9),
        partial(dense, [16]),
    ],
)
def test_regressors_meet_the_contract(model):
    assert check_learner(model, regression=True) is None


class RestoresWrongly(Centroids):
    def restore(self, files):
        super().restore(files)
        self.state["spread"] = self.state["spread"] * 1000


class DependsOnOtherRows(Centroids):
    def predict(self, rows):
        return 0.9 * super().predict(rows) + 0.1 * super().predict(rows[:1])


class Unseeded(Centroids):
    def learn(self, rows, targets, weights):
        super().learn(rows + np.random.default_rng().normal(0, 0.05, rows.shape), targets, weights)
        self.state["spread"] *= 100


class LearnsNothing(Centroids):
    def predict(self, rows):
        return np.full((len(rows), 3), 1 / 3)


@pytest.mark.parametrize(
    ("model", "promise"),
    [
        (RestoresWrongly, "dump and restore"),
        (DependsOnOtherRows, "each row alone"),
        (Unseeded, "one seed"),
        (LearnsNothing, "learns"),
    ],
)
def test_a_broken_promise_is_named(model, promise):
    with pytest.raises(AssertionError, match=promise):
        check_learner(model)
