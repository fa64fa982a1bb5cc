"""Calibration: a last step that makes a model's probabilities match how often it is right."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from flower_cl.core.arrays import Floats, Ints, row_softmax
from flower_cl.learners.blending import TINY as TINY

NEVER = -1e4
"""The logit of a class that a model was not trained on, far below that of any other."""
FIRST_MOVES = (0, -5, 5)
FURTHEST_MOVE = 14


@dataclass(frozen=True)
class Calibration:
    """Corrects ``p`` to ``(1 - doubt) * softmax(slope * log(p) + shift) + doubt * mix``.

    The slope corrects over- or underconfidence, and the shift a wrong idea of how common a class
    is. ``doubt`` mixes in the class frequencies ``mix``, for a model that gives exact zeros. With
    two classes, the rows keep their ranking.

    >>> halved = Calibration(slope=0.5, shift=[0, 0], doubt=0, mix=[0.5, 0.5])
    >>> halved(np.array([[0.9, 0.1]])).round(2).tolist()
    [[0.75, 0.25]]
    """

    slope: float
    shift: list[float]
    doubt: float
    mix: list[float]

    def __call__(self, outputs: Floats) -> Floats:
        """The corrected probabilities."""
        shares = self.undoubted(logs_of(outputs))
        return np.asarray((1 - self.doubt) * shares + self.doubt * np.array(self.mix))

    def undoubted(self, logs: Floats) -> Floats:
        """The probabilities after slope and shift alone. ``logs`` come from ``logs_of``."""
        return row_softmax(self.slope * logs + self.shift)

    def widened(self, places: Ints, classes: int) -> Self:
        """This calibration for a task with more classes, among which its own are at ``places``."""
        shift = np.full(classes, NEVER)
        shift[places] = self.shift
        mix = np.zeros(classes)
        mix[places] = self.mix
        return replace(self, shift=shift.tolist(), mix=mix.tolist())


class Leeway(NamedTuple):
    """The prior's scale for each value of a calibration. Zero holds the value fixed.

    The slope is measured by its logarithm, and the doubt by its logit.
    """

    slope: float
    shift: float
    doubt: float


def fit(
    start: Calibration, leeway: Leeway, outputs: Floats, truth: Floats, pivot: Floats
) -> Calibration:
    """Fit a calibration, under a prior that keeps it near ``start`` when there are few rows.

    Parameters
    ----------
    outputs : the model's probabilities for rows that it was not trained on.
    truth : how much each of those rows counts for each class.
    pivot : the probabilities that a change of slope leaves as they are.
    """
    classes = len(start.mix)
    origin = np.array([np.log(start.slope), logit(start.doubt), *start.shift])
    scale = np.array([leeway.slope, leeway.doubt, *[leeway.shift] * classes])
    mix = np.array(start.mix)
    centre = logs_of(pivot)
    logs = logs_of(outputs)
    centred = logs - centre

    def calibration(moves: Floats) -> Calibration:
        log_slope, doubt_logit, *shift = origin + scale * moves
        slope = float(np.exp(log_slope))
        about_pivot = shift + (start.slope - slope) * centre
        return Calibration(slope, about_pivot.tolist(), float(expit(doubt_logit)), start.mix)

    def loss(moves: Floats) -> tuple[float, Floats]:
        """The penalised cross-entropy, and its gradient."""
        tried = calibration(moves)
        doubt = tried.doubt
        shares = tried.undoubted(logs)
        final = (1 - doubt) * shares + doubt * mix + TINY
        by_final = -truth / final
        by_share = (1 - doubt) * by_final
        by_logit = shares * (by_share - (shares * by_share).sum(axis=1, keepdims=True))
        by_slope = tried.slope * (by_logit * centred).sum()
        by_doubt = doubt * (1 - doubt) * (by_final * (mix - shares)).sum()
        gradient = scale * np.array([by_slope, by_doubt, *by_logit.sum(axis=0)])
        cross_entropy = -(truth * np.log(final)).sum()
        # Student's t with 3 degrees of freedom: a model that is far out may be moved far.
        penalty = 2 * np.log1p(moves**2 / 3).sum()
        return float(cross_entropy + penalty), gradient + 4 * moves / (3 + moves**2)

    # Where all outputs are near 0 or 1, or all alike, the gradient doesn't show the way.
    slope_only = np.eye(len(origin))[0]
    bounds = [(-FURTHEST_MOVE, FURTHEST_MOVE)] * len(origin)
    search = partial(minimize, loss, jac=True, bounds=bounds, method="L-BFGS-B")
    found = [search(move * slope_only) for move in FIRST_MOVES]
    return calibration(min(found, key=lambda result: result.fun).x)


def logs_of(probabilities: Floats) -> Floats:
    """The logarithms of probabilities, finite even for a zero."""
    return np.asarray(np.log(probabilities.astype(np.float64) + TINY))
