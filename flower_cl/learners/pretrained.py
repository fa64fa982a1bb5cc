"""Pretrained models: mapping one to a run's classes, and copying it for further training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from flower_cl.data.features import Features
from flower_cl.data.labels import Label, encode
from flower_cl.data.rows import Rows
from flower_cl.errors import SetupError, listing
from flower_cl.learners.base import Learner
from flower_cl.learners.boosters import adapter_of, booster_of
from flower_cl.learners.introspection import estimator_kind, parameters_of, parts_of
from flower_cl.learners.model import Model, moved_to, with_alone, with_learner
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.learners.sklearn.settings import unfitted
from flower_cl.learners.sources import copy_of, is_module
from flower_cl.tasks import Task
from flower_cl.tasks.base import TaskKind


def module_of(model: Any) -> Any:
    """The torch module that a model is, or that a ``TorchLearner`` holds. None for any other."""
    if is_module(model):
        return model
    if hasattr(model, "move_to"):
        return getattr(model, "module", None)
    return None


def adopt_net(learner: Any, features: Features, pool: Rows, source: Any, kind: TaskKind) -> Model:
    """Wrap a pretrained net as a ``Model``, whose classes are the numbers of its outputs."""
    from flower_cl.learners.pytorch import width_of

    sample = features(pool.take(slice(2)))
    task = Task(classes=(), seed=0)
    learner.setup(task)
    if kind.has_classes:
        outputs = width_of(learner, sample)
        task = Task(tuple(range(max(outputs, 2))), seed=0)
        learner.setup(task)
    if hasattr(learner, "check"):
        learner.check(sample)
    return Model(learner, features, task, source)


def mapped_to_task(model: Model, task: Task, names: Sequence[Label]) -> Model:
    """The model with a column for each of the task's classes. ``names`` are its own among them.

    A survival model predicts for any times, so the task needn't have its own.
    """
    places = encode(names, task.classes)
    if len(set(places.tolist()) - {-1}) < len(places) and task.name != "survival":
        raise SetupError(
            f"Its model's classes are {listing(names)}, and the run's are {listing(task.classes)}. "
            "Name each of the model's in the strategy's classes."
        )
    moved = moved_to(model, task, places)
    if model.averaged_with is not None:
        moved = with_alone(moved, mapped_to_task(model.averaged_with, task, names))
    if hasattr(moved.learner, "move_to"):
        moved.learner.move_to(task, places)
    elif places.tolist() != list(range(len(task.classes))):
        raise SetupError(
            f"Its Learner was trained on {listing(names)}, so it can't take part in a run whose "
            f"classes are {listing(task.classes)}."
        )
    return moved


def trainable_copy(model: Model) -> Model:
    """A copy to train further. One that can take steps starts from the model's state."""
    learner = model.learner
    if isinstance(learner, EstimatorLearner):
        return with_learner(model, learner.successor(_unfitted(learner)))
    return with_learner(model, copy_of(learner))


def untrained_copy(model: Model) -> Model:
    """An untrained model of the same kind, with the same settings and inputs."""
    learner = model.learner
    fresh: Learner
    if isinstance(learner, EstimatorLearner):
        fresh = learner.untrained(_unfitted(learner))
    else:
        fresh = copy_of(learner)
    if hasattr(fresh, "forget"):
        fresh.forget()
    else:
        fresh.setup(model.task)
    return with_learner(model, fresh)


def can_be_trained(model: Model) -> bool:
    """Whether a copy of the model can be trained. A frozen estimator ignores its ``fit``."""
    if not isinstance(model.learner, EstimatorLearner):
        return True
    fitted = model.learner.fitted
    if not hasattr(fitted, "fit"):
        return False
    parts = [fitted, *parameters_of(fitted).values()]
    return not any(isinstance(part, FrozenEstimator) and estimator_kind(part) for part in parts)


def pretraining_rows(model: Model) -> int | None:
    """How many rows a pretrained estimator was fitted on. None if that is not on record."""
    learner = model.learner
    if isinstance(learner, EstimatorLearner) and learner.adopted:
        return _rows_seen(learner.fitted)
    return None


def _rows_seen(fitted: Any) -> int | None:
    """How many rows an estimator was fitted on, for those that keep count.

    >>> from sklearn.naive_bayes import GaussianNB
    >>> _rows_seen(GaussianNB().fit([[0], [1], [2]], [0, 1, 1]))
    3
    """
    fitted = getattr(fitted, "best_estimator_", fitted)
    if isinstance(fitted, Pipeline):
        counts = (_rows_seen(step) for _, step in reversed(fitted.steps))
        return next(filter(None, counts), None)
    if hasattr(fitted, "tree_"):  # a forest's tree has its drawn rows as weights
        root = max(fitted.tree_.n_node_samples[0], fitted.tree_.weighted_n_node_samples[0])
        return round(float(root))
    if hasattr(fitted, "estimators_") and hasattr(fitted, "n_estimators"):
        first = fitted.estimators_[0]
        return _rows_seen(first[0] if isinstance(first, np.ndarray) else first)
    if hasattr(fitted, "class_count_"):
        return round(float(fitted.class_count_.sum()))
    if hasattr(fitted, "shape_fit_"):
        return int(fitted.shape_fit_[0])
    for name in ("X_fit_", "X_train_"):  # kernel ridge, and a Gaussian process
        if hasattr(fitted, name):
            return int(np.shape(getattr(fitted, name))[0])
    for name in ("n_samples_fit_", "n_samples_seen_"):
        if hasattr(fitted, name):
            return int(np.max(getattr(fitted, name)))
    return None


def _unfitted(learner: EstimatorLearner) -> Any:
    """An unfitted copy of its estimator, with the settings that were given only to ``fit``."""
    fitted = learner.fitted
    if not hasattr(fitted, "get_params"):
        return fitted
    fresh = unfitted(fitted)
    blanks = parts_of(fresh)
    for prefix, part in parts_of(fitted).items():
        adapter_of(part).prepare_refit(blanks.get(prefix))
    if booster := booster_of(fitted):
        booster.keep_categories(fresh)
    return fresh
