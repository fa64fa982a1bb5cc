"""A fitted estimator as one scikit-learn Pipeline, from the user's rows to their labels."""

from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.pipeline import Pipeline

from flower_cl.data.features import Features
from flower_cl.learners.base import Task
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.estimator import EstimatorLearner
from flower_cl.learners.export.answers import answering
from flower_cl.learners.export.inputs import reading
from flower_cl.learners.export.steps import Step, transformer
from flower_cl.learners.fitting.answers import best_method, was_fitted_on_arrays
from flower_cl.learners.fitting.dtypes import casting

_AS_COLUMN = methodcaller("reshape", -1, 1)


def estimator_pipeline(
    learner: EstimatorLearner, features: Features, task: Task, calibration: Calibration | None
) -> Pipeline:
    """It answers as the learner does for the rows that ``features`` gives."""
    steps: list[tuple[str, Any]] = [("read", reading(features))]
    if features.encoder is not None:
        steps.append(("encode", features.encoder.transformer))
    shaping = _shaping(learner.fitted, features)
    if learner.casts:
        shaping = casting(learner.casts, features.shape[0])
    model = transformer(*shaping, *_outputs(learner, task))
    return Pipeline([*steps, ("model", model), *answering(task, learner.known, calibration)])


def _shaping(fitted: Any, features: Features) -> list[Step]:
    if features.encoder is not None:
        return [methodcaller("astype", np.float32)]
    if features.sparse and fitted is None:
        return [methodcaller("getnnz", axis=1)]  # only its length counts, and a matrix has none
    if features.schema is not None:
        return [np.asarray] if was_fitted_on_arrays(fitted) else []
    if len(features.shape) == 1 or isinstance(fitted, Pipeline):
        return []
    return [partial(map, np.ravel), list, np.stack]


def _outputs(learner: EstimatorLearner, task: Task) -> list[Step]:
    """Probabilities for the classes that it knows or, in regression, numbers."""
    fitted = learner.fitted
    if task.regression:
        return [fitted.predict, np.asarray]
    n_classes = len(learner.known)
    if fitted is None:
        return [len, np.ones, _AS_COLUMN]
    method = best_method(fitted, n_classes)
    steps: list[Step] = [getattr(fitted, method), np.asarray]
    if method == "predict":
        classes = np.array(list(getattr(fitted, "classes_", range(n_classes))), object)
        return [*steps, _AS_COLUMN, partial(np.equal, classes)]
    if method == "decision_function":
        if n_classes == 2:
            steps += [_AS_COLUMN, partial(np.multiply, [-1, 1])]
        return [*steps, partial(softmax, axis=1)]
    if hasattr(fitted, "decision_function"):
        # A one-against-the-rest model divides 0 by 0 for a row that is far from every class.
        steps.append(np.nan_to_num)
    return steps
