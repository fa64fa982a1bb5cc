"""Survival estimators: their own ranking from a party's rows, and curves from the pool's."""

import numpy as np
import pytest
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.ensemble import (
    ComponentwiseGradientBoostingSurvivalAnalysis,
    GradientBoostingSurvivalAnalysis,
    RandomSurvivalForest,
)
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis, IPCRidge
from sksurv.svm import FastSurvivalSVM
from xgboost import XGBRegressor

from flower_cl import check_learner
from flower_cl.data.records import observations_of
from flower_cl.errors import SetupError
from flower_cl.learners.model import Model
from flower_cl.learners.pretrained import mapped_to_task
from flower_cl.learners.sources import task_of
from flower_cl.tasks import Task

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(300, 3)).astype(np.float32)
HAZARDS = np.exp(ROWS @ [0.8, -0.5, 0]) / 100
ENDS, CENSORED = np.ceil(RANDOM.exponential(1 / HAZARDS)), np.ceil(RANDOM.exponential(200, 300))
LABELS = observations_of(ENDS <= CENSORED, np.minimum(ENDS, CENSORED))
TASK = Task((8.0, 16.0, 32.0, 64.0, 128.0, 256.0), 0, name="survival")
OWN = TASK.kind.training_targets(LABELS)
COX = XGBRegressor(objective="survival:cox", n_estimators=20, max_depth=2)
AFT = XGBRegressor(objective="survival:aft", n_estimators=30, max_depth=2)
ESTIMATORS = [
    (CoxPHSurvivalAnalysis(), 1),
    (make_pipeline(StandardScaler(), CoxnetSurvivalAnalysis()), 1),
    (RandomSurvivalForest(5, max_features=None, random_state=0), 1),
    (GradientBoostingSurvivalAnalysis(n_estimators=15, learning_rate=0.5, random_state=0), 1),
    (GradientBoostingSurvivalAnalysis(loss="ipcwls", n_estimators=30, random_state=0), -1),
    (FastSurvivalSVM(random_state=0), 1),
    (FastSurvivalSVM(rank_ratio=0.5, fit_intercept=True, random_state=0), -1),
    (IPCRidge(), -1),
    (GridSearchCV(CoxPHSurvivalAnalysis(), {"alpha": [1, 10]}, cv=2), 1),
]


def trained(source, targets, rows=ROWS):
    model = Model.build(source, TASK, rows, prepare=False)
    return model.learn(rows[: len(targets)], targets)


def name_of(value):
    return type(value).__name__


@pytest.mark.parametrize(("source", "sign"), [*ESTIMATORS, (COX, 1)], ids=name_of)
def test_alone_it_ranks_rows_as_the_estimator_does(source, sign):
    assert task_of(source) == "survival"
    labels = LABELS[:100]
    if source is COX:
        labels = np.where(labels["event"], 1, -1) * labels["time"]
    outside = sign * clone(source).fit(ROWS[:100], labels).predict(ROWS[200:])
    model = Model.restore(trained(source, OWN[:100]).dump())
    assert np.array_equal(rankdata(model.predict(ROWS[200:])), rankdata(outside))


def test_a_cox_model_has_its_own_curves_and_extreme_rows_do_not_tie():
    model = trained(CoxPHSurvivalAnalysis(), OWN)
    curves = CoxPHSurvivalAnalysis().fit(ROWS, LABELS).predict_survival_function(ROWS)
    outside = np.array([curve(model.classes_) for curve in curves])
    assert np.abs(model.predict_survival(ROWS) - outside).max() < 1e-4
    far = np.outer(np.linspace(-40, 40, 50), [1, 0, 0])
    assert (np.diff(model.predict(far)) > 0).all()


@pytest.mark.parametrize(
    "source",
    [
        *(source for source, _ in ESTIMATORS),
        COX,
        AFT,
        make_pipeline(StandardScaler(), clone(AFT).set_params(early_stopping_rounds=5)),
    ],
    ids=name_of,
)
def test_curves_with_rare_events_are_learned_by_a_party_with_none(source):
    curves = np.exp(-np.outer(HAZARDS / 35, TASK.classes)).astype(np.float32)
    own = TASK.kind.training_targets(observations_of([False] * 5, [20] * 5))
    model = Model.restore(trained(source, np.concatenate([own, curves[5:200]])).dump())
    missed = np.square(model.predict_survival(ROWS[200:]) - curves[200:]).sum()
    assert missed < 0.25 * curves[200:].var(axis=0).sum() * 100


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", [CoxPHSurvivalAnalysis(), FastSurvivalSVM(), AFT], ids=name_of)
@pytest.mark.parametrize("events", [0, 1])
def test_a_party_with_hardly_an_event_has_curves(source, events):
    labels = observations_of(np.arange(20) < events, np.arange(20, 0, -1))
    curves = trained(source, TASK.kind.training_targets(labels)).predict_survival(ROWS)
    assert np.median(curves[:, 0]) > 0.9


def test_a_cox_model_with_no_solution_gets_a_penalty():
    rows = np.column_stack([ROWS, ROWS[:, 0], np.ones(300)])
    with pytest.warns(UserWarning, match="alpha=1.0"):
        model = trained(CoxPHSurvivalAnalysis(), OWN[:100], rows)
    assert model.score(rows, LABELS) > 0.68


def test_componentwise_boosting_keeps_the_contract():
    check_learner(ComponentwiseGradientBoostingSurvivalAnalysis(n_estimators=10), task="survival")


def test_it_moves_to_other_times():
    model = trained(AFT, OWN)
    other = Task((16.0, 20.0, 64.0, 500.0), 0, name="survival")
    curves = Model.restore(mapped_to_task(model, other, TASK.classes).dump()).outputs(ROWS)
    assert np.allclose(curves[:, [0, 2]], model.outputs(ROWS)[:, [1, 3]])


def test_a_model_of_another_task_is_refused():
    with pytest.raises(SetupError, match="no survival model"):
        trained(Ridge(), OWN)
    with pytest.raises(SetupError, match="events and times"):
        Model.build(IPCRidge(), Task((), 0), ROWS)
    with pytest.raises(SetupError, match="survival:aft"):
        trained(GridSearchCV(AFT, {"max_depth": [1]}), OWN)
