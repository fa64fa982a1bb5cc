"""When a party scores itself and refits, and how fast it learns at each step."""

import math
from collections.abc import Iterator


def last_scored_step(stop: int, score_every: int | None) -> int:
    """Of the scores that fall due up to ``stop``, only the last is ever sent. Zero is never.

    >>> last_scored_step(250, None), last_scored_step(250, 100), last_scored_step(250, 0)
    (250, 200, 0)
    """
    if score_every is None:
        return stop
    if score_every == 0:
        return 0
    return stop - stop % score_every


def refit_is_due(start: int, stop: int, steps: int, refits: int | None) -> bool:
    """In the last block, in the first if there is to be another refit, and evenly between.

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
    """Stretches of at most so many steps, which also end at each multiple of a nonzero period.

    >>> list(merged_steps(2, 12, most=4, period=7))
    [(2, 6), (6, 7), (7, 11), (11, 12)]
    """
    while start < stop:
        end = min(start + most, stop)
        if period:
            end = min(end, start - start % period + period)
        yield start, end
        start = end


def pace_at(step: int, steps: int, anneal: float | None) -> float:
    """The factor on the learning rate: it falls from ``anneal`` to zero along half a cosine.

    >>> pace_at(0, 10, anneal=2), pace_at(5, 10, anneal=2), pace_at(5, 10, anneal=None)
    (2.0, 1.0, 1.0)
    """
    if not anneal:
        return 1.0
    return anneal * (1 + math.cos(math.pi * step / steps)) / 2
