"""Classification: each row has one class, and a model predicts a probability for each class."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score

from flower_cl.core.arrays import Floats, Ints, along_rows, are_probabilities, normalise, one_hot
from flower_cl.data.labels import Label, agree_on_classes, as_array, distinct, encode, widen
from flower_cl.errors import SetupError
from flower_cl.tasks.base import BadPredictions, Blur, Labels, Outcomes, Precision, TaskKind, Words

LOG_STEP = 1 / 3
"""Neighbouring levels of a probability differ by this much in the logarithm: a factor of 1.4."""
LOG_LEVELS = 48
"""A class that is less likely than the lowest level, about 1e-7, gets zero."""

RISK_OFF_BY = 0.15
"""How far off a mean risk may be, as a share of the rarer class's rate."""
SHARE_OFF_TIMES = 2
"""Among many classes some are always a little off, so a share must be off by this factor."""
MANY_CLASSES = 10
LEAST_MISS_AMONG_MANY = 0.02

LEGEND = """\
“Always the commonest class” is a model that ignores the row, and gives the true rates as its
probabilities.
“Predicted” is the mean probability that a model gives a class, and should be near its true rate.
“Recall” is the share of a class's rows that the model labels correctly."""


class Classification(TaskKind):
    """Targets and outputs have a column for each class, and each row sums to 1.

    >>> kind = Classification(["no", "yes"])
    >>> kind.targets(["yes"]).tolist(), kind.answers(np.array([[0.8, 0.2]])).tolist()
    ([[0.0, 1.0]], ['no'])
    """

    name = "classification"
    estimator_type = "classifier"
    has_classes = True
    has_probabilities = True
    precisions = ("float32", "float16", "8-bit", "labels")
    metrics = (
        *("accuracy", "balanced-accuracy", "f1"),
        *("auc", "average-precision", "log-loss", "brier"),
    )
    least_lead = 0.5
    words = Words(
        baseline="the commonest class",
        mean="{label!r} with a mean probability",
        axes=("probability given to its answer", "share of answers that were right"),
        legend=LEGEND,
        wrong_estimator='It is a regressor. To predict numbers, set task = "regression".',
        lists="The names of its classes",
        counts="How many train rows it has of each class",
    )

    def __str__(self) -> str:
        return f"these {len(self.classes)} classes"

    def taken_over(self, outputs: Floats, earlier: Sequence[Label]) -> Floats:
        return widen(outputs, earlier, self.classes)

    # Labels, targets and answers

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def targets(self, labels: Sequence[Label] | Labels) -> Floats:
        return one_hot(encode(labels, self.classes), self.outputs)

    def answers(self, outputs: Floats) -> Labels:
        labels: Labels = as_array(self.classes)[outputs.argmax(axis=1)]
        return labels

    def check_labels(self, labels: Labels, role: str) -> None:
        """Any label can be a class. A party decides for itself whether it will list them."""

    def check_outputs(self, outputs: Floats) -> None:
        super().check_outputs(outputs)
        if not are_probabilities(outputs):
            raise SetupError("The model's predictions are not probabilities that sum to 1.")

    # Describing rows

    def counts(self, targets: Floats) -> list[int]:
        return [int(count) for count in targets.sum(axis=0)]

    def shares(self, outputs: Floats) -> Floats:
        return np.asarray(outputs.mean(axis=-2))

    def confidence(self, targets: Floats) -> Floats:
        return along_rows(np.maximum, targets)[:, 0]

    def fold_strata(self, labels: Labels) -> Ints:
        return self.truth(labels)

    def split_strata(self, labels: Labels) -> Ints:
        return encode(labels, agree_on_classes(distinct(labels)))

    # Sending predictions

    def coarse(self, outputs: Floats, usual: Callable[[], Floats], steps: int = 4) -> Floats:
        return round_probabilities(outputs)

    def blur(self, outputs: Floats, level: Blur, decimals: int) -> Floats:
        """Round probabilities. Spare units go to the largest remainders, so that rows sum to 1.

        >>> Classification().blur(np.array([[0.34, 0.33, 0.33]]), "rounded", 1).tolist()
        [[0.4, 0.3, 0.3]]
        """
        if level == "labels":
            return one_hot(outputs.argmax(axis=1), outputs.shape[1])
        outputs = round_probabilities(outputs)
        if level == "coarse":
            return outputs
        scale = 10**decimals
        units, remainders = np.divmod(outputs.astype(np.float64) * scale, 1)
        spare_units = scale - units.sum(axis=1, keepdims=True)
        ranks = np.argsort(-remainders, axis=1, kind="stable").argsort(axis=1)
        rounded: Floats = (units + (ranks < spare_units)) / scale
        return rounded

    def pack(self, outputs: Floats, precision: Precision) -> NDArray[Any]:
        """Pack probabilities in full, in fewer bits, or as one label a row.

        In 8 bits a row's largest value is 255, and square roots keep its small values apart.

        >>> [Classification().pack(np.array([[0.8, 0.2]]), x).tolist() for x in ("8-bit", "labels")]
        [[[255, 128]], [0]]
        """
        if precision == "labels":
            return np.asarray(outputs.argmax(axis=1), np.min_scalar_type(outputs.shape[1]))
        if precision == "8-bit":
            levels = np.sqrt(outputs / outputs.max(axis=1, keepdims=True)) * 255
            return np.asarray(levels.round(), np.uint8)
        return super().pack(outputs, precision)

    def unpack(self, packed: NDArray[Any], rows: int) -> Floats:
        if packed.shape == (rows,) and packed.dtype.kind == "u":
            if (packed >= self.outputs).any():
                raise BadPredictions("a label that is no class")
            return one_hot(packed, self.outputs)
        is_8_bit = packed.shape == (rows, self.outputs) and packed.dtype == np.uint8
        if is_8_bit and packed.any(axis=1).all():
            return normalise(np.square(packed, dtype=np.float32))
        outputs = super().unpack(packed, rows)
        if not are_probabilities(outputs):
            raise BadPredictions("values that are no probabilities")
        return outputs

    # Scoring

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        by_class = ("auc", "average-precision") if len(self.classes) == 2 else ("f1",)
        return ("accuracy", "balanced-accuracy", *by_class, "log-loss", "brier")

    def truth(self, labels: Labels) -> Ints:
        """Each label's position among the classes, or -1."""
        return encode(labels, self.classes)

    def baseline(self, labels: Labels) -> Floats:
        counts = np.bincount(self.truth(labels) + 1, minlength=self.outputs + 1)[1:]
        return normalise(counts.astype(float))

    def blind_guess(self, targets: Floats) -> Floats:
        return np.full(self.outputs, 1 / self.outputs)

    def score(self, labels: Any, outputs: Floats, weights: Any = None) -> float:
        predicted = outputs.argmax(axis=1)
        return float(accuracy_score(self.truth(labels), predicted, sample_weight=weights))

    def examples(self, rows: int) -> tuple[Labels, Labels]:
        labels = as_array(self.classes)[np.arange(max(rows, 2 * self.outputs)) % self.outputs]
        return labels, np.roll(labels, 1)

    def outcomes(self, labels: Labels, outputs: Floats) -> Outcomes:
        """The probability of the positive class of two, or else of each row's likeliest class."""
        truth = self.truth(labels)
        if len(self.classes) != 2:
            return Outcomes(outputs.max(axis=1), outputs.argmax(axis=1) == truth)
        positive = positive_class(truth, self.classes)
        return Outcomes(outputs[:, positive], truth == positive, str(self.classes[positive]))

    def is_off(
        self, true: float, predicted: Mapping[str, float], spread: float, error: float
    ) -> bool:
        miss = abs(predicted["together"] - true)
        if len(self.classes) == 2:
            return miss > max(RISK_OFF_BY * min(true, 1 - true), 2 * error)
        if len(self.classes) > MANY_CLASSES and miss < LEAST_MISS_AMONG_MANY:
            return False
        miss_alone = abs(predicted.get("alone", true) - true)
        smaller, larger = sorted([true, predicted["together"]])
        return larger > SHARE_OFF_TIMES * smaller and miss > max(4 * error, miss_alone)


def positive_class(truth: Ints, classes: Sequence[Label]) -> int:
    """The position of the positive class: the label 1, as in scikit-learn, or else the rarer."""
    if 1 in classes:
        return classes.index(1)
    return int(np.sum(truth == 1) <= np.sum(truth == 0))


def round_probabilities(probabilities: Floats) -> Floats:
    """Round each class's odds against the likeliest, to levels evenly spaced in the logarithm.

    That keeps small risks apart, and the likeliest class stays the likeliest.

    >>> exact = np.array([[0.999, 0.001], [0.998, 0.002], [0.9979, 0.0021], [0.5, 0.5]])
    >>> round_probabilities(exact)[:, 1].astype(float).round(4).tolist()
    [0.0011, 0.0021, 0.0021, 0.5]
    """
    exact = probabilities.astype(np.float64)
    with np.errstate(divide="ignore"):
        steps = np.log(along_rows(np.maximum, exact) / exact.clip(0)) / LOG_STEP
    levels = np.where(steps > 0, np.floor(steps) + 0.5, 0)
    odds = np.where(levels < LOG_LEVELS, np.exp(-LOG_STEP * levels), 0)
    return normalise(odds).astype(np.float32)
