"""Which pool rows belong to which training step.

The coordinator and every party work this out from the seed, so it never crosses the wire.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from flower_cl.base.arrays import Ints
from flower_cl.base.seeds import stream


@dataclass(frozen=True)
class Timetable:
    """Passes over the pool, each in a new order, cut into batches.

    The first step comes after ``drawn_before`` rows, where an earlier run left off.

    >>> first_pass = Timetable(seed=0, pool_size=6, batch_size=2).batches(0, 3)
    >>> first_pass.shape, sorted(first_pass.ravel().tolist())
    ((3, 2), [0, 1, 2, 3, 4, 5])
    """

    seed: int
    pool_size: int
    batch_size: int
    drawn_before: int = 0

    def batches(self, start: int, stop: int) -> Ints:
        """Pool positions for the steps from ``start`` to before ``stop``, one step a row."""
        first = self.drawn_before + start * self.batch_size
        last = self.drawn_before + stop * self.batch_size
        pieces: list[Ints] = [np.empty(0, np.intp)]
        for epoch in range(first // self.pool_size, math.ceil(last / self.pool_size)):
            passed = epoch * self.pool_size
            order = _order(self.seed, self.pool_size, epoch)
            pieces.append(order[max(first - passed, 0) : last - passed])
        return np.concatenate(pieces).reshape(-1, self.batch_size)

    def rows(self, start: int, stop: int) -> Ints:
        """The distinct pool positions of those steps, ascending: the order used in messages."""
        return _distinct_rows(self, start, stop)


@lru_cache(maxsize=4)
def _distinct_rows(timetable: Timetable, start: int, stop: int) -> Ints:
    """Every party in a process asks for the same, so the answer is shared and can't be changed."""
    drawn = np.sort(timetable.batches(start, stop), axis=None)
    rows: Ints = drawn[np.diff(drawn, prepend=-1) > 0]
    rows.flags.writeable = False
    return rows


@lru_cache(maxsize=4)
def open_rows(pool_size: int, count: int) -> Ints:
    """The ``count`` pool positions that a site with that cap answers for.

    No seed enters, and a smaller set lies within a larger: new runs reveal no further rows.
    """
    return np.sort(stream("open rows").permutation(pool_size)[:count])


@lru_cache(maxsize=32)
def _order(seed: int, pool_size: int, epoch: int) -> Ints:
    return stream(seed, "pool order", epoch).permutation(pool_size).astype(np.int32)
