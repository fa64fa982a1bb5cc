"""Whether a gain can be told from chance, and how it is written."""

import math
from collections.abc import Iterable
from enum import StrEnum

from flower_cl.metrics.assessment import Score

DECIMALS = 3
MOST_DECIMALS = 15


class Change(StrEnum):
    """What became of a score. Without an interval, nothing shows whether it was chance."""

    GAINED = "gained"
    LOST = "lost"
    UNCLEAR = "no clear change"
    UNTESTED = "no interval"


def change_of(score: Score) -> Change | None:
    """None where there is no gain to judge."""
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
    """Three, or more for a loss in units so small that three would hide it."""
    largest = max((abs(score) for score in scores if _is_known(score) and score), default=1)
    needed = DECIMALS - 1 - math.floor(math.log10(largest))
    return min(max(needed, DECIMALS), MOST_DECIMALS)


def places_of(score: Score) -> int:
    """To which one metric's figures are shown."""
    return decimals_for([score.alone, score.together])


def least_shown(places: int) -> float:
    """The smallest difference that isn't rounded to zero."""
    return 0.5 / 10.0**places


def written(value: float | None, places: int, sign: str = "", gap: str = "-") -> str:
    """A score, or with ``sign="+"`` a gain. One that is withheld or unknown is a dash."""
    if not _is_known(value):
        return gap
    return f"{value:{sign}z.{places}f}"


def written_interval(low: float | None, high: float | None, places: int, gap: str = "-") -> str:
    """The two ends. One that rounds to zero keeps its sign, which decides the verdict.

    >>> written_interval(-0.0002, 0.04, 3), written_interval(0, 0.04, 3)
    ('-0.000 to +0.040', '0.000 to +0.040')
    """
    if not _is_known(low):
        return gap
    ends = (f"{end:+.{places}f}" if end else written(0, places) for end in (low, high))
    return " to ".join(ends)


def _is_known(value: float | None) -> bool:
    return value is not None and not math.isnan(value)
