"""Whether a gain can be told from chance, and how scores and intervals are written."""

import math
from collections.abc import Collection, Iterable
from enum import StrEnum
from itertools import groupby

from flower_cl.metrics.assessment import Score

DECIMALS = 3
MOST_DECIMALS = 15


class Change(StrEnum):
    """What a gain's interval shows. Without an interval, the change may be chance."""

    GAINED = "gained"
    LOST = "lost"
    UNCLEAR = "no clear change"
    UNTESTED = "no interval"


def change_of(score: Score) -> Change | None:
    """Judge a score's gain by its interval. Returns None if there is no gain to judge."""
    if score.gain is None:
        return None
    if score.low is None or score.high is None:
        return Change.UNTESTED
    if abs(score.gain) < least_shown(places_of(score)):
        return Change.UNCLEAR
    if score.low > 0:
        return Change.GAINED
    if score.high < 0:
        return Change.LOST
    return Change.UNCLEAR


def decimals_for(scores: Iterable[float | None]) -> int:
    """How many decimals to show: three, or more for scores so small that three would hide them."""
    largest = max((abs(score) for score in scores if _is_known(score) and score), default=1)
    needed = DECIMALS - 1 - math.floor(math.log10(largest))
    return min(max(needed, DECIMALS), MOST_DECIMALS)


def places_of(score: Score) -> int:
    """How many decimals to show of one metric's figures."""
    return decimals_for([score.alone, score.together])


def least_shown(places: int) -> float:
    """The smallest difference that isn't rounded to zero."""
    return 0.5 / 10.0**places


def written(value: float | None, places: int, sign: str = "", missing: str = "-") -> str:
    """Format a score, or with ``sign="+"`` a gain. A withheld or unknown one is a dash."""
    if not _is_known(value):
        return missing
    return f"{value:{sign}z.{places}f}"


def written_interval(low: float | None, high: float | None, places: int, missing: str = "-") -> str:
    """Format an interval. An end that rounds to zero keeps its sign, which decides the verdict.

    >>> written_interval(-0.0002, 0.04, 3), written_interval(0, 0.04, 3)
    ('-0.000 to +0.040', '0.000 to +0.040')
    """
    if not _is_known(low):
        return missing
    ends = (f"{end:+.{places}f}" if end else written(0, places) for end in (low, high))
    return " to ".join(ends)


def as_ranges(numbers: Iterable[int], most: int = 12) -> str:
    """Write whole numbers as ranges, and count those beyond the first few ranges.

    >>> as_ranges([1, 2, 3, 5, 7, 8]), as_ranges([1, 3, 5, 6], most=2)
    ('1 to 3, 5, 7, 8', '1, 3 and 2 more')
    """
    by_offset = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    ranges = [[number for _, number in pairs] for _, pairs in by_offset]
    shown = ", ".join(
        f"{one[0]} to {one[-1]}" if len(one) > 2 else ", ".join(map(str, one))
        for one in ranges[:most]
    )
    more = sum(map(len, ranges[most:]))
    return f"{shown} and {more:,} more" if more else shown


def cited(numbers: Collection[int], noun: str = "run") -> str:
    """Cite runs, or other things, by their numbers.

    >>> cited([4]), cited([1, 2, 3, 7], "line")
    ('run 4', 'lines 1 to 3, 7')
    """
    return f"{noun}{'s' * (len(numbers) != 1)} {as_ranges(numbers)}"


def _is_known(value: float | None) -> bool:
    return value is not None and not math.isnan(value)
