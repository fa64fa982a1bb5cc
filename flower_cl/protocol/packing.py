"""Unpacks and checks the predictions that arrive, and the scores beside them."""

from typing import Any

from numpy.typing import NDArray

from flower_cl.core.arrays import Floats
from flower_cl.metrics.builtin import MetricName, is_possible
from flower_cl.protocol.base import Malformed
from flower_cl.tasks.base import BadPredictions, TaskKind

LARGEST_SCORE = 1e100
"""No honest metric goes past this, and sums of larger ones overflow."""


def unpack(packed: NDArray[Any] | None, rows: int, kind: TaskKind) -> Floats:
    """Unpack a task's float32 outputs for so many rows, or raise ``Malformed``."""
    if packed is None:
        raise Malformed("no predictions")
    try:
        return kind.unpack(packed, rows)
    except BadPredictions as error:
        raise Malformed(str(error)) from None


def check_scores(metric: MetricName, *scores: float | None, validation: bool = False) -> None:
    """Refuse scores that no honest party could have reported."""
    for score in scores:
        possible = is_possible(metric, score, validation=validation)
        if not possible or abs(score or 0) > LARGEST_SCORE:
            raise Malformed("an impossible score")
