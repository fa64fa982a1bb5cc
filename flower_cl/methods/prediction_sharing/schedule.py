"""The training schedule: each step's rows and learning rate, and when to score and refit.

The coordinator and every party work the rows out from the seed, so they never cross the wire.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from flower_cl.core.arrays import Ints
from flower_cl.core.seeds import stream


@dataclass(frozen=True)
class BatchSchedule:
    """Passes over the pool, each in a new order, cut into batches.

    The first step comes after ``drawn_before`` rows, where an earlier run left off.

    >>> first_pass = BatchSchedule(seed=0, pool_size=6, batch_size=2).batches(0, 3)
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

    def places(self, span: Sequence[int], within: Sequence[int]) -> Ints:
        """Where the ``rows`` of a span of steps are, among those of a span that holds it."""
        return np.searchsorted(self.rows(*within), self.rows(*span))


@lru_cache(maxsize=4)
def _distinct_rows(schedule: BatchSchedule, start: int, stop: int) -> Ints:
    """Find a span's distinct rows. The parties in a process share the array, so it is read-only."""
    drawn = np.sort(schedule.batches(start, stop), axis=None)
    rows: Ints = drawn[np.diff(drawn, prepend=-1) > 0]
    rows.flags.writeable = False
    return rows


@lru_cache(maxsize=32)
def _order(seed: int, pool_size: int, epoch: int) -> Ints:
    return stream(seed, "pool order", epoch).permutation(pool_size).astype(np.int32)


def last_scored_step(stop: int, score_every: int | None) -> int:
    """Return the last step up to ``stop`` after which a score is due, or zero for none.

    Only that score is ever sent.

    >>> last_scored_step(250, None), last_scored_step(250, 100), last_scored_step(250, 0)
    (250, 200, 0)
    """
    if score_every is None:
        return stop
    if score_every == 0:
        return 0
    return stop - stop % score_every


def refit_is_due(start: int, stop: int, steps: int, refits: int | None) -> bool:
    """Whether to refit in this block: the last, the first if there are two, and evenly between.

    >>> [refit_is_due(start, start + 1, steps=6, refits=3) for start in range(6)]
    [True, False, True, False, False, True]
    """
    if refits is None or stop == steps:
        return True
    if start == 0 and refits > 1:
        return True
    intervals = refits - 1
    return start * intervals // steps < stop * intervals // steps


def merged_steps(start: int, stop: int, most: int, period: int) -> Iterator[tuple[int, int]]:
    """Cut steps into stretches of at most so many, which also end at each multiple of a period.

    >>> list(merged_steps(2, 12, most=4, period=7))
    [(2, 6), (6, 7), (7, 11), (11, 12)]
    """
    while start < stop:
        end = min(start + most, stop)
        if period:
            end = min(end, start - start % period + period)
        yield start, end
        start = end


def learning_rate_scale(step: int, steps: int, anneal: float | None) -> float:
    """The factor on the learning rate: it falls from ``anneal`` to zero along half a cosine.

    >>> [learning_rate_scale(step, 10, anneal) for step, anneal in [(0, 2), (5, 2), (5, None)]]
    [2.0, 1.0, 1.0]
    """
    if not anneal:
        return 1.0
    return anneal * (1 + math.cos(math.pi * step / steps)) / 2
