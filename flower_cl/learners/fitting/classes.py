"""Settings that speak of classes, said again for the classes of one fit.

The owner wrote them in its own labels, for its own classes. A fit has the classes that occur in
it, numbered from 0: some of the party's may be missing, and the others may have brought more.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import f1_score, fbeta_score, jaccard_score, precision_score, recall_score

from flower_cl.core.arrays import Floats, normalise
from flower_cl.data.labels import Label, encode
from flower_cl.errors import SetupError
from flower_cl.learners.fitting.aliases import aliases
from flower_cl.learners.fitting.parts import estimator_kind, grids_of, library_of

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
