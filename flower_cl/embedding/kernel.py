"""``PoolKernel``: features in which a linear model is a kernel model on landmarks of the pool."""

import math
from collections.abc import Hashable
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from flower_cl.core.arrays import Floats
from flower_cl.core.seeds import repeatable
from flower_cl.data.rows import Rows
from flower_cl.embedding.encoders import Embed, EncoderAxes, embedded
from flower_cl.embedding.points import Embedding

LANDMARKS = 1000
SAMPLE_ROWS = 2000
SAMPLE_VALUES = 4_000_000
"""Of wide rows fewer are sampled, down to ``FEWEST_SAMPLED``."""
FEWEST_SAMPLED = 200
REACH = 2.0
"""The kernel falls by a factor of e over so many times the usual distance between two rows."""
SMALLEST_STRENGTH = 1e-3
BATCH_ROWS = 500
KEPT_POINTS = 4

_latest: dict[Hashable, "PoolKernel"] = {}


class PoolKernel:
    """A Laplacian kernel on an ``Embedding``, approximated at landmarks by Nyström's method.

    The landmarks are pool rows. So a model in these features holds no row that it was fitted to,
    as an exact kernel model would.
    """

    def __init__(self, sample: Rows, embed: Embed | None) -> None:
        self._embedding = Embedding(sample, None if embed is None else EncoderAxes(sample, embed))
        self._centre = self._embedding.points.mean(axis=0)
        self._unit = REACH * math.sqrt(2 * self._embedding.points.var(axis=0).sum()) or 1.0
        self._points: dict[str, Floats] = {}

    @classmethod
    def of(cls, sample: Rows, embed: Embed | None) -> "PoolKernel":
        """Learn from this sample of the pool. The parties in a process share the latest."""
        with repeatable(0):
            # An encoder is known by its answers too, since its owner may have trained it since.
            first = None if embed is None else embedded(embed, sample.take(slice(2))).tobytes()
            key = (sample.fingerprint(), repr(sample.schema), sample.shape, id(embed), first)
            if key not in _latest:
                _latest.clear()
                _latest[key] = cls(sample, embed)
            return _latest[key]

    def points(self, rows: Rows) -> Floats:
        """Embed rows, in units of the kernel's reach. The latest are kept for other parties."""
        key = rows.fingerprint()
        points = self._points.pop(key, None)
        if points is None:
            with repeatable(0):
                points = self._scaled(self._embedding(rows))
        self._points = dict([*self._points.items(), (key, points)][-KEPT_POINTS:])
        return points

    @property
    def tells_rows_apart(self) -> bool:
        """Whether the pool's rows differ in anything that the embedding reads."""
        return bool(np.ptp(self._embedding.points, axis=0).any())

    @property
    def variances(self) -> Floats:
        """Each feature's mean square over the pool. There, no two features are correlated."""
        return self._basis[1]

    def features(self, points: Floats) -> Floats:
        """Give each point's features."""
        return self._times(points, self._basis[0])

    def scores(self, points: Floats, weights: Floats) -> Floats:
        """Apply a linear model's ``weights`` to the points' features, without making those."""
        return self._times(points, self._basis[0] @ weights)

    def _times(self, points: Floats, by_landmark: Floats) -> Floats:
        product = np.empty((len(points), by_landmark.shape[1]), np.float32)
        for start in range(0, len(points), BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            product[batch] = self._nearness(points[batch]) @ by_landmark
        return product

    def _nearness(self, points: Floats) -> Floats:
        squares = points @ (-2 * self._landmarks.T)
        squares += np.square(points).sum(axis=1, keepdims=True)
        squares += np.square(self._landmarks).sum(axis=1)
        distances = np.sqrt(np.abs(squares, out=squares), out=squares)
        return np.asarray(np.exp(np.negative(distances, out=distances), out=distances))

    @cached_property
    def _landmarks(self) -> Floats:
        points = self._embedding.points
        distinct = np.sort(np.unique(points, axis=0, return_index=True)[1])
        return self._scaled(points[distinct[:LANDMARKS]])

    @cached_property
    def _basis(self) -> tuple[Floats, Floats]:
        with repeatable(0):
            strengths, patterns = eigh(self._nearness(self._landmarks), driver="evd")
        kept = strengths > SMALLEST_STRENGTH
        return patterns[:, kept] / np.sqrt(strengths[kept]), strengths[kept] / len(strengths)

    def _scaled(self, points: Floats) -> Floats:
        return np.asarray((points - self._centre) / self._unit, np.float32)


def sample_for_kernel(pool: Rows) -> Rows:
    """Take the rows that a kernel learns from. They are the same in every run on this pool."""
    fitting = SAMPLE_VALUES * len(pool) // max(pool.stored_values, 1)
    count = min(SAMPLE_ROWS, max(fitting, FEWEST_SAMPLED))
    return pool.take(np.random.RandomState(0).permutation(len(pool))[:count])
