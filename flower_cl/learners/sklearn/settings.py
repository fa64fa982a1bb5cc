"""Copying an estimator, and adapting the copy's settings to one fit.

A fit has other rows and classes than those for which the owner wrote the settings. A function whose
name ends in ``_changes`` returns the settings to apply to one part of the estimator.
"""

import copy
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import f1_score, fbeta_score, jaccard_score, precision_score, recall_score
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from flower_cl.core.arrays import Floats, normalise
from flower_cl.core.seeds import allowed_threads, derive_seed
from flower_cl.data.features import sample_of
from flower_cl.learners.boosters import adapter_of
from flower_cl.learners.boosters.base import Adapter
from flower_cl.learners.introspection import (
    FitClasses,
    change,
    estimator_kind,
    grids_of,
    is_fitted,
    parts_of,
    positions_of,
)
from flower_cl.learners.sklearn.arguments import FitContext


def unfitted(estimator: Any) -> Any:
    """An unfitted copy. Only a fitted estimator is cloned, since that loses other attributes."""
    if not (hasattr(estimator, "get_params") and is_fitted(estimator)):
        return copy.deepcopy(estimator)
    try:
        fresh = clone(estimator)
    except (RuntimeError, TypeError, AttributeError):
        fresh = _rebuilt(estimator)
    for part in parts_of(fresh).values():
        adapter_of(part).reset_clone()
    return fresh


def seed_changes(part: Any, prefix: str, settings: dict[str, Any], seed: int) -> dict[str, Any]:
    """A seed for a part whose owner gave it none."""
    stated = (settings.get(name) for name in adapter_of(part).aliases(["random_state"]))
    if "random_state" in settings and all(value is None for value in stated):
        return {"random_state": derive_seed(seed, f"{prefix}random_state")}
    return {}


def pool_changes(part: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Settings that let a part predict for categories and values that the party's rows lack."""
    if isinstance(part, Pipeline) and settings.get("transform_input"):
        return {"transform_input": None}  # we pass validation rows through the steps ourselves
    if isinstance(part, IsotonicRegression):
        return {"out_of_bounds": "clip"}
    if isinstance(part, RadiusNeighborsClassifier) and settings["outlier_label"] is None:
        return {"outlier_label": "most_frequent"}
    if settings.get("handle_unknown") != "error":
        return {}
    if isinstance(part, OneHotEncoder):
        return {"handle_unknown": "ignore"}
    if isinstance(part, OrdinalEncoder):
        return {"handle_unknown": "use_encoded_value", "unknown_value": -1}
    return {}


def count_categories(reader: Any, context: FitContext) -> None:
    """Tell a ``CategoricalNB`` of all the values that it will be asked about."""
    if not isinstance(reader, CategoricalNB) or context.pool is None:
        return
    sets = [sample_of(context.pool)]
    sets += [labeled.rows for labeled in (context.train, context.validation) if labeled is not None]
    largest = np.max([np.asarray(context.read(rows)).max(axis=0) for rows in sets], axis=0)
    stated = 1 if reader.min_categories is None else reader.min_categories
    change(reader, {"min_categories": np.maximum(largest.astype(int).ravel() + 1, stated)})


def _rebuilt(estimator: Any) -> Any:
    """An unfitted copy of an estimator that can't be cloned, as CatBoost with a list can't."""
    if adapter_of(estimator).is_fixed_once_fitted:
        return type(estimator)(**estimator.get_params())
    fresh = copy.deepcopy(estimator)
    for prefix, part in parts_of(fresh).items():
        if adapter_of(part).is_fixed_once_fitted:
            fresh.set_params(**{prefix.removesuffix("__"): _rebuilt(part)})
    return fresh


# Threads and logging


def runtime_changes(
    part: Any, settings: dict[str, Any], arguments: Collection[str]
) -> dict[str, Any]:
    """Settings that keep a part to the party's threads, quiet, and out of the working folder.

    Output that its owner asked for, in its settings or its fit's ``arguments``, stays on.
    """
    stated = {name for name, value in settings.items() if value is not None}
    stated |= {name.rpartition("__")[2] for name in arguments}
    adapter = adapter_of(part)
    return _thread_changes(adapter) | adapter.quiet_changes(stated)


@contextmanager
def within_threads(pretrained: Any) -> Iterator[None]:
    """Hold a pretrained estimator to the party's threads, and put its own settings back after."""
    with ExitStack() as undo:
        for part in parts_of(pretrained).values():
            adapter = adapter_of(part)
            if adapter.is_fixed_once_fitted:
                continue  # it is limited by the arguments of each prediction
            settings = adapter.settings
            changes = _thread_changes(adapter)
            undo.callback(change, part, {name: settings.get(name) for name in changes})
            change(part, changes)
        yield


def _thread_changes(adapter: Adapter) -> dict[str, Any]:
    threads = allowed_threads()
    return {} if threads is None else adapter.thread_changes(threads)


# Settings that refer to classes

PRIORS = ("priors", "class_prior")
LABELS = ("pos_label", "constant", "outlier_label")
FOR_ONE_CLASS = (f1_score, fbeta_score, jaccard_score, precision_score, recall_score)
FOR_MANY_CLASSES = {
    "f1": "f1_macro",
    "precision": "precision_macro",
    "recall": "recall_macro",
    "jaccard": "jaccard_macro",
    "roc_auc": "roc_auc_ovr",
}
"""The scorers that are for two classes, each with its counterpart for more."""


def class_changes(part: Any, settings: dict[str, Any], classes: FitClasses) -> dict[str, Any]:
    """A part's settings, translated to the classes of one fit. A search's grid changes in place."""
    for grid in grids_of(part):
        for name, choices in grid.items():
            if isinstance(choices, list | tuple):
                key = name.rpartition("__")[2]
                grid[name] = [_renumbered(key, choice, classes) for choice in choices]
    again = {name: _renumbered(name, value, classes) for name, value in settings.items()}
    changes = {name: value for name, value in again.items() if value is not settings[name]}
    if estimator_kind(part) != "classifier":
        return changes
    changes |= adapter_of(part).class_changes(classes)
    if type(part).__name__ == "LinearDiscriminantAnalysis" and settings.get("n_components"):
        changes["n_components"] = min(settings["n_components"], len(classes.fit) - 1)
    return changes


def _renumbered(name: str, value: Any, classes: FitClasses) -> Any:
    """One setting's value for the fit's classes: the very same object, if it needs no change."""
    if value is None:
        return None
    if name == "class_weight" and isinstance(value, dict):
        return classes.by_label(value)
    if name == "class_weights" and isinstance(value, dict):
        return dict.fromkeys(range(len(classes.fit)), 1.0) | classes.by_label(value)
    if name in PRIORS and np.ndim(value) == 1:
        return _priors(name, value, classes)
    if name in LABELS and np.ndim(value) == 0:
        return next(iter(classes.by_label({value: None})), value)
    if name == "scoring":
        return _scoring(value, classes)
    return value


def _priors(name: str, stated: Sequence[float], classes: FitClasses) -> Floats | list[float]:
    """The priors for the fit's classes, in which the stated ones keep their proportions.

    A class with no stated prior gets its share of the rows.
    """
    known = classes.in_order(name, stated)
    if len(known) == len(stated) == len(classes.fit):
        return [known[place] for place in range(len(known))]
    priors: Floats = np.array(classes.shares, np.float64)
    places = list(known)
    if sum(known.values()) > 0:
        priors[places] = priors[places].sum() * np.array([*known.values()]) / sum(known.values())
    return normalise(priors)


def _scoring(scoring: Any, classes: FitClasses) -> Any:
    has_many = len(classes.fit) > 2
    if isinstance(scoring, dict):
        return {name: _scoring(one, classes) for name, one in scoring.items()}
    if isinstance(scoring, str):
        return FOR_MANY_CLASSES.get(scoring, scoring) if has_many else scoring
    if not hasattr(scoring, "_kwargs"):
        return scoring
    scorer = copy.deepcopy(scoring)
    stated = scorer._kwargs
    if stated.get("labels") is not None:
        stated["labels"] = list(classes.by_label(dict.fromkeys(stated["labels"])))
    if stated.get("pos_label") is not None:
        stated["pos_label"] = _renumbered("pos_label", stated["pos_label"], classes)
    is_for_two = scorer._score_func in FOR_ONE_CLASS and stated.get("average", "binary") == "binary"
    if has_many and is_for_two:
        stated["average"] = "macro"
        if "pos_label" in stated:
            stated["labels"] = [stated.pop("pos_label")]
    return scorer


# Settings that refer to columns


def constraint_changes(
    part: Any, settings: dict[str, Any], names: Sequence[Hashable]
) -> dict[str, Any]:
    """A part's monotone and interaction constraints, in the form that its library takes.

    The owner may give the columns by name or by position, in Python or in TOML.
    """
    adapter = adapter_of(part)
    changes: dict[str, Any] = {}
    for key in adapter.aliases(["monotone_constraints", "monotonic_cst"]):
        stated = settings.get(key)
        if isinstance(stated, dict):
            by_position = dict(zip(positions_of(key, stated, names), stated.values(), strict=True))
            width = max([len(names), *(position + 1 for position in by_position)])
            stated = [by_position.get(position, 0) for position in range(width)]
        if isinstance(stated, list):
            changes[key] = adapter.monotone_constraints(stated)
    for key in adapter.aliases(["interaction_constraints", "interaction_cst"]):
        stated = settings.get(key)
        if isinstance(stated, list | tuple):
            groups = [positions_of(key, group, names) for group in stated]
            changes[key] = adapter.interaction_constraints(groups)
    return changes
