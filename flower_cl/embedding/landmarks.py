"""Chooses a few hundred pool rows as landmarks, and measures how near any row is to each.

A row's vote is its nearness to the landmarks, in its label's column. All the arithmetic is on whole
numbers that floats hold exactly, so a row's vote doesn't depend even in its last bit on the rows
that come with it. Its length is at most ``ONE_ROW``, which is what the noise must hide.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.rows import Rows
from flower_cl.embedding.points import Embedding

ONE_ROW = 2**16
MAX_LANDMARKS = 300
ROWS_PER_LANDMARK = 3
CLUSTERED_ROWS = 3000
BATCH_ROWS = 2000

REACH = 0.8
"""Nearness falls by a factor of e over this share of the usual excess at the fifth landmark."""
STEPS_PER_REACH = 16
FALL_OFF = np.rint(2**15 * np.exp(-np.arange(256) / STEPS_PER_REACH)).astype(np.int64)


def choose_landmarks(points: Floats) -> list[int]:
    """Cluster the pool's points, and return the position of the row nearest to each centre.

    Clustering may not repeat on another processor, so one party chooses for all.
    """
    from sklearn.cluster import KMeans  # which few sites need

    _, distinct = np.unique(points, axis=0, return_index=True)
    candidates = np.random.RandomState(0).permutation(distinct)[:CLUSTERED_ROWS]
    wanted = max(len(points) // ROWS_PER_LANDMARK, 1)
    count = min(MAX_LANDMARKS, wanted, len(candidates))
    clusters = KMeans(count, n_init=1, max_iter=10, random_state=0)
    nearest = clusters.fit_transform(points[candidates]).argmin(axis=0)
    return sorted(set(candidates[nearest].tolist()))


class LandmarkKernel:
    """A Gaussian kernel between points and the ``landmarks``, which are positions in the pool."""

    def __init__(self, space: Embedding, landmarks: list[int]) -> None:
        self.space = space
        self._landmarks = space.points[landmarks]
        distances = np.sort(self._excess_distances(space.points), axis=1)
        to_the_fifth = distances[:, :5].max(axis=1)
        self._reach = max(round(REACH * to_the_fifth.mean()), 1)

    def nearness(self, points: Floats) -> NDArray[np.int64]:
        """Each point's nearness to each landmark, as a vector no longer than ``ONE_ROW``."""
        steps = self._excess_distances(points) * STEPS_PER_REACH // self._reach
        weights = FALL_OFF[np.minimum(steps, len(FALL_OFF) - 1)]
        lengths = np.ceil(np.sqrt(np.square(weights).sum(axis=1, keepdims=True)))
        nearness: NDArray[np.int64] = weights * ONE_ROW // lengths.astype(np.int64)
        return nearness

    def votes(
        self, rows: Rows, codes: Ints, classes: int, columns: Collection[int] | None = None
    ) -> NDArray[np.int64]:
        """Sum the rows' votes by landmark and class. A row whose code is -1 has no vote."""
        votes = np.zeros((classes, len(self._landmarks)), np.int64)
        voters = np.flatnonzero(codes >= 0)
        for start in range(0, len(voters), BATCH_ROWS):
            batch = voters[start : start + BATCH_ROWS]
            points = self.space(rows.take(batch), columns)
            np.add.at(votes, codes[batch], self.nearness(points))
        return votes.T

    def _excess_distances(self, points: Floats) -> NDArray[np.int64]:
        """By how much each landmark's squared distance passes the nearest one's."""
        relative = np.square(self._landmarks).sum(axis=1) - 2 * points @ self._landmarks.T
        distances: NDArray[np.int64] = (relative - relative.min(axis=1, keepdims=True)).astype(
            np.int64
        )
        return distances
