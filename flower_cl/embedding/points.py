"""``Embedding``: chooses the axes for a pool, and projects rows onto their main directions."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from flower_cl.core.arrays import Floats
from flower_cl.data.media.reading import kind_to_prepare
from flower_cl.data.rows import Rows
from flower_cl.data.sparse import Sparse
from flower_cl.embedding.axes import Axes, plain_axes
from flower_cl.embedding.images import PatchAxes
from flower_cl.embedding.texts import SparseAxes, TextAxes, with_words
from flower_cl.errors import SetupError

PROJECTION_STEPS = 2**12
BATCH_ROWS = 2000
BATCH_VALUES = 4_000_000
WIDEST_TABLE = 4096


class Embedding:
    """Turns rows into points, such that similar rows lie near each other.

    It learns from all the rows of ``pool``, so give it a sample of a large one. A point is whole
    numbers, found by exact arithmetic. So it doesn't depend even in its last bit on the other rows
    in the call, as differential privacy requires.

    >>> from flower_cl.data.rows import Array
    >>> Embedding(Array(np.array([[0.0], [2.0]])))(Array(np.array([[1.0], [3.0]]))).tolist()
    [[0.0], [512.0]]
    """

    def __init__(self, pool: Rows, axes: Axes | None = None) -> None:
        self._axes = axes or axes_of(pool)
        coordinates = self._axes(pool)
        self._batch = max(min(BATCH_ROWS, BATCH_VALUES // max(coordinates.shape[1], 1)), 1)
        self._projection = np.rint(_directions(coordinates, self._axes).T * PROJECTION_STEPS)
        self.points = self._project(coordinates)
        """The points of the rows that it learned from."""

    def __call__(self, rows: Rows, columns: Collection[int] | None = None) -> Floats:
        """Give each row's point, reading only the pool's ``columns`` at these positions."""
        parts = [self._project(self._axes(part, columns)) for part in rows.batches(self._batch)]
        return np.concatenate([self.points[:0], *parts])

    def _project(self, coordinates: Floats) -> Floats:
        return np.floor(coordinates @ self._projection / PROJECTION_STEPS)


def can_embed(pool: Rows) -> bool:
    """Whether the rows are of a kind that has axes. Records of several fields are not."""
    if pool.schema is not None or kind_to_prepare(pool) in {"texts", "images"}:
        return True
    first: Any = pool.take(slice(1)).plain
    return bool(first.dtype.kind in "biuf")


def axes_of(pool: Rows) -> Axes:
    """Choose the axes that suit a pool: patches for images, words for texts, or else columns."""
    if isinstance(pool, Sparse):
        return SparseAxes(pool)
    if kind_to_prepare(pool) == "texts":
        return TextAxes(pool)
    return PatchAxes.of(pool) or with_words(_unless_too_wide(plain_axes(pool), pool), pool)


def _unless_too_wide(axes: Axes, pool: Rows) -> Axes:
    """Refuse a table whose categories would make its rows far larger than they are."""
    if pool.schema is not None and axes(pool.take(slice(1))).shape[1] > WIDEST_TABLE:
        raise SetupError(f"A row of the pool makes over {WIDEST_TABLE:,} numbers.")
    return axes


def _directions(coordinates: Floats, axes: Axes) -> Floats:
    """The main directions, with the weaker ones lengthened as far as the axes ask."""
    width = coordinates.shape[1]
    if width <= axes.dimensions:
        return np.eye(width)
    if not sparse.issparse(coordinates):
        coordinates = coordinates - coordinates.mean(axis=0)
    iterations = 2 if axes.whitening else "auto"
    _, spreads, directions = randomized_svd(
        coordinates, axes.dimensions, n_iter=iterations, random_state=0
    )
    relative = np.maximum(spreads / (spreads[0] or 1), 0.01)
    return np.asarray(directions / relative[:, None] ** axes.whitening, np.float64)
