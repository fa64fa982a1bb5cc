"""Weights that trust each voice on the classes that it has seen, and the pool's class mix."""

from dataclasses import replace

import numpy as np

from flower_cl.base.arrays import Floats, normalise
from flower_cl.methods.predictions.heard import Heard
from flower_cl.methods.predictions.paper import score_weights, weighted_average

HALF_KNOWN_ROWS = 10
EASE_DISCOUNT = 0.3
SMALLEST_SHARE = 0.01
COUNTS_PULL = 0.3
MIX_PASSES = 3


def class_counts(heard: Heard) -> Floats:
    """Each voice's training rows by class. Where withheld, what its predictions show."""
    told = ~np.isnan(heard.class_counts.sum(axis=1))
    if told.all():
        return heard.class_counts
    typical_size = np.median(heard.class_counts[told].sum(axis=1)) if told.any() else 100
    shown = heard.predictions.mean(axis=1) if heard.predictions.shape[2] > 1 else np.ones((1, 1))
    return np.where(told[:, None], heard.class_counts, shown * typical_size)


def by_class(heard: Heard, gamma: float) -> Floats:
    """A vote for a class counts by how well the voice knows that class, and by its score.

    A voice whose rows are mostly of one class validates well and has learned little. So its score
    is marked down by that share, and its say grows with its rows' variety.
    """
    counts = class_counts(heard)
    shares, sizes = normalise(counts), counts.sum(axis=1)
    variety = sizes * (1 - (shares**2).sum(axis=1)) if counts.shape[1] > 1 else sizes
    scores = heard.scores - EASE_DISCOUNT * shares.max(axis=1)
    trust = score_weights(scores, heard.edge_weights * np.sqrt(variety + 0.1), gamma)
    return normalise(trust[:, None] * counts / (counts + HALF_KNOWN_ROWS), axis=0)


def under_mix(heard: Heard, mix: Floats) -> Heard:
    """What the voices would say, by Bayes' rule, had their own rows followed ``mix``.

    After the first round they have been taught from the pool, and need no correction.
    """
    if heard.round > 0:
        return heard
    ratios = (mix + SMALLEST_SHARE) / (normalise(class_counts(heard)) + SMALLEST_SHARE)
    return replace(heard, predictions=normalise(heard.predictions * ratios[:, None, :]))


def class_mix(heard: Heard, weights: Floats) -> Floats:
    """The pool's share of each class, as far as one party's neighbourhood shows it.

    Under label skew the voices' own rows are a poor sample of the pool. So their mix only starts
    and steadies a few passes of expectation-maximisation over their predictions.
    """
    if heard.round > 0:
        return np.asarray(weighted_average(heard.predictions, weights).mean(axis=0))
    mix = counted = normalise(heard.edge_weights @ class_counts(heard))
    for _ in range(MIX_PASSES):
        shown = weighted_average(under_mix(heard, mix).predictions, weights).mean(axis=0)
        mix = (shown + COUNTS_PULL * counted) / (1 + COUNTS_PULL)
    return mix
