"""Weights from the predictions themselves, which need no self-reported number."""

import math
from dataclasses import replace

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.methods.predictions.heard import Heard, among
from flower_cl.methods.predictions.paper import score_weights

SAMPLE_ROWS = 1000
KEPT_SHARE = 0.6
BELIEVED_QUANTILE = 0.7
MOST_ROWS = 2.0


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


def credible(heard: Heard) -> Heard:
    """The voices that a majority agrees with, none claiming much more than the others do.

    A voice's support is its agreement with the voice that completes a majority around it. Liars
    who collude agree perfectly with each other but, while they are a minority, reach no further.
    """
    pairs = agreement(heard.predictions)
    np.fill_diagonal(pairs, 1)
    closest_first = -np.sort(-pairs, axis=1)
    support = closest_first[:, len(pairs) // 2]
    usual = np.median(support)
    supported = support >= min(KEPT_SHARE * usual, usual)
    kept = among(heard, supported | (np.array(heard.names) == heard.listener))
    return replace(
        kept,
        scores=_capped_scores(kept.scores),
        class_counts=_capped_counts(kept.class_counts),
    )


def _capped_scores(scores: Floats) -> Floats:
    if np.isnan(scores).all():
        return scores
    believed = np.nanquantile(scores, BELIEVED_QUANTILE, method="lower")
    return np.asarray(np.minimum(scores, believed))


def _capped_counts(counts: Floats) -> Floats:
    sizes = counts.sum(axis=1, keepdims=True)
    if np.isnan(sizes).all():
        return counts
    believed = MOST_ROWS * np.nanmedian(sizes)
    return np.asarray(counts * np.minimum(1, believed / np.maximum(sizes, 1)))
