"""Pool rows that lie close together mostly share a class, which a model of few rows can't know."""

import numpy as np

from flower_cl.base.arrays import Floats, Ints
from flower_cl.data.rows import Rows
from flower_cl.methods.votes.landmarks import Space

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
