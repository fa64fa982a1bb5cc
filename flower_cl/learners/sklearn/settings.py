"""Unfitted copies of an estimator, seeded, and ready for rows that its owner has not seen."""

import copy
import json
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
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
from flower_cl.data.labels import Label, encode
from flower_cl.errors import SetupError
from flower_cl.learners.introspection import (
    aliases,
    change,
    estimator_kind,
    grids_of,
    is_fitted,
    last_step,
    library_of,
    parameters_of,
    parts_of,
    positions_of,
    takes,
)
from flower_cl.learners.sklearn.arguments import FitContext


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


# Keeping an estimator to its party's threads, quiet, and out of the working folder.

THREAD_SETTINGS = {
    "xgboost": ("n_jobs", "nthread"),
    "lightgbm": ("n_jobs",),
    "catboost": ("thread_count",),
}
"""Left alone, these libraries take every core. The first name is the usual one."""
VOLUME_SETTINGS = {"verbose", "verbosity", "verbose_eval", "silent", "logging_level"}


def manners(part: Any, settings: dict[str, Any], arguments: Collection[str]) -> dict[str, Any]:
    """The changes to one part's settings. Output that its owner asked for stays on."""
    changes = _threading(part, settings)
    library = library_of(part)
    stated = {name for name, value in settings.items() if value is not None}
    stated |= {name.rpartition("__")[2] for name in arguments}
    has_volume = not stated.isdisjoint(aliases(part, VOLUME_SETTINGS))
    if library == "lightgbm" and not has_volume:
        changes["verbose"] = -1
    if library == "catboost" and not has_volume:
        changes["logging_level"] = "Silent"
    if library == "catboost" and not stated & {"allow_writing_files", "train_dir", "save_snapshot"}:
        changes["allow_writing_files"] = False
    return changes


@contextmanager
def within_threads(brought: Any) -> Iterator[None]:
    """Hold a model that its owner fitted to the party's threads, and then give it back its own."""
    with ExitStack() as undo:
        for part in parts_of(brought).values():
            if library_of(part) == "catboost":
                continue  # it is told at each prediction
            settings = parameters_of(part, deep=False)
            changes = _threading(part, settings)
            undo.callback(change, part, {name: settings.get(name) for name in changes})
            change(part, changes)
        yield


def answering_arguments(fitted: Any, method: str) -> dict[str, Any]:
    """CatBoost predicts on every core, however it was fitted."""
    threads = allowed_threads()
    last = last_step(fitted)[1]
    if threads is None or library_of(last) != "catboost" or not takes(last, method, "thread_count"):
        return {}
    return {"thread_count": threads}


def _threading(part: Any, settings: dict[str, Any]) -> dict[str, Any]:
    threads = allowed_threads()
    if threads is None:
        return {}
    names = aliases(part, THREAD_SETTINGS.get(library_of(part) or "", ()))
    stated = {name: settings[name] for name in names or ["n_jobs"] if name in settings}
    stated = {name: count for name, count in stated.items() if isinstance(count, int)}
    if names and not stated:
        return {names[0]: threads}
    changes = {name: threads for name, count in stated.items() if not 0 < count <= threads}
    if library_of(part) == "lightgbm" and "n_jobs" not in stated:  # its None beats most aliases
        changes["n_jobs"] = min((stated | changes).values())
    return changes


# Settings that speak of classes, said again for the classes of one fit.
#
# The owner wrote them in its own labels, for its own classes. A fit has the classes that occur in
# it, numbered from 0: some of the party's may be missing, and the others may have brought more.

PRIORS = ("priors", "class_prior")
LABELS = ("pos_label", "constant", "outlier_label")
FOR_ONE_CLASS = (f1_score, fbeta_score, jaccard_score, precision_score, recall_score)

FOR_MANY = {
    "xgboost": {"logloss": "mlogloss", "error": "merror"},
    "lightgbm": {
        "binary_logloss": "multi_logloss",
        "binary_error": "multi_error",
        "auc": "auc_mu",
        "binary": "multiclass",
        "average_precision": "auc_mu",
    },
    "catboost": {
        "Logloss": "MultiClass",
        "CrossEntropy": "MultiClass",
        "F1": "TotalF1",
        **dict.fromkeys(["Precision", "Recall", "PRAUC", "BalancedAccuracy"], "MultiClass"),
    },
    "sklearn": {
        "f1": "f1_macro",
        "precision": "precision_macro",
        "recall": "recall_macro",
        "jaccard": "jaccard_macro",
        "roc_auc": "roc_auc_ovr",
    },
}
"""By library, the losses and metrics for two classes, each with its like for more."""
FOR_TWO = {
    "xgboost": {"mlogloss": "logloss", "merror": "error"},
    "lightgbm": {"multi_logloss": "binary_logloss", "multi_error": "binary_error", "auc_mu": "auc"},
}


@dataclass(frozen=True)
class Classes:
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
            dict(zip(listed(name, stated, self.own, self.run), stated, strict=True))
        )


def listed(name: str, stated: Sequence[Any], *orders: Sequence[Label]) -> Sequence[Label]:
    """The first of these orders of classes that has one for each stated value."""
    for order in orders:
        if len(order) == len(stated):
            return order
    raise SetupError(
        f"{name} has {len(stated)} values. Give one for each class of its train rows, or for each "
        f"of the run's {len(orders[-1])} classes, in sorted order."
    )


def renumbering(part: Any, settings: dict[str, Any], classes: Classes) -> dict[str, Any]:
    """The changes to one part's settings. A search's grid is changed in place."""
    for grid in grids_of(part):
        for name, choices in grid.items():
            if isinstance(choices, list | tuple):
                key = name.rpartition("__")[2]
                grid[name] = [_renumbered(key, choice, classes) for choice in choices]
    again = {name: _renumbered(name, value, classes) for name, value in settings.items()}
    changes = {name: value for name, value in again.items() if value is not settings[name]}
    if estimator_kind(part) != "classifier":
        return changes
    count = len(classes.fit)
    match library_of(part):
        case "xgboost":
            return changes | _xgboost(settings, count)
        case "lightgbm":
            return changes | _lightgbm(part, settings, count)
        case "catboost":
            return changes | _catboost(settings, classes)
    if type(part).__name__ == "LinearDiscriminantAnalysis" and settings.get("n_components"):
        changes["n_components"] = min(settings["n_components"], count - 1)
    return changes


def _renumbered(name: str, value: Any, classes: Classes) -> Any:
    """The very same value, if it needs no change."""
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


def _priors(name: str, stated: Sequence[float], classes: Classes) -> Floats | list[float]:
    """A class with no stated prior gets its share of the rows. The rest keep their proportions."""
    known = classes.in_order(name, stated)
    if len(known) == len(stated) == len(classes.fit):
        return [known[place] for place in range(len(known))]
    priors: Floats = np.array(classes.shares, np.float64)
    places = list(known)
    if sum(known.values()) > 0:
        priors[places] = priors[places].sum() * np.array([*known.values()]) / sum(known.values())
    return normalise(priors)


def _scoring(scoring: Any, classes: Classes) -> Any:
    has_many = len(classes.fit) > 2
    if isinstance(scoring, dict):
        return {name: _scoring(one, classes) for name, one in scoring.items()}
    if isinstance(scoring, str):
        return FOR_MANY["sklearn"].get(scoring, scoring) if has_many else scoring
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


def _swapped(
    settings: dict[str, Any], names: Sequence[str], likes: dict[str, str]
) -> dict[str, Any]:
    """Those of these settings that are stated, with their losses and metrics replaced."""
    changes: dict[str, Any] = {}
    for name in names:
        stated = settings.get(name)
        if isinstance(stated, str):
            changes[name] = likes.get(stated, stated)
        elif isinstance(stated, list | tuple):
            changes[name] = [likes.get(one, one) for one in stated]
    return changes


def _xgboost(settings: dict[str, Any], count: int) -> dict[str, Any]:
    is_multi = str(settings.get("objective")).startswith("multi:")
    likes = FOR_MANY if is_multi or count > 2 else FOR_TWO
    changes = _swapped(settings, ["eval_metric"], likes["xgboost"])
    if is_multi:
        changes["num_class"] = count  # it counts them itself only when there are more than two
    elif "num_class" in settings:
        changes["num_class"] = None
    if count > 2 and settings.get("scale_pos_weight") is not None:
        changes["scale_pos_weight"] = None  # it would be ignored, with a warning at each fit
    outputs = count if is_multi or count > 2 else 1
    intercepts = settings.get("base_score")
    if isinstance(intercepts, list) and len(intercepts) != outputs:
        changes["base_score"] = None  # a model from a file has those of its own classes
    return changes


def _lightgbm(part: Any, settings: dict[str, Any], count: int) -> dict[str, Any]:
    names = aliases(part, ["objective", "metric"])
    counts = [name for name in aliases(part, ["num_class"]) if name in settings]
    if count > 2:
        return _swapped(settings, names, FOR_MANY["lightgbm"])
    many = ["multiclass", "softmax", "multiclassova", "multiclass_ova", "ova", "ovr"]
    likes = FOR_TWO["lightgbm"] | dict.fromkeys(many, "binary")
    return _swapped(settings, names, likes) | dict.fromkeys(counts, 1)


def _catboost(settings: dict[str, Any], classes: Classes) -> dict[str, Any]:
    count = len(classes.fit)
    changes: dict[str, Any] = {}
    if count > 2:
        names = ["loss_function", "objective", "eval_metric"]
        changes = _swapped(settings, names, FOR_MANY["catboost"])
    if settings.get("classes_count"):
        changes["classes_count"] = count
    named = settings.get("class_names")
    if named is not None:
        changes["class_names"] = tuple(range(count))
    stated = settings.get("class_weights")
    if stated is not None and not isinstance(stated, dict):
        order = (
            named
            if named is not None
            else listed("class_weights", stated, classes.own, classes.run)
        )
        weights = classes.by_label(dict(zip(order, stated, strict=True)))
        changes["class_weights"] = tuple(weights.get(place, 1.0) for place in range(count))
    return changes


def constraining(part: Any, settings: dict[str, Any], names: Sequence[Hashable]) -> dict[str, Any]:
    """Constraints by name or by position, from Python or from TOML, as each library takes them."""
    library = library_of(part)
    changes: dict[str, Any] = {}
    for key in aliases(part, ["monotone_constraints", "monotonic_cst"]):
        stated = settings.get(key)
        if isinstance(stated, dict):
            by_position = dict(zip(positions_of(key, stated, names), stated.values(), strict=True))
            width = max([len(names), *(position + 1 for position in by_position)])
            stated = [by_position.get(position, 0) for position in range(width)]
            changes[key] = stated
        if isinstance(stated, list) and library in {"xgboost", "catboost"}:
            changes[key] = f"({','.join(str(int(sign)) for sign in stated)})"
    for key in aliases(part, ["interaction_constraints", "interaction_cst"]):
        stated = settings.get(key)
        if isinstance(stated, list | tuple):
            groups = [positions_of(key, group, names) for group in stated]
            changes[key] = json.dumps(groups) if library == "xgboost" else groups
    return changes
