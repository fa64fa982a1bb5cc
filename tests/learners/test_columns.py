"""Estimators for several labels and several numbers a row."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMRegressor
from scipy.special import expit
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import (
    LogisticRegression,
    MultiTaskLasso,
    PoissonRegressor,
    QuantileRegressor,
    Ridge,
    SGDClassifier,
)
from sklearn.metrics import get_scorer, r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import (
    ClassifierChain,
    MultiOutputClassifier,
    MultiOutputRegressor,
    RegressorChain,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR, LinearSVC
from xgboost import XGBClassifier, XGBRegressor

from flower_cl import Party, check_learner
from flower_cl.client.pretrained import pretrained_model
from flower_cl.errors import SetupError
from flower_cl.learners.base import can_step
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, by_column
from flower_cl.learners.preferences import class_weights, quantiles_of
from flower_cl.learners.pretrained import mapped_to_task
from flower_cl.learners.sklearn.columns import ColumnsLearner
from flower_cl.tasks import Task

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(300, 4)).astype(np.float32)
SIGNAL = ROWS[:, :3] + 0.3 * ROWS[:, 3:]
LABELS = (SIGNAL > 0).astype(np.float32)
NUMBERS = (SIGNAL * [1e-3, 1, 1e4] + [0, 50, 1e5]).astype(np.float32)
GAPS = RANDOM.random(LABELS.shape) < 0.4


def task(name, columns="abc"):
    return Task(tuple(columns), 0, name=name)


def trained(source, targets, name="multi-label", columns="abc"):
    return Model.build(source, task(name, columns), ROWS).learn(ROWS[: len(targets)], targets)


def with_gaps(targets):
    return np.where(GAPS, np.nan, targets)[:200].astype(np.float32)


@pytest.mark.parametrize(
    "source",
    [
        LogisticRegression(),
        RandomForestClassifier(10),
        make_pipeline(StandardScaler(), KNeighborsClassifier()),
        make_pipeline(SelectKBest(k=2), RandomForestClassifier(10)),
        XGBClassifier(n_estimators=10, early_stopping_rounds=3),
        CatBoostClassifier(iterations=10, depth=2, loss_function="MultiLogloss"),
        OneVsRestClassifier(LinearSVC()),
        make_pipeline(StandardScaler(), ClassifierChain(LogisticRegression(), order=[2, 0, 1])),
        GridSearchCV(
            MultiOutputClassifier(LogisticRegression()),
            {"estimator__C": [1, 10]},
            scoring="f1_samples",
            cv=2,
        ),
    ],
    ids=lambda source: type(source).__name__,
)
def test_labels_are_learned_from_gaps_and_from_soft_targets(source):
    soft = np.concatenate([with_gaps(LABELS)[:60], expit(4 * SIGNAL[60:200])])
    for targets in (with_gaps(LABELS), soft):
        model = trained(source, targets)
        shares = model.predict_proba(ROWS[200:])
        assert roc_auc_score(LABELS[200:], shares) > 0.9
        assert abs(shares.mean() - LABELS[200:].mean()) < 0.08  # a gap is not a no
    assert np.array_equal(Model.restore(model.dump()).predict_proba(ROWS[200:]), shares)


@pytest.mark.parametrize(
    "source",
    [
        Ridge(),
        SVR(),
        RandomForestRegressor(10),
        MLPRegressor(hidden_layer_sizes=(8,), solver="lbfgs", tol=1e-2),
        MultiTaskLasso(0.01),
        GridSearchCV(make_pipeline(MultiTaskLasso()), {"multitasklasso__alpha": [0.01]}, cv=2),
        RegressorChain(Ridge()),
        XGBRegressor(n_estimators=20, early_stopping_rounds=3),
    ],
    ids=lambda source: type(source).__name__,
)
def test_each_number_is_learned_on_its_own_scale(source):
    mostly_whole = np.concatenate([with_gaps(NUMBERS)[:60], NUMBERS[60:200]])
    for targets in (with_gaps(NUMBERS), mostly_whole):
        model = trained(source, targets, "multi-output")
        predicted = model.predict(ROWS[200:])
        assert r2_score(NUMBERS[200:], predicted, multioutput="raw_values").min() > 0.6
    assert np.array_equal(Model.restore(model.dump()).predict(ROWS[200:]), predicted)


def test_counts_keep_their_units():
    counts = np.exp(SIGNAL / 2) * [1, 10, 100]
    predicted = trained(PoissonRegressor(alpha=0), counts, "multi-output").predict(ROWS)
    assert r2_score(counts, predicted) > 0.99


def test_a_forest_is_one_fit_that_predicts_as_its_own_does():
    forest = RandomForestClassifier(3, max_depth=2, random_state=0)
    model = trained(forest, LABELS)
    outside = np.array(forest.fit(ROWS, LABELS).predict_proba(ROWS))[:, :, 1].T
    assert len(model.learner.members) == 1
    assert np.allclose(model.predict_proba(ROWS), outside, atol=1e-6)


def test_columns_with_no_label_one_value_or_too_few_rows():
    targets = np.full((300, 4), np.nan, np.float32)
    targets[:, 0], targets[:9, 2], targets[:4, 3] = LABELS[:, 0], 1, [0, 0, 0, 1]
    with pytest.warns(UserWarning, match="predicts their mean"):
        model = trained(KNeighborsClassifier(), targets, columns="abcd")
    assert np.array_equal(model.predict_proba(ROWS)[0, 1:], [np.nan, 1, 0.25], equal_nan=True)


def test_an_estimator_that_fits_no_column_says_why():
    with pytest.raises(ValueError, match="n_neighbors"):
        trained(KNeighborsClassifier(50), LABELS[:20])
    with pytest.raises(SetupError, match="multi-output"):
        trained(Ridge(), LABELS)


def test_steps_change_only_the_columns_that_a_batch_has():
    model = trained(SGDClassifier(loss="log_loss", alpha=0.1), LABELS)
    before = model.predict_proba(ROWS)
    model = Model.restore(model.dump(), model.learner.blank)
    batch = np.where([True, False, False], 1 - LABELS, np.nan)
    assert can_step(model.learner)
    assert model.learner.merges_steps
    model.learner.step_many(ROWS, batch, np.ones(300), np.arange(300).reshape(10, -1))
    changed = (model.predict_proba(ROWS) != before).any(axis=0)
    assert changed.tolist() == [True, False, False]


def test_a_model_chosen_by_column_is_saved_and_moves_to_more_columns():
    together = trained(LogisticRegression(), LABELS)
    alone = trained(LogisticRegression(C=0.01), np.where([True, True, False], LABELS, np.nan))
    soften = Calibration(0.5, [0.1, 0.4], 0.1, [0.7, 0.3])
    model = by_column(together, alone, [1, 0.5, 0], [None, soften, None], [soften, None, None])

    def softened(shares):
        return soften(np.column_stack([1 - shares, shares]))[:, 1]

    first, second = together.outputs(ROWS).T, alone.outputs(ROWS).T
    wanted = np.column_stack([softened(second[0]), (softened(first[1]) + second[1]) / 2, first[2]])
    assert np.allclose(Model.restore(model.dump()).outputs(ROWS), wanted, atol=1e-6)
    wider = mapped_to_task(model, task("multi-label", "cdba"), model.task.classes)
    outputs = Model.restore(wider.dump()).outputs(ROWS)
    assert np.allclose(outputs[:, [3, 2, 0]], wanted, atol=1e-6)
    assert np.isnan(outputs[:, 1]).all()


def test_a_model_scores_tables_by_name_and_arrays_in_order():
    model = trained(LogisticRegression(C=0.01), LABELS)
    right = model.predict(ROWS) == LABELS
    assert model.score(ROWS, LABELS) == pytest.approx(right.mean())
    assert model.score(ROWS, pd.DataFrame({"C": LABELS[:, 2]})) == pytest.approx(right[:, 2].mean())
    assert get_scorer("roc_auc")(model, ROWS, LABELS) > 0.99
    with pytest.raises(SetupError, match="some of those names"):
        model.score(ROWS, LABELS[:, :2])


def test_a_pretrained_model_is_refused_unless_it_is_to_be_fitted_anew():
    fitted = Ridge().fit(ROWS, NUMBERS)

    def found(**settings):
        party = Party("north", fitted, train=(ROWS, NUMBERS), **settings)
        return pretrained_model(party, task("multi-output"))

    with pytest.raises(SetupError, match="trained = false"):
        found()
    assert found(trained=False) is None


def test_a_learner_that_takes_a_gap_for_a_no_breaks_the_contract():
    class Careless(ColumnsLearner):
        def learn(self, rows, targets, weights):
            super().learn(rows, np.nan_to_num(targets), weights)

    with pytest.raises(AssertionError, match="passes over missing labels"):
        check_learner(Careless(LogisticRegression()), task="multi-label")


def test_class_weights_are_read_for_each_label():
    model = trained(LogisticRegression(class_weight={0: 1, 1: 3}), LABELS)
    assert class_weights(model, np.array([0.5, 0.5]), column=1).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("source", "quantile"),
    [
        (Ridge(alpha=0.3), None),
        (GradientBoostingRegressor(loss="huber"), None),
        (make_pipeline(StandardScaler(), QuantileRegressor(quantile=0.2)), 0.2),
        (MultiOutputRegressor(GradientBoostingRegressor(loss="quantile")), 0.9),
        (HistGradientBoostingRegressor(loss="quantile", quantile=0.3), 0.3),
        (XGBRegressor(objective="reg:quantileerror", quantile_alpha=[0.4]), 0.4),
        (LGBMRegressor(objective="quantile", alpha=0.6), 0.6),
        (CatBoostRegressor(loss_function="Quantile:alpha=0.7"), 0.7),
        (CatBoostRegressor(loss_function="Quantile"), 0.5),
    ],
)
def test_the_quantile_is_read_from_each_library(source, quantile):
    assert quantiles_of(Model.build(source, Task((), 0), ROWS)) == [quantile]
    assert quantiles_of(Model.build(source, task("multi-output"), ROWS)) == [quantile] * 3


@pytest.mark.parametrize(
    "source",
    [
        XGBRegressor(objective="reg:quantileerror", quantile_alpha=np.array([0.1, 0.9])),
        CatBoostRegressor(loss_function="MultiQuantile:alpha=0.1,0.9"),
    ],
)
def test_several_quantiles_in_one_output_are_refused(source):
    with pytest.raises(SetupError, match="several quantiles"):
        Model.build(source, Task((), 0), ROWS)
