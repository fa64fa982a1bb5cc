"""Rounds predictions to a few levels, since exact ones can be solved for a model's train rows.

Nothing here is random, and no level depends on which rows were asked about. So asking again gives
the same answer, and there is no fresh rounding to average over.
"""

import numpy as np

from flower_cl.core.arrays import Floats, along_rows, normalise

LOG_STEP = 1 / 3
"""Neighbouring levels of a probability differ by this much in the logarithm: a factor of 1.4."""
LOG_LEVELS = 48
"""A class that is less likely than the lowest level, about 1e-7, gets zero."""
STEPS_IN_DOUBLING = 4


def round_probabilities(probabilities: Floats) -> Floats:
    """Round each class's odds against the likeliest, to levels evenly spaced in the logarithm.

    That keeps small risks apart, and the likeliest class stays the likeliest.

    >>> exact = np.array([[0.999, 0.001], [0.998, 0.002], [0.9979, 0.0021], [0.5, 0.5]])
    >>> round_probabilities(exact)[:, 1].astype(float).round(4).tolist()
    [0.0011, 0.0021, 0.0021, 0.5]
    """
    exact = probabilities.astype(np.float64)
    with np.errstate(divide="ignore"):
        steps = np.log(along_rows(np.maximum, exact) / exact.clip(0)) / LOG_STEP
    levels = np.where(steps > 0, np.floor(steps) + 0.5, 0)
    odds = np.where(levels < LOG_LEVELS, np.exp(-LOG_STEP * levels), 0)
    return normalise(odds).astype(np.float32)


def round_numbers(numbers: Floats, usual: Floats, steps_in_spread: int = 4) -> Floats:
    """Round numbers to steps that are a fraction of the spread of the ``usual`` ones.

    Steps are powers of two, so they show little of the spread. They grow with the distance from
    the median, so that an outlier shows no more digits than the rest. No number changes its sign.

    >>> usual = np.array([4.0, 5.0, 6.0, 7.0])
    >>> round_numbers(np.array([5.1, 5.4, -0.01, 1000.0]), usual).tolist()
    [5.0, 5.5, -0.5, 1029.5]
    """
    median = np.median(usual.astype(np.float64))
    least = _power_of_two(np.abs(usual - median).mean() / steps_in_spread)
    centre = _nearest(np.asarray(median), least)
    offsets = numbers - centre
    steps = np.maximum(_power_of_two(np.abs(offsets) / STEPS_IN_DOUBLING), least)
    rounded = centre + _nearest(offsets, steps)
    keeps_sign = np.sign(rounded) == np.sign(numbers)
    return np.where(keeps_sign, rounded, np.sign(numbers) * steps / 4).astype(np.float32)


def _power_of_two(values: Floats) -> Floats:
    """The largest power of two that is no more than each value. Zero stays zero."""
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.ceil(fractions), exponents - 1))


def _nearest(values: Floats, steps: Floats) -> Floats:
    """Round each value to a multiple of its step. Where the step is zero, keep the value."""
    return np.where(steps > 0, np.round(values / np.where(steps > 0, steps, 1)) * steps, values)
