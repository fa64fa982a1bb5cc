"""Exports of several labels, several numbers and survival predict as their models do."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.svm import LinearSVC
from sksurv.ensemble import RandomSurvivalForest
from xgboost import XGBRegressor

from flower_cl import TorchLearner
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, averaged, by_column
from tests.learners.test_columns import LABELS, NUMBERS, ROWS, task
from tests.learners.test_survival import AFT, OWN, TASK

TABLE = pd.DataFrame(ROWS, columns=list("wxyz")).assign(site=["north", "south"] * 150)
SOFTEN = Calibration(0.5, [0.1, 0.4], 0.1, [0.7, 0.3])


def net(n_features, n_classes):
    return TorchLearner(torch.nn.Linear(n_features, n_classes), epochs=1)


def final(source, task, targets, rows):
    """A model that has learned nothing of its last column, and uses its model alone."""

    def trained(count, targets):
        return Model.build(source, task, rows).learn(rows[:count], targets[:count])

    if task is TASK:
        together = trained(200, targets)
        return together if source is net else averaged(together, trained(50, targets))
    together = trained(200, np.where([True, True, False], targets, np.nan))
    alone = trained(50, np.where([True, False, False], targets, np.nan))
    calibrations = [None, SOFTEN, None] if task.name == "multi-label" else None
    model = by_column(together, alone, [0.3, 0, 0], calibrations, calibrations)
    return Model.restore(model.dump(), source)


@pytest.mark.parametrize(
    ("source", "task", "targets"),
    [
        (LinearSVC(), task("multi-label"), LABELS),
        (RandomForestClassifier(3), task("multi-label"), LABELS),
        (net, task("multi-label"), LABELS),
        (RandomForestRegressor(3), task("multi-output"), NUMBERS),
        (XGBRegressor(n_estimators=3, enable_categorical=True), task("multi-output"), NUMBERS),
        (RandomSurvivalForest(2), TASK, OWN),
        (AFT, TASK, OWN),
        (net, TASK, OWN),
    ],
)
def test_an_export_of_a_table_predicts_as_its_model(source, task, targets, tmp_path):
    model = final(source, task, targets, TABLE)
    model.export(tmp_path)
    about = json.loads((tmp_path / "model.json").read_text())
    assert (about["task"], tuple(about["classes"])) == (task.name, task.classes)
    assert "flower_cl" not in about["requires"]
    exported = joblib.load(tmp_path / "model.joblib")
    assert exported.classes_.tolist() == list(task.classes)
    further = {"multi-label": ["predict_proba"], "survival": ["predict_survival"]}
    for method in ["predict", *further.get(task.name, [])]:
        wanted = getattr(model, method)(TABLE)
        np.testing.assert_allclose(getattr(exported, method)(TABLE), wanted, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(("name", "targets"), [("multi-label", LABELS), ("multi-output", NUMBERS)])
def test_two_nets_chosen_by_column_are_one_program(name, targets, tmp_path):
    model = final(net, task(name), targets, ROWS)
    model.export(tmp_path)
    outputs = torch.export.load(tmp_path / "model.pt2").module()(torch.tensor(ROWS))
    np.testing.assert_allclose(outputs, model.outputs(ROWS), rtol=1e-4, atol=1e-6)
