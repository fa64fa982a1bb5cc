"""Smooths a small party's first predictions, by drawing each towards those for nearby rows."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from flower_cl.core.arrays import Floats, Ints

NEIGHBOURS = 10
PASSES = 3
OWN_SHARE = 0.3


class Tried(NamedTuple):
    """Held-out rows of the party's own: their points, predictions and true targets."""

    points: Floats
    outputs: Floats
    truth: Floats


class Neighbourhoods:
    """The nearest others of each of some pool rows, given their ``points``."""

    def __init__(self, points: Floats) -> None:
        from sklearn.neighbors import NearestNeighbors  # which a site with many rows never needs

        self._index = NearestNeighbors(n_neighbors=NEIGHBOURS, algorithm="brute")
        self._nearest: Ints = self._index.fit(points).kneighbors(return_distance=False)

    def mean(self, on_pool: Floats) -> Floats:
        """Average predictions over each pool row's neighbours."""
        return np.asarray(on_pool[self._nearest].mean(axis=1))

    def smoothed(self, on_pool: Floats, passes: int = PASSES) -> Floats:
        """Draw each pool row's predictions towards its neighbours'."""
        smoothed = on_pool
        for _ in range(passes):
            smoothed = _drawn_towards(on_pool, self.mean(smoothed))
        return smoothed

    def smoothed_elsewhere(self, points: Floats, outputs: Floats, on_pool: Floats) -> Floats:
        """Smooth the ``outputs`` for other rows, as if each of them were in the pool."""
        nearest = self._index.kneighbors(points, return_distance=False)
        return _drawn_towards(outputs, self.smoothed(on_pool, PASSES - 1)[nearest].mean(axis=1))


def _drawn_towards(outputs: Floats, neighbours: Floats) -> Floats:
    return np.asarray(OWN_SHARE * outputs + (1 - OWN_SHARE) * neighbours)


ENOUGH_ROWS = 800
"""A model of so many train rows knows more than a row's neighbours do."""
SHARE_IF_UNCOUNTED = 0.5
"""The share for a party that withholds its counts, which its own share would reveal."""
FEWEST_POOL_ROWS = 10 * NEIGHBOURS
GROUP_ROWS = 6400
"""A larger block is smoothed in groups, since finding neighbours takes quadratic time."""


def share_to_smooth(train_rows: int | None) -> float:
    """How much of the predictions to smooth: the fewer the train rows, the more.

    >>> [share_to_smooth(rows) for rows in (200, 5000, None)]
    [0.75, 0.0, 0.5]
    """
    if train_rows is None:
        return SHARE_IF_UNCOUNTED
    return max(1 - train_rows / ENOUGH_ROWS, 0.0)


def smoothed_predictions(
    points: Floats, predictions: Floats, share: float, tried: Tried | None
) -> Floats:
    """Mix that ``share`` of smoothed predictions into those for pool rows at these ``points``.

    They stay as they are if the ``tried`` rows show harm.
    """
    if len(points) < FEWEST_POOL_ROWS:
        return predictions
    smoothed = np.empty_like(predictions)
    groups = math.ceil(len(points) / GROUP_ROWS)
    for first in range(groups):
        group = slice(first, None, groups)
        around = _neighbourhoods(points[group].tobytes(), points.shape[1])
        if first == 0 and tried is not None and _harms(around, predictions[group], tried):
            return predictions
        smoothed[group] = around.smoothed(predictions[group])
    return (1 - share) * predictions + share * smoothed


@lru_cache(maxsize=2)
def _neighbourhoods(points: bytes, width: int) -> Neighbourhoods:
    """Find the points' neighbours. It is cached, since a simulation's parties all ask the same."""
    return Neighbourhoods(np.frombuffer(points, np.float32).reshape(-1, width))


def _harms(around: Neighbourhoods, predictions: Floats, tried: Tried) -> bool:
    """Whether smoothing raises the squared error of held-out rows by over a standard error."""
    smoothed = around.smoothed_elsewhere(tried.points, tried.outputs, predictions)
    before, after = (np.square(x - tried.truth).sum(axis=1) for x in (tried.outputs, smoothed))
    rises = after - before
    return bool(rises.mean() > rises.std() / math.sqrt(len(rises)))
