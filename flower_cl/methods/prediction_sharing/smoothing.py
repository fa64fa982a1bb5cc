"""Smooths a small party's first predictions, by drawing each towards those for nearby rows."""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.holdings import Labeled
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.embedding import Embedding
from flower_cl.embedding.axes import plain_axes
from flower_cl.errors import SetupError
from flower_cl.learners.model import Model

NEIGHBOURS = 10
PASSES = 3
OWN_SHARE = 0.3


class Neighbourhoods:
    """The nearest others of each of some pool rows, in the space that private sharing uses."""

    def __init__(self, pool: Rows) -> None:
        from sklearn.neighbors import NearestNeighbors  # which a site with many rows never needs

        self._space = Embedding(pool)
        self._index = NearestNeighbors(n_neighbors=NEIGHBOURS, algorithm="brute")
        self._nearest: Ints = self._index.fit(self._space.points).kneighbors(return_distance=False)

    def smoothed(self, on_pool: Floats, passes: int = PASSES) -> Floats:
        """Draw each pool row's predictions towards its neighbours'."""
        smoothed = on_pool
        for _ in range(passes):
            smoothed = _drawn_towards(on_pool, smoothed[self._nearest])
        return smoothed

    def smoothed_elsewhere(self, rows: Rows, outputs: Floats, on_pool: Floats) -> Floats:
        """Smooth the ``outputs`` for other rows, as if each of them were in the pool."""
        nearest = self._index.kneighbors(self._space(rows), return_distance=False)
        return _drawn_towards(outputs, self.smoothed(on_pool, PASSES - 1)[nearest])


def _drawn_towards(outputs: Floats, neighbours: Floats) -> Floats:
    return np.asarray(OWN_SHARE * outputs + (1 - OWN_SHARE) * neighbours.mean(axis=1))


ENOUGH_ROWS = 800
"""A model of so many train rows knows more than a row's neighbours do."""
SHARE_IF_UNCOUNTED = 0.5
"""The share for a party that withholds its counts, which its own share would reveal."""
FEWEST_POOL_ROWS = 10 * NEIGHBOURS
GROUP_ROWS = 6400
"""A larger block is smoothed in groups, since finding neighbours takes quadratic time."""
MOST_NUMBERS = 1024
MOST_COLUMNS = 200


def share_to_smooth(train_rows: int | None) -> float:
    """How much of the predictions to smooth: the fewer the train rows, the more.

    >>> [share_to_smooth(rows) for rows in (200, 5000, None)]
    [0.75, 0.0, 0.5]
    """
    if train_rows is None:
        return SHARE_IF_UNCOUNTED
    return max(1 - train_rows / ENOUGH_ROWS, 0.0)


def smoothed_predictions(
    model: Model,
    pool: Rows,
    predictions: Floats,
    share: float,
    held_out: tuple[Labeled, Floats] | None,
) -> Floats:
    """Mix that ``share`` of smoothed predictions into the given ones.

    They stay as they are if the rows have no distances, or the ``held_out`` rows show harm.
    """
    if share == 0 or len(pool) < FEWEST_POOL_ROWS or model.features.media is not None:
        return predictions
    pool = model.features.match(pool)
    if not _has_distances(pool):
        return predictions

    smoothed = np.empty_like(predictions)
    groups = math.ceil(len(pool) / GROUP_ROWS)
    for first in range(groups):
        group = slice(first, None, groups)
        around = _neighbourhoods(_RowsKey.of(pool.take(group)))
        if around is None or (first == 0 and _harms(around, model, predictions[group], held_out)):
            return predictions
        smoothed[group] = around.smoothed(predictions[group])
    return (1 - share) * predictions + share * smoothed


@dataclass(frozen=True)
class _RowsKey:
    """A cache key, which is equal for rows with the same cells in the same columns."""

    fingerprint: str
    names: str
    rows: Rows = field(compare=False)

    @classmethod
    def of(cls, rows: Rows) -> "_RowsKey":
        return cls(rows.fingerprint(), repr(rows.schema), rows)


@lru_cache(maxsize=1)
def _neighbourhoods(key: _RowsKey) -> Neighbourhoods | None:
    """Find the rows' neighbours. It is cached, since a simulation's parties all ask the same."""
    rows = key.rows
    try:
        width = plain_axes(rows)(rows.take(slice(1))).shape[1]
    except SetupError:  # an array of text, or far too many categories
        return None
    return Neighbourhoods(rows) if 0 < width <= MOST_NUMBERS else None


def _has_distances(rows: Rows) -> bool:
    """Whether distances are cheap and useful. For texts, images and sparse rows they aren't."""
    if isinstance(rows, Table):
        return rows.shape[0] <= MOST_COLUMNS
    return isinstance(rows, Array) and math.prod(rows.shape) <= MOST_NUMBERS


def _harms(
    around: Neighbourhoods,
    model: Model,
    predictions: Floats,
    held_out: tuple[Labeled, Floats] | None,
) -> bool:
    """Whether smoothing raises the squared error of held-out rows by over a standard error."""
    if held_out is None:
        return False
    labeled, plain = held_out
    smoothed = around.smoothed_elsewhere(model.features.match(labeled.rows), plain, predictions)
    truth = model.targets(labeled.labels)
    rises = (np.square(smoothed - truth) - np.square(plain - truth)).sum(axis=1)
    return bool(rises.mean() > rises.std() / math.sqrt(len(rises)))
