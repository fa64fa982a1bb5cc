"""Weights from the predictions themselves, which need no self-reported number."""

from dataclasses import replace

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.methods.predictions.heard import Heard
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
    sample = predictions[:, :: -(-predictions.shape[1] // SAMPLE_ROWS)].astype(np.float64)
    if sample.shape[2] > 1:
        sample = (sample.argmax(axis=2)[..., None] == np.arange(sample.shape[2])).astype(float)
    flat, means = sample.reshape(len(sample), -1), sample.mean(axis=1)
    products, by_chance = flat @ flat.T / sample.shape[1], means @ means.T
    sizes = products.diagonal()
    most = (sizes[:, None] + sizes) / 2 - by_chance
    beyond: Floats = np.divide(
        products - by_chance, most, out=np.zeros_like(most), where=most > 1e-12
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
    support = -np.sort(-pairs, axis=1)[:, len(pairs) // 2]
    usual, names = np.median(support), np.array(heard.names)
    kept = (support >= min(KEPT_SHARE * usual, usual)) | (names == heard.listener)
    scores, counts = heard.scores[kept], heard.class_counts[kept]
    if not np.isnan(scores).all():
        scores = np.minimum(scores, np.nanquantile(scores, BELIEVED_QUANTILE, method="lower"))
    if not np.isnan(sizes := counts.sum(axis=1, keepdims=True)).all():
        counts = counts * np.minimum(1, MOST_ROWS * np.nanmedian(sizes) / np.maximum(sizes, 1))
    return replace(
        heard,
        names=tuple(names[kept].tolist()),
        predictions=heard.predictions[kept],
        edge_weights=heard.edge_weights[kept],
        scores=scores,
        class_counts=counts,
    )
