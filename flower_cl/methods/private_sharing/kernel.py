"""Measures how near a row is to each landmark. That vector, in its label's column, is its vote.

All the arithmetic on a row is on whole numbers that floats hold exactly, so its vote doesn't depend
even in its last bit on the rows that come with it. Its length is at most ``ONE_ROW``, which is what
the noise must hide.

Stopped runs hold votes, so a change to a kernel needs a new field in ``PrivateConfig``.
"""

from collections.abc import Collection
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.rows import Rows
from flower_cl.embedding import Embedding
from flower_cl.privacy.noise import ONE_ROW

BATCH_ROWS = 2000
STEPS_PER_REACH = 16
FALL_OFF = np.rint(2**15 * np.exp(-np.arange(256) / STEPS_PER_REACH)).astype(np.int64)

WHITENED_PATTERNS = 20
"""About so many of the strongest patterns are made equally strong. Chosen on Fashion-MNIST."""
WHITENING_STEPS = 2**14
WHITENED_STEPS = 2**4
"""The whitened weights keep so many steps for each one of the plain weights."""


class LandmarkKernel:
    """A Gaussian kernel between points and the ``landmarks``, which are positions in the pool.

    Attributes
    ----------
    reach : nearness falls by a factor of e over this share of the usual excess at the fifth
        landmark.
    """

    reach: ClassVar[float] = 0.8

    def __init__(self, space: Embedding, landmarks: list[int]) -> None:
        self.space = space
        self._landmarks = space.points[landmarks]
        distances = np.sort(self._excess_distances(space.points), axis=1)
        to_the_fifth = distances[:, :5].max(axis=1)
        self._reach = max(round(self.reach * to_the_fifth.mean()), 1)

    def nearness(self, points: Floats) -> NDArray[np.int64]:
        """Each point's nearness to each landmark, as a vector no longer than ``ONE_ROW``."""
        steps = self._excess_distances(points) * STEPS_PER_REACH // self._reach
        return _as_one_row(FALL_OFF[np.minimum(steps, len(FALL_OFF) - 1)])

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


class WhitenedKernel(LandmarkKernel):
    """A wider kernel, for images, in which the pool's broadest patterns are scaled down.

    A vote's length is limited. In a wide kernel most of it would go to what all rows have in
    common, and the finer patterns that tell classes apart would be lost in the noise.
    """

    reach = 2.0

    def __init__(self, space: Embedding, landmarks: list[int]) -> None:
        super().__init__(space, landmarks)
        self._range = space.points.min(axis=0), space.points.max(axis=0)
        plain = super().nearness(space.points) / ONE_ROW
        strengths, patterns = np.linalg.eigh(plain.T @ plain)
        floor = max(strengths[-WHITENED_PATTERNS:][0], 1e-4 * strengths[-1])
        scales = np.sqrt(floor / (strengths.clip(0) + floor))
        # Turning back to the landmarks undoes the patterns' signs, which differ between machines.
        self._whitening = np.rint((patterns * scales) @ patterns.T * WHITENING_STEPS)

    def nearness(self, points: Floats) -> NDArray[np.int64]:
        # An image may lie far outside a pool of faint ones, where distances would not be exact.
        plain = super().nearness(points.clip(*self._range))
        whitened = plain @ self._whitening * (WHITENED_STEPS / WHITENING_STEPS)
        return _as_one_row(whitened.astype(np.int64))


def _as_one_row(weights: NDArray[np.int64]) -> NDArray[np.int64]:
    """Scale each row to a length of ``ONE_ROW``, rounding towards zero so that none is longer.

    >>> _as_one_row(np.array([[3, -4], [0, 0]])).tolist()
    [[39321, -52428], [0, 0]]
    """
    lengths = np.ceil(np.sqrt(np.square(weights).sum(axis=1, keepdims=True))).astype(np.int64)
    scaled: NDArray[np.int64] = np.sign(weights) * (np.abs(weights) * ONE_ROW // lengths.clip(1))
    return scaled
