"""The targets that a party remembers, for refitting and for judging the outcome."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from flower_cl.base.arrays import Floats, Ints
from flower_cl.storage.files import Files, pack_arrays, unpack_arrays


@dataclass(frozen=True)
class Proxies:
    """Pool rows, newest first, each with the latest target that the party was sent for it."""

    positions: Ints
    targets: Floats

    @classmethod
    def empty(cls, outputs: int) -> Self:
        """No rows yet, for targets with that many columns."""
        return cls(np.empty(0, np.intp), np.empty((0, outputs), np.float32))

    def __len__(self) -> int:
        return len(self.positions)

    def updated(self, positions: Ints, targets: Floats, most: int) -> Self:
        """With newer targets, given oldest first. Only the ``most`` newest rows stay.

        >>> sent = np.array([[0.0], [1.0], [2.0]])
        >>> proxies = Proxies.empty(1).updated(np.array([7, 3, 7]), sent, most=5)
        >>> proxies.positions.tolist(), proxies.targets.tolist()
        ([7, 3], [[2.0], [1.0]])
        """
        positions = np.concatenate([positions[::-1], self.positions])
        targets = np.concatenate([targets[::-1], self.targets])
        _, newest_of_each = np.unique(positions, return_index=True)
        kept = np.sort(newest_of_each)[:most]
        return type(self)(positions[kept], targets[kept])

    def change_in(self, newer: Self) -> float:
        """By what share of their variance the targets differ from ``newer`` ones for those rows.

        >>> older = Proxies(np.array([7, 3]), np.array([[0.0], [4.0]]))
        >>> older.change_in(Proxies(np.array([3, 7]), np.array([[4.0], [2.0]])))
        0.5
        """
        _, here, there = np.intersect1d(self.positions, newer.positions, return_indices=True)
        squared_change = np.square(self.targets[here] - newer.targets[there], dtype=np.float64)
        variance = self.targets.var(axis=0, dtype=np.float64).sum()
        return float(squared_change.sum(axis=1).mean() / max(variance, np.finfo(float).tiny))

    def dump(self) -> Files:
        """The two arrays, as files."""
        return pack_arrays({"proxy_rows": self.positions, "proxy_targets": self.targets})

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Open a dump."""
        arrays = unpack_arrays(files)
        return cls(arrays["proxy_rows"], arrays["proxy_targets"])
