"""Whether a user's metric wants predicted labels or probabilities, found by trying it.

Its signature seldom says, and with classes 0 and 1 a function such as ``roc_auc_score`` takes
labels without complaint, and gives another number.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.base.arrays import Floats, normalise
from flower_cl.errors import SetupError

Form: TypeAlias = Literal["labels", "second", "columns"]
"""Predicted labels, the probability of the second of two classes, or a column for each class."""

SMALLEST = float(np.finfo(np.float64).eps)
"""Probabilities stay this far from 0 and 1, so that a function may take their logarithms."""
DOUBT = 1e-4
"""What the trial's answers leave to the other classes."""
CLOSE = 0.01


def in_form(form: Form, outputs: Floats, classes: NDArray[Any]) -> NDArray[Any]:
    """A model's outputs as a metric takes them."""
    if form == "labels":
        labels: NDArray[Any] = classes[outputs.argmax(axis=1)]
        return labels
    shares = normalise(outputs.astype(np.float64)).clip(SMALLEST, 1 - SMALLEST)
    return shares[:, 1] if form == "second" else shares


@dataclass(frozen=True)
class Trial:
    """Calls a function with the ``truth``, and with answers that are made up for it."""

    function: Callable[..., float]
    truth: NDArray[Any]
    classes: NDArray[Any]

    def form(self) -> Form:
        """What the function wants. Refuses one for which the trial can't tell."""
        form = self.form_of_probabilities()
        if form != "second":
            return form or "labels"
        share = float(self._right[:, 1].mean())
        turn = self._turning_point(share)
        if turn == share:  # the mark of a log loss or a Brier score
            return form
        if self._follows("labels") and not self._ranks_or_cuts():
            if turn is None:  # it counts hits and misses by arithmetic on 0 and 1
                return "labels"
            raise SetupError(
                "The metric gives one number for predicted labels and another for probabilities, "
                "and nothing shows which it wants. For probabilities, call its second argument "
                "y_proba. For labels, wrap it in sklearn.metrics.make_scorer."
            )
        if turn == 1 - share or self._seems_reversed():
            raise SetupError(
                f"The metric would get the probability of {self.classes.tolist()[1]!r}, the last "
                f"class, and seems to expect that of {self.classes.tolist()[0]!r}. Have it pick "
                "its column, as in y_proba[:, 0], and it gets one for each class."
            )
        return form

    def form_of_probabilities(self) -> Form | None:
        """The first in which it tells right answers from wrong ones, if any."""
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
        """Its scores for right answers, and for wrong ones."""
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
        turns = np.flatnonzero(slopes[1:] * slopes[:-1] < 0)
        return risks[turns[0] + 1] if len(turns) else None

    def _seems_reversed(self) -> bool:
        """Whether wrong answers score 1, as by an AUC for the other class.

        With classes 0 and 1 the second is surely the one meant, by an error rate say.
        """
        right, wrong = self._extremes("second")
        is_error_rate = self.classes.tolist() == [0, 1] and abs(right) < CLOSE
        return right < wrong and math.isclose(wrong, 1) and not is_error_rate
