"""``Link``, which turns a survival model's scores into curves. An export carries this file."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

PROPORTIONAL_WITHIN = 4.0
LARGE_HAZARD = 10.0
"""Log hazard ratios and cumulative hazards grow slowly beyond these. Curves at 0 or 1 would tie."""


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
        return _damped(logs, PROPORTIONAL_WITHIN)

    def curves(self, scores: Any, times: Any) -> NDArray[np.float32]:
        """Each row's chance of no event until each of these times."""
        baseline = np.array(self.hazards) @ shares_passed(self.times, times)
        hazards = np.outer(np.exp(self.log_ratios(scores)), baseline)
        return np.exp(-_damped(hazards, LARGE_HAZARD)).astype(np.float32)


def _damped(values: NDArray[np.float64], limit: float) -> NDArray[np.float64]:
    near = values.clip(-limit, limit)
    return np.asarray(near + np.sign(values) * np.log1p(np.abs(values - near)))


def on_a_line(scores: Any, offset: float | None) -> NDArray[np.float64]:
    """The scores as they are or, with an ``offset``, their logarithms."""
    values = np.asarray(scores, np.float64).ravel()
    if offset is None:
        return values
    return np.asarray(np.log(values.clip(0, np.finfo(np.float64).max) + offset))


def shares_passed(ends: Any, times: Any) -> NDArray[np.float64]:
    """How much of each interval has passed by each time. The last interval's hazard goes on.

    >>> shares_passed([1, 2], [0.5, 4]).tolist()
    [[0.5, 1.0], [0.0, 3.0]]
    """
    edges = np.concatenate([[0.0], ends])[:, None]
    shares = ((np.asarray(times, np.float64) - edges[:-1]) / np.diff(edges, axis=0)).clip(min=0)
    shares[:-1] = shares[:-1].clip(max=1)
    return np.asarray(shares)
