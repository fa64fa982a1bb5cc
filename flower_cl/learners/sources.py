"""Turning what a user gives as a model, be it an instance or a factory, into a learner.

The user's own object is never changed: each party works on a copy.
"""

import copy
import sys
from collections.abc import Callable
from typing import Any

from flower_cl.core.seeds import repeatable
from flower_cl.errors import SetupError
from flower_cl.learners.base import Learner
from flower_cl.learners.blueprint import Blueprint, sizes_wanted
from flower_cl.learners.introspection import for_one_target, predicts
from flower_cl.learners.sklearn.columns import ColumnsLearner
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.learners.sklearn.targets import task_of_estimator
from flower_cl.learners.survival.learner import SurvivalLearner
from flower_cl.tasks import DEFAULT_TASK

ESTIMATOR_LEARNERS: dict[str, type[EstimatorLearner]] = {
    "classification": EstimatorLearner,
    "regression": EstimatorLearner,
    "multi-label": ColumnsLearner,
    "multi-output": ColumnsLearner,
    "survival": SurvivalLearner,
}
"""The learner that wraps an estimator, for each task."""


def instantiate(model: Any, seed: int, **sizes: int) -> Any:
    """A copy of a model or, given a factory, the model that it makes under ``seed``."""
    factory = _factory(model)
    if factory is None:
        return copy_of(model)
    had_torch = "torch" in sys.modules
    with repeatable(seed):
        made = factory(**{name: sizes[name] for name in sizes_wanted(factory)})
        if isinstance(model, Blueprint):
            made = model.finish(made)
    if "torch" in sys.modules and not had_torch:
        # The factory itself imported torch, and drew its weights before torch could be seeded.
        return instantiate(model, seed, **sizes)
    return made


def copy_of(model: Any) -> Any:
    """A deep copy of a model, even of a net that ``copy.deepcopy`` refuses."""
    if "torch" not in sys.modules:
        return copy.deepcopy(model)
    from flower_cl.learners.nets.weights import deep_copy

    return deep_copy(model)


def needs_sizes(model: Any) -> bool:
    """Whether the model is a factory that must be told the number of features or classes."""
    factory = _factory(model)
    return factory is not None and bool(sizes_wanted(factory))


def asks_for_classes(model: Any) -> bool:
    """Whether the model is a factory that must be told the number of classes."""
    factory = _factory(model)
    return factory is not None and "n_classes" in sizes_wanted(factory)


def task_of(model: Any) -> str | None:
    """The task that a made model is for: classification, regression or survival. A net has none.

    >>> from sklearn.linear_model import Ridge
    >>> task_of(Ridge())
    'regression'
    """
    if getattr(getattr(model, "task", None), "name", None) == "survival":  # a trained ``Model``
        return "survival"
    return None if is_module(model) else task_of_estimator(model)


def as_learner(model: Any, task: str = DEFAULT_TASK) -> Learner:
    """The model as a ``Learner``: itself if it is one, or else wrapped for its library."""
    if isinstance(model, Learner):
        return model
    if is_module(model):
        from flower_cl.learners.pytorch import TorchLearner

        return TorchLearner(model)
    if hasattr(model, "fit") and predicts(model):
        return ESTIMATOR_LEARNERS[task](for_one_target(model))
    raise SetupError(
        f"{model!r:.60} is not a model. Give a torch module, an object with fit and predict, "
        "or a Learner (setup, learn, predict, dump and restore)."
    )


def is_module(model: Any) -> bool:
    """Whether the model is a torch module. Asking doesn't import torch."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _factory(model: Any) -> Callable[..., Any] | None:
    if isinstance(model, Blueprint):
        return model.factory()
    if isinstance(model, type):
        return model
    ready = is_module(model) or predicts(model)
    if callable(model) and not ready:
        factory: Callable[..., Any] = model
        return factory
    return None
