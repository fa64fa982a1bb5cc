"""A fitted estimator as one scikit-learn Pipeline, from the user's rows to their labels."""

from functools import partial
from operator import itemgetter, lt, methodcaller
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelEncoder

from flower_cl.data.features import Features
from flower_cl.learners.base import Task
from flower_cl.learners.boosters import adapter_of
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.export.answers import answering
from flower_cl.learners.export.inputs import reading
from flower_cl.learners.export.steps import Step, branch, chain, transformer
from flower_cl.learners.sklearn.dtypes import casting
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.learners.sklearn.predictions import best_method, without_neighbours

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


def mean_of(pipelines: list[Pipeline], task: Task) -> Pipeline:
    """One pipeline as it is, or the mean of the taught model's and that of the model alone."""
    if len(pipelines) == 1:
        return pipelines[0]
    members = list(zip(("taught", "alone"), pipelines, strict=True))
    if task.regression:
        mean = VotingRegressor(members)
    else:
        mean = VotingClassifier(members, voting="soft")
        mean.le_ = LabelEncoder()
        mean.classes_ = mean.le_.classes_ = pipelines[0].classes_
    mean.estimators_ = pipelines
    return Pipeline([("mean", mean)])


def _shaping(fitted: Any, features: Features) -> list[Step]:
    if features.encoder is not None:
        return [methodcaller("astype", np.float32)]
    if features.sparse and fitted is None:
        return [methodcaller("getnnz", axis=1)]  # only its length counts, and a matrix has none
    if features.schema is not None:
        return [np.asarray] if adapter_of(fitted).was_fitted_on_arrays() else []
    if len(features.shape) == 1 or isinstance(fitted, Pipeline):
        return []
    return [partial(map, np.ravel), list, np.stack]


def _outputs(learner: EstimatorLearner, task: Task) -> list[Step]:
    """Probabilities for the classes that it knows or, in regression, numbers."""
    fitted = learner.fitted
    filling = without_neighbours(fitted)
    filled = [] if filling is None else [partial(np.nan_to_num, nan=filling)]
    if task.regression:
        return [fitted.predict, np.asarray, *filled]
    n_classes = len(learner.known)
    if fitted is None:
        return [len, np.ones, _AS_COLUMN]
    method = best_method(fitted, n_classes)
    steps: list[Step] = [getattr(fitted, method), np.asarray, *filled]
    if method == "predict":
        return [*steps, _from_predict(list(getattr(fitted, "classes_", range(n_classes))))]
    if method == "decision_function":
        if n_classes == 2:
            steps += [_AS_COLUMN, partial(np.multiply, [-1, 1])]
        return [*steps, partial(softmax, axis=1)]
    if hasattr(fitted, "decision_function"):
        # A one-against-the-rest model divides 0 by 0 for a row that is far from every class.
        steps.append(np.nan_to_num)
    return steps


def _from_predict(classes: list[Any]) -> Step:
    """From labels, a probability for each class, or that of the second of two."""
    widened: Step = partial(np.equal, np.array(classes, object))
    if classes == [0, 1]:
        widened = chain(partial(np.multiply, [-1, 1]), partial(np.add, [1, 0]))
    is_wide = chain(itemgetter(slice(1)), np.size, partial(lt, 1))
    return branch(is_wide, np.asarray, chain(_AS_COLUMN, widened))
