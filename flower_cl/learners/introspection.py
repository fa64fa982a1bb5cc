"""Reading any estimator: its kind, its parts, and the columns and classes that it refers to."""

import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import (
    ClassifierChain,
    MultiOutputClassifier,
    MultiOutputRegressor,
    RegressorChain,
)
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from flower_cl.core.arrays import Floats
from flower_cl.data.labels import Label, encode
from flower_cl.data.tables.reader import locate
from flower_cl.errors import SetupError

FOR_EACH_TARGET = (ClassifierChain, MultiOutputClassifier, MultiOutputRegressor, RegressorChain)
_setting_names: WeakKeyDictionary[type, list[str]] = WeakKeyDictionary()


def tags_of(model: Any) -> Any:
    """The model's scikit-learn tags, or None if it has none."""
    try:
        return model.__sklearn_tags__()
    except (AttributeError, TypeError):
        return None


def estimator_kind(model: Any) -> str | None:
    """The kind that a model declares, such as 'classifier' or 'regressor', if it declares one."""
    kind: str | None = getattr(tags_of(model), "estimator_type", None)
    return kind


def predicts(model: Any) -> bool:
    """Whether a model has a method that predicts or, like a stack, will have one once fitted."""
    has_method = hasattr(model, "predict") or hasattr(model, "predict_proba")
    return has_method or estimator_kind(model) in {"classifier", "regressor"}


def for_one_target(estimator: Any) -> Any:
    """The estimator inside a multi-output wrapper, since we fit each target ourselves."""
    if not isinstance(estimator, FOR_EACH_TARGET):
        return estimator
    members = (getattr(estimator, name, None) for name in ("estimator", "base_estimator"))
    return next(filter(predicts, members), estimator)


def is_fitted(model: Any) -> bool:
    """Whether the model is an estimator that has already been fitted."""
    if hasattr(model, "__sklearn_tags__") and hasattr(model, "fit"):
        try:
            check_is_fitted(model)
        except NotFittedError:
            return False
        if estimator_kind(model) == "regressor":
            return _has_learned(last_step(model)[1])
    classes = getattr(model, "classes_", None)
    if classes is not None:
        return len(classes) > 0
    return predicts(model) and bool(getattr(model, "n_features_in_", None))


def _has_learned(regressor: Any) -> bool:
    """Whether a regressor has fitted attributes, if it needs no fit to predict.

    A Gaussian process passes ``check_is_fitted`` at once, since it can predict its prior.
    """
    if getattr(tags_of(regressor), "requires_fit", True):
        return True
    return any(name.endswith("_") and not name.startswith("_") for name in vars(regressor))


def parameters_of(estimator: Any, *, deep: bool = True) -> dict[str, Any]:
    """The settings of an estimator and of its parts. Empty if it can't list them."""
    try:
        if getattr(type(estimator), "get_params", None) is BaseEstimator.get_params:
            settings = _own_settings(estimator)
            if not (deep and any(map(_has_settings, settings.values()))):
                return settings
        return dict(estimator.get_params() if deep else estimator.get_params(deep=False))
    except (AttributeError, TypeError):
        return {}


def _own_settings(estimator: Any) -> dict[str, Any]:
    """Read the settings without scikit-learn's inspection of the constructor on every call."""
    kind = type(estimator)
    if kind not in _setting_names:
        _setting_names[kind] = list(estimator.get_params(deep=False))
    return {name: getattr(estimator, name) for name in _setting_names[kind]}


def parts_of(estimator: Any) -> dict[str, Any]:
    """An estimator and each unfrozen one inside it, by the prefix of their settings' names."""
    parts = {"": estimator}
    for name, value in parameters_of(estimator).items():
        if _has_settings(value):
            parts[f"{name}__"] = value
    frozen = tuple(name for name, part in parts.items() if isinstance(part, FrozenEstimator))
    return {name: part for name, part in parts.items() if not name.startswith(frozen)}


def grids_of(part: Any) -> list[dict[str, Any]]:
    """The parameter grids of a search. Any other estimator has none."""
    grids = getattr(part, "param_grid", None) or getattr(part, "param_distributions", None) or []
    return [grids] if isinstance(grids, dict) else list(grids)


def candidates_of(part: Any) -> Iterator[Any]:
    """The estimators that a search may put in place of its own."""
    for grid in grids_of(part):
        for choices in grid.values():
            if isinstance(choices, list | tuple):
                yield from filter(_has_settings, choices)


def readers_of(estimator: Any) -> list[Any]:
    """The parts that get the same columns as the whole estimator: those in no Pipeline."""
    parts = parts_of(estimator)
    behind = [name for name, part in parts.items() if isinstance(part, Pipeline)]
    behind += [name for name in parts if name.endswith("final_estimator__")]  # it gets predictions
    return [part for name, part in parts.items() if not name.startswith(tuple(behind))]


def last_step(estimator: Any) -> tuple[str, Any]:
    """The prefix of a Pipeline's final step, and that step. Any other estimator is its own."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def takes(estimator: Any, method: str, argument: str) -> bool:
    """Whether a method of the estimator names this argument."""
    if not hasattr(estimator, method):
        return False
    return argument in inspect.signature(getattr(estimator, method)).parameters


def passes_on(estimator: Any, argument: str) -> bool:
    """Whether ``fit`` names this argument, or passes its keywords to an inherited one that does."""
    for kind in type(estimator).__mro__:
        if "fit" not in vars(kind):
            continue
        parameters = inspect.signature(vars(kind)["fit"]).parameters
        if argument in parameters:
            return True
        if not any(one.kind == one.VAR_KEYWORD for one in parameters.values()):
            return False
    return False


def change(part: Any, changes: dict[str, Any]) -> None:
    """Apply settings to one part. A user's own model may lack ``set_params``."""
    if not changes:
        return
    if hasattr(part, "set_params"):
        part.set_params(**changes)
        return
    for name, value in changes.items():
        setattr(part, name, value)


def _has_settings(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


# Settings that refer to columns

NO_COLUMN = {"auto", "from_dtype", "pairwise", "no_interactions", "", "()"}


def positions_of(key: str, stated: Any, names: Sequence[Hashable]) -> list[int]:
    """The positions of the columns in a setting: names, positions, a mask, or a text of them.

    >>> positions_of("cat_features", ["Plot", 0], ["ph", "plot"])
    [1, 0]
    >>> positions_of("categorical_feature", "name:plot", ["ph", "plot"])
    [1]
    """
    if isinstance(stated, str):
        words = stated.removeprefix("name:").split(",")
        stated = [int(word) if word.isdigit() else word for word in words]
    stated = list(stated)
    if stated and all(isinstance(one, bool | np.bool_) for one in stated):
        return [int(position) for position in np.flatnonzero(stated)]
    positions = []
    for column in stated:
        if not isinstance(column, str):
            positions.append(int(column))
        elif not names:
            raise SetupError(
                f"{key} names {column!r}, but the rows that it gets have no names. Give it tables, "
                "without prepare = true."
            )
        else:
            positions += locate(names, [column], f"{key}: its table")
    return positions


def names_of(rows: Any) -> list[Hashable]:
    """The names of a table's columns. An array has none."""
    return list(rows.columns) if isinstance(rows, pd.DataFrame) else []


def refers_to_columns(setting: Any) -> bool:
    """Whether the value of a setting for columns does refer to any, and isn't just a default."""
    if isinstance(setting, str):
        return setting not in NO_COLUMN
    if hasattr(setting, "__len__"):
        return len(setting) > 0
    return setting is True


# Settings that refer to classes


@dataclass(frozen=True)
class FitClasses:
    """The classes of one fit, into whose numbers the owner's settings must be translated.

    The owner wrote its settings in its own labels, for its own classes. A fit has the classes that
    occur in its rows, numbered from 0: it may lack some of the party's, and have others from peers.

    Attributes
    ----------
    fit, own, run : the classes of this fit, of the party's own rows, and of the whole run.
    shares : the share of the fit's rows that each of its classes has.
    """

    fit: Sequence[Label]
    own: Sequence[Label]
    run: Sequence[Label]
    shares: Floats

    def by_label(self, stated: Mapping[Any, Any]) -> dict[int, Any]:
        """Values that are keyed by the owner's labels, keyed by the fit's numbers instead."""
        places = encode(list(stated), self.fit).tolist()
        pairs = zip(places, stated.values(), strict=True)
        return {place: value for place, value in pairs if place >= 0}

    def in_order(self, name: str, stated: Sequence[Any]) -> dict[int, Any]:
        """Values listed for the party's or the run's classes, keyed by the fit's numbers."""
        order = matching_order(name, stated, self.own, self.run)
        return self.by_label(dict(zip(order, stated, strict=True)))


def matching_order(name: str, stated: Sequence[Any], *orders: Sequence[Label]) -> Sequence[Label]:
    """The first of these orders of classes that is as long as the setting's list of values."""
    for order in orders:
        if len(order) == len(stated):
            return order
    raise SetupError(
        f"{name} has {len(stated)} values. Give one for each class of its train rows, or for each "
        f"of the run's {len(orders[-1])} classes, in sorted order."
    )
