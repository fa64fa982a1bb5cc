"""scikit-learn's estimators and Pipelines, XGBoost's, and anything with ``fit`` and ``predict``."""

import copy
import inspect
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from flower_cl.base.arrays import Floats, Ints, Rows, normalise, one_hot, take
from flower_cl.base.seeds import derive_seed
from flower_cl.data.labels import encode
from flower_cl.errors import SetupError
from flower_cl.learners.base import Task
from flower_cl.storage.estimators import dump_estimator, restore_estimator
from flower_cl.storage.files import Files, from_json, to_json

SMALLEST_SHARE = 0.1


class EstimatorLearner:
    """Fits a fresh copy each time, on the classes that occur, numbered from 0 as XGBoost needs."""

    def __init__(self, estimator: Any) -> None:
        self._blank, self.adopted = estimator, False
        self._fitted: Any = None
        self._known: Ints = np.empty(0, np.intp)

    @classmethod
    def adopt(cls, fitted: Any, task: Task) -> Self:
        """Wrap an estimator that its owner has already fitted to the task's classes."""
        learner = cls(fitted)
        learner._task, learner._fitted, learner._known = task, fitted, np.arange(task.outputs)
        learner.adopted = True
        return learner

    def setup(self, task: Task) -> None:
        self._task = task
        if (kind := estimator_kind(self._blank)) == "regressor" and not task.regression:
            raise SetupError('It is a regressor. To predict numbers, set task = "regression".')
        if kind == "classifier" and task.regression:
            raise SetupError("It is a classifier, and the task is regression.")

    def check(self, rows: Rows) -> None:
        # scikit-learn itself would wait until fit to refuse a bad parameter.
        for part in (self._blank, *_parameters(self._blank).values()):
            if hasattr(part, "_parameter_constraints") and not isinstance(part, type):
                part._validate_params()

    def learn(self, rows: Rows, targets: Floats, weights: Floats) -> None:
        rows, answers, weights = self._examples(rows, targets, weights, "fit")
        known, fitted = self._known, None
        if not self._task.regression:
            known, answers = np.unique(answers, return_inverse=True)
        if len(known) != 1:
            fitted = self._copy_for(known)
            fitted.fit(rows, answers, **_weight_argument(fitted, "fit", weights))
        self._known, self._fitted = known, fitted

    @property
    def ready_to_step(self) -> bool:
        settings = _parameters(self._fitted)
        return (
            hasattr(self._fitted, "partial_fit")
            and (self._task.regression or len(self._known) == self._task.outputs)
            and not settings.get("early_stopping")
            and not settings.get("warm_start")
            and settings.get("class_weight") != "balanced"
        )

    def step(self, rows: Rows, targets: Floats, weights: Floats, pace: float) -> None:
        rows, answers, weights = self._examples(rows, targets, weights, "partial_fit")
        fitted = self._fitted
        fitted.partial_fit(rows, answers, **_weight_argument(fitted, "partial_fit", weights))

    def predict(self, rows: Rows) -> Floats:
        if hasattr(self._fitted, "n_features_in_") and not hasattr(
            self._fitted, "feature_names_in_"
        ):
            rows = np.asarray(rows)  # as it was fitted
        if self._task.regression:
            return np.reshape(self._fitted.predict(self._flat(rows)), (len(rows), 1))
        wide = np.zeros((len(rows), self._task.outputs), np.float32)
        wide[:, self._known] = 1 if self._fitted is None else self._probabilities(self._flat(rows))
        return wide

    def dump(self) -> Files:
        files = {"known.json": to_json({"classes": self._known.tolist()})}
        return files if self._fitted is None else files | dump_estimator(self._fitted)

    def restore(self, files: Files) -> None:
        self._known = np.array(from_json(files["known.json"])["classes"], np.intp)
        self._fitted = restore_estimator(files)

    def _examples(
        self, rows: Rows, targets: Floats, weights: Floats, method: str
    ) -> tuple[Rows, Any, Floats]:
        """One answer a row. A soft target becomes a weighted copy of the row for each class."""
        if self._task.regression:
            return self._flat(rows), targets[:, 0], weights
        if not _weight_name(self._blank, method):
            return self._flat(rows), targets.argmax(axis=1), weights
        kept = targets >= np.minimum(targets.max(axis=1, keepdims=True), SMALLEST_SHARE)
        copies, codes = np.nonzero(kept)
        shares = normalise(targets * kept)[copies, codes]
        return self._flat(take(rows, copies)), codes, weights[copies] * shares

    def _flat(self, rows: Rows) -> Rows:
        if isinstance(rows, pd.DataFrame):
            return rows
        estimator = self._blank if self._fitted is None else self._fitted
        return rows if isinstance(estimator, Pipeline) else rows.reshape(len(rows), -1)

    def _copy_for(self, known: Ints) -> Any:
        if not hasattr(self._blank, "get_params"):
            return copy.deepcopy(self._blank)
        fresh, changes = clone(self._blank), dict[str, Any]()
        for name, value in fresh.get_params().items():
            owner, _, key = name.rpartition("__")
            if key == "random_state" and value is None:
                changes[name] = derive_seed(self._task.seed, name)
            elif key == "class_weight" and isinstance(value, dict):
                places = encode(list(value), [self._task.classes[code] for code in known])
                pairs = zip(places.tolist(), value.values(), strict=True)
                changes[name] = {place: weight for place, weight in pairs if place >= 0}
            elif key == "objective" and str(value).startswith("multi:"):
                # XGBoost counts the classes itself only when there are more than two.
                changes[f"{owner}__num_class".removeprefix("__")] = len(known)
        return fresh.set_params(**changes)

    def _probabilities(self, rows: Rows) -> Floats:
        fitted, size = self._fitted, len(self._known)
        if hasattr(fitted, "predict_proba"):
            # Some give NaN where every class underflows.
            return normalise(np.nan_to_num(np.asarray(fitted.predict_proba(rows), np.float64)))
        pairwise = size > 2 and "ovo" in map(str, _parameters(fitted).values())
        if hasattr(fitted, "decision_function") and not pairwise:
            margins = np.asarray(fitted.decision_function(rows)).reshape(len(rows), -1)
            both = np.hstack([-margins, margins]) if margins.shape[1] == 1 else margins
            shares: Floats = softmax(both, axis=1)
            return shares
        classes = np.asarray(getattr(fitted, "classes_", range(size))).tolist()
        return one_hot(encode(fitted.predict(rows), classes), size)


def estimator_kind(model: Any) -> str | None:
    """'classifier' or 'regressor', for a model that says which it is."""
    try:
        kind: str | None = model.__sklearn_tags__().estimator_type
    except (AttributeError, TypeError):
        return None
    return kind


def _parameters(estimator: Any) -> dict[str, Any]:
    return dict(estimator.get_params()) if hasattr(estimator, "get_params") else {}


def _weight_name(estimator: Any, method: str) -> str | None:
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        inner = _weight_name(last, method)
        return inner and f"{step}__{inner}"
    if "sample_weight" not in inspect.signature(getattr(estimator, method)).parameters:
        return None
    # A meta-estimator accepts weights that its members may then refuse.
    members = [part for part in _parameters(estimator).values() if estimator_kind(part)]
    return "sample_weight" if all(_weight_name(part, "fit") for part in members) else None


def _weight_argument(estimator: Any, method: str, weights: Floats) -> dict[str, Floats]:
    name = None if (weights == 1).all() else _weight_name(estimator, method)
    return {name: weights.astype(np.float64)} if name else {}
