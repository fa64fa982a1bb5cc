"""Turning whatever a user gives as a metric, a name, a function or a scorer, into a ``Metric``.

Neither a function nor a scorer says which way is better, so each is tried on made-up labels:
once with the right answers, and once with wrong ones.
"""

import inspect
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from flower_cl.core.arrays import Floats, normalise
from flower_cl.data.labels import Label, as_array, encode
from flower_cl.errors import SetupError
from flower_cl.metrics.builtin import CUSTOM, METRICS, UserMetric, is_loss
from flower_cl.tasks.base import TaskKind
from flower_cl.tasks.columns import ByColumn

Form: TypeAlias = Literal["labels", "second", "columns"]
"""Predicted labels, the probability of the second of two classes, or a column for each class."""

SMALLEST = float(np.finfo(np.float64).eps)
"""Probabilities stay this far from 0 and 1, so that a function may take their logarithms."""
DOUBT = 1e-4
"""The probability that a probe's answers leave to each of the other classes."""
CLOSE = 0.01


def in_form(form: Form, outputs: Floats, classes: NDArray[Any]) -> NDArray[Any]:
    """Convert a model's outputs to the form that a metric takes."""
    if form == "labels":
        labels: NDArray[Any] = classes[outputs.argmax(axis=1)]
        return labels
    shares = normalise(outputs.astype(np.float64)).clip(SMALLEST, 1 - SMALLEST)
    return shares[:, 1] if form == "second" else shares


@dataclass(frozen=True)
class MetricProbe:
    """Finds whether a user's metric wants labels or probabilities, by trying made-up answers.

    Its signature seldom says. With classes 0 and 1, a function such as ``roc_auc_score`` takes
    labels without complaint, and gives another number.
    """

    function: Callable[..., float]
    truth: NDArray[Any]
    classes: NDArray[Any]

    def form(self) -> Form:
        """The form that the function wants. Raises ``SetupError`` if probing can't tell."""
        form = self.form_of_probabilities()
        if form != "second":
            return form or "labels"
        share = float(self._right[:, 1].mean())
        best_or_worst = self._turning_point(share)
        if best_or_worst == share:  # as with a log loss or a Brier score
            return form
        if self._follows("labels") and not self._ranks_or_cuts():
            if best_or_worst is None:  # it counts hits and misses by arithmetic on 0 and 1
                return "labels"
            raise SetupError(
                "The metric gives one number for predicted labels and another for probabilities, "
                "and nothing shows which it wants. For probabilities, call its second argument "
                "y_proba. For labels, wrap it in sklearn.metrics.make_scorer."
            )
        if best_or_worst == 1 - share or self._seems_reversed():
            raise SetupError(
                f"The metric would get the probability of {self.classes.tolist()[1]!r}, the last "
                f"class, and seems to expect that of {self.classes.tolist()[0]!r}. Have it pick "
                "its column, as in y_proba[:, 0], and it gets one for each class."
            )
        return form

    def form_of_probabilities(self) -> Form | None:
        """The first form of probabilities in which the function tells right from wrong, if any."""
        forms: list[Form] = ["second", "columns"] if len(self.classes) == 2 else ["columns"]
        return next(filter(self._follows, forms), None)

    @property
    def _right(self) -> Floats:
        return np.asarray(self.truth[:, None] == self.classes, np.float64)

    def _score(self, form: Form, outputs: Floats) -> float:
        try:
            with warnings.catch_warnings(action="ignore"):
                return float(self.function(self.truth.copy(), in_form(form, outputs, self.classes)))
        except Exception:  # it runs the user's code, on what that may not be meant for
            return math.nan

    def _extremes(self, form: Form, doubt: float = DOUBT) -> tuple[float, float]:
        """The function's scores for right answers, and for wrong ones."""
        right = self._right + doubt
        return self._score(form, right), self._score(form, np.roll(right, 1, axis=1))

    def _follows(self, form: Form) -> bool:
        right, wrong = self._extremes(form)
        return math.isfinite(right - wrong) and not math.isclose(right, wrong)

    def _ranks_or_cuts(self) -> bool:
        """Whether only the order of probabilities counts, or their side of a threshold."""
        by_labels, _ = self._extremes("labels")
        scores = self._extremes("second")
        is_flat = scores == self._extremes("second", 2 * DOUBT)
        return is_flat and math.isclose(scores[0], by_labels, rel_tol=CLOSE)

    def _turning_point(self, share: float) -> float | None:
        """The risk that scores best or worst if every row gets it, unless that is 0 or 1."""
        risks = sorted({DOUBT, share / 2, share, 0.5, 1 - share, 1 - share / 2, 1 - DOUBT})
        rows = np.ones((len(self.truth), 1))
        scores = np.array([self._score("second", rows * [1 - risk, risk]) for risk in risks])
        if not np.isfinite(scores).all():
            return 0.5  # as with a correlation, which has no value for equal answers
        slopes = np.sign(np.diff(scores)) * ~np.isclose(scores[1:], scores[:-1], 1e-9, 1e-12)
        turning_points = np.flatnonzero(slopes[1:] * slopes[:-1] < 0)
        return risks[turning_points[0] + 1] if len(turning_points) else None

    def _seems_reversed(self) -> bool:
        """Whether wrong answers score 1, as by an AUC for the other class.

        With classes 0 and 1 the second is surely the one meant, by an error rate say.
        """
        right, wrong = self._extremes("second")
        is_error_rate = self.classes.tolist() == [0, 1] and abs(right) < CLOSE
        return right < wrong and math.isclose(wrong, 1) and not is_error_rate


SAME_AS: list[tuple[str, str, UserMetric]] = [
    ("auc", "roc_auc", metrics.roc_auc_score),
    ("average-precision", "average_precision", metrics.average_precision_score),
    ("log-loss", "neg_log_loss", metrics.log_loss),
    ("brier", "neg_brier_score", metrics.brier_score_loss),
    ("mae", "neg_mean_absolute_error", metrics.mean_absolute_error),
    ("mse", "neg_mean_squared_error", metrics.mean_squared_error),
    ("rmse", "neg_root_mean_squared_error", metrics.root_mean_squared_error),
]
"""Our name, and scikit-learn's scorer and function. Ours take rows that lack a class."""

NAMES_FOR_PROBABILITIES = {"y_score", "y_prob", "y_proba"}
OF_PROBABILITIES = (metrics.log_loss, metrics.d2_log_loss_score, metrics.brier_score_loss)
"""Their arguments' names differ between versions of scikit-learn."""
PROBE_ROWS = 24
PROBE_TIMES = (1, 2, 4, 8)
NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Metric:
    """A way to score outputs against the user's labels.

    Attributes
    ----------
    name : its name in the run config and in the results.
    function : the user's own, or a scorer. None for a built-in metric.
    is_share : whether higher is better, and a perfect score is at most 1, as with accuracy.
    negated : whether the function gives a loss with a minus sign, which is taken off.
    tried : whether its direction is known, and not just assumed.
    form : what a function that is no scorer gets. None if only real labels can show that.
    """

    name: str
    function: UserMetric | None = None
    is_share: bool = True
    negated: bool = False
    tried: bool = True
    form: Form | None = "labels"

    @property
    def is_loss(self) -> bool:
        """Whether lower is better."""
        return is_loss(self.name)

    def __call__(self, labels: NDArray[Any], outputs: Floats, kind: TaskKind) -> float | None:
        """Score the outputs, or return None where the metric has no answer.

        With several labels or numbers a row, it is the mean over the columns that have an answer.
        """
        scores = (self._of_part(*part) for part in kind.parts(labels, outputs))
        known = [score for score in scores if score is not None]
        return fmean(known) if known else None

    def _of_part(self, labels: NDArray[Any], outputs: Floats, kind: TaskKind) -> float | None:
        if self.function is None:
            score = METRICS[self.name].measure(labels, outputs, kind)
        else:
            form = self.form or _form(self.function, kind, labels)
            score = _on_real_rows(self.function, form, labels, outputs, kind)
        if not math.isfinite(score):
            return None
        return -score if self.negated else score

    def shortfall(self, score: float, labels: NDArray[Any], kind: TaskKind) -> float | None:
        """How far a score on these labels is from perfect."""
        perfect = self(labels, kind.perfect(labels), kind)
        if perfect is None:
            return None
        return abs(perfect - score)

    def skill(self, score: float, labels: NDArray[Any], kind: TaskKind) -> float | None:
        """Rescale a score as R² does: 1 is perfect, and 0 is as good as predicting the mean."""
        constant = self(labels, np.tile(kind.baseline(labels), (len(labels), 1)), kind)
        if constant is None:
            return None
        missed = self.shortfall(score, labels, kind)
        missed_by_constant = self.shortfall(constant, labels, kind)
        if missed is None or not missed_by_constant:
            return None
        return 1 - missed / missed_by_constant


def as_metric(given: str | UserMetric, kind: TaskKind) -> Metric:
    """Build a ``Metric`` from a name, a function or a scorer, and refuse one that doesn't fit.

    The task's classes may be incomplete, since label sharing may not know them all yet. With
    several labels or numbers a row, a function gets one column at a time.
    """
    name = _built_in_name(given, kind)
    if name is not None:
        return Metric(name, is_share=not is_loss(name))

    if given is metrics.hinge_loss:
        raise SetupError("metric = hinge_loss needs margins, and models here give probabilities.")
    function = metrics.get_scorer(given) if isinstance(given, str) else given
    if isinstance(kind, ByColumn):
        kind = kind.single
    elif kind.names_outputs:
        kind = kind if kind.classes else replace(kind, classes=PROBE_TIMES)
        _check_takes_risks(given, function, kind)
    lacks_classes = kind.has_classes and len(kind.classes) < 2
    if lacks_classes:
        kind = replace(kind, classes=[0, 1])
    form = _form(function, kind)
    if form != "columns" and _wants_probabilities(function):
        # A scorer finds the column of its pos_label.
        function = metrics.make_scorer(function, response_method="predict_proba")
    try:
        metric = _tried(function, form, kind)
    except Exception as error:  # it runs the user's code
        if not lacks_classes and _is_scikit_learns(function):
            raise SetupError(f"metric = {_shown(given)} doesn't fit {kind}: {error}") from error
        metric = Metric("custom", function, tried=False)
    metric = replace(metric, form=form if metric.tried else None)
    if not isinstance(given, str):
        return metric
    loss = is_loss(given)
    return replace(metric, name=given, negated=loss, is_share=metric.is_share and not loss)


def agreed_name(given: str | UserMetric, kind: TaskKind) -> str:
    """The name by which the parties know a strategy's metric."""
    if given in ("custom", "custom-loss"):
        return str(given)
    metric = as_metric(given, kind)
    if callable(given) and not metric.tried:
        warnings.warn(
            f"metric = {_shown(given)} gave no answer for made-up labels, so higher is taken to be "
            'better. If it is a loss, give it to each party, and set metric = "custom-loss".',
            stacklevel=2,
        )
    return metric.name


def _built_in_name(given: str | UserMetric, kind: TaskKind) -> str | None:
    if isinstance(given, str) and given in METRICS:
        if given not in kind.metrics:
            raise SetupError(f"metric = {given!r} doesn't fit {kind.name}.")
        return given
    for name, scorer_name, function in SAME_AS:
        is_same = given in (scorer_name, function) or _is_that_scorer(given, scorer_name)
        if is_same and name in kind.metrics:
            return name
    return None


def _check_takes_risks(given: str | UserMetric, function: UserMetric, kind: TaskKind) -> None:
    """Refuse a metric that can't be called with events and times, and a risk for each row."""
    refusal = (
        f"metric = {_shown(given)} doesn't fit {kind.name}. Name one of {', '.join(kind.metrics)}, "
        "or give a function of (labels, risks) that returns one number. Its labels are a "
        'structured array with the fields "event" and "time".'
    )
    if _is_scorer(function) or _is_scikit_learns(function):
        raise SetupError(refusal)
    try:
        _tried(function, "labels", kind)
    except TypeError as error:
        raise SetupError(f"{refusal} It raised: {error}") from error
    except Exception:  # it may be meant for real rows only
        return


def _is_that_scorer(given: object, name: str) -> bool:
    """Whether ``given`` is the named scorer. Scorers lack equality, so reprs are compared."""
    scorer = metrics.get_scorer(name)
    return type(given) is type(scorer) and repr(given) == repr(scorer)


def _made_up_labels(classes: Sequence[Label]) -> NDArray[Any]:
    """Labels of every class, with the first three times as often so that two can't be confused."""
    codes = np.resize([0, 0, *range(len(classes))], max(PROBE_ROWS, 2 * len(classes) + 4))
    labels: NDArray[Any] = as_array(classes)[codes]
    return labels


def _form(function: UserMetric, kind: TaskKind, labels: NDArray[Any] | None = None) -> Form:
    """The form that a function wants: known for scikit-learn's, or from a signature or a probe."""
    if not kind.has_probabilities or _is_scorer(function):
        return "labels"
    classes = kind.classes
    labels = _made_up_labels(classes) if labels is None else labels
    probe = MetricProbe(function, *_spelt_alike(labels, classes))
    if _wants_probabilities(function):
        picks_its_column = len(classes) == 2 and probe.form_of_probabilities() == "columns"
        return "columns" if picks_its_column else "labels"  # the latter is made a scorer
    return "labels" if _is_scikit_learns(function) else probe.form()


def _tried(function: UserMetric, form: Form, kind: TaskKind) -> Metric:
    labels, mistaken = kind.examples(PROBE_ROWS)
    with warnings.catch_warnings(action="ignore"):
        right = _call(function, form, labels, kind.perfect(labels), kind)
        wrong = _call(function, form, labels, kind.perfect(mistaken), kind)

    if right < wrong:
        return Metric("custom-loss", function, is_share=False)
    if _is_scorer(function) and wrong < right and abs(right) < NEGLIGIBLE:
        return Metric("custom-loss", function, is_share=False, negated=True)
    if math.isnan(right - wrong):
        return Metric("custom", function, tried=False)
    return Metric("custom", function, is_share=0 < right <= 1 + NEGLIGIBLE)


def _on_real_rows(
    function: UserMetric, form: Form, labels: NDArray[Any], outputs: Floats, kind: TaskKind
) -> float:
    """Call the metric, and give NaN with a warning if it refuses these rows.

    Many scorers refuse rows that lack a class, as a party's few validation rows may.
    """
    try:
        return _call(function, form, labels, outputs, kind)
    except ValueError as error:
        if form == "labels" and not _is_scorer(function):
            raise
        warnings.warn(f"The metric has no score for some rows: {error}", stacklevel=2)
        return math.nan


def _call(
    function: UserMetric, form: Form, labels: NDArray[Any], outputs: Floats, kind: TaskKind
) -> float:
    if not kind.has_probabilities:  # so its answers are the only form that there is
        if _is_scorer(function):
            return float(function(_Answers(), kind.answers(outputs), labels))
        return float(function(labels, kind.answers(outputs)))
    truth, spelt = _spelt_alike(labels, kind.classes)
    if _is_scorer(function):
        return float(function(_Probabilities(spelt), outputs, truth))
    return float(function(truth, in_form(form, outputs, spelt)))


def _spelt_alike(
    labels: NDArray[Any], classes: Sequence[Label]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The labels and the classes in one spelling and type, since scikit-learn refuses a mix."""
    truth = list(labels)
    for row, code in enumerate(encode(labels, classes)):
        if code >= 0:
            truth[row] = classes[code]
    both = np.array([*truth, *classes])
    return both[: len(truth)], both[len(truth) :]


class _Probabilities(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier to give to a scorer. It is passed outputs as its rows, and returns them."""

    def __init__(self, classes: NDArray[Any]) -> None:
        self.classes = classes
        self.classes_ = classes

    def predict(self, outputs: Floats) -> NDArray[Any]:
        labels: NDArray[Any] = self.classes_[outputs.argmax(axis=1)]
        return labels

    def predict_proba(self, outputs: Floats) -> Floats:
        return normalise(outputs.astype(np.float64))


class _Answers(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A regressor to give to a scorer. It is passed answers as its rows, and returns them."""

    def predict(self, answers: Floats) -> Floats:
        return answers


def _required(function: UserMetric) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some compiled functions have no signature
        return []
    positional = [x for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return [x.name for x in positional if x.default is x.empty]


def _is_scorer(function: UserMetric) -> bool:
    """Whether the function takes ``(estimator, X, y)``, as scikit-learn's scorers do."""
    return len(_required(function)) == 3


def _wants_probabilities(function: UserMetric) -> bool:
    if _is_scorer(function):
        return False
    if _unwrapped(function) in map(_unwrapped, OF_PROBABILITIES):
        return True
    return not NAMES_FOR_PROBABILITIES.isdisjoint(_required(function))


def _is_scikit_learns(function: UserMetric) -> bool:
    """Whether it is scikit-learn's own, with no weights that fix the number of rows."""
    if isinstance(function, partial) and "sample_weight" in function.keywords:
        return False
    module = getattr(_unwrapped(function), "__module__", None) or ""
    return module.partition(".")[0] == "sklearn"


def _unwrapped(function: UserMetric) -> UserMetric:
    inner: UserMetric = inspect.unwrap(function.func if isinstance(function, partial) else function)
    return inner


def _shown(given: str | UserMetric) -> str:
    return str(getattr(given, "__name__", None) or repr(given))


@dataclass(frozen=True)
class PartyMetrics:
    """A party's two metrics: the ``run``'s for test scores, and its ``own`` to choose its model."""

    run: Metric
    own: Metric

    @classmethod
    def of(cls, agreed: str, own: str | UserMetric | None, kind: TaskKind) -> Self:
        """Build both from the name in the run's config, and the party's own setting."""
        if own is None or own in tuple(CUSTOM):
            if agreed in CUSTOM:
                raise SetupError(
                    f'The metric is "{agreed}", but this party has no metric of its own.'
                )
            run = as_metric(agreed, kind)
            return cls(run, run)

        metric = as_metric(own, kind)
        if agreed not in CUSTOM:
            run = as_metric(agreed, kind)
            return cls(run, run if metric == run else metric)
        if not metric.tried and is_loss(agreed):
            metric = replace(metric, name=agreed, is_share=False)
        return cls(metric, metric)

    @property
    def reported(self) -> Metric:
        """The metric of the validation score that it sends, which must be like the others'."""
        if self.own.is_share and self.run.is_share:
            return self.own
        return self.run

    def check_direction(self, agreed: str) -> None:
        """Refuse a loss where the others' scores are better when higher, and the reverse."""
        if self.run.is_loss == is_loss(agreed):
            return
        better = "lower" if self.run.is_loss else "higher"
        fitting = "custom-loss" if self.run.is_loss else "custom"
        raise SetupError(
            f"By this party's metric {better} is better, but by the run's it is not. "
            f'Give it another, or give the strategy metric = "{fitting}".'
        )
