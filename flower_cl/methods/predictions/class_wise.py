"""Weights that trust each voice on the classes that it has seen, and the pool's class mix."""

from dataclasses import replace

import numpy as np

from flower_cl.base.arrays import Floats, normalise
from flower_cl.methods.predictions.heard import Heard, with_gaps_filled
from flower_cl.methods.predictions.paper import score_weights, weighted_sum

HALF_KNOWN_ROWS = 10
TYPICAL_ROWS = 100
EASE_DISCOUNT = 0.3
SMALLEST_SHARE = 0.01
COUNTS_PULL = 0.3
MIX_PASSES = 3


def class_counts(heard: Heard) -> Floats:
    """Each voice's training rows by class. Where withheld, what its predictions show."""
    told = ~np.isnan(heard.class_counts.sum(axis=1))
    if told.all():
        return heard.class_counts

    size = float(TYPICAL_ROWS)
    if told.any():
        size = np.median(heard.class_counts[told].sum(axis=1))
    shown = np.ones((1, 1))
    if heard.predictions.shape[2] > 1:
        shown = heard.predictions.mean(axis=1)
    return np.where(told[:, None], heard.class_counts, shown * size)


def by_class(heard: Heard, gamma: float) -> Floats:
    """A vote for a class counts by how well the voice knows that class, and by its score."""
    counts = class_counts(heard)
    scores = with_gaps_filled(heard.scores - ease(counts))
    trust = score_weights(scores, heard.edge_weights * breadth(counts), gamma)
    return normalise(on_each_class(trust, counts), axis=0)


def ease(counts: Floats) -> Floats:
    """What a score is marked down by: rows that are mostly of one class validate well."""
    return np.asarray(EASE_DISCOUNT * normalise(counts).max(axis=1))


def breadth(counts: Floats) -> Floats:
    """A voice's say grows with its rows, and with their variety."""
    rows = counts.sum(axis=1)
    if counts.shape[1] > 1:
        rows = rows * (1 - (normalise(counts) ** 2).sum(axis=1))
    return np.asarray(np.sqrt(rows + 0.1))


def on_each_class(trust: Floats, counts: Floats) -> Floats:
    """Each voice's trust, cut for the classes of which it has few rows."""
    return trust[:, None] * counts / (counts + HALF_KNOWN_ROWS)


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
        return shown_mix(weighted_sum(heard.predictions, weights))
    counted = normalise(heard.edge_weights @ class_counts(heard))
    mix = counted
    for _ in range(MIX_PASSES):
        mix = next_mix(weighted_sum(under_mix(heard, mix).predictions, weights), counted)
    return mix


def shown_mix(total: Floats) -> Floats:
    """The share of each class in a weighted sum of predictions."""
    return np.asarray(normalise(total).mean(axis=0))


def next_mix(total: Floats, counted: Floats) -> Floats:
    """One pass: what the corrected voices show, pulled towards the mix of their own rows."""
    return (shown_mix(total) + COUNTS_PULL * counted) / (1 + COUNTS_PULL)
