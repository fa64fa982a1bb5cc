"""``EstimatorLearner``, which makes a learner of anything with ``fit`` and ``predict``."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.pipeline import Pipeline

from flower_cl.core.arrays import Floats, Ints, PlainRows, count_of, take
from flower_cl.core.memory import Need
from flower_cl.data.labels import Label, as_label, distinct, encode
from flower_cl.data.tables.plain import Cast, cast
from flower_cl.errors import SetupError
from flower_cl.learners.boosters import adapter_of, booster_of, restore_fitted
from flower_cl.learners.introspection import (
    names_of,
    parameters_of,
    parts_of,
    takes,
)
from flower_cl.learners.sklearn.arguments import (
    FitContext,
    further_arguments,
    weight_argument,
    weight_name,
)
from flower_cl.learners.sklearn.checks import check_settings, check_takes_sparse
from flower_cl.learners.sklearn.examples import Examples
from flower_cl.learners.sklearn.fit import Fit
from flower_cl.learners.sklearn.predictions import numbers, probabilities
from flower_cl.learners.sklearn.settings import within_threads
from flower_cl.learners.sklearn.targets import TASK_OF_KIND, task_of_estimator
from flower_cl.storage.files import Files, from_json, to_json
from flower_cl.tasks import Task


class EstimatorLearner:
    """A learner around an estimator, of which it fits a fresh copy each time.

    A fit has only the classes that occur in its rows, numbered from 0, as some libraries need.

    Attributes
    ----------
    adopted : whether its owner fitted the estimator.
    context : what the party has that its fits may use.
    casts : the types that a table's columns had in the last fit.
    """

    fit_class: ClassVar[type[Fit]] = Fit

    def __init__(self, estimator: Any) -> None:
        self.adopted = False
        self.context = FitContext()
        self.casts: Sequence[Cast] = ()
        self._blank = estimator
        self._owners_classes: dict[int, Label] = {}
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
        """Predict another task's classes, among which the present ones are at ``places``."""
        self._task = task
        if task.kind.has_classes:
            self._known = places[self._known]

    def untrained(self, blank: Any) -> "EstimatorLearner":
        """An untrained learner around ``blank``, a copy of this one's estimator before its fit."""
        learner = type(self)(blank)
        learner._task = self._task
        learner.context = self.context
        if self._has_classes:
            labels = map(as_label, getattr(self._fitted, "classes_", range(len(self._known))))
            learner._owners_classes = dict(zip(self._known.tolist(), labels, strict=True))
        return learner

    def successor(self, blank: Any) -> "EstimatorLearner":
        """A learner that takes steps from this one's fit, and refits copies of ``blank``."""
        learner = self.untrained(blank)
        learner.casts = self.casts
        learner._known = self._known
        learner._fitted = self._fitted
        if self.ready_to_step:
            learner._fitted = copy.deepcopy(self._fitted)
        return learner

    @property
    def task(self) -> Task:
        """What it is set up for."""
        return self._task

    @property
    def blank(self) -> Any:
        """The estimator of which each fit takes a copy."""
        return self._blank

    @property
    def fitted(self) -> Any:
        """The fitted estimator, or None if its rows had only one class."""
        return self._fitted

    @property
    def known(self) -> Ints:
        """For each class of the fitted estimator, its position among the task's classes."""
        return self._known

    def setup(self, task: Task) -> None:
        """Take the task, and refuse an estimator that is made for another kind."""
        self._task = task
        own, wanted = task_of_estimator(self._blank), task.kind.estimator_type
        if own == "survival" != wanted:
            raise SetupError(
                "It is a survival model, so its labels must be events and times: scikit-survival's "
                'structured array or, for a file, target = { event = "...", time = "..." }.'
            )
        if own not in {None, TASK_OF_KIND.get(wanted, wanted)}:
            raise SetupError(task.kind.words.wrong_estimator)

    def check(self, rows: PlainRows) -> None:
        """Refuse now the settings that no fit could follow."""
        check_settings(self._blank, self._task, self._own_classes(), names_of(rows), self.context)
        if sparse.issparse(rows):
            check_takes_sparse(self._blank)

    def learn(
        self, rows: PlainRows, targets: Floats, weights: Floats, groups: Ints | None = None
    ) -> None:
        """Fit from the start. The first rows are the party's, if it gives their ``groups``."""
        fit = self.fit_class(
            self._blank,
            self._task,
            self.context,
            self._spelling(),
            self._own_classes(),
            self._flat(rows),
            np.empty(0, np.intp) if groups is None else groups,
        )
        fitted = fit.to(targets, weights)
        self._known = fitted.known
        self._fitted = fitted.estimator
        self.casts = fitted.casts

    @property
    def ready_to_step(self) -> bool:
        """Whether ``partial_fit`` can carry on from the last fit."""
        has_all_classes = not self._has_classes or len(self._known) == self._task.outputs
        if not (has_all_classes and hasattr(self._fitted, "partial_fit")):
            return False
        settings = parameters_of(self._fitted)
        return not (
            any(value for name, value in settings.items() if name.endswith("early_stopping"))
            or settings.get("warm_start")
            or settings.get("class_weight") == "balanced"
        )

    def step(self, rows: PlainRows, targets: Floats, weights: Floats, pace: float) -> None:
        """Call ``partial_fit`` once. The estimator ignores ``pace``, and keeps its own rate."""
        self._partial_fit(rows, targets, weights, steps=1)

    @property
    def merges_steps(self) -> bool:
        """Whether ``step_many`` trains it as well as the steps would one by one."""
        return takes_many_steps(self._fitted)

    def step_many(self, rows: PlainRows, targets: Floats, weights: Floats, batches: Ints) -> None:
        """Take many steps in one ``partial_fit``. A row of ``batches`` has a step's positions."""
        self.step_through(rows, targets, weights, batches.ravel(), len(batches))

    def step_through(
        self, rows: PlainRows, targets: Floats, weights: Floats, positions: Ints, steps: int
    ) -> None:
        """Take so many steps in one ``partial_fit``, through the rows at these positions."""
        repeats: Any = 1
        if only_counts(self._fitted) and self._step_weights is not None:
            counts = np.bincount(positions)
            positions = np.flatnonzero(counts)
            repeats = counts[positions]
        weights = weights[positions] * repeats
        self._partial_fit(take(rows, positions), targets[positions], weights, steps)

    @property
    def _has_classes(self) -> bool:
        return self._task.kind.has_classes

    @cached_property
    def _step_weights(self) -> str | None:
        return weight_name(self._blank, "partial_fit", {})

    def _partial_fit(self, rows: PlainRows, targets: Floats, weights: Floats, steps: int) -> None:
        fitted = self._fitted
        name = self._step_weights
        form = Examples.hard if name is None else Examples.soft
        examples = form(targets, weights, self._task)
        rows = self._flat(take(rows, examples.positions))
        if adapter_of(fitted).was_fitted_on_arrays() and not sparse.issparse(rows):
            rows = np.asarray(rows)
        answers = examples.answers
        if self._has_classes:
            answers = self._as_it_names(answers)
        stated = further_arguments(fitted, self.context.arguments)
        arguments = {key: stated[key] for key in stated if takes(fitted, "partial_fit", key)}
        arguments |= weight_argument(name, examples.weights)
        with (
            config_context(enable_metadata_routing=False),
            updating_each_step(fitted, len(examples), steps),
        ):
            fitted.partial_fit(rows, answers, **arguments)

    def predict(self, rows: PlainRows) -> Floats:
        """Predict a column for each of the task's classes, with zero for those that it lacks."""
        with within_threads(self._fitted) if self.adopted else nullcontext():
            return self._predict(rows)

    def dump(self) -> Files:
        """The fitted estimator, and which of the task's classes it knows."""
        files = {"known.json": to_json({"classes": self._known.tolist()})}
        if self._fitted is not None:
            files |= adapter_of(self._fitted).dump()
        if self.casts:
            files["casts.json"] = to_json({"casts": [asdict(one) for one in self.casts]})
        return files

    def restore(self, files: Files) -> None:
        """Take up the state that ``dump`` saved."""
        self._known = np.array(from_json(files["known.json"])["classes"], np.intp)
        self._fitted = restore_fitted(files)
        self.casts = ()
        if "casts.json" in files:
            self.casts = [Cast(**one) for one in from_json(files["casts.json"])["casts"]]

    def _predict(self, rows: PlainRows) -> Floats:
        fitted = self._fitted
        if self.casts:
            rows = cast(rows, self.casts)
        elif adapter_of(fitted).was_fitted_on_arrays() and not sparse.issparse(rows):
            rows = np.asarray(rows)
        if not self._has_classes:
            return numbers(fitted, self._flat(rows))
        wide = np.zeros((count_of(rows), self._task.outputs), np.float32)
        if fitted is None:
            wide[:, self._known] = 1
        else:
            wide[:, self._known] = probabilities(fitted, self._flat(rows), len(self._known))
        return wide

    def _as_it_names(self, codes: Ints) -> Any:
        """Classes as the fitted estimator names them. A pretrained one has its owner's labels."""
        columns = np.argsort(self._known)[codes]
        if not hasattr(self._fitted, "classes_"):
            return columns
        return np.asarray(self._fitted.classes_)[columns]

    def _flat(self, rows: PlainRows) -> PlainRows:
        """The rows, with images flattened to vectors. A Pipeline gets them as they are."""
        is_pipeline = isinstance(self._blank, Pipeline) or isinstance(self._fitted, Pipeline)
        if is_pipeline or not isinstance(rows, np.ndarray):
            return rows
        if rows.ndim == 1 and isinstance(getattr(self._blank, "estimator", None), Pipeline):
            return rows  # texts, for a Pipeline in a search
        return rows.reshape(len(rows), -1)

    def _own_classes(self) -> Sequence[Label]:
        """The classes for which the estimator's settings were written, in their order."""
        if self._owners_classes:
            return list(self._owners_classes.values())
        train = self.context.train
        if train is None or not self._has_classes:
            return self._task.classes
        codes = np.unique(encode(distinct(train.labels), self._task.classes))
        return [self._task.classes[code] for code in codes]

    def _spelling(self) -> Sequence[Label]:
        """The task's classes as its settings name them. A pretrained model may only number them."""
        if not self._owners_classes:
            return self._task.classes
        codes = range(self._task.outputs)
        return [self._owners_classes.get(code, f"new class {code}") for code in codes]


# Many steps as one ``partial_fit``. A small call spends most of its time on checking its input.
# These estimators go through a large batch in small pieces by themselves, so they learn as much
# from one call. Any other may make a single update, however many rows it is given.

TAKE_SMALL_BATCHES = {"BaseSGD", "BaseMultilayerPerceptron"}
ONLY_COUNT = {"GaussianNB", "_BaseDiscreteNB"}
WRAPPERS = {"OneVsRestClassifier", "OneVsOneClassifier"}
LARGEST_AUTOMATIC_BATCH = 200


def takes_many_steps(fitted: Any) -> bool:
    """Whether one large ``partial_fit`` trains the estimator as many small ones do."""
    kinds = TAKE_SMALL_BATCHES | ONLY_COUNT | WRAPPERS
    return all(_ancestors(part) & kinds for part in parts_of(fitted).values())


def only_counts(fitted: Any) -> bool:
    """Whether the order of the rows doesn't matter, so that a weight can replace repeats."""
    return bool(_ancestors(fitted) & ONLY_COUNT)


@contextmanager
def updating_each_step(fitted: Any, examples: int, steps: int) -> Iterator[None]:
    """Have an MLP make an update for each step, and keep the copies of a soft target together."""
    if steps == 1 or "BaseMultilayerPerceptron" not in _ancestors(fitted):
        yield
        return
    stated = {"batch_size": fitted.batch_size, "shuffle": fitted.shuffle}
    fitted.shuffle = False  # the steps' rows were drawn at random already
    if fitted.batch_size == "auto":
        fitted.batch_size = min(math.ceil(examples / steps), LARGEST_AUTOMATIC_BATCH)
    try:
        yield
    finally:
        vars(fitted).update(stated)


def _ancestors(estimator: Any) -> set[str]:
    kinds = type(estimator).__mro__
    return {kind.__name__ for kind in kinds if kind.__module__.startswith("sklearn.")}


SAMPLE_ROWS = 10
USUAL_COPIES = 3
"""The usual number of copies of a row with a soft target. There are at most ten."""
ROW_COPIES = 2
"""A fit holds the rows twice, since most libraries convert them."""
CLASS_BYTES = 16
"""A fit holds a score and a gradient for each example and class."""
NODES_PER_ROW = 0.5
NODE_BYTES = 64


def need_of(estimator: Any, sample: Any, rows: int, classes: int) -> Need:
    """Estimate the memory for a fit to so many ``rows`` like the ``sample``, and ``classes``."""
    copies = 1
    if weight_name(estimator, "fit", {}) is not None:
        copies = min(classes, USUAL_COPIES)
    row_bytes = _bytes_of(sample) / SAMPLE_ROWS
    fitting = rows * row_bytes + rows * copies * (ROW_COPIES * row_bytes + classes * CLASS_BYTES)
    trees = sum(_trees(part, rows, classes) for part in parts_of(estimator).values())
    # The old model lives until the new one is fitted, and is saved through a copy.
    return Need(kept=round(trees), passing=round(fitting + 2 * trees))


def _bytes_of(rows: Any) -> int:
    if isinstance(rows, pd.DataFrame):
        return int(rows.memory_usage(index=False).sum())
    if sparse.issparse(rows):
        return int(rows.nnz * (rows.dtype.itemsize + 4))
    return int(getattr(rows, "nbytes", 0))


def _trees(part: Any, rows: int, classes: int) -> float:
    """The bytes of a scikit-learn tree or forest, which keeps a number for each class and node."""
    settings = parameters_of(part, deep=False)
    if booster_of(part) or not {"min_samples_leaf", "max_depth"} <= settings.keys():
        return 0
    if "learning_rate" in settings:
        return 0  # boosted trees are shallow, and have one number a node
    leaf = settings["min_samples_leaf"]
    leaf_rows = leaf if leaf >= 1 else leaf * rows
    nodes = min(
        NODES_PER_ROW * rows / max(leaf_rows, 1),
        2 ** (min(settings["max_depth"] or math.inf, 40) + 1),
        2 * (settings.get("max_leaf_nodes") or math.inf),
    )
    return float(settings.get("n_estimators", 1) * nodes * (NODE_BYTES + 8 * classes))
