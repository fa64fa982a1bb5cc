"""The last steps of a model that is chosen column by column. An export carries this file."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

TINY = 1e-30
"""Added to a probability, so that a zero, such as a tree gives, has a logarithm."""


class ColumnCalibrations(NamedTuple):
    """A two-class ``Calibration`` for some of several labels, as a list of each of its values.

    The probability at one of the ``places`` becomes
    ``(1 - doubt) * expit(slope * logit(p) + shift) + doubt * mix``.
    """

    places: list[int]
    slope: list[float]
    shift: list[float]
    doubt: list[float]
    mix: list[float]

    @classmethod
    def of(cls, calibrations: Sequence[Any]) -> "ColumnCalibrations | None":
        """Join one ``Calibration``, or None, for each column. None if no column has one."""
        columns = [
            (place, *map(float, (one.slope, one.shift[1] - one.shift[0], one.doubt, one.mix[1])))
            for place, one in enumerate(calibrations)
            if one is not None
        ]
        values: list[Any] = [list(value) for value in zip(*columns, strict=True)]
        return cls(*values) if columns else None

    def __call__(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """The corrected probabilities."""
        shares = outputs[:, self.places].astype(np.float64)
        logits = self.slope * (np.log(shares + TINY) - np.log(1 - shares + TINY)) + self.shift
        doubt = np.array(self.doubt)
        corrected = outputs.copy()
        corrected[:, self.places] = (1 - doubt) * expit(logits) + doubt * self.mix
        return corrected


def blended(together: NDArray[Any], alone: NDArray[Any], shares: Sequence[float]) -> NDArray[Any]:
    """Give ``alone`` its share of each column. Where one of the two is NaN, the other counts.

    >>> blended(np.array([[0.0, 1.0]]), np.array([[1.0, np.nan]]), [0.25, 0.5]).tolist()
    [[0.25, 1.0]]
    """
    weights = np.asarray(shares, together.dtype)
    mean = (1 - weights) * together + weights * alone
    return np.where(np.isnan(alone), together, np.where(np.isnan(together), alone, mean))
