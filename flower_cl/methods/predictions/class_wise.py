"""Weights that trust each voice on the classes that it has seen."""

import numpy as np

from flower_cl.base.arrays import Floats, normalise
from flower_cl.methods.predictions.heard import Heard, with_gaps_filled
from flower_cl.methods.predictions.paper import score_weights

HALF_KNOWN_ROWS = 10
TYPICAL_ROWS = 100
EASE_DISCOUNT = 0.3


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
