"""Reading a fitted estimator's predictions as probabilities, or as numbers."""

from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn import config_context
from sklearn.neighbors import RadiusNeighborsRegressor
from sklearn.semi_supervised import LabelPropagation, LabelSpreading

from flower_cl.core.arrays import Floats, PlainRows, are_probabilities, count_of, normalise, one_hot
from flower_cl.core.seeds import allowed_threads
from flower_cl.data.labels import encode
from flower_cl.errors import SetupError
from flower_cl.learners.boosters import adapter_of
from flower_cl.learners.introspection import last_step, parameters_of

UNDERFLOWING_MARGIN = -80.0
"""Not far below this, a logistic function gives zero in 32 bits."""


def best_method(fitted: Any, n_classes: int) -> str:
    """The name of the classifier's method that comes nearest to probabilities."""
    if hasattr(fitted, "predict_proba"):
        return "predict_proba"
    pairwise = n_classes > 2 and "ovo" in map(str, parameters_of(fitted).values())
    if hasattr(fitted, "decision_function") and not pairwise:
        return "decision_function"
    return "predict"


def ask(fitted: Any, method: str, rows: PlainRows) -> Any:
    """Call one of the estimator's methods of prediction, within the party's threads."""
    threads = allowed_threads()
    adapter = adapter_of(last_step(fitted)[1])
    arguments = {} if threads is None else adapter.predict_arguments(method, threads)
    if not arguments:
        return getattr(fitted, method)(rows)
    with config_context(enable_metadata_routing=False):
        return getattr(fitted, method)(rows, **arguments)


def without_neighbours(fitted: Any) -> float | None:
    """The value for the NaN that some models give for a row with no train row near it.

    That is the mean target, or for each class a 0, which becomes even shares. None for other
    models, whose NaN is a fault.
    """
    last = last_step(getattr(fitted, "best_estimator_", fitted))[1]
    if isinstance(last, RadiusNeighborsRegressor):
        return float(np.mean(last._y))
    return 0.0 if isinstance(last, LabelPropagation | LabelSpreading) else None


def numbers(fitted: Any, rows: PlainRows) -> Floats:
    """A regressor's predictions, with a column for each number that it was fitted to."""
    return np.reshape(_filled(fitted, ask(fitted, "predict", rows)), (count_of(rows), -1))


def probabilities(fitted: Any, rows: PlainRows, n_classes: int) -> Floats:
    """A classifier's probabilities, by its best method. NaN stays NaN, for ``Model`` to refuse."""
    method = best_method(fitted, n_classes)
    if method == "predict_proba":
        return _stated_probabilities(fitted, rows)
    if method == "decision_function":
        shares: Floats = softmax(_margins(fitted, rows), axis=1)
        return shares
    return _from_predict(fitted, rows, n_classes)


def _from_predict(fitted: Any, rows: PlainRows, n_classes: int) -> Floats:
    """Probabilities from a ``predict`` that gives labels or, as in Keras, probabilities.

    With two classes, the second's probability alone will do.
    """
    answers = np.asarray(fitted.predict(rows)).reshape(count_of(rows), -1)
    if answers.dtype.kind == "f" and not np.isfinite(answers).all():
        return np.full((count_of(rows), n_classes), np.nan)
    classes = np.asarray(getattr(fitted, "classes_", range(n_classes))).tolist()
    width = answers.shape[1]
    if width > 1:
        shares = answers
    elif classes == [0, 1] and answers.dtype.kind == "f":
        shares = np.hstack([1 - answers, answers])
    else:
        shares = one_hot(encode(answers[:, 0], classes), n_classes)
    is_numeric = shares.dtype.kind in "biuf"
    if not (is_numeric and shares.shape[1] == n_classes and are_probabilities(shares)):
        raise SetupError(
            f"The predict of its {type(fitted).__name__} gives {width} values a row, which are "
            f"neither labels nor probabilities of the {n_classes} classes that it was fitted to. "
            "End it in a softmax, or give it a predict_proba or a decision_function."
        )
    return shares if width == 1 else normalise(shares.astype(np.float64))


def _filled(fitted: Any, answers: Any) -> Any:
    filling = without_neighbours(fitted)
    return answers if filling is None else np.nan_to_num(answers, nan=filling)


def _stated_probabilities(fitted: Any, rows: PlainRows) -> Floats:
    stated = np.array(_filled(fitted, ask(fitted, "predict_proba", rows)), np.float64)
    unanswered = np.isnan(stated).all(axis=1)
    if unanswered.any() and hasattr(fitted, "decision_function"):
        # A sound one-against-the-rest model divides 0 by 0 for a row that is far from every class.
        far = _margins(fitted, rows).max(axis=1) < UNDERFLOWING_MARGIN
        stated[unanswered & far] = 0
    if not np.isfinite(stated).all():
        return stated
    return normalise(stated)


def _margins(fitted: Any, rows: PlainRows) -> Floats:
    """``decision_function`` with a column for each class. Of two, it gives only the second's."""
    margins = np.asarray(fitted.decision_function(rows)).reshape(count_of(rows), -1)
    if margins.shape[1] == 1:
        return np.hstack([-margins, margins])
    return margins
