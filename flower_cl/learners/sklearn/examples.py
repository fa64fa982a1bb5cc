"""Turning soft targets into what an estimator takes: one label or number a row, with a weight."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints, along_rows, normalise
from flower_cl.tasks import Task

SMALLEST_SHARE = 0.1
"""A class with a smaller share of a soft target than this gets no copy of the row."""
SMALLEST_RARE_SHARE = 1e-3
"""That limit with two classes, where small shares may be all that there is of a rare one."""


@dataclass(frozen=True)
class Examples:
    """Training examples: each a row's position, a class's position or its numbers, and a weight."""

    positions: Ints
    answers: NDArray[Any]
    weights: Floats

    @classmethod
    def hard(cls, targets: Floats, weights: Floats, task: Task) -> Self:
        """One example for each row."""
        answers: NDArray[Any]
        if not task.kind.has_classes:
            answers = targets[:, 0] if targets.shape[1] == 1 else targets
        elif _keeps_rare(task):
            answers = _likeliest_rows(targets)
        else:
            answers = targets.argmax(axis=1)
        return cls(np.arange(len(targets)), answers, weights)

    @classmethod
    def soft(cls, targets: Floats, weights: Floats, task: Task) -> Self:
        """A weighted copy of each row for each class that has a share of its soft target."""
        if not task.kind.has_classes:
            return cls.hard(targets, weights, task)
        smallest = SMALLEST_RARE_SHARE if _keeps_rare(task) else SMALLEST_SHARE
        kept = targets >= np.minimum(along_rows(np.maximum, targets), smallest)
        copies, codes = np.nonzero(kept)
        shares = normalise(targets * kept)[copies, codes]
        return cls(copies, codes, weights[copies] * shares)

    def __len__(self) -> int:
        return len(self.positions)

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        """The examples that a mask chooses."""
        return type(self)(self.positions[chosen], self.answers[chosen], self.weights[chosen])

    def with_whole_weights(self) -> Self:
        """The examples with their weights rounded, though never from above zero to zero."""
        whole = np.maximum(np.rint(self.weights), self.weights > 0)
        return replace(self, weights=whole.astype(np.intp))

    def without_rare(self, fewest: float, own: int) -> Self:
        """Drop classes with under ``fewest`` examples, except those of the first ``own`` rows."""
        is_common = np.bincount(self.answers) >= fewest
        is_common[self.answers[self.positions < own]] = True
        if is_common.sum() < 2:
            return self
        return self.where(is_common[self.answers])


def _keeps_rare(task: Task) -> bool:
    return task.keeps_rare and task.outputs == 2


def _likeliest_rows(targets: Floats) -> Ints:
    """Labels that keep two classes' shares, where the likelier class alone would lose a rare one.

    >>> _likeliest_rows(np.array([[0.6, 0.4], [0.7, 0.3], [0.7, 0.3]])).tolist()
    [1, 0, 0]
    """
    risks = targets[:, 1]
    riskiest = np.argsort(-risks, kind="stable")[: round(float(risks.sum()))]
    codes = np.zeros(len(risks), np.intp)
    codes[riskiest] = 1
    return codes
