"""A learner in plain NumPy: the five methods that any model needs."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl import Task

Floats = NDArray[np.floating[Any]]


class Centroids:
    """The nearer a class's mean row, the likelier the class."""

    def setup(self, task: Task) -> None:
        """Forget whatever was learned."""
        self.state: dict[str, Any] = {}

    def learn(self, rows: Floats, targets: Floats, weights: Floats) -> None:
        """Find each class's mean row, and how far rows lie from their class's mean."""
        shares = targets * weights[:, None]
        sizes = shares.sum(axis=0)
        self.state = {
            "seen": sizes > 0,
            "means": shares.T @ rows / np.maximum(sizes, 1e-12)[:, None],
        }
        self.state["spread"] = (shares * self._distances(rows)).sum() / sizes.sum() + 1e-12

    def predict(self, rows: Floats) -> Floats:
        """Each row's class probabilities. A class that had no row gets none."""
        distances = np.where(self.state["seen"], self._distances(rows), np.inf)
        beyond_nearest = distances - distances.min(axis=1, keepdims=True)
        odds: Floats = np.exp(-4 * beyond_nearest / self.state["spread"])
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def dump(self) -> dict[str, bytes]:
        """All that was learned, as one NumPy file."""
        buffer = io.BytesIO()
        np.savez(buffer, **self.state)
        return {"centroids.npz": buffer.getvalue()}

    def restore(self, files: dict[str, bytes]) -> None:
        """Carry on from what ``dump`` gave."""
        self.state = dict(np.load(io.BytesIO(files["centroids.npz"])))

    def _distances(self, rows: Floats) -> Floats:
        return np.stack([((rows - mean) ** 2).sum(axis=1) for mean in self.state["means"]], axis=1)
