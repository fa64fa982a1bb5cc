"""Whether, and how far, a party smooths what its model alone says of the pool."""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.holdings import Labeled
from flower_cl.data.landmarks import Axes, Space
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.errors import SetupError
from flower_cl.learners.model import Model

NEIGHBOURS = 10
PASSES = 3
OWN_SHARE = 0.3


class Neighbourhoods:
    """Each of some pool rows' nearest others, in the space in which private sharing votes."""

    def __init__(self, pool: Rows) -> None:
        from sklearn.neighbors import NearestNeighbors  # which a site with many rows never needs

        self._space = Space(pool)
        self._index = NearestNeighbors(n_neighbors=NEIGHBOURS, algorithm="brute")
        self._nearest: Ints = self._index.fit(self._space.points).kneighbors(return_distance=False)

    def smoothed(self, on_pool: Floats, passes: int = PASSES) -> Floats:
        """Predictions for those rows, each drawn towards its neighbours'."""
        smoothed = on_pool
        for _ in range(passes):
            smoothed = _drawn_towards(on_pool, smoothed[self._nearest])
        return smoothed

    def smoothed_elsewhere(self, rows: Rows, outputs: Floats, on_pool: Floats) -> Floats:
        """The same for other rows, as if each were in the pool."""
        nearest = self._index.kneighbors(self._space.place(rows), return_distance=False)
        return _drawn_towards(outputs, self.smoothed(on_pool, PASSES - 1)[nearest])


def _drawn_towards(outputs: Floats, neighbours: Floats) -> Floats:
    return np.asarray(OWN_SHARE * outputs + (1 - OWN_SHARE) * neighbours.mean(axis=1))


ENOUGH_ROWS = 800
"""A model of so many train rows knows more than a row's neighbours do."""
SHARE_IF_UNCOUNTED = 0.5
"""For a party that withholds its counts, which the share would otherwise give away."""
FEWEST_POOL_ROWS = 10 * NEIGHBOURS
GROUP_ROWS = 6400
"""A larger block is smoothed in groups, since finding neighbours takes quadratic time."""
MOST_NUMBERS = 1024
MOST_COLUMNS = 200


def share_to_smooth(train_rows: int | None) -> float:
    """Of the voice: the fewer rows are behind it, the more.

    >>> [share_to_smooth(rows) for rows in (200, 5000, None)]
    [0.75, 0.0, 0.5]
    """
    if train_rows is None:
        return SHARE_IF_UNCOUNTED
    return max(1 - train_rows / ENOUGH_ROWS, 0.0)


def smoothed_voice(
    model: Model, pool: Rows, voice: Floats, share: float, tried: tuple[Labeled, Floats] | None
) -> Floats:
    """The voice stays as it is where rows have no distances, or the ``tried`` rows show harm."""
    if share == 0 or len(pool) < FEWEST_POOL_ROWS or model.features.media is not None:
        return voice
    pool = model.features.match(pool)
    if not _has_distances(pool):
        return voice

    smoothed = np.empty_like(voice)
    groups = math.ceil(len(pool) / GROUP_ROWS)
    for first in range(groups):
        group = slice(first, None, groups)
        around = _neighbourhoods(_Known.of(pool.take(group)))
        if around is None or (first == 0 and _harms(around, model, voice[group], tried)):
            return voice
        smoothed[group] = around.smoothed(voice[group])
    return (1 - share) * voice + share * smoothed


@dataclass(frozen=True)
class _Known:
    """Rows that are equal to any others with the same cells, in the same columns."""

    fingerprint: str
    names: str
    rows: Rows = field(compare=False)

    @classmethod
    def of(cls, rows: Rows) -> "_Known":
        return cls(rows.fingerprint(), repr(rows.schema), rows)


@lru_cache(maxsize=1)
def _neighbourhoods(known: _Known) -> Neighbourhoods | None:
    """The parties of a simulation ask for the same, one after another."""
    rows = known.rows
    try:
        width = Axes.of(rows)(rows.take(slice(1))).shape[1]
    except SetupError:  # an array of text, or far too many categories
        return None
    return Neighbourhoods(rows) if 0 < width <= MOST_NUMBERS else None


def _has_distances(rows: Rows) -> bool:
    """Texts, images and sparse rows have none that are both cheap and telling."""
    if isinstance(rows, Table):
        return rows.shape[0] <= MOST_COLUMNS
    return isinstance(rows, Array) and math.prod(rows.shape) <= MOST_NUMBERS


def _harms(
    around: Neighbourhoods, model: Model, voice: Floats, tried: tuple[Labeled, Floats] | None
) -> bool:
    """Whether it raises the squared error of held-out rows by over a standard error."""
    if tried is None:
        return False
    judges, plain = tried
    smoothed = around.smoothed_elsewhere(model.features.match(judges.rows), plain, voice)
    truth = model.targets(judges.labels)
    rises = (np.square(smoothed - truth) - np.square(plain - truth)).sum(axis=1)
    return bool(rises.mean() > rises.std() / math.sqrt(len(rises)))
