"""Weights from the predictions themselves, which need no self-reported number."""

import math

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.methods.predictions.heard import Heard
from flower_cl.methods.predictions.paper import score_weights

SAMPLE_ROWS = 1000


def agreement(predictions: Floats) -> Floats:
    """For each pair of voices, how far they agree beyond chance: 1 is fully, 0 is not at all.

    That is Cohen's kappa on their labels or, in regression, Lin's concordance.

    >>> says = np.eye(2)[[[0, 0, 1, 1], [0, 0, 1, 1], [0, 1, 0, 1]]]
    >>> agreement(says)[0].tolist()
    [1.0, 1.0, 0.0]
    """
    stride = math.ceil(predictions.shape[1] / SAMPLE_ROWS)
    sample = predictions[:, ::stride].astype(np.float64)
    voices, rows, classes = sample.shape
    if classes > 1:
        sample = np.eye(classes)[sample.argmax(axis=2)]

    flat = sample.reshape(voices, -1)
    means = sample.mean(axis=1)
    observed = flat @ flat.T / rows
    by_chance = means @ means.T
    with_itself = observed.diagonal()
    most = (with_itself[:, None] + with_itself) / 2 - by_chance
    beyond: Floats = np.divide(
        observed - by_chance, most, out=np.zeros_like(most), where=most > 1e-12
    )
    return beyond


def by_agreement(heard: Heard, gamma: float) -> Floats:
    """A voice's score is its mean agreement with the others."""
    pairs = agreement(heard.predictions)
    scores = (pairs.sum(axis=1) - pairs.diagonal()) / max(len(pairs) - 1, 1)
    return score_weights(scores, heard.edge_weights, gamma)[:, None]
