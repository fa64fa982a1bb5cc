"""Unfitted copies of an estimator, seeded, and ready for rows that its owner has not seen."""

import copy
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.isotonic import IsotonicRegression
from sklearn.naive_bayes import CategoricalNB
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from flower_cl.core.seeds import derive_seed
from flower_cl.data.features import sample_of
from flower_cl.learners.fitting.aliases import aliases
from flower_cl.learners.fitting.guide import Guide
from flower_cl.learners.fitting.parts import change, is_fitted, library_of, parameters_of, parts_of


def unfitted(estimator: Any) -> Any:
    """A copy to fit. ``clone`` would lose whatever is no parameter, so it only undoes a fit."""
    if not (hasattr(estimator, "get_params") and is_fitted(estimator)):
        return copy.deepcopy(estimator)
    try:
        fresh = clone(estimator)
    except (RuntimeError, TypeError, AttributeError):
        fresh = _rebuilt(estimator)
    for part in parts_of(fresh).values():
        _rewind_callbacks(part)
    return fresh


def seeding(part: Any, prefix: str, settings: dict[str, Any], seed: int) -> dict[str, Any]:
    """A seed for a part that has none of its own."""
    stated = (settings.get(name) for name in aliases(part, ["random_state"]))
    if "random_state" in settings and all(value is None for value in stated):
        return {"random_state": derive_seed(seed, f"{prefix}random_state")}
    return {}


def for_the_pool(part: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Settings by which a part answers for categories and values that the party's rows lack."""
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


def count_categories(reader: Any, guide: Guide) -> None:
    """Tell a ``CategoricalNB`` of all the values that it will be asked about."""
    if not isinstance(reader, CategoricalNB) or guide.pool is None:
        return
    sets = [sample_of(guide.pool)]
    sets += [labeled.rows for labeled in (guide.train, guide.validation) if labeled is not None]
    largest = np.max([np.asarray(guide.read(rows)).max(axis=0) for rows in sets], axis=0)
    stated = 1 if reader.min_categories is None else reader.min_categories
    change(reader, {"min_categories": np.maximum(largest.astype(int).ravel() + 1, stated)})


def _rebuilt(estimator: Any) -> Any:
    """CatBoost can't be cloned if a setting is a list, nor be changed once it is fitted."""
    if library_of(estimator) == "catboost":
        return type(estimator)(**estimator.get_params())
    fresh = copy.deepcopy(estimator)
    for prefix, part in parts_of(fresh).items():
        if library_of(part) == "catboost":
            fresh.set_params(**{prefix.removesuffix("__"): _rebuilt(part)})
    return fresh


def _rewind_callbacks(part: Any) -> None:
    """XGBoost's ``EarlyStopping`` remembers its best score, which no later fit might beat."""
    if library_of(part) != "xgboost":
        return
    for callback in parameters_of(part, deep=False).get("callbacks") or ():
        if hasattr(callback, "stopping_history"):
            callback.stopping_history = {}
            callback.best_scores = {}
            callback.current_rounds = 0
