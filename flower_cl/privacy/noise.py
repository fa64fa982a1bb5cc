"""Adds Gaussian noise to whole numbers, and works out what that costs in privacy.

OpenDP does both, and draws from the system's entropy, never from a seed.

A ``scale`` is the noise's standard deviation. It hides one row, which moves the votes by at most
``ONE_ROW`` in Euclidean length.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flower_cl.errors import require

ONE_ROW = 2**16
"""Stored charges are relative to this, so it can't change."""
SMALLEST_SHARE = 16
"""From this scale up, a sum of discrete Gaussians is as private as one, to within 1e-1000
(Kairouz, Liu and Steinke, "The distributed discrete Gaussian mechanism", 2021)."""
SCALES = range(ONE_ROW // 64, ONE_ROW * 2**20)
"""Among these is the scale for every epsilon and delta that a message can carry."""


def require_opendp() -> None:
    """Raise an error that says what to install, if OpenDP is missing."""
    require("private", "A privacy budget", "opendp")


def with_noise(values: NDArray[np.int64], scale: int) -> NDArray[np.int64]:
    """Add an independent draw from the discrete Gaussian to each value."""
    noisy = _gaussian(scale)(values.ravel().tolist())
    return np.array(noisy, np.int64).reshape(values.shape)


def epsilon_of(scales: Sequence[int], delta: float) -> float:
    """The epsilon of releases with these scales together, by zero-concentrated privacy (zCDP).

    Each release has a rho, which its scale fixes. OpenDP adds those up, and converts the sum.
    """
    return _epsilon_of(tuple(scales), delta) if scales else 0.0


@lru_cache(maxsize=256)
def _epsilon_of(scales: tuple[int, ...], delta: float) -> float:
    """Ask OpenDP. That takes a search, and a budget asks for the same at every check."""
    releases = [_gaussian(scale) for scale in scales]
    from opendp.combinators import make_composition, make_zCDP_to_approxDP

    together: Any = make_zCDP_to_approxDP(make_composition(releases))
    return float(together.map(ONE_ROW).epsilon(delta))


@lru_cache(maxsize=16)
def scale_for(epsilon: float, delta: float) -> int:
    """The smallest scale of noise that gives this guarantee."""
    place = bisect_left(SCALES, True, key=lambda scale: epsilon_of([scale], delta) <= epsilon)
    return SCALES[place]


def epsilon_left(scales: Sequence[int], total: float, delta: float) -> float:
    """The largest epsilon that one more release can have, so that all stay within ``total``.

    It is rounded down to three decimals, so a run that asks for exactly this much fits.
    """
    if not scales:
        return total
    place = bisect_left(SCALES, True, key=lambda new: epsilon_of([*scales, new], delta) <= total)
    if place == len(SCALES):
        return 0.0
    too_much = epsilon_of([SCALES[place] - 1], delta)
    return max(math.ceil(too_much * 1000) - 1, 0) / 1000


def share_of(scale: int, parties: int) -> int:
    """The scale that each party adds to a sum, so that all but any one add ``scale`` together.

    >>> share_of(1000, parties=5), share_of(1000, parties=2)
    (500, 1000)
    """
    return max(math.ceil(scale / math.sqrt(parties - 1)), SMALLEST_SHARE)


def scale_among(share: int, parties: int) -> int:
    """The scale that all but any one of so many parties add together, and at least one share.

    >>> scale_among(500, parties=5), scale_among(500, parties=2), scale_among(500, parties=0)
    (1000, 500, 500)
    """
    return math.isqrt(share**2 * max(parties - 1, 1))


@lru_cache(maxsize=16)
def _gaussian(scale: int) -> Any:
    require_opendp()
    from opendp.domains import atom_domain, vector_domain
    from opendp.measurements import make_gaussian
    from opendp.metrics import l2_distance
    from opendp.mod import enable_features

    enable_features("contrib")
    return make_gaussian(vector_domain(atom_domain(T="i64")), l2_distance(T="i64"), float(scale))
