"""A party's own weights for its train rows, which it states among its ``fit_params``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.errors import SetupError


def names_weights(argument: str) -> bool:
    """Whether this argument of ``fit`` is the rows' weights, for a model or a Pipeline's step."""
    return argument.rpartition("__")[2] == "sample_weight"


def stated_weights(arguments: Mapping[str, Any] | None) -> Any:
    """A weight for each train row, or None."""
    stated = [value for name, value in (arguments or {}).items() if names_weights(name)]
    if len(stated) > 1:
        raise SetupError("fit_params has more than one sample_weight. Give only the model's.")
    return next(iter(stated), None)


def checked_weights(given: Any, rows: int) -> Floats:
    """One number for each of so many rows, none of them negative."""
    try:
        weights = np.asarray(given, np.float32)
    except (TypeError, ValueError) as error:
        raise SetupError(f"sample_weight must be numbers: {error}") from error
    if weights.shape != (rows,):
        raise SetupError(f"train has {rows} rows, but sample_weight has shape {weights.shape}.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise SetupError("sample_weight has a gap or a negative number, or is all zero.")
    return weights
