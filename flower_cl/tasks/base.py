"""``TaskKind``: all that shared code may ask about labels and predictions.

*Labels* are as the user has them. *Targets* and *outputs* are arrays of shape (rows, outputs): what
a learner trains on, and what it predicts. *Answers* are outputs in the form of labels again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.labels import Label, encode
from flower_cl.errors import SetupError

Labels: TypeAlias = NDArray[Any]
Precision: TypeAlias = Literal["float32", "float16", "8-bit", "labels"]
Blur: TypeAlias = Literal["coarse", "rounded", "labels"]


class BadPredictions(ValueError):
    """Packed predictions that no honest party could have sent. The text quotes none of them."""


class Outcomes(NamedTuple):
    """One prediction for each row, and what came true. ``label`` is the class they are about."""

    predicted: Floats
    true: NDArray[Any]
    label: str | None = None


@dataclass(frozen=True, kw_only=True)
class Words:
    """The wording that reports and errors use for a task.

    Attributes
    ----------
    baseline : what a model that ignores the row always answers.
    mean : what a party predicts on average, for the column of ``{label}``.
    axes : the titles of a reliability diagram that is about no single class.
    legend : explains the tables of a report, where they need that.
    wrong_estimator : refuses an estimator that is for another task.
    lists : what a party tells the coordinator of its labels, if anything.
    counts : what its ``counts`` tell its peers.
    column : what one of several columns is called.
    """

    baseline: str
    mean: str
    axes: tuple[str, str]
    legend: str = ""
    wrong_estimator: str
    lists: str = ""
    counts: str = "How many train rows it has"
    column: str = ""


@dataclass(frozen=True)
class TaskKind(ABC):
    """One kind of task, with the run's ``classes`` if it has any and they are known yet.

    Attributes
    ----------
    name : its name in settings and in messages.
    estimator_type : scikit-learn's word for a model of it.
    has_classes : whether the parties list their classes, and agree on them before a run.
    names_outputs : whether its ``classes`` name its columns or times instead. Each party then lists
        what is ``offered``, and the run has what is ``agreed``.
    has_probabilities : whether each row of outputs is a distribution over the classes. Only then
        can they be sharpened, balanced, smoothed or calibrated.
    precisions : those in which its predictions can travel.
    metrics : the built-in metrics that fit it. The first is the default.
    least_lead : by how many standard errors a model trained together must beat the one trained
        alone, for the party to take it. These were chosen on the untidy benchmark.
    """

    name: ClassVar[str]
    estimator_type: ClassVar[str]
    has_classes: ClassVar[bool] = False
    names_outputs: ClassVar[bool] = False
    has_probabilities: ClassVar[bool] = False
    precisions: ClassVar[tuple[Precision, ...]] = ("float32", "float16")
    metrics: ClassVar[tuple[str, ...]]
    least_lead: ClassVar[float]
    words: ClassVar[Words]

    classes: Sequence[Label] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(self.classes))

    def __str__(self) -> str:
        return self.name

    # Agreeing the outputs, for a task that ``names_outputs``

    def offered(self, labels: Labels) -> list[Label]:
        """What a party with these labels tells the coordinator."""
        return []

    def agreed(self, offers: Mapping[str, Sequence[Label]], stated: Sequence[Label]) -> list[Label]:
        """The run's ``classes``, given each party's offer and those that the user has stated."""
        return []

    def covers(self, offer: Sequence[Label]) -> bool:
        """Whether a party with this offer can join a run that has begun."""
        return True

    # Starting from an earlier run

    def takes_over(self, earlier: Sequence[Label]) -> bool:
        """Whether a run of this kind can carry on from one that had the ``earlier`` classes."""
        return bool((encode(earlier, self.classes) >= 0).all())

    def taken_over(self, outputs: Floats, earlier: Sequence[Label]) -> Floats:
        """Convert outputs for the ``earlier`` classes to outputs for its own."""
        return outputs

    # Labels, targets and answers

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many columns the targets and the outputs have."""

    @abstractmethod
    def targets(self, labels: Sequence[Label] | Labels) -> Floats:
        """Encode labels as float32 targets, which good outputs are close to."""

    def training_targets(self, labels: Sequence[Label] | Labels) -> Floats:
        """Encode labels as a learner takes them. For most tasks those are the ``targets``."""
        return self.targets(labels)

    @abstractmethod
    def answers(self, outputs: Floats) -> Labels:
        """Decode outputs as one answer for each row."""

    @abstractmethod
    def check_labels(self, labels: Labels, role: str) -> None:
        """Refuse a party's labels, of its train rows say, if they can't be of this task."""

    def check_outputs(self, outputs: Floats) -> None:
        """Refuse what a party's own model has predicted, if that can't be of this task."""
        if not np.isfinite(outputs).all():
            raise SetupError("The model predicted NaN or infinity. Has its training diverged?")

    # Describing rows

    @abstractmethod
    def counts(self, targets: Floats) -> list[int]:
        """For each column, from how many rows of these ``training_targets`` a model can learn."""

    @abstractmethod
    def shares(self, outputs: Floats) -> Floats:
        """Estimate ``counts`` from a model's outputs, as shares. Leading axes are kept."""

    def confidence(self, targets: Floats) -> Floats:
        """How sure each row's pseudo-label is, from 0 to 1."""
        return np.ones(len(targets), np.float32)

    def fold_strata(self, labels: Labels) -> Ints | None:
        """A code for each row, of which every fold or sample needs some. None if any rows do."""
        return None

    @abstractmethod
    def split_strata(self, labels: Labels) -> Ints:
        """A code for each row, by which a simulation deals a data set out evenly or skewed."""

    # Sending predictions

    @abstractmethod
    def coarse(self, outputs: Floats, usual: Callable[[], Floats], steps: int = 4) -> Floats:
        """Round outputs to a few levels, since exact ones can be solved for a model's rows.

        Levels that need a scale take so many ``steps`` to the spread of the model's ``usual``
        outputs. Nothing is random, and no level depends on which rows were asked about. So asking
        again gives the same answer, and there is no fresh rounding to average over.
        """

    @abstractmethod
    def blur(self, outputs: Floats, level: Blur, decimals: int) -> Floats:
        """Cut outputs down to the level that ``Disclosure.predictions`` lets out."""

    def pack(self, outputs: Floats, precision: Precision) -> NDArray[Any]:
        """Pack outputs for travel, in one of its ``precisions``."""
        if precision == "float16" and not _fits_16_bits(outputs):
            return outputs.astype(np.float32)
        return outputs.astype(precision)

    def unpack(self, packed: NDArray[Any], rows: int) -> Floats:
        """Unpack float32 outputs for so many rows, or raise ``BadPredictions``."""
        wanted = (rows, self.outputs)
        if packed.shape != wanted:
            raise BadPredictions(f"predictions of the wrong shape, {packed.shape} for {wanted}")
        if packed.dtype not in (np.float32, np.float16):
            raise BadPredictions("predictions that are not 32-bit or 16-bit numbers")
        if not np.isfinite(packed).all():
            raise BadPredictions("NaN or infinite predictions")
        return packed.astype(np.float32, copy=False)

    def unpack_targets(self, packed: NDArray[Any], rows: int) -> Floats:
        """Unpack pseudo-labels, which for most tasks are like any predictions."""
        return self.unpack(packed, rows)

    # Scoring

    def parts(self, labels: Labels, outputs: Floats) -> Iterator[tuple[Labels, Floats, "TaskKind"]]:
        """The parts that a metric scores one by one, for their mean. Most tasks have one."""
        yield labels, outputs, self

    @property
    @abstractmethod
    def reported_metrics(self) -> tuple[str, ...]:
        """The metrics that a report shows beside the run's own."""

    @abstractmethod
    def truth(self, labels: Labels) -> NDArray[Any]:
        """Encode labels as the built-in metrics take them."""

    def perfect(self, labels: Labels) -> Floats:
        """The outputs that would score best on these labels."""
        return self.targets(labels)

    @abstractmethod
    def baseline(self, labels: Labels) -> Floats:
        """The one row of outputs that would score best on all these labels."""

    @abstractmethod
    def blind_guess(self, targets: Floats) -> Floats:
        """The one row of outputs that a model must beat on these targets to count as trained."""

    @abstractmethod
    def score(self, labels: Any, outputs: Floats, weights: Any = None) -> float:
        """Score as the ``score`` method of scikit-learn's estimators does."""

    def squared_errors(self, targets: Floats, outputs: Floats) -> Floats:
        """Each row's squared error, on a scale on which a model that knows nothing has about 1."""
        errors: Floats = np.square(outputs - targets).sum(axis=1)
        return errors

    @abstractmethod
    def examples(self, rows: int) -> tuple[Labels, Labels]:
        """Make up at least so many labels, and wrong answers to them, to try a user's metric on."""

    @abstractmethod
    def outcomes(self, labels: Labels, outputs: Floats) -> Outcomes:
        """Pair predictions with what came true, for a reliability diagram."""

    @abstractmethod
    def is_off(
        self, true: float, predicted: Mapping[str, float], spread: float, error: float
    ) -> bool:
        """Whether a column's mean prediction together misses the ``true`` mean by enough to warn.

        ``predicted`` is by model, ``spread`` is the labels', and ``error`` is that of the miss.
        """


def _fits_16_bits(outputs: Floats) -> bool:
    """Whether 16 bits hold these numbers. House prices overflow, and tiny numbers vanish."""
    largest = np.abs(outputs).max(initial=0)
    limits = np.finfo(np.float16)
    return bool(largest == 0 or limits.smallest_normal <= largest <= limits.max)
