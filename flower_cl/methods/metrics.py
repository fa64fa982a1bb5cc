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
    return float(np.mean(probabilities.argmax(axis=1) == truth))


def balanced_accuracy(truth: Ints, probabilities: Floats) -> float:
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
    areas = [
        metrics.roc_auc_score(truth == code, probabilities[:, code]) if code >= 0 else 0.5
        for code in present
    ]
    return float(np.mean(areas))


def r2(truth: Floats, predictions: Floats) -> float:
    return float(metrics.r2_score(truth, predictions[:, 0])) if len(truth) > 1 else float("nan")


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
    if callable(metric):
        guesses = np.array(classes)[outputs.argmax(axis=1)] if classes else outputs[:, 0]
        pairs = zip(labels, encode(labels, classes), strict=True) if classes else ()
        agreed = np.array([classes[code] if code >= 0 else label for label, code in pairs])
        score = float(metric(agreed if classes else labels, guesses))
    else:
        score = METRICS[metric](encode(labels, classes) if classes else labels, outputs)
    return score if math.isfinite(score) else None


def is_possible(metric: str, score: float | None) -> bool:
    """Whether an honest party could have reported ``score``."""
    return score is None or metric == "custom" or (score <= 1 and (metric == "r2" or score >= 0))
