"""Telling whether a brought model is still the same one, by what it says of a few rows."""

import numpy as np

from flower_cl.data.rows import Rows
from flower_cl.learners.model import Model

SIGNATURE_ROWS = 100


def signature_of(model: Model, rows: Rows) -> list[float]:
    """One number a row."""
    by_row = model.outputs(rows) @ np.arange(1, model.task.outputs + 1)
    return [float(value) for value in by_row]


def are_alike(then: list[float] | None, now: list[float] | None) -> bool:
    """Another machine may round otherwise."""
    if then is None or now is None:
        return then is now
    return np.allclose(then, now, rtol=1e-3, atol=1e-3 * np.abs(then).max())
