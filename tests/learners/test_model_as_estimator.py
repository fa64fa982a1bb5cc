"""scikit-learn's tools take a Model as they take an estimator of their own."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.utils.validation import check_is_fitted

from flower_cl import Model, SetupError, Task
from flower_cl.data.identity import describe

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal(size=(120, 2)), columns=["signal", "noise"])
NUMBERS = ROWS["signal"] + RANDOM.normal(scale=0.5, size=120)
WORDS = pd.Series(np.where(NUMBERS > 0, "yes", "no"))


def trained(source, labels, classes=()):
    model = Model.build(source, Task(classes, seed=0), ROWS, prepare=False)
    return model.learn(ROWS, model.targets(labels))


@pytest.fixture
def classifier():
    return trained(LogisticRegression(), WORDS, ("no", "yes"))


@pytest.mark.parametrize(
    ("kind", "labels", "classes", "scorers"),
    [
        (LogisticRegression, WORDS, ("no", "yes"), ["accuracy", "roc_auc", "neg_log_loss"]),
        (Ridge, NUMBERS, (), ["r2", "neg_mean_absolute_error"]),
    ],
)
def test_it_scores_as_the_same_estimator_does(kind, labels, classes, scorers):
    model = trained(kind(), labels, classes)
    twin = kind().fit(ROWS, labels)
    check_is_fitted(model)
    assert (is_classifier(model), is_regressor(model)) == (is_classifier(twin), is_regressor(twin))
    for scorer in map(get_scorer, scorers):
        assert scorer(model, ROWS, labels) == pytest.approx(scorer(twin, ROWS, labels), abs=1e-5)
    weights = np.arange(120)
    assert model.score(ROWS, labels, weights) == pytest.approx(twin.score(ROWS, labels, weights))
    signal, noise = permutation_importance(model, ROWS, labels, random_state=0).importances_mean
    assert signal > 0.2 > noise


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_it_can_be_calibrated(classifier, method):
    rarer = WORDS.where(NUMBERS > 1, "no")
    calibrated = CalibratedClassifierCV(FrozenEstimator(classifier), method=method).fit(ROWS, rarer)
    risk = calibrated.predict_proba(ROWS)[:, 1].mean()
    assert risk == pytest.approx((rarer == "yes").mean(), abs=0.01)


def test_nothing_trains_it_again(classifier):
    with pytest.raises(SetupError, match="FrozenEstimator"):
        CalibratedClassifierCV(classifier).fit(ROWS, WORDS)
    with pytest.raises(SetupError, match="can't be trained again"):
        Model.build(classifier, classifier.task, ROWS)


def test_a_run_that_is_given_one_knows_it_by_a_tag_and_not_by_how_it_prints(classifier):
    facts = describe(classifier)["trained-model"]
    assert facts["classes"] == sorted(set(WORDS))
    assert list(facts) == ["classes", "seed", "columns"]
