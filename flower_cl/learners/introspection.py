"""What an estimator is, and what it is made of."""

import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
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


def tags_of(model: Any) -> Any:
    """What it tells scikit-learn of itself, or None."""
    try:
        return model.__sklearn_tags__()
    except (AttributeError, TypeError):
        return None


def estimator_kind(model: Any) -> str | None:
    """'classifier' or 'regressor', for a model that says which it is."""
    kind: str | None = getattr(tags_of(model), "estimator_type", None)
    return kind


def predicts(model: Any) -> bool:
    """Whether it has a method that answers or, like a stack of estimators, will once fitted."""
    has_method = hasattr(model, "predict") or hasattr(model, "predict_proba")
    return has_method or estimator_kind(model) in {"classifier", "regressor"}


def for_one_target(estimator: Any) -> Any:
    """The member of a wrapper that fits a copy for each of several targets. A run has one."""
    if not isinstance(estimator, FOR_EACH_TARGET):
        return estimator
    members = (getattr(estimator, name, None) for name in ("estimator", "base_estimator"))
    return next(filter(predicts, members), estimator)


def is_fitted(model: Any) -> bool:
    """Whether it is an estimator that its owner has already trained."""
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
    """A Gaussian process passes ``check_is_fitted`` at once, since it can predict its prior."""
    if getattr(tags_of(regressor), "requires_fit", True):
        return True
    return any(name.endswith("_") and not name.startswith("_") for name in vars(regressor))


def parameters_of(estimator: Any, *, deep: bool = True) -> dict[str, Any]:
    """Its settings and those of its parts, or none for a model that can't list them."""
    try:
        return dict(estimator.get_params() if deep else estimator.get_params(deep=False))
    except (AttributeError, TypeError):
        return {}


def parts_of(estimator: Any) -> dict[str, Any]:
    """Itself and each estimator in it that a fit changes, by the prefix of its settings' names."""
    parts = {"": estimator}
    for name, value in parameters_of(estimator).items():
        if _has_settings(value):
            parts[f"{name}__"] = value
    frozen = tuple(name for name, part in parts.items() if isinstance(part, FrozenEstimator))
    return {name: part for name, part in parts.items() if not name.startswith(frozen)}


def grids_of(part: Any) -> list[dict[str, Any]]:
    """The settings among which a search chooses. Any other estimator has none."""
    grids = getattr(part, "param_grid", None) or getattr(part, "param_distributions", None) or []
    return [grids] if isinstance(grids, dict) else list(grids)


def candidates_of(part: Any) -> Iterator[Any]:
    """The estimators that a search may put in place of its own."""
    for grid in grids_of(part):
        for choices in grid.values():
            if isinstance(choices, list | tuple):
                yield from filter(_has_settings, choices)


def readers_of(estimator: Any) -> list[Any]:
    """The parts that get the rows as the whole does: all that are in no Pipeline."""
    parts = parts_of(estimator)
    behind = [name for name, part in parts.items() if isinstance(part, Pipeline)]
    behind += [name for name in parts if name.endswith("final_estimator__")]  # it gets votes
    return [part for name, part in parts.items() if not name.startswith(tuple(behind))]


def last_step(estimator: Any) -> tuple[str, Any]:
    """A Pipeline's model, after the prefix of its arguments. Any other estimator is its own."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def takes(estimator: Any, method: str, argument: str) -> bool:
    """Whether a method names this argument."""
    if not hasattr(estimator, method):
        return False
    return argument in inspect.signature(getattr(estimator, method)).parameters


def passes_on(estimator: Any, argument: str) -> bool:
    """Whether its ``fit`` names this argument, or hands its keywords to an ancestor's that does."""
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
    """Give one part other settings. A model of the user's own may lack ``set_params``."""
    if not changes:
        return
    if hasattr(part, "set_params"):
        part.set_params(**changes)
        return
    for name, value in changes.items():
        setattr(part, name, value)


def _has_settings(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


# The names under which an estimator takes a setting. LightGBM has up to eleven for one.


# Settings that speak of columns, and what they say of the form in which a model wants a table.

NO_COLUMN = {"auto", "from_dtype", "pairwise", "no_interactions", "", "()"}


def positions_of(key: str, stated: Any, names: Sequence[Hashable]) -> list[int]:
    """Columns by name, by position, by a mask, or in LightGBM's text.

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
    """A table's columns. An array has none."""
    return list(rows.columns) if isinstance(rows, pd.DataFrame) else []


def refers_to_columns(setting: Any) -> bool:
    if isinstance(setting, str):
        return setting not in NO_COLUMN
    if hasattr(setting, "__len__"):
        return len(setting) > 0
    return setting is True


@dataclass(frozen=True)
class FitClasses:
    """Those of one fit, of the party's own rows, and of the run. ``shares`` are the fit's."""

    fit: Sequence[Label]
    own: Sequence[Label]
    run: Sequence[Label]
    shares: Floats

    def by_label(self, stated: Mapping[Any, Any]) -> dict[int, Any]:
        """Values by the owner's labels, as values by the fit's numbers."""
        places = encode(list(stated), self.fit).tolist()
        pairs = zip(places, stated.values(), strict=True)
        return {place: value for place, value in pairs if place >= 0}

    def in_order(self, name: str, stated: Sequence[Any]) -> dict[int, Any]:
        """The same for a list, which is in the order of the party's classes or of the run's."""
        return self.by_label(
            dict(zip(matching_order(name, stated, self.own, self.run), stated, strict=True))
        )


def matching_order(name: str, stated: Sequence[Any], *orders: Sequence[Label]) -> Sequence[Label]:
    """The first of these orders of classes that has one for each stated value."""
    for order in orders:
        if len(order) == len(stated):
            return order
    raise SetupError(
        f"{name} has {len(stated)} values. Give one for each class of its train rows, or for each "
        f"of the run's {len(orders[-1])} classes, in sorted order."
    )
