"""The built-in metrics, and what a metric's name says about its direction and its scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator
from sklearn import metrics

from flower_cl.core.arrays import Floats, Ints
from flower_cl.metrics.censored import brier_by_row
from flower_cl.tasks.base import TaskKind
from flower_cl.tasks.classification import positive_class
from flower_cl.tasks.survival import concordance

UserMetric: TypeAlias = Callable[..., float]
"""``metric(y_true, y_pred)`` on the user's own labels, or a scikit-learn scorer."""

SMALLEST_PROBABILITY = float(np.finfo(np.float32).eps)


def accuracy(truth: Ints, probabilities: Floats) -> float:
    """The share of rows whose most likely class is the true one."""
    return float(np.mean(probabilities.argmax(axis=1) == truth))


def balanced_accuracy(truth: Ints, probabilities: Floats) -> float:
    """The mean of each true class's own accuracy."""
    right = probabilities.argmax(axis=1) == truth
    return float(np.mean([right[truth == code].mean() for code in np.unique(truth)]))


def f1(truth: Ints, probabilities: Floats) -> float:
    """The mean F1 over the classes, so that no class has to be called the positive one."""
    predicted = probabilities.argmax(axis=1)
    _, places, counts = np.unique([truth, predicted], return_inverse=True, return_counts=True)
    right = np.bincount(places.ravel()[: len(truth)], truth == predicted, len(counts))
    return float(np.mean(2 * right / counts))


def auc(truth: Ints, probabilities: Floats) -> float:
    """The mean AUC of each true class against the rest. A class with no column scores 0.5."""
    present = np.unique(truth)
    if len(present) < 2:
        return float("nan")
    areas = []
    for code in present:
        if code >= 0:
            areas.append(_area_under_curve(truth == code, probabilities[:, code]))
        else:
            areas.append(0.5)
    return float(np.mean(areas))


def _area_under_curve(is_positive: NDArray[np.bool_], risks: Floats) -> float:
    """The share of pairs in which the positive row has the higher risk, with ties as half.

    A bootstrap needs thousands of these, and ``roc_auc_score`` spends most of its time on checks.
    """
    negatives, positives = np.sort(risks[~is_positive]), risks[is_positive]
    below = np.searchsorted(negatives, positives, "left").sum()
    not_above = np.searchsorted(negatives, positives, "right").sum()
    return float((below + not_above) / (2 * len(positives) * len(negatives)))


def r2(truth: Floats, predictions: Floats) -> float:
    """The share of the variance that is explained. It is NaN for fewer than two rows."""
    if len(truth) < 2:
        return float("nan")
    error, variance = mse(truth, predictions), np.var(truth, dtype=np.float64)
    return float(1 - error / variance if variance else not error)


def average_precision(truth: Ints, probabilities: Floats, kind: TaskKind) -> float:
    """The average precision of the positive class or, with more classes, the mean over them."""
    present = np.unique(truth)
    if len(present) < 2:
        return float("nan")
    if len(kind.classes) == 2 and present[0] >= 0:
        present = np.array([positive_class(truth, kind.classes)])
    areas = []
    for code in present:
        risks = probabilities[:, code] if code >= 0 else np.zeros(len(truth))
        areas.append(_area_under_precisions(truth == code, risks))
    return min(float(np.mean(areas)), 1.0)


def _area_under_precisions(is_positive: NDArray[np.bool_], risks: Floats) -> float:
    """The mean precision over the steps in recall: ``average_precision_score`` without checks."""
    thresholds = np.unique(risks)
    flagged = len(risks) - np.searchsorted(np.sort(risks), thresholds)
    positives = np.sort(risks[is_positive])
    found = len(positives) - np.searchsorted(positives, thresholds)
    steps = -np.diff(found / len(positives), append=0)
    return float(np.sum(steps * (found / flagged)))


def log_loss(truth: Ints, probabilities: Floats) -> float:
    """The mean negative log of the true class's probability, which counts as at least 2^-23."""
    given = (probabilities * _indicators(truth, probabilities)).sum(axis=1)
    return float(np.abs(np.log(given.clip(SMALLEST_PROBABILITY, 1))).mean())


def brier(truth: Ints, probabilities: Floats) -> float:
    """The squared error of the probabilities, halved for two classes as in scikit-learn."""
    errors = np.square(probabilities - _indicators(truth, probabilities)).sum(axis=1)
    total = float(np.mean(errors + (truth < 0)))
    if probabilities.shape[1] <= 2:
        return total / 2
    return total


def _indicators(truth: Ints, probabilities: Floats) -> Floats:
    """One-hot encode the true classes. A class that has no column gives a row of zeros."""
    return np.asarray(truth[:, None] == np.arange(probabilities.shape[1]), np.float64)


def mae(truth: Floats, predictions: Floats) -> float:
    """The mean absolute error."""
    return float(np.abs(np.asarray(truth, np.float64) - predictions[:, 0]).mean())


def mse(truth: Floats, predictions: Floats) -> float:
    """The mean squared error."""
    return float(np.square(np.asarray(truth, np.float64) - predictions[:, 0]).mean())


def rmse(truth: Floats, predictions: Floats) -> float:
    """The root of the mean squared error."""
    return math.sqrt(mse(truth, predictions))


def c_index(labels: NDArray[Any], curves: Floats, kind: TaskKind) -> float:
    """Harrell's C-index of the risks that the survival curves give."""
    return concordance(labels, kind.answers(curves))


def integrated_brier(labels: NDArray[Any], curves: Floats, kind: TaskKind) -> float:
    """The Brier score, weighted for censoring, over the run's times within the follow-up."""
    return float(brier_by_row(labels, curves, np.array(kind.classes, float)).mean())


@dataclass(frozen=True)
class BuiltIn:
    """A built-in metric: its title, its function, and the range of its scores.

    A function that ``takes_kind`` gets the task as well, for its classes or its times.
    """

    title: str
    function: Callable[..., float]
    worst: float = 0
    best: float = 1
    takes_kind: bool = False

    def measure(self, labels: NDArray[Any], outputs: Floats, kind: TaskKind) -> float:
        """Score outputs against the user's labels."""
        if self.takes_kind:
            return self.function(kind.truth(labels), outputs, kind)
        return self.function(kind.truth(labels), outputs)


METRICS = {
    "accuracy": BuiltIn("accuracy", accuracy),
    "balanced-accuracy": BuiltIn("balanced accuracy", balanced_accuracy),
    "f1": BuiltIn("F1", f1),
    "auc": BuiltIn("AUC", auc),
    "average-precision": BuiltIn("average precision", average_precision, takes_kind=True),
    "log-loss": BuiltIn("log loss", log_loss, worst=math.inf, best=0),
    "brier": BuiltIn("Brier score", brier, worst=math.inf, best=0),
    "r2": BuiltIn("R²", r2, worst=-math.inf),
    "mae": BuiltIn("MAE", mae, worst=math.inf, best=0),
    "mse": BuiltIn("MSE", mse, worst=math.inf, best=0),
    "rmse": BuiltIn("RMSE", rmse, worst=math.inf, best=0),
    "c-index": BuiltIn("C-index", c_index, takes_kind=True),
    "integrated-brier": BuiltIn(
        "integrated Brier score", integrated_brier, worst=math.inf, best=0, takes_kind=True
    ),
}
BRIER_SCORES = ("brier", "integrated-brier")
CUSTOM = {"custom": "score", "custom-loss": "loss"}
"""The names, with their titles, for a function that each party holds."""


def _known(name: str) -> str:
    ours = [*METRICS, *CUSTOM]
    if name not in ours and name not in metrics.get_scorer_names():
        raise ValueError(f"it should be a scikit-learn scorer's name, or one of {', '.join(ours)}")
    return name


MetricName: TypeAlias = (
    Annotated[str, AfterValidator(_known)]
    | Literal["accuracy", "balanced-accuracy", "f1", "auc", "average-precision", "r2", "custom"]
    | Literal["log-loss", "brier", "mae", "mse", "rmse", "custom-loss"]
    | Literal["c-index", "integrated-brier"]
)


def is_loss(metric: str) -> bool:
    """Whether lower is better. A scorer's loss is reported without its minus sign."""
    if metric in METRICS:
        return METRICS[metric].best < METRICS[metric].worst
    return metric in ("custom-loss", "max_error") or metric.startswith("neg_")


def bounds(metric: str) -> tuple[float, float]:
    """The lowest and the highest score that a metric can give, as far as its name tells."""
    if metric in METRICS:
        ends = METRICS[metric].worst, METRICS[metric].best
        return min(ends), max(ends)
    return -math.inf, math.inf


def title(metric: str) -> str:
    """A metric's name as it is written in a sentence or on an axis.

    >>> title("log-loss"), title("neg_median_absolute_error")
    ('log loss', 'median absolute error')
    """
    if metric in METRICS:
        return METRICS[metric].title
    return CUSTOM.get(metric, metric.removeprefix("neg_").replace("_", " "))


def is_possible(metric: str, score: float | None, *, validation: bool = False) -> bool:
    """Whether an honest party could have reported ``score``.

    A ``validation`` score may be by the party's own metric, which need not stop at 0.
    """
    if score is None or metric not in METRICS:
        return True
    known = METRICS[metric]
    if is_loss(metric):
        return score >= known.best
    return score <= known.best and (validation or score >= known.worst)


def has_units(metric: str) -> bool:
    """Whether the metric is a loss in the target's units, whose size alone says nothing."""
    return is_loss(metric) and metric not in ("log-loss", *BRIER_SCORES)


def merits(metric: str, scores: Floats) -> Floats:
    """Convert scores for weighting: higher is better, and a loss is put on accuracy's scale.

    >>> merits("mae", np.array([1000.0, 3000.0, 9000.0])).tolist()
    [0.5, 0.0, -0.5]
    """
    if not is_loss(metric) or np.isnan(scores).all():
        return scores
    if metric == "log-loss":
        return np.exp(-scores)  # the true class's typical probability
    if metric in BRIER_SCORES:
        return 1 - scores
    usual = np.nanmedian(scores)
    sizes = np.maximum(abs(usual) + np.abs(scores), np.finfo(float).tiny)
    return np.asarray((usual - scores) / sizes)
