"""``Link``, which turns a survival model's scores into curves. An export carries this file."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

PROPORTIONAL_WITHIN = 4.0
"""Log hazard ratios beyond this grow only as their logarithm. Curves at 0 or 1 would tie."""


@dataclass(frozen=True)
class Link:
    """Proportional hazards in one score, so that the curves rank rows just as the score does.

    Attributes
    ----------
    offset : if it is not None, it is added to each score, whose logarithm is then taken.
    centre, slope : turn that into the logarithm of a row's hazard ratio.
    times, hazards : the baseline's hazard in each interval, and the times at which those end.
    """

    offset: float | None
    centre: float
    slope: float
    times: list[float]
    hazards: list[float]

    def log_ratios(self, scores: Any) -> NDArray[np.float64]:
        """The logarithm of each row's hazard ratio."""
        logs = self.slope * (on_a_line(scores, self.offset) - self.centre)
        near = logs.clip(-PROPORTIONAL_WITHIN, PROPORTIONAL_WITHIN)
        return np.asarray(near + np.sign(logs) * np.log1p(np.abs(logs - near)))

    def curves(self, scores: Any, times: Any) -> NDArray[np.float32]:
        """Each row's chance of no event until each of these times."""
        baseline = np.array(self.hazards) @ shares_passed(self.times, times)
        return np.exp(-np.outer(np.exp(self.log_ratios(scores)), baseline)).astype(np.float32)


def on_a_line(scores: Any, offset: float | None) -> NDArray[np.float64]:
    """The scores as they are or, with an ``offset``, their logarithms."""
    values = np.asarray(scores, np.float64).ravel()
    if offset is None:
        return values
    return np.log(values.clip(0, np.finfo(np.float64).max) + offset)


def shares_passed(ends: Any, times: Any) -> NDArray[np.float64]:
    """How much of each interval has passed by each time. The last interval's hazard goes on.

    >>> shares_passed([1, 2], [0.5, 4]).tolist()
    [[0.5, 1.0], [0.0, 3.0]]
    """
    edges = np.concatenate([[0.0], ends])[:, None]
    shares = ((np.asarray(times, np.float64) - edges[:-1]) / np.diff(edges, axis=0)).clip(min=0)
    shares[:-1] = shares[:-1].clip(max=1)
    return np.asarray(shares)
