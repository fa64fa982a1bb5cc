"""Refusing, before any training, the settings that no fit in a run could follow."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier
from sklearn.pipeline import Pipeline

from flower_cl.data.labels import Label
from flower_cl.errors import SetupError, suggestion
from flower_cl.learners.boosters import BOOSTERS, adapter_of, booster_of
from flower_cl.learners.introspection import (
    estimator_kind,
    last_step,
    matching_order,
    parameters_of,
    parts_of,
    readers_of,
    tags_of,
    takes,
)
from flower_cl.learners.sklearn.arguments import FitContext, addressed
from flower_cl.learners.sklearn.settings import PRIORS, constraint_changes
from flower_cl.learners.sklearn.targets import quantile_of
from flower_cl.tasks import Task

IN_PAIRS = (OneVsOneClassifier, OneVsRestClassifier, OutputCodeClassifier)


def check_settings(
    estimator: Any, task: Task, own: Sequence[Label], names: Sequence[Hashable], context: FitContext
) -> None:
    """Refuse an estimator whose settings or ``fit_params`` can't work in this run.

    ``own`` are the party's classes, and ``names`` the columns that the estimator gets.
    """
    for part in (estimator, *parameters_of(estimator).values()):
        if hasattr(part, "_parameter_constraints") and not isinstance(part, type):
            part._validate_params()  # scikit-learn itself would wait until the fit
    parts = parts_of(estimator).values()
    for part in parts:
        _check_folds(part)
    for part in readers_of(estimator):
        _check_reader(part, names, context.arguments)
    quantile_of(estimator)  # which refuses several
    if task.kind.has_classes and not any(isinstance(part, IN_PAIRS) for part in parts):
        for part in parts:
            _check_classes(part, task, own)
    check_arguments(estimator, context)


def check_takes_sparse(estimator: Any) -> None:
    """Refuse an estimator that takes no sparse rows.

    Only scikit-learn's own models are sure to say so, and a Pipeline may make the rows dense.
    """
    for part in readers_of(estimator):
        says_so = type(part).__module__.startswith("sklearn.") and len(parts_of(part)) == 1
        if says_so and estimator_kind(part) and not tags_of(part).input_tags.sparse:
            raise SetupError(
                f"{type(part).__name__} takes no sparse rows. Put TruncatedSVD before it in a "
                'Pipeline, or give this party pool.toarray() and the strategy match = "id".'
            )


def check_arguments(estimator: Any, context: FitContext) -> None:
    """Refuse ``fit_params`` that ``fit`` doesn't take, or that only the party's rows could have."""
    size = None if context.train is None else len(context.train.labels)
    for_validation = {key for booster in BOOSTERS for key in booster.validation_keywords}
    for_each_row = {"groups", *(key for booster in BOOSTERS for key in booster.row_keywords)}
    for name, value in addressed(estimator, context.arguments).items():
        key = name.rpartition("__")[2]
        if key in for_validation:
            raise SetupError(
                f"fit_params has {key}. Give those rows as the party's validation instead, and "
                "they reach the model prepared as its other rows are."
            )
        is_long = hasattr(value, "shape") and value.shape[:1] == (size,) and "feature" not in key
        if key in for_each_row or (is_long and key not in {"sample_weight", "classes"}):
            raise SetupError(
                f"fit_params has {key}, with a value for each row, and the pool's rows have none. "
                "Leave it out, or give the party a model that is already trained with it."
            )
        _check_taken(estimator, name)


def _check_taken(estimator: Any, name: str) -> None:
    step, _, rest = name.partition("__")
    if isinstance(estimator, Pipeline):
        steps = dict(estimator.steps)
        if step not in steps:
            raise SetupError(f"fit_params: there is no step {step!r}. {suggestion(step, steps)}")
        _check_taken(steps[step], rest)
        return
    parameters = inspect.signature(estimator.fit).parameters
    takes_any = any(one.kind == one.VAR_KEYWORD for one in parameters.values())
    if takes_any or takes(estimator, "fit", name):
        return
    kind = type(estimator).__name__
    advice = suggestion(name, list(parameters)[2:]) if len(parameters) > 2 else "Leave it out."
    if name in parameters_of(estimator) or (booster_of(estimator) and "stopping" in name):
        advice = "Give it to the model itself, among its params."
    raise SetupError(f"fit_params: the fit of {kind} takes no {name!r}. {advice}")


def _check_folds(part: Any) -> None:
    folds = getattr(part, "cv", None)
    is_by_group = "Group" in type(folds).__name__
    if is_by_group or isinstance(folds, list | tuple | PredefinedSplit):
        raise SetupError(
            f"The cv of its {type(part).__name__} is tied to its own rows, and it will also be "
            "fitted to the pool's. Give cv a number of folds, or search first and give the best."
        )


def _check_reader(part: Any, names: Sequence[Hashable], arguments: Mapping[str, Any]) -> None:
    settings = parameters_of(part, deep=False)
    if any(settings.get(name) == "precomputed" for name in ("kernel", "metric")):
        raise SetupError(
            f'Its {type(part).__name__} is "precomputed", and the pool is not compared with its '
            "own rows. Give the kernel or the metric as a function."
        )
    # Both refuse a name that is no column's.
    if booster := booster_of(part):
        booster.stated_categories(arguments, names)
    constraint_changes(part, settings, names)


def _check_classes(part: Any, task: Task, own: Sequence[Label]) -> None:
    settings = parameters_of(part, deep=False)
    for name in PRIORS:
        if np.ndim(settings.get(name, 0)) == 1:
            matching_order(name, settings[name], own, task.classes)
    if task.outputs <= 2:
        return
    adapter_of(part).check_many_classes(task.outputs)
    has_booster = any(map(booster_of, parts_of(part).values()))  # whose loss is changed to fit
    classifier = getattr(tags_of(part), "classifier_tags", None)
    if classifier is not None and not (classifier.multi_class or has_booster):
        raise SetupError(
            f"Its {type(last_step(part)[1]).__name__}, as it is set, takes two classes, and the "
            f"run has {task.outputs}. Wrap it in sklearn.multiclass.OneVsRestClassifier."
        )
