"""Events and survival curves in one form, from which hazards can be learned.

The hazard is taken to be constant between two of the run's times. A row then counts by how much of
each interval it was at risk for, and whether it ended there. A curve gives the expected values.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from flower_cl.core.arrays import Floats
from flower_cl.learners.survival.link import Link, on_a_line, shares_passed
from flower_cl.tasks.survival import Observed, Survival

LOWEST_SURVIVAL = 1e-7
PRIOR_EVENTS = 0.1
"""Each interval has so many made-up events at the overall rate, so that none has a hazard of 0."""
SPREADS = (0.05, 2.5)
"""The least and the most spread of the log hazard ratios, where a score's slope is fitted."""


class Intervals(NamedTuple):
    """For each row and interval: whether the row ``ended`` in it, and its share ``at_risk``."""

    ended: Floats
    at_risk: Floats

    @classmethod
    def of(cls, targets: Floats, kind: Survival, ends: Floats) -> "Intervals":
        """Read a learner's targets, for the intervals that end at these times."""
        ended, at_risk = np.zeros((2, len(targets), len(ends)))
        own, events, times = kind.observed(targets)
        at_risk[own] = shares_passed(ends, times).T.clip(max=1)
        ended[own] = events[:, None] & (np.searchsorted(ends, times)[:, None] == range(len(ends)))

        steps = np.diff(cumulative_hazards(targets[~own]), prepend=0, axis=1)
        totals = steps @ shares_passed(kind.times, ends)
        hazards = np.diff(totals, prepend=0, axis=1).clip(min=1e-12)
        ended[~own] = -np.exp(hazards - totals) * np.expm1(-hazards)
        at_risk[~own] = ended[~own] / hazards
        return cls(ended, at_risk)


def cumulative_hazards(curves: Floats) -> Floats:
    """The hazard that each row has gathered by each time. It is finite, and never falls."""
    hazards = -np.log(curves.astype(np.float64).clip(LOWEST_SURVIVAL, 1))
    return np.asarray(np.maximum.accumulate(hazards, axis=1))


def baseline_hazards(events: Floats, exposures: Floats, ends: Floats) -> Floats:
    """Each interval's hazard: its events, over its rows' hazard ratios at risk."""
    widths = np.diff(ends, prepend=0)
    rate = (events.sum() + PRIOR_EVENTS) / (exposures @ widths or ends[-1])
    return np.asarray((events + PRIOR_EVENTS) / (exposures + PRIOR_EVENTS / (rate * widths)))


class Meaning(NamedTuple):
    """What a model's scores are.

    Attributes
    ----------
    offset : that of a ``Link``, for scores that must be taken by their logarithm.
    sign : 1 for a risk, and -1 for a time.
    is_hazard : whether they are log hazard ratios then, and so need no slope.
    """

    offset: float | None = None
    sign: int = 1
    is_hazard: bool = False


def fit_link(
    scores: Floats, meaning: Meaning, targets: Floats, weights: Floats, kind: Survival
) -> Link:
    """Fit the link from a model's scores for some rows to their targets, by its likelihood.

    Curves are learned through stand-in events, which keep the rows' order but not their hazard
    ratios. So with any curves among the targets, the slope is always fitted.
    """
    ended, at_risk = Intervals.of(targets, kind, kind.times)
    events = weights @ ended
    values = on_a_line(scores, meaning.offset)
    spread = float(values.std())
    start = Link(meaning.offset, float(np.median(values)), meaning.sign, kind.times.tolist(), [])

    def with_baseline(link: Link) -> Link:
        exposures = (weights * np.exp(link.log_ratios(scores))) @ at_risk
        return replace(link, hazards=baseline_hazards(events, exposures, kind.times).tolist())

    def with_spread(wanted: float) -> Link:
        return with_baseline(replace(start, slope=meaning.sign * wanted / spread))

    def loss(wanted: float) -> float:
        link = with_spread(wanted)
        logs = link.log_ratios(scores)[:, None] + np.log(link.hazards)
        return float(weights @ (at_risk * np.exp(logs) - ended * logs).sum(axis=1))

    observed = kind.observed(targets)
    if not spread > 1e-12 or (meaning.is_hazard and observed.rows.all()):
        link = with_baseline(start)
    else:
        link = with_spread(float(minimize_scalar(loss, bounds=SPREADS, options={"xatol": 1e-3}).x))
    if not observed.rows.all():
        return link
    exact = _breslow(observed, weights, np.exp(link.log_ratios(scores)), kind.times)
    return replace(link, hazards=np.where(exact > 0, exact, link.hazards).tolist())


def _breslow(observed: Observed, weights: Floats, ratios: Floats, ends: Floats) -> Floats:
    """Breslow's estimate from exact times, summed over each interval. It is 0 with no event."""
    times, place = np.unique(observed.times, return_inverse=True)
    at_risk = np.bincount(place, weights * ratios)[::-1].cumsum()[::-1]
    jumps = np.bincount(place, weights * observed.events) / at_risk.clip(min=1e-300)
    sums = np.bincount(np.searchsorted(ends, times), jumps, len(ends))
    return np.asarray(sums[: len(ends)], np.float64)
