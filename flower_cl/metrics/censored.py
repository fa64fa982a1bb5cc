"""Estimates from events and times, where some rows were censored before any event."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats


def kaplan_meier(labels: NDArray[Any], times: Floats, *, of_censoring: bool = False) -> Floats:
    """The chance of no event until each of the ``times`` or, if asked for, of no censoring.

    An event comes before a censoring at the same time.

    >>> from flower_cl.data.records import observations_of
    >>> labels = observations_of([True, False, True, False], [1, 2, 3, 4])
    >>> kaplan_meier(labels, np.array([0.5, 2, 3])).tolist()
    [1.0, 0.75, 0.375]
    """
    distinct, place, leaving = np.unique(labels["time"], return_inverse=True, return_counts=True)
    ended = np.bincount(place, labels["event"], len(distinct))
    at_risk = leaving[::-1].cumsum()[::-1]
    hazards = (
        (leaving - ended) / np.maximum(at_risk - ended, 1) if of_censoring else ended / at_risk
    )
    curve = np.concatenate([[1], np.cumprod(1 - hazards)])
    return np.asarray(curve[np.searchsorted(distinct, times, "right")])


def brier_by_row(labels: NDArray[Any], curves: Floats, times: Floats) -> Floats:
    """Each row's squared error, averaged over those of the ``times`` that the follow-up spans.

    A row counts until it is censored. It is weighted by the inverse of the chance of not being
    censored by then, which these rows estimate, after Graf and others. NaN if no time is spanned.
    """
    events, own = labels["event"], labels["time"]
    spanned = (times >= own.min()) & (times < own.max())
    if not spanned.any():
        return np.full(len(labels), np.nan)
    times, curves = times[spanned], curves[:, spanned].astype(np.float64)
    by_time, by_row = (_inverse(kaplan_meier(labels, x, of_censoring=True)) for x in (times, own))
    if_ended = np.square(curves) * (events * by_row)[:, None]
    errors = np.where(own[:, None] > times, np.square(1 - curves) * by_time, if_ended)
    if len(times) == 1:
        return errors[:, 0]
    middles = (errors[:, 1:] + errors[:, :-1]) / 2
    return np.asarray(middles @ np.diff(times) / np.ptp(times))


def _inverse(chances: Floats) -> Floats:
    return 1 / np.where(chances > 0, chances, np.inf)
