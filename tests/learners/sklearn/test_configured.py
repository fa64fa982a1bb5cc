"""Estimators as people configure them, with the real libraries."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor, SGDClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from flower_cl import (
    LabelSharing,
    Party,
    PredictionSharing,
    SetupError,
    load,
    simulate,
)
from flower_cl.client.fitting import fit_context_of
from flower_cl.learners.model import Model
from flower_cl.tasks import Task
from tests.helpers import Wire, same_scores
from tests.learners.soils import (
    CODES,
    INCOMPLETE,
    LABELS,
    LATER,
    NUMBERS,
    OWN,
    POOL,
    SOILS,
    TABLE,
    catboost,
    encoded,
    histogram,
    lightgbm,
    party,
    refitted,
    xgboost,
)

pytestmark = pytest.mark.usefixtures("no_reports")


class Picky(ClassifierMixin, BaseEstimator):
    """It can't be cloned, picks a column by name, and takes only whole weights."""

    def __init__(self, **options):
        self.options = options

    def fit(self, X, y, sample_weight=None):
        if sample_weight is not None and sample_weight.dtype.kind != "i":
            raise ValueError("weights are counts")
        self.inner_ = GaussianNB().fit(X[[self.options["column"]]], y, sample_weight)
        return self

    def predict_proba(self, X):
        return self.inner_.predict_proba(X[[self.options["column"]]])


SAND = make_scorer(f1_score, pos_label="sand")
CONFIGURED = {
    "xgboost for two classes": lambda: refitted(
        xgboost(early_stopping_rounds=2, eval_metric="logloss", scale_pos_weight=2)
    ),
    "xgboost in a search": lambda: refitted(
        GridSearchCV(xgboost(early_stopping_rounds=2), {"max_depth": [2]}, cv=2)
    ),
    "lightgbm for two classes": lambda: refitted(
        lightgbm(objective="binary", early_stopping_round=2, metric="binary_logloss")
    ),
    "lightgbm calibrated": lambda: refitted(
        CalibratedClassifierCV(encoded(lightgbm(early_stopping_round=2)), cv=2)
    ),
    "catboost in a pipeline": lambda: refitted(
        encoded(catboost(od_type="Iter", od_wait=2, class_weights=[1, 2], loss_function="Logloss"))
    ),
    "counts": lambda: refitted(MultinomialNB(class_prior=[0.4, 0.6])),
    "codes": lambda: refitted(CategoricalNB()),
    "a scorer": lambda: refitted(
        GridSearchCV(LogisticRegression(), {"C": [1]}, scoring=SAND, cv=2)
    ),
    "new categories": lambda: refitted(encoded(LogisticRegression())),
    "own class": lambda: refitted(Picky(column="soil ph")),
}


# On some processors BLAS now and then sets this flag for a product of finite numbers.
@pytest.mark.filterwarnings("error", "ignore:invalid value encountered in matmul")
@pytest.mark.parametrize("name", CONFIGURED)
def test_it_learns_a_class_that_it_lacked_and_leaves_no_trace(name, capfd):
    model = CONFIGURED[name]()
    assert model.score(TABLE[LATER], LABELS[LATER]) > 0.85
    assert tuple(capfd.readouterr()) == ("", "")
    assert not list(Path().iterdir())


@pytest.fixture
def fits(monkeypatch):
    """What each fit of an XGBoost model learned from, and stopped by."""
    from xgboost import XGBClassifier

    seen = []
    fit = XGBClassifier.fit

    def watched(self, X, y, *, sample_weight=None, eval_set=None, **others):
        seen.append((np.asarray(X), np.asarray(eval_set[0][0])))
        return fit(self, X, y, sample_weight=sample_weight, eval_set=eval_set, **others)

    monkeypatch.setattr(XGBClassifier, "fit", watched)
    return seen


def test_it_stops_by_own_rows_that_it_does_not_learn(fits):
    refitted(xgboost(early_stopping_rounds=2, enable_categorical=True), NUMBERS)
    for learned, validated in fits:
        assert len(validated) >= 6
        assert set(validated[:, 0]) <= set(NUMBERS["soil ph"].iloc[OWN])
        assert not set(validated[:, 0]) & set(learned[:, 0])


def test_with_no_own_rows_a_row_is_held_out_with_all_its_copies(fits):
    model = Model.build(xgboost(early_stopping_rounds=2, n_jobs=1), Task(SOILS, seed=0), NUMBERS)
    model.learn(NUMBERS, 0.55 * model.targets(LABELS) + 0.15)
    [(learned, validated)] = fits
    assert len(validated) == 3 * len(set(validated[:, 0])) > 150
    assert not set(validated[:, 0]) & set(learned[:, 0])


def test_validation_rows_pass_through_the_pipeline(fits):
    model = make_pipeline(StandardScaler(), xgboost(early_stopping_rounds=2))
    built = refitted(model, NUMBERS, validation=(NUMBERS[LATER], LABELS[LATER]))
    scaled = built.learner.fitted[0].transform(NUMBERS[LATER])
    np.testing.assert_array_equal(fits[1][1], scaled)
    assert len(fits[0][1]) == (CODES[LATER] > 0).sum()  # alone, it knew no clay


def test_a_model_that_splits_its_own_rows_gets_none_twice():
    class Counting(SGDClassifier):
        sizes: ClassVar = []

        def fit(self, X, y, sample_weight=None):
            self.sizes.append(len(X))
            return super().fit(X, y, sample_weight=sample_weight)

    refitted(Counting(early_stopping=True))
    assert Counting.sizes == [len(OWN), len(OWN) + 100]


def test_priors_and_weights_stay_with_their_classes():
    priors = refitted(GaussianNB(priors=[0.2, 0.8])).learner.fitted.class_prior_
    assert priors[2] == pytest.approx(4 * priors[1])
    assert 0.1 < priors[0] < 0.4
    weighed = refitted(catboost(class_weights={"sand": 3, "loam": 2})).learner.fitted
    assert weighed.get_all_params()["class_weights"] == [1, 2, 3]


def test_a_class_of_one_pool_row_breaks_nothing():
    codes = np.maximum(CODES[POOL], 1)
    codes[0] = 0
    targets = np.eye(3, dtype=np.float32)[codes]
    wrapped = refitted(CalibratedClassifierCV(LogisticRegression(), cv=3), targets=targets)
    with pytest.warns(UserWarning, match="rows that it has of 'clay'"):
        quadratic = refitted(QuadraticDiscriminantAnalysis(), NUMBERS, targets)
    assert wrapped.learner.known.tolist() == quadratic.learner.known.tolist() == [1, 2]


def test_a_model_of_counts_takes_targets_below_zero():
    north = Party("north", PoissonRegressor(), (NUMBERS[:50], CODES[:50]), pool=NUMBERS)
    model = Model.build(north.model, Task((), seed=0), NUMBERS, context=fit_context_of(north))
    model.learn(NUMBERS, model.targets(CODES - 0.2))
    assert model.score(NUMBERS, CODES) > 0.3


def test_metadata_routing_changes_nothing():
    weights = {"sample_weight": np.arange(1, len(OWN) + 1)}
    off = refitted(encoded(LogisticRegression()), fit_params=weights).predict_proba(TABLE)
    with config_context(enable_metadata_routing=True):
        on = refitted(encoded(LogisticRegression()), fit_params=weights).predict_proba(TABLE)
    np.testing.assert_array_equal(on, off)


def test_threads_are_the_partys():
    settings = [
        (lightgbm(), "n_jobs", 2),
        (xgboost(n_jobs=1), "n_jobs", 1),
        (catboost(thread_count=8), "thread_count", 2),
        (RandomForestClassifier(2, n_jobs=-1), "n_jobs", 2),
    ]
    for model, name, count in settings:
        assert refitted(model, NUMBERS, threads=2).learner.fitted.get_params()[name] == count


@pytest.mark.parametrize(
    ("model", "arguments", "remedy"),
    [
        (xgboost, {"eval_set": []}, "as the party's validation"),
        (xgboost, {"early_stopping_rounds": 3}, "to the model itself"),
        (xgboost, {"base_margin": np.zeros(len(OWN))}, "a value for each row"),
        (GaussianNB, {"sample_weight": [1, 2]}, "sample_weight has shape"),
        (lambda: encoded(GaussianNB()), {"gaussian__x": 1}, "Did you mean 'gaussiannb'"),
        (lambda: catboost(cat_features=["plots"]), None, "Did you mean 'plot'"),
        (lambda: histogram(monotonic_cst={"zone": 1}), None, "use XGBoost or LightGBM"),
        (lambda: LogisticRegression(solver="liblinear"), None, "OneVsRestClassifier"),
        (lambda: GaussianNB(priors=[1.0]), None, "one for each class"),
        (lambda: SVC(kernel="precomputed"), None, "as a function"),
        (lambda: GridSearchCV(SVC(), {}, cv=GroupKFold(2)), None, "a number of folds"),
    ],
)
def test_what_cannot_work_is_refused_before_any_fit(model, arguments, remedy):
    north = party(model(), fit_params=arguments)
    with pytest.raises(SetupError, match=remedy):
        Model.build(north.model, Task(SOILS, seed=0), TABLE, context=fit_context_of(north))


def test_a_party_that_is_rebuilt_for_every_message_gives_the_same_numbers():
    model = lightgbm(early_stopping_round=2)
    arguments = {"categorical_feature": ["plot"], "sample_weight": np.arange(len(OWN))}
    test = (INCOMPLETE[LATER], LABELS[LATER])
    validation = (INCOMPLETE[80:100], LABELS[80:100])
    parties = [
        party(model, INCOMPLETE, fit_params=arguments, validation=validation, test=test),
        Party(
            "south", xgboost(), (INCOMPLETE[60:80], LABELS[60:80]), pool=INCOMPLETE[POOL], test=test
        ),
    ]
    strategy = PredictionSharing(rounds=2, block=2, validation_share=0, parties=["north", "south"])
    at_once = simulate(strategy, parties, workers=1)
    Wire(parties).start(replace(strategy, out="rebuilt"))
    same_scores(at_once, load("rebuilt"))
    assert at_once.scores.loc["north", "together"] > at_once.scores.loc["north", "alone"]


def test_base_models_stop_early_and_take_their_own_weights():
    weights = np.where(LABELS[OWN] == "sand", 9.0, 1.0)
    parties = [
        party(catboost(cat_features=["plot"], early_stopping_rounds=2), ensemble=GaussianNB()),
        Party(
            "south",
            GaussianNB(),
            (TABLE.iloc[OWN], LABELS[OWN]),
            fit_params={"sample_weight": weights},
            ensemble=xgboost(early_stopping_rounds=2),
        ),
    ]
    oracle = pd.Series(LABELS)
    strategy = LabelSharing(oracle=oracle, budget=20, batch_size=20)
    result = simulate(strategy, parties, TABLE[POOL], test=(TABLE[LATER], LABELS[LATER]), workers=1)
    assert (result.scores["together"] > 0.9).all()
