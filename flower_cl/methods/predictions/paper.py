"""Equations 4, 6 and 7 of Farina, "Collective Learning" (2019).

Equation 3, a party's prediction, and equation 5, its training step, are the learner's.
"""

import numpy as np
from scipy.special import softmax

from flower_cl.base.arrays import Floats, Ints, normalise
from flower_cl.methods.predictions.heard import Heard

UNSCORED_GAP = 0.1


def score_weights(scores: Floats, edge_weights: Floats, gamma: float) -> Floats:
    """Equations 6 and 7: weights in proportion to ``exp(gamma * score)``, with no overflow.

    A voice with no score counts as a little worse than the worst that has one.

    >>> score_weights(np.array([0.9, 0.9, 0.2]), np.ones(3), gamma=1000).round(3).tolist()
    [0.5, 0.5, 0.0]
    """
    known = ~np.isnan(scores)
    scores = np.where(known, scores, scores[known].min() - UNSCORED_GAP if known.any() else 0)
    weights: Floats = softmax(gamma * scores + np.log(edge_weights))
    return weights


def weighted_average(predictions: Floats, weights: Floats) -> Floats:
    """Inside equation 4's brackets. ``weights`` has a row per voice, and may differ by class."""
    weights = np.broadcast_to(weights, (len(predictions), predictions.shape[2]))
    average: Floats = np.einsum("vrc,vc->rc", predictions, weights)
    return normalise(average) if average.shape[1] > 1 else average


def label(targets: Floats) -> Ints:
    """Equation 4's lbl operator: the most likely class of each row."""
    codes: Ints = targets.argmax(axis=1)
    return codes


def by_score(heard: Heard, gamma: float) -> Floats:
    """The paper's weights for the voices that a party hears."""
    return score_weights(heard.scores, heard.edge_weights, gamma)[:, None]
