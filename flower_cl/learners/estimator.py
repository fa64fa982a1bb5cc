"""scikit-learn's estimators and Pipelines, XGBoost's, and anything with ``fit`` and ``predict``."""

import copy
import inspect
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from flower_cl.base.arrays import Floats, Ints, PlainRows, normalise, one_hot, take
from flower_cl.base.seeds import derive_seed
from flower_cl.data.labels import encode
from flower_cl.errors import SetupError
from flower_cl.learners.base import Task
from flower_cl.storage.estimators import dump_estimator, restore_estimator
from flower_cl.storage.files import Files, from_json, to_json

SMALLEST_SHARE = 0.1
"""A class with less of a soft target than this gets no copy of the row."""
SMALLEST_RARE_SHARE = 1e-3
"""The same for two classes, where small shares may be all that there is of a rare one."""

UNDERFLOWING_MARGIN = -80.0
"""Not far below this, a logistic function gives zero in 32 bits."""


class EstimatorLearner:
    """Fits a fresh copy each time, on the classes that occur, numbered from 0 as XGBoost needs."""

    def __init__(self, estimator: Any) -> None:
        self.adopted = False
        self._blank = estimator
        self._task = Task(classes=(), seed=0)  # until setup
        self._fitted: Any = None
        self._known: Ints = np.empty(0, np.intp)

    @classmethod
    def adopt(cls, fitted: Any, task: Task) -> Self:
        """Wrap an estimator that its owner has already fitted to the task's classes."""
        learner = cls(fitted)
        learner.adopted = True
        learner._task = task
        learner._fitted = fitted
        learner._known = np.arange(len(task.classes))
        return learner

    def move_to(self, task: Task, places: Ints) -> None:
        """Answer in another task's classes, among which the present ones are at ``places``."""
        self._task = task
        if not task.regression:
            self._known = places[self._known]

    def successor(self, blank: Any) -> "EstimatorLearner":
        """A learner that steps on from this one's fit, and refits copies of ``blank``."""
        learner = EstimatorLearner(blank)
        learner._task = self._task
        learner._known = self._known
        learner._fitted = self._fitted
        if self.ready_to_step:
            learner._fitted = copy.deepcopy(self._fitted)
        return learner

    @property
    def fitted(self) -> Any:
        """The fitted estimator, or None if it has met only one class."""
        return self._fitted

    @property
    def known(self) -> Ints:
        """The position among the task's classes of each that the estimator answers with."""
        return self._known

    def setup(self, task: Task) -> None:
        """Refuse an estimator that is made for the other kind of task."""
        self._task = task
        kind = estimator_kind(self._blank)
        if kind == "regressor" and not task.regression:
            raise SetupError('It is a regressor. To predict numbers, set task = "regression".')
        if kind == "classifier" and task.regression:
            raise SetupError("It is a classifier, and the task is regression.")

    def check(self, rows: PlainRows) -> None:
        """Refuse a bad parameter now. scikit-learn itself would wait until ``fit``."""
        for part in (self._blank, *parameters_of(self._blank).values()):
            if hasattr(part, "_parameter_constraints") and not isinstance(part, type):
                part._validate_params()

    def learn(self, rows: PlainRows, targets: Floats, weights: Floats) -> None:
        """Fit from the start. With only one class there is nothing to fit."""
        rows, answers, weights = self._examples(rows, targets, weights, "fit")
        known = self._known
        if not self._task.regression:
            known, answers = np.unique(answers, return_inverse=True)
        fitted = None
        if len(known) != 1:
            fitted = self._copy_for(known)
            fitted.fit(rows, answers, **_weight_argument(fitted, "fit", weights))
        self._known = known
        self._fitted = fitted

    @property
    def ready_to_step(self) -> bool:
        """Whether ``partial_fit`` can carry on from the last fit."""
        settings = parameters_of(self._fitted)
        return (
            hasattr(self._fitted, "partial_fit")
            and (self._task.regression or len(self._known) == self._task.outputs)
            and not settings.get("early_stopping")
            and not settings.get("warm_start")
            and settings.get("class_weight") != "balanced"
        )

    def step(self, rows: PlainRows, targets: Floats, weights: Floats, pace: float) -> None:
        """One ``partial_fit``. The estimator keeps its own learning rate, whatever the pace."""
        rows, answers, weights = self._examples(rows, targets, weights, "partial_fit")
        fitted = self._fitted
        if was_fitted_on_arrays(fitted):
            rows = np.asarray(rows)
        if not self._task.regression:
            answers = self._as_it_names(answers)
        fitted.partial_fit(rows, answers, **_weight_argument(fitted, "partial_fit", weights))

    def predict(self, rows: PlainRows) -> Floats:
        """A column for every class of the task, with zero for those that it has never met."""
        fitted = self._fitted
        if was_fitted_on_arrays(fitted):
            rows = np.asarray(rows)
        if self._task.regression:
            return np.reshape(fitted.predict(self._flat(rows)), (len(rows), 1))
        wide = np.zeros((len(rows), self._task.outputs), np.float32)
        if fitted is None:
            wide[:, self._known] = 1
        else:
            wide[:, self._known] = _probabilities(fitted, self._flat(rows), len(self._known))
        return wide

    def dump(self) -> Files:
        """The fitted estimator, and which of the task's classes it knows."""
        files = {"known.json": to_json({"classes": self._known.tolist()})}
        if self._fitted is not None:
            files |= dump_estimator(self._fitted)
        return files

    def restore(self, files: Files) -> None:
        """Carry on from a dump."""
        self._known = np.array(from_json(files["known.json"])["classes"], np.intp)
        self._fitted = restore_estimator(files)

    def _examples(
        self, rows: PlainRows, targets: Floats, weights: Floats, method: str
    ) -> tuple[PlainRows, Any, Floats]:
        """One answer a row. A soft target becomes a weighted copy of the row for each class."""
        if self._task.regression:
            return self._flat(rows), targets[:, 0], weights
        keeps_rare = self._task.keeps_rare and self._task.outputs == 2
        if not _weight_name(self._blank, method):
            codes = _likeliest_rows(targets) if keeps_rare else targets.argmax(axis=1)
            return self._flat(rows), codes, weights
        smallest = SMALLEST_RARE_SHARE if keeps_rare else SMALLEST_SHARE
        kept = targets >= np.minimum(targets.max(axis=1, keepdims=True), smallest)
        copies, codes = np.nonzero(kept)
        shares = normalise(targets * kept)[copies, codes]
        return self._flat(take(rows, copies)), codes, weights[copies] * shares

    def _as_it_names(self, codes: Ints) -> Any:
        """An estimator that its owner fitted has the owner's labels, and not our numbers."""
        columns = np.argsort(self._known)[codes]
        if not hasattr(self._fitted, "classes_"):
            return columns
        return np.asarray(self._fitted.classes_)[columns]

    def _flat(self, rows: PlainRows) -> PlainRows:
        """Images as vectors. A Pipeline may want them as they are."""
        is_pipeline = isinstance(self._blank, Pipeline) or isinstance(self._fitted, Pipeline)
        if is_pipeline or not isinstance(rows, np.ndarray):
            return rows
        if rows.ndim == 1 and isinstance(getattr(self._blank, "estimator", None), Pipeline):
            return rows  # texts, for a Pipeline in a search
        return rows.reshape(len(rows), -1)

    def _copy_for(self, known: Ints) -> Any:
        """An unfitted copy, seeded, with the settings that name classes renumbered."""
        if not hasattr(self._blank, "get_params"):
            return copy.deepcopy(self._blank)
        fresh = clone(self._blank)
        changes: dict[str, Any] = {}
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


def estimator_kind(model: Any) -> str | None:
    """'classifier' or 'regressor', for a model that says which it is."""
    try:
        kind: str | None = model.__sklearn_tags__().estimator_type
    except (AttributeError, TypeError):
        return None
    return kind


def was_fitted_on_arrays(fitted: Any) -> bool:
    """Whether an estimator counted its columns, and found no names for them."""
    return hasattr(fitted, "n_features_in_") and not hasattr(fitted, "feature_names_in_")


def best_method(fitted: Any, n_classes: int) -> str:
    """The name of the classifier's method that comes nearest to probabilities."""
    if hasattr(fitted, "predict_proba"):
        return "predict_proba"
    pairwise = n_classes > 2 and "ovo" in map(str, parameters_of(fitted).values())
    if hasattr(fitted, "decision_function") and not pairwise:
        return "decision_function"
    return "predict"


def _likeliest_rows(targets: Floats) -> Ints:
    """Labels that keep two classes' shares, where the likelier class alone would lose a rare one.

    >>> _likeliest_rows(np.array([[0.6, 0.4], [0.7, 0.3], [0.7, 0.3]])).tolist()
    [1, 0, 0]
    """
    risks = targets[:, 1]
    riskiest = np.argsort(-risks, kind="stable")[: round(float(risks.sum()))]
    codes = np.zeros(len(risks), np.intp)
    codes[riskiest] = 1
    return codes


def _probabilities(fitted: Any, rows: PlainRows, n_classes: int) -> Floats:
    """From the best that the estimator offers. NaN stays NaN, for ``Model`` to refuse."""
    method = best_method(fitted, n_classes)
    if method == "predict_proba":
        return _stated_probabilities(fitted, rows)
    if method == "decision_function":
        shares: Floats = softmax(_margins(fitted, rows), axis=1)
        return shares
    answers = np.asarray(fitted.predict(rows))
    if answers.dtype.kind == "f" and not np.isfinite(answers).all():
        return np.full((len(rows), n_classes), np.nan)
    classes = np.asarray(getattr(fitted, "classes_", range(n_classes))).tolist()
    return one_hot(encode(answers, classes), n_classes)


def _stated_probabilities(fitted: Any, rows: PlainRows) -> Floats:
    stated = np.array(fitted.predict_proba(rows), np.float64)
    unanswered = np.isnan(stated).all(axis=1)
    if unanswered.any() and hasattr(fitted, "decision_function"):
        # A sound one-against-the-rest model divides 0 by 0 for a row that is far from every class.
        far = _margins(fitted, rows).max(axis=1) < UNDERFLOWING_MARGIN
        stated[unanswered & far] = 0
    if not np.isfinite(stated).all():
        return stated
    return normalise(stated)


def _margins(fitted: Any, rows: PlainRows) -> Floats:
    """A column for each class. With two classes, estimators give only the second's."""
    margins = np.asarray(fitted.decision_function(rows)).reshape(len(rows), -1)
    if margins.shape[1] == 1:
        return np.hstack([-margins, margins])
    return margins


def parameters_of(estimator: Any) -> dict[str, Any]:
    """Its settings and those of its parts, or none for a model that doesn't list them."""
    if not hasattr(estimator, "get_params"):
        return {}
    return dict(estimator.get_params())


def _weight_name(estimator: Any, method: str) -> str | None:
    """The keyword by which a method takes the rows' weights, if it takes them."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        inner = _weight_name(last, method)
        if inner is None:
            return None
        return f"{step}__{inner}"
    if "sample_weight" not in inspect.signature(getattr(estimator, method)).parameters:
        return None
    # A meta-estimator accepts weights that its members may then refuse.
    members = [part for part in parameters_of(estimator).values() if estimator_kind(part)]
    if not all(_weight_name(part, "fit") for part in members):
        return None
    return "sample_weight"


def _weight_argument(estimator: Any, method: str, weights: Floats) -> dict[str, Floats]:
    if (weights == 1).all():
        return {}
    name = _weight_name(estimator, method)
    if name is None:
        return {}
    return {name: weights.astype(np.float64)}
