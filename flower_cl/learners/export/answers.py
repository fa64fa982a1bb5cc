"""The last steps of an export: from a learner's outputs to answers in the user's own labels."""

from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import Pipeline

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.labels import as_array
from flower_cl.learners.base import Task
from flower_cl.learners.calibration import NEVER, TINY, Calibration
from flower_cl.learners.export.steps import transformer

SMALLEST_PROBABILITY = 1e-300


def answering(
    task: Task, known: Ints, calibration: Calibration | None = None
) -> list[tuple[str, Any]]:
    """Steps that take a column for each ``known`` class or, in regression, the numbers.

    A logistic regression on logarithms gives the same probabilities back. It is there to make the
    pipeline a classifier, with the task's classes.
    """
    if task.regression:
        return [("column", transformer(methodcaller("reshape", -1, 1))), ("answer", _as_they_are())]
    if calibration is not None:
        calibrating = _calibrating(calibration, np.eye(task.outputs)[known])
        return [("calibrate", calibrating), *answering(task, np.arange(task.outputs))]
    logarithms = transformer(
        partial(np.asarray, dtype=np.float32),  # so that ties fall as they do in Model
        partial(np.maximum, np.float64(SMALLEST_PROBABILITY)),
        np.log,
    )
    return [("logarithms", logarithms), ("answer", _classifier(task, known))]


def _calibrating(calibration: Calibration, widening: Floats) -> Pipeline:
    return transformer(
        partial(np.asarray, dtype=np.float32),
        methodcaller("dot", widening),
        partial(np.add, TINY),
        np.log,
        partial(np.multiply, calibration.slope),
        partial(np.add, calibration.shift),
        partial(softmax, axis=1),
        partial(np.multiply, 1 - calibration.doubt),
        partial(np.add, calibration.doubt * np.array(calibration.mix)),
    )


def _as_they_are() -> LinearRegression:
    layer = LinearRegression()
    layer.coef_ = np.ones(1)
    layer.intercept_ = 0.0
    layer.n_features_in_ = 1
    return layer


def _classifier(task: Task, known: Ints) -> LogisticRegression:
    weights = np.eye(task.outputs)[:, known]
    bias = np.full(task.outputs, NEVER)
    bias[known] = 0
    if task.outputs == 2:  # scikit-learn keeps only the second class's lead over the first
        weights = np.diff(weights, axis=0)
        bias = np.diff(bias)
    layer = LogisticRegression()
    layer.classes_ = as_array(task.classes)
    layer.coef_ = weights
    layer.intercept_ = bias
    layer.n_features_in_ = len(known)
    return layer
