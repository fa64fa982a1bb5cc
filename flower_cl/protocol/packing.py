"""Packs predictions for travel, and checks those that arrive, with the scores beside them."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, are_probabilities, normalise, one_hot
from flower_cl.metrics.builtin import MetricName, is_possible
from flower_cl.protocol.base import Malformed

LARGEST_SCORE = 1e100
"""No honest metric goes past this, and sums of larger ones overflow."""

Precision: TypeAlias = Literal["float32", "float16", "8-bit", "labels"]


def pack(outputs: Floats, precision: Precision) -> NDArray[Any]:
    """Pack outputs in full, in fewer bits, or as one label a row.

    In 8 bits a row's largest value is 255, and square roots keep its small values apart.

    >>> pack(np.array([[0.8, 0.2]]), "8-bit").tolist(), pack(np.array([[0.8, 0.2]]), "labels")
    ([[255, 128]], array([0], dtype=uint8))
    """
    if precision == "labels":
        return np.asarray(outputs.argmax(axis=1), np.min_scalar_type(outputs.shape[1]))
    if precision == "8-bit":
        levels = np.sqrt(outputs / outputs.max(axis=1, keepdims=True)) * 255
        return np.asarray(levels.round(), np.uint8)
    if precision == "float16" and not _fits_16_bits(outputs):
        return outputs.astype(np.float32)
    return outputs.astype(precision)


def _fits_16_bits(outputs: Floats) -> bool:
    """Whether 16 bits hold these numbers. House prices overflow, and tiny numbers vanish."""
    largest = np.abs(outputs).max(initial=0)
    limits = np.finfo(np.float16)
    return bool(largest == 0 or limits.smallest_normal <= largest <= limits.max)


def unpack(
    packed: NDArray[Any] | None, rows: int, width: int, *, regression: bool = False
) -> Floats:
    """Unpack ``(rows, width)`` float32 outputs from any precision, or raise ``Malformed``."""
    if packed is None:
        raise Malformed("no predictions")
    if not regression and packed.shape == (rows,) and packed.dtype.kind == "u":
        if (packed >= width).any():
            raise Malformed("a label that is no class")
        return one_hot(packed, width)
    if packed.shape != (rows, width):
        raise Malformed(f"predictions of the wrong shape, {packed.shape} for {(rows, width)}")
    if not regression and packed.dtype == np.uint8 and packed.any(axis=1).all():
        return normalise(np.square(packed, dtype=np.float32))
    if packed.dtype not in (np.float32, np.float16):
        raise Malformed("predictions that are not 32-bit or 16-bit numbers")
    if not np.isfinite(packed).all():
        raise Malformed("NaN or infinite predictions")
    if not (regression or are_probabilities(packed)):
        raise Malformed("values that are no probabilities")
    return packed.astype(np.float32, copy=False)


def check_scores(metric: MetricName, *scores: float | None, validation: bool = False) -> None:
    """Refuse scores that no honest party could have reported."""
    for score in scores:
        possible = is_possible(metric, score, validation=validation)
        if not possible or abs(score or 0) > LARGEST_SCORE:
            raise Malformed("an impossible score")
