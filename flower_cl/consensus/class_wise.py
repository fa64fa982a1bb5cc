"""Weights that trust each voice on the classes that it has seen."""

import numpy as np

from flower_cl.arrays import Floats, normalise
from flower_cl.consensus.heard import Heard
from flower_cl.consensus.paper import score_weights


def class_counts(heard: Heard) -> Floats:
    """Each voice's training rows by class. Where withheld, what its predictions show."""
    told = ~np.isnan(heard.class_counts.sum(axis=1))
    if told.all():
        return heard.class_counts
    typical_size = np.median(heard.class_counts[told].sum(axis=1)) if told.any() else 1.0
    shown = heard.predictions.mean(axis=1) * typical_size
    return np.where(told[:, None], heard.class_counts, shown)


def class_mix(heard: Heard) -> Floats:
    """The share of each class among the training rows of everyone that is heard."""
    return normalise((class_counts(heard) * heard.edge_weights[:, None]).sum(axis=0))


def by_class(heard: Heard, gamma: float) -> Floats:
    """A vote for a class counts by the voice's share of that class's rows, and by its score.

    A voice that holds few classes validates well on them, so its score is first multiplied by
    how much of the neighbourhood's class mix its own covers.
    """
    counts = class_counts(heard)
    coverage = np.minimum(normalise(counts), class_mix(heard)).sum(axis=1)
    trust = score_weights(heard.scores * coverage, heard.edge_weights, gamma)
    return normalise(trust[:, None] * counts, axis=0)
