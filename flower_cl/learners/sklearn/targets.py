"""What an estimator's settings say of its targets: their task, how many, and which quantile."""

import copy
import re
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline

from flower_cl.errors import SetupError
from flower_cl.learners.boosters import adapter_of, booster_of
from flower_cl.learners.introspection import (
    change,
    estimator_kind,
    for_one_target,
    grids_of,
    last_step,
    parameters_of,
    parts_of,
    predicts,
    tags_of,
)

LOSSES = ("loss", "objective", "loss_function", "criterion")
IN_OWN_UNITS = re.compile("poisson|gamma|tweedie|log|mape|cox")
FOR_ONE_COLUMN = {
    "MultiRMSE": "RMSE",
    "MultiRMSEWithMissingValues": "RMSE",
    "MultiLogloss": "Logloss",
    "MultiCrossEntropy": "Logloss",
    **{
        f"{scorer}_{average}": scorer
        for scorer in ("f1", "precision", "recall", "jaccard")
        for average in ("micro", "macro", "weighted", "samples")
    },
}
"""Losses and scorers of several columns, each with its counterpart for one."""
TASK_OF_KIND: dict[str | None, str] = {"classifier": "classification", "regressor": "regression"}


def task_of_estimator(estimator: Any) -> str | None:
    """Classification, regression or survival, by name, if the estimator shows which it is for."""
    last = predictor_of(estimator)
    if "SurvivalAnalysisMixin" in ancestors_of(last) or loss_of(last).startswith("survival:"):
        return "survival"
    return TASK_OF_KIND.get(estimator_kind(estimator))


def predictor_of(estimator: Any) -> Any:
    """The estimator that makes the predictions, inside any Pipelines, searches and wrappers."""
    last = last_step(estimator)[1]
    if "SurvivalAnalysisMixin" in ancestors_of(last) and hasattr(last, "n_estimators"):
        return last
    for name in ("best_estimator_", "final_estimator", "regressor", "estimator"):
        inner = getattr(last, name, None)
        if predicts(inner) and inner is not last:
            return predictor_of(inner)
    return last


def ancestors_of(estimator: Any) -> set[str]:
    """The names of an estimator's class and of its bases. They need no import of its library."""
    return {kind.__name__ for kind in type(estimator).__mro__}


def loss_of(part: Any) -> str:
    """The name of the loss that one estimator states, in lower case. Empty if it states none."""
    settings = parameters_of(part, deep=False)
    stated = (settings.get(name) for name in adapter_of(part).aliases(LOSSES))
    return next((loss.lower() for loss in stated if isinstance(loss, str)), "")


# Quantiles


def quantile_of(estimator: Any) -> float | None:
    """The quantile that a regressor's loss aims at, or None. Several at once are refused.

    >>> from sklearn.ensemble import GradientBoostingRegressor
    >>> quantile_of(GradientBoostingRegressor(loss="quantile", alpha=0.8))
    0.8
    """
    last = predictor_of(estimator)
    settings, loss = parameters_of(last, deep=False), loss_of(last)
    if "QuantileRegressor" in ancestors_of(last):
        return float(settings["quantile"])
    if "quantile" not in loss:
        return None
    levels: Any
    if "CatBoost" in ancestors_of(last):
        stated = re.search(r"alpha=([^;]+)", loss)
        levels = stated[1] if stated else 0.5
    else:
        named = (settings.get(name) for name in ("quantile", "quantile_alpha", "alpha"))
        levels = next((level for level in named if level is not None), 0.9)  # LightGBM's default
    if isinstance(levels, str):
        levels = levels.strip("[]() ").split(",")
    levels = np.asarray(levels, float).ravel().tolist()
    if len(levels) > 1:
        raise SetupError(
            f"Its {type(last).__name__} predicts several quantiles at once, {levels}, which is not "
            "a task that flower-cl takes. Give it one quantile, and make a run for each."
        )
    return float(levels[0])


# One column or several


def for_one_column(estimator: Any) -> Any:
    """The estimator as it is fitted to one of several columns, without a wrapper for those.

    >>> from sklearn.multioutput import MultiOutputClassifier
    >>> from sklearn.svm import SVC
    >>> for_one_column(Pipeline([("last", MultiOutputClassifier(SVC()))]))
    Pipeline(steps=[('last', SVC())])
    """
    return _unwrapped(copy.deepcopy(estimator), "", [])


def _unwrapped(part: Any, prefix: str, grids: list[dict[str, Any]]) -> Any:
    """Unwrap in place, and rename what the ``grids`` of a search around it say of ``prefix``."""
    inner = part.estimator if type(part) is OneVsRestClassifier else for_one_target(part)
    if inner is not part:
        for grid in grids:
            for name in [name for name in grid if name.startswith(prefix)]:
                choices = grid.pop(name)
                first, _, rest = name.removeprefix(prefix).partition("__")
                if first in {"estimator", "base_estimator"} and (prefix or rest):
                    grid[f"{prefix}{rest}".removesuffix("__")] = choices
        return _unwrapped(inner, prefix, grids)
    if isinstance(part, Pipeline):
        name, last = part.steps[-1]
        part.steps = [*part.steps[:-1], (name, _unwrapped(last, f"{prefix}{name}__", grids))]
    elif grids_of(part):
        part.estimator = _unwrapped(part.estimator, "", grids_of(part))
    settings = parameters_of(part, deep=False)
    stated = {name: settings.get(name) for name in (*LOSSES, "eval_metric", "scoring")}
    names = {name: value for name, value in stated.items() if isinstance(value, str)}
    change(part, {name: FOR_ONE_COLUMN[x] for name, x in names.items() if x in FOR_ONE_COLUMN})
    return part


def takes_only_columns(estimator: Any) -> bool:
    """Whether the estimator is made for several targets, as ``MultiTaskLasso`` is."""
    last = last_step(estimator)[1]
    if grids_of(last):
        return takes_only_columns(last.estimator)
    tags = tags_of(last)
    return tags is not None and not tags.target_tags.single_output


def for_all_columns(estimator: Any) -> Any:
    """A regressor that learns several columns in one fit as the estimator would. None if none can.

    A classifier takes no soft targets in several columns. But trees that split by Gini impurity,
    and neighbours, predict just what their library's regressor does from probabilities.
    """
    prefix, last = last_step(estimator)
    others = [part for part in parts_of(estimator).values() if part is not last]
    if booster_of(last) or grids_of(last) or any(map(_reads_targets, others)):
        return None
    if estimator_kind(last) == "regressor":
        return estimator if tags_of(last).target_tags.multi_output else None
    twin = _as_regressor(last)
    if twin is None or not prefix:
        return twin
    return copy.deepcopy(estimator).set_params(**{prefix.removesuffix("__"): twin})


def _reads_targets(part: Any) -> bool:
    if isinstance(part, Pipeline):
        return False
    tags = tags_of(part)
    is_supervised = any(hasattr(part, name) for name in ("score_func", "fit_resample"))
    return tags is None or tags.target_tags.required or is_supervised or bool(estimator_kind(part))


def _as_regressor(classifier: Any) -> Any:
    from sklearn import ensemble, neighbors, tree

    twins = {
        ensemble.RandomForestClassifier: ensemble.RandomForestRegressor,
        ensemble.ExtraTreesClassifier: ensemble.ExtraTreesRegressor,
        tree.DecisionTreeClassifier: tree.DecisionTreeRegressor,
        neighbors.KNeighborsClassifier: neighbors.KNeighborsRegressor,
    }
    if type(classifier) not in twins:
        return None
    settings = parameters_of(classifier, deep=False)
    for_classes = [settings.pop("class_weight", None), settings.get("monotonic_cst")]
    if settings.pop("criterion", "gini") != "gini" or any(x is not None for x in for_classes):
        return None
    for name in {"ccp_alpha", "min_impurity_decrease"} & settings.keys():
        settings[name] /= 2  # the Gini impurity of two classes is twice their variance
    return twins[type(classifier)](**settings)


def needs_own_units(estimator: Any) -> bool:
    """Whether shifting or scaling the targets would change a regressor's meaning, as for counts."""
    for part in parts_of(estimator).values():
        tags = tags_of(part)
        is_positive = tags is not None and tags.target_tags.positive_only
        has_own_loss = callable(getattr(part, "objective", None))
        if is_positive or has_own_loss or IN_OWN_UNITS.search(loss_of(part)):
            return True
        if isinstance(part, TransformedTargetRegressor) or "TweedieRegressor" in ancestors_of(part):
            return True
    return False
