"""Every classifier and regressor that scikit-learn lists, in a run on a few rows."""

import inspect

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import RadiusNeighborsRegressor
from sklearn.semi_supervised import LabelSpreading
from sklearn.utils import all_estimators

from flower_cl import Model, Party, PredictionSharing, Task, simulate
from flower_cl.core.seeds import repeatable

pytestmark = [pytest.mark.usefixtures("no_reports"), pytest.mark.filterwarnings("ignore")]

_rng = np.random.RandomState(0)
CODES = np.arange(128) % 4
ROWS = 1.2 * np.eye(4)[CODES] + 0.3 * _rng.rand(128, 4)
SOILS = np.array(["clay", "loam", "peat", "sand"])[CODES]
NUMBERS = 1 + ROWS @ [1, 2, 3, 4] + 0.1 * _rng.rand(128)
OWN, LATER = (start + np.flatnonzero(CODES[:32] > 0) for start in (0, 32))
"""The party has no clay."""
PEERS = np.arange(64, 96)
FAR = np.full((1, 4), 9.0)
POOL = np.vstack([ROWS[96:], FAR])

CLASSIFIERS = dict(all_estimators("classifier"))
KINDS = CLASSIFIERS | dict(all_estimators("regressor"))
QUICK = {
    **{"n_estimators": 4, "Cs": 2, "thresholds": 3, "max_subpopulation": 20, "cv": 2},
    **{"random_state": 0, "code_size": 4, "n_components": 1},
}


def made(name, member):
    """With its defaults, but for what takes time, and for the members that it must be given."""
    parameters = inspect.signature(KINDS[name]).parameters
    settings = {key: value for key, value in QUICK.items() if key in parameters}
    if name.startswith(("MLP", "Hist")):
        settings["max_iter"] = 20
    if name.endswith(("LassoCV", "ElasticNetCV")):
        settings["alphas"] = [0.001, 0.1]
    if "estimators" in parameters:
        settings["estimators"] = [("one", member)]
    elif not name.startswith(("AdaBoost", "Bagging", "RANSAC")):
        key = next((key for key in ("estimator", "base_estimator") if key in parameters), None)
        settings |= {key: member} if key else {}
    return KINDS[name](**settings)


def fitted_outside(estimator, labels):
    """With the columns and the labels that it takes: some take one column, or two classes."""
    tasks = [(slice(None), labels), (slice(1, 2), labels), (slice(None), CODES // 2)]
    for columns, targets in tasks:
        for shape in (-1,), (-1, 1):
            try:
                fitted = clone(estimator).fit(ROWS[OWN, columns], targets[OWN].reshape(shape))
                fitted.predict(ROWS[LATER, columns])
            except (ValueError, TypeError, IndexError):
                continue
            return fitted, columns, targets
    raise AssertionError(f"{estimator} fits nothing.")


@pytest.mark.parametrize("name", KINDS)
def test_what_fits_outside_runs_inside_and_first_predicts_as_it_does_there(name):
    member, labels = (GaussianNB(), SOILS) if name in CLASSIFIERS else (Ridge(), NUMBERS)
    estimator = made(name, member)
    with repeatable(0):
        outside, columns, labels = fitted_outside(estimator, labels)
    rows = ROWS[:, columns]
    # The peer is pretrained, which saves cross-validating the same model in every case.
    parties = [
        Party("own", estimator, (rows[OWN], labels[OWN])),
        Party("peer", clone(member).fit(rows[PEERS], labels[PEERS])),
    ]
    strategy = PredictionSharing(rounds=1, block=2, validation_share=0)
    test = (rows[OWN], labels[OWN])
    result = simulate(strategy, parties, POOL[:, columns], test=test, workers=1)

    alone, together = result.scores.loc["own", ["alone", "together"]]
    predicted = np.ravel(outside.predict(rows[OWN]))
    if name in CLASSIFIERS:
        expected = np.mean(predicted == labels[OWN])
    else:
        expected = 1 - np.mean((predicted - labels[OWN]) ** 2) / labels[OWN].var()
    assert alone >= expected - 0.1
    assert together == pytest.approx(result.models["own"].score(*test), abs=1e-4)


@pytest.mark.parametrize(
    ("estimator", "classes", "expected"),
    [(RadiusNeighborsRegressor(), (), [1.5]), (LabelSpreading(), (0, 1, 2, 3), [[0.25] * 4])],
)
def test_a_row_with_no_neighbour_gets_the_mean_or_even_shares(estimator, classes, expected):
    model = Model.build(estimator, Task(classes, seed=0), ROWS)
    model.learn(ROWS, model.targets(CODES)).export("out")
    method = "predict_proba" if classes else "predict"
    for one in model, joblib.load("out/model.joblib"):
        np.testing.assert_allclose(getattr(one, method)(FAR), expected)
