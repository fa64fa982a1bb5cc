"""A fitted estimator's answers, as probabilities."""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn import config_context

from flower_cl.base.arrays import Floats, PlainRows, count_of, normalise, one_hot
from flower_cl.data.labels import encode
from flower_cl.learners.fitting.columns import columns_fitted_on
from flower_cl.learners.fitting.manners import answering_arguments
from flower_cl.learners.fitting.parts import BOOSTERS, library_of, parameters_of

UNDERFLOWING_MARGIN = -80.0
"""Not far below this, a logistic function gives zero in 32 bits."""


def was_fitted_on_arrays(fitted: Any) -> bool:
    """Whether an estimator counted its columns, and found no names for them."""
    if library_of(fitted) in BOOSTERS:
        return columns_fitted_on(fitted, []) is None
    return hasattr(fitted, "n_features_in_") and not hasattr(fitted, "feature_names_in_")


def best_method(fitted: Any, n_classes: int) -> str:
    """The name of the classifier's method that comes nearest to probabilities."""
    if hasattr(fitted, "predict_proba"):
        return "predict_proba"
    pairwise = n_classes > 2 and "ovo" in map(str, parameters_of(fitted).values())
    if hasattr(fitted, "decision_function") and not pairwise:
        return "decision_function"
    return "predict"


def ask(fitted: Any, method: str, rows: PlainRows) -> Any:
    """What one of its methods says, within the party's threads."""
    arguments = answering_arguments(fitted, method)
    if not arguments:
        return getattr(fitted, method)(rows)
    with config_context(enable_metadata_routing=False):
        return getattr(fitted, method)(rows, **arguments)


def probabilities(fitted: Any, rows: PlainRows, n_classes: int) -> Floats:
    """From the best that the estimator offers. NaN stays NaN, for ``Model`` to refuse."""
    method = best_method(fitted, n_classes)
    if method == "predict_proba":
        return _stated_probabilities(fitted, rows)
    if method == "decision_function":
        shares: Floats = softmax(_margins(fitted, rows), axis=1)
        return shares
    answers = np.asarray(fitted.predict(rows))
    if answers.dtype.kind == "f" and not np.isfinite(answers).all():
        return np.full((count_of(rows), n_classes), np.nan)
    classes = np.asarray(getattr(fitted, "classes_", range(n_classes))).tolist()
    return one_hot(encode(answers, classes), n_classes)


def _stated_probabilities(fitted: Any, rows: PlainRows) -> Floats:
    stated = np.array(ask(fitted, "predict_proba", rows), np.float64)
    unanswered = np.isnan(stated).all(axis=1)
    if unanswered.any() and hasattr(fitted, "decision_function"):
        # A sound one-against-the-rest model divides 0 by 0 for a row that is far from every class.
        far = _margins(fitted, rows).max(axis=1) < UNDERFLOWING_MARGIN
        stated[unanswered & far] = 0
    if not np.isfinite(stated).all():
        return stated
    return normalise(stated)


def _margins(fitted: Any, rows: PlainRows) -> Floats:
    """A column for each class. With two classes, estimators give only the second's."""
    margins = np.asarray(fitted.decision_function(rows)).reshape(count_of(rows), -1)
    if margins.shape[1] == 1:
        return np.hstack([-margins, margins])
    return margins
