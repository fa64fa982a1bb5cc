"""A party's assessment of one run: the totals and means that its report shows. It has no rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from flower_cl.core.arrays import Floats, Ints
from flower_cl.errors import Damaged
from flower_cl.metrics.bootstrap import Among, Margins, PairedBootstrap, margins_of
from flower_cl.metrics.builtin import is_loss
from flower_cl.metrics.peers import Fault
from flower_cl.metrics.scoring import Metric
from flower_cl.migrations.models import assessment_record
from flower_cl.storage.files import RESTORE, Files, from_json, source_of, to_json
from flower_cl.tasks import TASKS, TaskName
from flower_cl.tasks.base import TaskKind

Risk: TypeAlias = Literal["low", "middle", "high"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Score(_Record):
    """A party's scores by one metric, alone and together.

    Attributes
    ----------
    baseline : the score of always predicting the commonest class or, in regression, the mean.
    low, high : the ends of the gain's 95% interval.
    """

    metric: str
    alone: float | None = None
    together: float | None = None
    standalone: float | None = None
    baseline: float | None = None
    low: float | None = None
    high: float | None = None

    @property
    def gain(self) -> float | None:
        """The improvement from alone to together. It is positive also where a loss has fallen."""
        if self.alone is None or self.together is None:
            return None
        if is_loss(self.metric):
            return self.alone - self.together
        return self.together - self.alone


class Target(_Record):
    """The figures for one class or, with no ``label``, for the number that a regression predicts.

    Attributes
    ----------
    train : the party's own rows of this class.
    true : its share of the scored rows, or their mean.
    spread : the standard deviation behind ``true``.
    predicted, recall : each model's mean prediction, and its recall of this class.
    error : the standard error of the difference between the prediction together and ``true``.
    """

    label: str | None = None
    train: int | None = None
    true: float | None = None
    spread: float | None = None
    predicted: dict[str, float] = {}
    recall: dict[str, float] = {}
    error: float | None = None


class LabelColumn(Target):
    """The figures for one of several labels or numbers a row.

    Attributes
    ----------
    had : whether the party had it to learn from by itself.
    train, rows : how many of its train rows, and of the scored rows, have a value in it.
    predicted : the mean prediction of each model that has learned it.
    score : by the assessment's first metric.
    """

    had: bool
    rows: int = 0
    score: Score | None = None


class RiskGroup(_Record):
    """The survival of a third of the scored rows, at the run's times.

    ``observed`` is the Kaplan-Meier estimate, and ends where the group's follow-up does.
    """

    risk: Risk
    rows: int
    observed: list[float]
    predicted: list[float]


class Curves(_Record):
    """Survival curves at the run's ``times``: for each model, the groups that its risks make."""

    times: list[float]
    groups: dict[str, list[RiskGroup]]


class Reliability(_Record):
    """A reliability diagram: for each model, each bin's mean prediction and mean outcome.

    The prediction is the probability of the class ``label``. With no label it is the probability of
    the likeliest class or, in regression, the number.
    """

    label: str | None = None
    points: dict[str, list[tuple[float, float]]] = {}


class Decision(_Record):
    """Which model a party chose and why, and the peers that it ``left_out``, with their faults.

    With "no clear change" it chose the model trained together, perhaps ``averaged`` with its own.
    With several labels or numbers a row, ``columns`` has its decision for each, by name.
    """

    verdict: Literal["gained", "no clear change", "kept its own"]
    why: str
    left_out: dict[str, Fault] = {}
    averaged: bool = False
    columns: dict[str, "Decision"] = {}


class Assessment(_Record):
    """All that a party's part of a report shows.

    Attributes
    ----------
    rows : how many it has for "train", "validation", "test" and "pool".
    scores : first by the metric that the party reports, and then by the others.
    targets : one for each class, for the number, or for survival to a usual time.
    columns : in their place, one for each of several labels or numbers a row.
    own_score, new_score : the mean score over the ``columns`` that it had, and over the others.
    unlike_pool : a phrase for each column in which its rows don't resemble the pool.
    disclosure : its settings when the run ended.
    """

    party: str
    family: str
    exchange: str
    task: TaskName
    rows: dict[str, int]
    scored_on: Literal["test", "validation", "estimate"] | None = None
    scored_rows: int = 0
    kept_own: bool = False
    decision: Decision | None = None
    scores: list[Score] = []
    targets: list[Target] = []
    columns: list[LabelColumn] = []
    own_score: Score | None = None
    new_score: Score | None = None
    reliability: Reliability | None = None
    curves: Curves | None = None
    unlike_pool: list[str] = []
    disclosure: dict[str, Any] = {}

    @property
    def kind(self) -> TaskKind:
        """Its task, with the classes as they are written in a report."""
        return TASKS[self.task]([x.label for x in self.targets if x.label is not None])

    @property
    def commonest(self) -> str | None:
        """The class that most of the scored rows have."""
        if not (self.scores and self.targets and TASKS[self.task].has_classes):
            return None
        return max(self.targets, key=lambda target: target.true or 0).label

    def dump(self) -> Files:
        """Encode it as the files of assessment.zip."""
        return {"assessment.json": to_json(self.model_dump())}

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Read what ``dump`` wrote, or raise ``Damaged``."""
        source = source_of(files)
        try:
            return cls.model_validate(
                assessment_record(from_json(files["assessment.json"], source))
            )
        except ValidationError as error:
            raise Damaged(f"{source} is damaged. {RESTORE}") from error


MOST_BINS = 10
ROWS_IN_A_BIN = 30
ROUNDING = 1e-9


@dataclass(frozen=True)
class ScoredRows:
    """Computes an assessment's figures from labels and each model's ``outputs`` for those rows.

    ``outputs`` has the model "together", and may have "alone" and "standalone". For one of several
    columns, ``among`` says which of all the scored rows these are.
    """

    labels: NDArray[Any]
    kind: TaskKind
    outputs: Mapping[str, Floats]
    among: Among | None = None

    def scores(self, main: Metric) -> list[Score]:
        """Score the models by the ``main`` metric, and then by the usual ones for the task."""
        usual = self.kind.reported_metrics
        metrics = [main, *(Metric(name) for name in usual if name != main.name)]
        first, *others = (self.score_and_shifts(metric)[0] for metric in metrics)
        return [first, *(score for score in others if score.together is not None)]

    def score_and_shifts(self, metric: Metric) -> tuple[Score, Floats | None]:
        """Score the models by one metric. If there is a gain, add how far each draw moves it."""
        values = {
            model: metric(self.labels, outputs, self.kind)
            for model, outputs in self.outputs.items()
        }
        score = Score(metric=metric.name, baseline=self._baseline(metric), **values)
        if score.gain is None:
            return score, None
        shifts = self._bootstrap.shifts(metric, self.outputs["alone"], self.outputs["together"])
        if self._bootstrap.has_enough_for(metric):
            score = with_margins(score, margins_of(metric, shifts))
        return score, shifts

    def targets(self) -> list[Target]:
        """The figures for each class or, in regression, for the predicted number."""
        truth = self.kind.perfect(self.labels).astype(float)
        targets = [self._target(outcomes, column) for column, outcomes in enumerate(truth.T)]
        for code, label in enumerate(self.kind.classes):
            of_class = {"label": str(label), "recall": self._recall(truth[:, code] == 1, code)}
            targets[code] = targets[code].model_copy(update=of_class)
        return targets

    def reliability(self) -> Reliability:
        """Bin the rows by each model's predictions, and compare those with the outcomes."""
        outcomes = {model: self.kind.outcomes(self.labels, x) for model, x in self.outputs.items()}
        points = {model: _binned(x.predicted, x.true) for model, x in outcomes.items()}
        return Reliability(label=outcomes["together"].label, points=points)

    @cached_property
    def _bootstrap(self) -> PairedBootstrap:
        return PairedBootstrap(self.labels, self.kind, self.among)

    @cached_property
    def _constant(self) -> Floats:
        """The best outputs that ignore the row."""
        return np.tile(self.kind.baseline(self.labels), (len(self.labels), 1))

    def _baseline(self, metric: Metric) -> float | None:
        try:
            return metric(self.labels, self._constant, self.kind)
        except Exception:  # a user's function may have no answer where all predictions are one
            return None

    def _target(self, outcomes: NDArray[Any], column: int) -> Target:
        predicted = {
            model: outputs[:, column].astype(float) for model, outputs in self.outputs.items()
        }
        return Target(
            true=outcomes.mean(),
            spread=outcomes.std(),
            predicted={model: values.mean() for model, values in predicted.items()},
            error=np.std(predicted["together"] - outcomes) / math.sqrt(len(outcomes)),
        )

    def _recall(self, has_it: NDArray[np.bool_], code: int) -> dict[str, float]:
        """Each model's recall of one class, if any row has that class."""
        if not has_it.any():
            return {}
        return {
            model: float(np.mean(outputs[has_it].argmax(axis=1) == code))
            for model, outputs in self.outputs.items()
        }


def with_margins(score: Score, margins: Margins | None) -> Score:
    """Give a score the interval that reaches so far below and above its gain."""
    if margins is None or score.gain is None:
        return score
    ends = {"low": _less(score.gain, margins[0]), "high": _less(score.gain, -margins[1])}
    return score.model_copy(update=ends)


def bins_of(predictions: Floats, wanted: int) -> Ints:
    """Each row's bin, from the lowest predictions up. Bins are about as large, and ties share one.

    >>> bins_of(np.array([0.9, 0.1, 0.5, 0.5, 0.2, 0.8]), 3).tolist()
    [2, 0, 1, 1, 0, 2]
    """
    _, distinct, ties = np.unique(predictions, return_inverse=True, return_counts=True)
    middle_ranks = ties.cumsum() - ties / 2
    return np.asarray((wanted * middle_ranks / len(predictions)).astype(int)[distinct])


def _less(gain: float, margin: float) -> float:
    """Subtract a margin from a gain. A rounding error gives 0, so that the interval covers 0."""
    if math.isclose(gain, margin, rel_tol=ROUNDING):
        return 0.0
    return gain - margin


def _binned(predictions: Floats, outcomes: NDArray[Any]) -> list[tuple[float, float]]:
    """The mean prediction and outcome in each bin of rows.

    Bins have about as many rows each, so a rare outcome still gets several.
    """
    bins = bins_of(predictions, int(np.clip(len(predictions) // ROWS_IN_A_BIN, 2, MOST_BINS)))
    members = (bins == number for number in np.unique(bins))
    return [
        (float(predictions[among].mean(dtype=float)), float(outcomes[among].mean()))
        for among in members
    ]
