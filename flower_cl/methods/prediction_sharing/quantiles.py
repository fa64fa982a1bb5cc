"""Quantile models: which quantile a party states to its peers, and how such a model is judged."""

import math
from functools import partial

import numpy as np
from scipy.special import ndtri

from flower_cl.core.arrays import Floats
from flower_cl.core.seeds import stream
from flower_cl.learners.model import Model
from flower_cl.learners.preferences import quantiles_of
from flower_cl.metrics.scoring import Metric

DECIMALS = 6
"""Quantiles that agree to so many decimals are one, however each library stores its own."""
COVERAGE_ERRORS = 2.0
SCATTER = 0.3
"""The noise on a quantile's pseudo-labels, as a share of their standard deviation."""


def stated_quantiles(model: Model) -> list[float | None] | None:
    """The quantile of each column, or None if the model has none. A median counts as a mean."""
    levels = [None if x in (None, 0.5) else round(x, DECIMALS) for x in quantiles_of(model)]
    return None if all(level is None for level in levels) else levels


def scattered(targets: Floats, model: Model) -> Floats:
    """Add noise to a quantile model's pseudo-labels, such that they are its quantile of the result.

    Its loss needs rows on both sides. Without them it ends past most of the pseudo-labels, and a
    booster stops learning where rounding has made those equal. Any other model's stay as they are.
    """
    quantiles = stated_quantiles(model)
    if quantiles is None:
        return targets
    rows = len(targets)
    noise = ndtri((stream("scatter").permutation(rows) + 0.5) / rows)[:, None]
    levels = np.array(quantiles, float).clip(0.001, 0.999)
    spreads = SCATTER * np.ma.masked_invalid(targets).std(axis=0).filled(0)
    return np.asarray(targets + spreads * np.nan_to_num(noise - ndtri(levels)), np.float32)


def pinball(level: float) -> Metric:
    """The loss that the true quantile minimises."""
    return Metric("neg_pinball_loss", partial(_pinball_loss, level), is_share=False)


def _pinball_loss(level: float, truth: Floats, predicted: Floats) -> float:
    misses = np.asarray(truth, np.float64) - predicted
    return float(np.maximum(level * misses, (level - 1) * misses).mean())


def lost_coverage(level: float, truth: Floats, alone: Floats, together: Floats) -> str | None:
    """Say so if the share of rows under the predictions is further from ``level`` beyond chance.

    >>> truth = np.arange(100.0)
    >>> lost_coverage(0.9, truth, alone=np.full(100, 89), together=np.full(100, 59))
    'its 90% quantile covers 90% of 100 held-out rows alone, and 60% together'
    """
    before, after = (float(np.mean(truth <= predicted)) for predicted in (alone, together))
    chance = COVERAGE_ERRORS * math.sqrt(level * (1 - level) / len(truth))
    if abs(after - level) <= max(abs(before - level), chance):
        return None
    rows = f"{len(truth):,} held-out rows"
    quantile = f"{100 * level:g}% quantile"
    return f"its {quantile} covers {before:.0%} of {rows} alone, and {after:.0%} together"
