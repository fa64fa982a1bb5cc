"""Testing whether one model is better than another beyond chance, on the same held-out rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints, normalise
from flower_cl.core.seeds import stream
from flower_cl.metrics.scoring import Metric
from flower_cl.tasks.base import TaskKind

RESAMPLES = 40
LEAST_SCATTER = 0.1
"""Added to the sum of the squared gains, so that many tiny gains don't count as a lead."""


class Lead(NamedTuple):
    """The scores of an old and a new model, and by how many standard errors the new is better."""

    old: float | None
    new: float | None
    errors: float


@dataclass(frozen=True)
class PairedTest:
    """Compares two models' outputs for the same held-out rows.

    Attributes
    ----------
    truth : the ``labels`` as targets.
    groups : a number for each row. Rows with the same are not independent.
    weights : how much each row counts.
    """

    labels: NDArray[Any]
    truth: Floats
    kind: TaskKind
    groups: Ints
    weights: Floats

    def lead_in_squared_error(self, old: Floats, new: Floats, unseen: float = 0) -> float:
        """By how many standard errors the new model's squared error is lower than the old one's.

        For classes that is the Brier score, which shows small changes too.

        ``unseen`` is the share of the population in classes that these rows and the old model
        lack. The new model is taken to do as well there as here, and the old one to score 1.
        """
        truth = self.truth.astype(np.float64)
        before, after = (self.kind.squared_errors(truth, outputs) for outputs in (old, new))
        shares = normalise(self.weights.astype(np.float64))
        gains = (1 - unseen) * (before - after) + unseen * (1 - after)
        gain = shares @ gains
        by_group = np.bincount(self.groups, shares * (gains - gain))
        floor = LEAST_SCATTER * np.square(np.bincount(self.groups, shares)).max()
        return float(gain / np.sqrt(np.square(by_group).sum() + floor))

    def lead(self, metric: Metric, old: Floats, new: Floats) -> Lead:
        """Compare by any metric, resampling whole groups. A metric with no answer gives no lead."""
        before, after = (metric(self.labels, outputs, self.kind) for outputs in (old, new))
        rng = stream("resamples")
        _, groups = np.unique(self.groups, return_inverse=True)
        count = groups.max() + 1
        gains = []
        for _ in range(RESAMPLES):
            copies = rng.multinomial(count, np.full(count, 1 / count))[groups]
            copies = copies * self.weights / self.weights.mean() + rng.rand(len(groups))
            drawn = np.repeat(np.arange(len(groups)), copies.astype(np.intp))
            if len(drawn):
                gains.append(gain(metric, self.labels[drawn], self.kind, new[drawn], old[drawn]))
        mean = float(np.mean(gains))
        if (self.weights == self.weights[0]).all():
            mean = gain(metric, self.labels, self.kind, new, old)
        scatter = max(float(np.std(gains)), abs(mean) / 10)
        return Lead(before, after, errors=float(mean / scatter) if scatter else 0.0)


def gain(metric: Metric, labels: NDArray[Any], kind: TaskKind, new: Floats, old: Floats) -> float:
    """By how much the ``new`` outputs score better. Zero where the metric has no answer."""
    after = metric(labels, new, kind)
    before = metric(labels, old, kind)
    if after is None or before is None:
        return 0.0
    return before - after if metric.is_loss else after - before
