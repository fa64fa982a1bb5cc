"""Scores of predicted probabilities against true classes. Higher is always better."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from flower_cl.base.arrays import Floats, Ints
from flower_cl.data.labels import Label, encode

UserMetric: TypeAlias = Callable[[Any, Any], float]
"""``metric(y_true, y_pred)`` on the user's own labels, like scikit-learn's metrics."""


def accuracy(truth: Ints, probabilities: Floats) -> float:
    """The share of rows whose most likely class is the true one."""
    return float(np.mean(probabilities.argmax(axis=1) == truth))


def balanced_accuracy(truth: Ints, probabilities: Floats) -> float:
    """The mean of each true class's own accuracy."""
    right = probabilities.argmax(axis=1) == truth
    return float(np.mean([right[truth == code].mean() for code in np.unique(truth)]))


def f1(truth: Ints, probabilities: Floats) -> float:
    """The mean over classes, so that no class has to be called the positive one."""
    return float(metrics.f1_score(truth, probabilities.argmax(axis=1), average="macro"))


def auc(truth: Ints, probabilities: Floats) -> float:
    """Each true class against the rest, averaged. A class with no column scores as chance."""
    present = np.unique(truth)
    if len(present) < 2:
        return float("nan")
    areas = []
    for code in present:
        if code >= 0:
            areas.append(metrics.roc_auc_score(truth == code, probabilities[:, code]))
        else:
            areas.append(0.5)
    return float(np.mean(areas))


def r2(truth: Floats, predictions: Floats) -> float:
    """The share of the variance that is explained. One row has none to explain."""
    if len(truth) < 2:
        return float("nan")
    return float(metrics.r2_score(truth, predictions[:, 0]))


MetricName: TypeAlias = Literal["accuracy", "balanced-accuracy", "f1", "auc", "r2", "custom"]
METRICS: dict[str, Callable[[Any, Floats], float]] = {
    "accuracy": accuracy,
    "balanced-accuracy": balanced_accuracy,
    "f1": f1,
    "auc": auc,
    "r2": r2,
}


def measure(
    metric: str | UserMetric, labels: NDArray[Any], outputs: Floats, classes: Sequence[Label]
) -> float | None:
    """Score outputs against the user's labels. None where the metric has no answer."""
    if callable(metric) and classes:
        score = float(metric(*_true_and_predicted(labels, outputs, classes)))
    elif callable(metric):
        score = float(metric(labels, outputs[:, 0]))
    elif classes:
        score = METRICS[metric](encode(labels, classes), outputs)
    else:
        score = METRICS[metric](labels, outputs)
    if not math.isfinite(score):
        return None
    return score


def is_possible(metric: str, score: float | None) -> bool:
    """Whether an honest party could have reported ``score``."""
    if score is None or metric == "custom":
        return True
    if metric == "r2":
        return score <= 1
    return 0 <= score <= 1


def _true_and_predicted(
    labels: NDArray[Any], outputs: Floats, classes: Sequence[Label]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Both in the agreed spellings, and of one type, since scikit-learn's metrics refuse a mix."""
    truth = list(labels)
    for row, code in enumerate(encode(labels, classes)):
        if code >= 0:
            truth[row] = classes[code]
    guesses = [classes[code] for code in outputs.argmax(axis=1)]
    both = np.array([truth, guesses])
    return both[0], both[1]
