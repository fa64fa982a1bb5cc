"""Regression: each row has one number, and a model predicts it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import r2_score

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.labels import Label
from flower_cl.data.tables.labelling import as_quantities
from flower_cl.errors import SetupError
from flower_cl.tasks.base import BadPredictions, Blur, Labels, Outcomes, TaskKind, Words

LARGEST_NUMBER = 1e18
"""Past this, a square no longer fits in 32 bits, and any model that learned it would fail."""
STEPS_IN_DOUBLING = 4
SPLIT_QUANTILES = 5
MEAN_OFF_BY = 0.2
"""How far off the mean prediction may be, in standard deviations of the labels."""


class Regression(TaskKind):
    """Targets and outputs have one column, in the labels' own units.

    >>> Regression().targets([1.5, 3]).tolist()
    [[1.5], [3.0]]
    """

    name = "regression"
    estimator_type = "regressor"
    metrics = ("r2", "mae", "mse", "rmse")
    # The leads in the metric and in squared error are much the same, so their mean is no surer.
    least_lead = 1.25
    words = Words(
        baseline="the mean",
        mean="a mean",
        axes=("mean prediction", "mean true value"),
        wrong_estimator="It is a classifier, and the task is regression.",
    )

    # Labels, targets and answers

    @property
    def outputs(self) -> int:
        return 1

    def targets(self, labels: Sequence[Label] | Labels) -> Floats:
        return np.asarray(labels, np.float32).reshape(-1, 1)

    def answers(self, outputs: Floats) -> Labels:
        return outputs[:, 0]

    def check_labels(self, labels: Labels, role: str) -> None:
        kind = pd.api.types.infer_dtype(labels)
        if kind not in {"integer", "integer-na", "floating", "mixed-integer-float"}:
            raise SetupError(
                f"Regression needs numbers, but {role} has {labels[0]!r}. If a file's "
                'targets were taken for codes, give the party task = "regression".'
            )

    # Describing rows

    def counts(self, targets: Floats) -> list[int]:
        return [len(targets)]

    def shares(self, outputs: Floats) -> Floats:
        return np.ones((*outputs.shape[:-2], 1))

    def split_strata(self, labels: Labels) -> Ints:
        ranks = pd.Series(as_quantities(labels)).rank(method="first")
        return np.asarray(pd.qcut(ranks, SPLIT_QUANTILES, labels=False))

    # Sending predictions

    def coarse(self, outputs: Floats, usual: Callable[[], Floats], steps: int = 4) -> Floats:
        return round_numbers(outputs, usual(), steps)

    def blur(self, outputs: Floats, level: Blur, decimals: int) -> Floats:
        """Round to decimals or to whole numbers. They come ``coarse``, as that takes the model."""
        if level == "coarse":
            return outputs
        return outputs.round(decimals if level == "rounded" else 0)

    def unpack(self, packed: NDArray[Any], rows: int) -> Floats:
        outputs = super().unpack(packed, rows)
        if np.abs(outputs).max(initial=0) > LARGEST_NUMBER:
            raise BadPredictions("numbers too large to learn from")
        return outputs

    # Scoring

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        return ("r2", "mae", "rmse")

    def truth(self, labels: Labels) -> Floats:
        return np.asarray(labels, np.float64)

    def perfect(self, labels: Labels) -> Floats:
        """The labels in 64 bits, since targets in 32 would be a little off."""
        return self.truth(labels).reshape(-1, 1)

    def baseline(self, labels: Labels) -> Floats:
        return np.asarray(self.truth(labels).mean(keepdims=True))

    def blind_guess(self, targets: Floats) -> Floats:
        return np.asarray(targets.mean(axis=0))

    def score(self, labels: Any, outputs: Floats, weights: Any = None) -> float:
        return float(r2_score(labels, self.answers(outputs), sample_weight=weights))

    def squared_errors(self, targets: Floats, outputs: Floats) -> Floats:
        return super().squared_errors(targets, outputs) / (targets.var() or 1.0)

    def examples(self, rows: int) -> tuple[Labels, Labels]:
        labels = np.arange(rows) + 1.5
        return labels, labels[::-1]

    def outcomes(self, labels: Labels, outputs: Floats) -> Outcomes:
        return Outcomes(self.answers(outputs), self.truth(labels))

    def is_off(
        self, true: float, predicted: Mapping[str, float], spread: float, error: float
    ) -> bool:
        return abs(predicted["together"] - true) > max(MEAN_OFF_BY * spread, 2 * error)


def round_numbers(numbers: Floats, usual: Floats, steps_in_spread: int = 4) -> Floats:
    """Round numbers to steps that are a fraction of the spread of the ``usual`` ones.

    Steps are powers of two, so they show little of the spread. They grow with the distance from
    the median, so that an outlier shows no more digits than the rest. No number changes its sign.

    >>> usual = np.array([4.0, 5.0, 6.0, 7.0])
    >>> round_numbers(np.array([5.1, 5.4, -0.01, 1000.0]), usual).tolist()
    [5.0, 5.5, -0.5, 1029.5]
    """
    median = np.median(usual.astype(np.float64))
    least = _power_of_two(np.abs(usual - median).mean() / steps_in_spread)
    centre = _nearest(np.asarray(median), least)
    offsets = numbers - centre
    steps = np.maximum(_power_of_two(np.abs(offsets) / STEPS_IN_DOUBLING), least)
    rounded = centre + _nearest(offsets, steps)
    keeps_sign = np.sign(rounded) == np.sign(numbers)
    return np.where(keeps_sign, rounded, np.sign(numbers) * steps / 4).astype(np.float32)


def _power_of_two(values: Floats) -> Floats:
    """The largest power of two that is no more than each value, or zero."""
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.ceil(fractions), exponents - 1))


def _nearest(values: Floats, steps: Floats) -> Floats:
    """The multiple of its step that is nearest to each value. A step of zero changes nothing."""
    return np.where(steps > 0, np.round(values / np.where(steps > 0, steps, 1)) * steps, values)
