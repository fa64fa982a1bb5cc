"""How much a party lets out. The party enforces this itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from flower_cl.core.arrays import Floats, along_rows, normalise, one_hot
from flower_cl.core.settings import Count, Delta, Epsilon, Natural, Stated, check_fields
from flower_cl.errors import SetupError
from flower_cl.methods import ExchangeName

# Rounding predictions to a few levels, since exact ones can be solved for a model's rows.
#
# Nothing here is random, and no level depends on which rows were asked about. So asking again gives
# the same answer, and there is no fresh rounding to average over.

LOG_STEP = 1 / 3
"""Neighbouring levels of a probability differ by this much in the logarithm: a factor of 1.4."""
LOG_LEVELS = 48
"""A class that is less likely than the lowest level, about 1e-7, gets zero."""
STEPS_IN_DOUBLING = 4


def round_probabilities(probabilities: Floats) -> Floats:
    """Each class's odds against the likeliest, on levels that are evenly spaced in the logarithm.

    That keeps small risks apart, and the likeliest class stays the likeliest.

    >>> said = np.array([[0.999, 0.001], [0.998, 0.002], [0.9979, 0.0021], [0.5, 0.5]])
    >>> round_probabilities(said)[:, 1].astype(float).round(4).tolist()
    [0.0011, 0.0021, 0.0021, 0.5]
    """
    said = probabilities.astype(np.float64)
    with np.errstate(divide="ignore"):
        steps = np.log(along_rows(np.maximum, said) / said.clip(0)) / LOG_STEP
    levels = np.where(steps > 0, np.floor(steps) + 0.5, 0)
    odds = np.where(levels < LOG_LEVELS, np.exp(-LOG_STEP * levels), 0)
    return normalise(odds).astype(np.float32)


def round_numbers(numbers: Floats, usual: Floats, steps_in_spread: int = 4) -> Floats:
    """Numbers in steps that are a fraction of the spread of the ``usual`` ones.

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
    """The largest that is no more than each value, or zero."""
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.ceil(fractions), exponents - 1))


def _nearest(values: Floats, steps: Floats) -> Floats:
    """Where the step is zero, the value itself."""
    return np.where(steps > 0, np.round(values / np.where(steps > 0, steps, 1)) * steps, values)


VIEWS_IN_A_RUN = 1
VIEWS_OF_A_POOL = 3
"""The caps on releases where ``max_views`` isn't given. docs/results.md has the measurements."""


def most_nominations(pool_rows: int) -> int:
    """How many rows of a pool a party nominates where ``max_nominations`` isn't given: a fifth."""
    return math.ceil(pool_rows / 5)


@dataclass(frozen=True, kw_only=True)
class Disclosure(Stated):
    """What a party lets out, whatever it is asked.

    Parameters
    ----------
    predictions : how exact they are. "coarse" ones are rounded, and can't be solved for the
        party's rows or unrelated columns: see docs/privacy.md. "rounded" cuts those further, to
        ``decimals``, and "labels" to the likeliest label. "full" ones are exact.
    scores : whether validation and test scores go out.
    class_counts : whether the number of training rows in each class goes out.
    ids : whether its pool's ids go out, as in label sharing, or a digest of each, as for
        ``match="common-ids"``.
    max_rows : the most rows that the party speaks about, in all runs together.
    family : the only family that it takes part in. By default either, but it speaks about its
        test rows only if this is "label-sharing".
    exchanges : those that it takes part in. A site must list "open" to take part in that. A
        simulated party that lists none takes part in all three.
    max_views : in label sharing, how often it releases refitted views, in all runs together.
        By default it does so once in a run, in the last round, and three times about one pool.
    max_nominations : in sealed label sharing, how many different rows it nominates, in all runs
        together. By default a fifth of each pool.
    epsilon, delta : its privacy budget, for all runs together. A party that has one takes part
        only in ``PrivateSharing``, and lets nothing else out that depends on its rows.
    """

    predictions: Literal["coarse", "full", "rounded", "labels"] = "coarse"
    decimals: Annotated[int, Field(ge=0, le=6)] = 1
    scores: bool = True
    class_counts: bool = True
    ids: bool = True
    max_rows: Count | None = None
    family: Literal["prediction-sharing", "label-sharing"] | None = None
    exchanges: Sequence[ExchangeName] = ("sealed", "summed")
    max_views: Natural | None = None
    max_nominations: Natural | None = None
    epsilon: Epsilon | None = None
    delta: Delta = 1e-5

    def __post_init__(self) -> None:
        check_fields(self, "disclosure")
        if not self.exchanges:
            raise SetupError("disclosure: exchanges is empty, so it could take part in no run.")
        object.__setattr__(self, "exchanges", tuple(self.exchanges))

    @property
    def is_exact(self) -> bool:
        """Whether predictions leave as the model makes them."""
        return self.predictions == "full"

    def views_within(self, agreed: int | None) -> int:
        """The stricter of ``max_views`` and what a run began with, which format 1 doesn't say."""
        caps = [cap for cap in (agreed, self.max_views) if cap is not None]
        return min(caps, default=VIEWS_IN_A_RUN)

    def blur(self, outputs: Floats, *, regression: bool = False) -> Floats:
        """The outputs as they may leave. Numbers are coarse already, since that takes the model.

        "rounded" gives the spare units to the largest remainders, so that rows still sum to 1.

        >>> Disclosure(predictions="rounded").blur(np.array([[0.34, 0.33, 0.33]])).tolist()
        [[0.4, 0.3, 0.3]]
        """
        if self.is_exact or (regression and self.predictions == "coarse"):
            return outputs
        if regression:
            return outputs.round(self.decimals if self.predictions == "rounded" else 0)
        if self.predictions == "labels":
            return one_hot(outputs.argmax(axis=1), outputs.shape[1])
        outputs = round_probabilities(outputs)
        if self.predictions == "coarse":
            return outputs
        scale = 10**self.decimals
        units, remainders = np.divmod(outputs.astype(np.float64) * scale, 1)
        spare_units = scale - units.sum(axis=1, keepdims=True)
        ranks = np.argsort(-remainders, axis=1, kind="stable").argsort(axis=1)
        rounded: Floats = (units + (ranks < spare_units)) / scale
        return rounded


# What a request may cost a site.


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A site refuses, before it does the work, whatever would pass one of these.

    Parameters
    ----------
    steps : training steps in a run. Those of reviews count, and so does shuffling a tiny pool.
    batch : rows in one step, and rows nominated in one round.
    classes : classes in a run that its own labels lack.
    memory_mb : for the arrays that one request brings or asks for. Its rows and model come on top.
    disk_mb : all that it keeps under its name in its folder. Once past it, it takes no new turn.
    """

    steps: Count = 1_000_000
    batch: Count = 65_536
    classes: Natural = 250
    memory_mb: Count = 2_000
    disk_mb: Count = 20_000

    def __post_init__(self) -> None:
        check_fields(self, "limits")
