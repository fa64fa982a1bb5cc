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
        self.state: dict[str, Any] = {}

    def learn(self, rows: Floats, targets: Floats, weights: Floats) -> None:
        shares = targets * weights[:, None]
        sizes = shares.sum(axis=0)
        self.state = {
            "seen": sizes > 0,
            "means": shares.T @ rows / np.maximum(sizes, 1e-12)[:, None],
        }
        self.state["spread"] = (shares * self._distances(rows)).sum() / sizes.sum() + 1e-12

    def predict(self, rows: Floats) -> Floats:
        distances = np.where(self.state["seen"], self._distances(rows), np.inf)
        odds: Floats = np.exp(
            4 * (distances.min(axis=1, keepdims=True) - distances) / self.state["spread"]
        )
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))

    def dump(self) -> dict[str, bytes]:
        np.savez(buffer := io.BytesIO(), **self.state)
        return {"centroids.npz": buffer.getvalue()}

    def restore(self, files: dict[str, bytes]) -> None:
        self.state = dict(np.load(io.BytesIO(files["centroids.npz"])))

    def _distances(self, rows: Floats) -> Floats:
        return np.stack([((rows - mean) ** 2).sum(axis=1) for mean in self.state["means"]], axis=1)
