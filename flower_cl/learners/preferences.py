"""The owner's preferences in a model's settings: class weights, a quantile, or a threshold.

Training on peers' predictions, and calibrating, would undo these. So they are read here, for the
party to keep.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from flower_cl.core.arrays import Floats, normalise
from flower_cl.learners.boosters import adapter_of
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.introspection import last_step, parameters_of, parts_of
from flower_cl.learners.model import Model
from flower_cl.learners.sklearn.columns import ColumnsLearner
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.learners.sklearn.settings import PRIORS
from flower_cl.learners.sklearn.targets import quantile_of

LOSSES = ("loss", "objective", "loss_function")
OFF_CENTRE = ("quantile", "expectile")
LEVELS = ("quantile", "quantile_alpha", "alpha")
"""The settings that may hold the quantile. The first that a model has counts."""


def class_weights(model: Model, mix: Floats, column: int | None = None) -> Floats:
    """The weight that the model's settings give to each class, of the task or of one ``column``.

    ``mix`` has the frequency of each class among the rows that the model serves.
    """
    weights = np.ones(len(mix))
    learner = _learner_of(model, column)
    if not isinstance(learner, EstimatorLearner):
        return _of_a_loss(getattr(learner, "loss", None), weights, column)
    known = learner.known
    # A fit's settings refer to its own classes, by their positions.
    for part in _parts(learner):
        for stated in _stated_weights(part, normalise(mix[known])):
            weights[known] = stated / stated.min()
    return weights


def reweighted(calibration: Calibration, weights: Floats) -> Calibration:
    """The calibration, shifted as if each class were ``weights`` times as common."""
    return replace(calibration, shift=(calibration.shift + np.log(weights)).tolist())


def _stated_weights(part: Any, mix: Floats) -> Iterator[Floats]:
    settings = parameters_of(part, deep=False)
    balanced = 1 / np.where(mix > 0, mix, mix.max())
    for name in ("class_weight", "class_weights", "auto_class_weights"):
        stated = settings.get(name)
        if isinstance(stated, str) and "balanced" in stated.lower():
            yield np.sqrt(balanced) if stated == "SqrtBalanced" else balanced
        elif isinstance(stated, dict):
            labels = np.asarray(getattr(part, "classes_", range(len(mix)))).tolist()
            yield np.array([stated.get(label, 1) for label in labels]).clip(1e-6)
        elif isinstance(stated, list | tuple) and len(stated) == len(mix):
            yield np.array(stated, float).clip(1e-6)
    for name in PRIORS:
        if np.asarray(settings.get(name)).shape == mix.shape:
            yield np.clip(settings[name], 1e-6, None) * balanced
    is_unbalanced = any(settings.get(name) for name in adapter_of(part).aliases(["is_unbalance"]))
    if is_unbalanced or hasattr(part, "fit_resample") or settings.get("fit_prior") is False:
        yield balanced
    for name in adapter_of(part).aliases(["scale_pos_weight"]):
        if settings.get(name) and len(mix) == 2:
            yield np.array([1, settings[name]], float)


def _of_a_loss(loss: Any, even: Floats, column: int | None) -> Floats:
    """The class weights of one of torch's losses, given as a module or a partial function."""
    stated: dict[str, Any] = {name: getattr(loss, name, None) for name in ("weight", "pos_weight")}
    stated |= getattr(loss, "keywords", {})
    if stated.get("pos_weight") is not None and len(even) == 2:
        weights = stated["pos_weight"].flatten()
        return np.array([1, float(weights[-1 if column is None else column % len(weights)])])
    if column is None and stated.get("weight") is not None and stated["weight"].shape == even.shape:
        return np.array(stated["weight"].tolist()).clip(1e-6)
    return even


def quantiles_of(model: Model) -> list[float | None]:
    """For each column of the model's outputs, the quantile that its loss aims at, or None."""
    return [quantile_of(_regressor_of(model))] * model.task.outputs


def predicts_a_quantile(model: Model) -> bool:
    """Whether a regressor is set to predict an expectile, or a quantile other than the median."""
    regressor = _regressor_of(model)
    if (quantile := quantile_of(regressor)) is not None:
        return quantile != 0.5
    for part in parts_of(regressor).values():
        settings = parameters_of(part, deep=False)
        losses = [
            type(part).__name__,
            *(str(settings.get(x)) for x in adapter_of(part).aliases(LOSSES)),
        ]
        if any(word in loss.lower() for loss in losses for word in OFF_CENTRE):
            levels = (settings[name] for name in LEVELS if settings.get(name) is not None)
            if np.any(np.not_equal(next(levels, math.nan), 0.5)):
                return True
    return False


def threshold_of(model: Model) -> Calibration | None:
    """The calibration that moves an estimator's own decision threshold to one half, or None."""
    learner = model.learner
    if not isinstance(learner, EstimatorLearner) or learner.task.outputs != 2:
        return None
    last = last_step(learner.fitted)[1]
    if not hasattr(last, "response_method") or len(learner.known) != 2:
        return None
    stated = getattr(last, "best_threshold_", getattr(last, "threshold", "auto"))
    if isinstance(stated, str):
        return None
    if not hasattr(last, "predict_proba"):
        level = 2 * stated  # margins become probabilities as -m and m
    elif last.response_method == "decision_function":
        level = stated
    else:
        level = logit(np.clip(stated, 1e-9, 1 - 1e-9))
    positive = int(getattr(last, "pos_label", None) != last.classes_[0])
    shift = [0.0, 0.0]
    shift[learner.known[positive]] = 1e-6 - float(level)
    return Calibration(slope=1, shift=shift, doubt=0, mix=[0.5, 0.5])


def _learner_of(model: Model, column: int | None) -> Any:
    """The model's learner or, of an estimator's labels, the one that has this as two classes."""
    learner = model.learner
    if column is None or not isinstance(learner, ColumnsLearner):
        return learner
    own = (one for places, one in learner.members if places[0] == column and one.task.classes)
    return next(own, None)


def _regressor_of(model: Model) -> Any:
    """The estimator of a model that predicts numbers. All its columns have the same settings."""
    learner = model.learner
    if model.task.kind.estimator_type != "regressor" or not isinstance(learner, EstimatorLearner):
        return None
    if isinstance(learner, ColumnsLearner) and learner.members:
        learner = learner.members[0].learner
    return _estimator_of(learner)


def _estimator_of(learner: EstimatorLearner) -> Any:
    fitted = learner.blank if learner.fitted is None else learner.fitted
    return getattr(fitted, "best_estimator_", fitted)


def _parts(learner: EstimatorLearner) -> list[Any]:
    return list(parts_of(_estimator_of(learner)).values())
