"""Chooses a few hundred pool rows as landmarks, which are spread as the pool is."""

import numpy as np

from flower_cl.core.arrays import Floats

MAX_LANDMARKS = 300
ROWS_PER_LANDMARK = 3
CLUSTERED_ROWS = 3000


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
