"""The weighted mean of two models' outputs. An export carries this file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def blended(together: NDArray[Any], alone: NDArray[Any], shares: Sequence[float]) -> NDArray[Any]:
    """Give ``alone`` its share of each column. Where one of the two is NaN, the other counts.

    >>> blended(np.array([[0.0, 1.0]]), np.array([[1.0, np.nan]]), [0.25, 0.5]).tolist()
    [[0.25, 1.0]]
    """
    weights = np.asarray(shares, together.dtype)
    mean = (1 - weights) * together + weights * alone
    return np.where(np.isnan(alone), together, np.where(np.isnan(together), alone, mean))
