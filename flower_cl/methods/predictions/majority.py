"""What "robust" meant in release 0.1.0, kept for the runs that it began."""

from dataclasses import replace

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.methods.predictions.agreement import agreement
from flower_cl.methods.predictions.heard import Heard, among

KEPT_SHARE = 0.6
BELIEVED_QUANTILE = 0.7
MOST_ROWS = 2.0
"""As a multiple of the median voice's."""


def backed_by_majority(heard: Heard) -> Heard:
    """The listener and the voices that a majority agrees with, none claiming much more than most.

    A voice's support is its agreement with the voice that completes a majority around it.
    """
    pairs = agreement(heard.predictions)
    np.fill_diagonal(pairs, 1)
    closest_first = -np.sort(-pairs, axis=1)
    support = closest_first[:, len(pairs) // 2]
    usual = np.median(support)
    is_backed = support >= min(KEPT_SHARE * usual, usual)
    is_listener = np.array(heard.names) == heard.listener
    kept = among(heard, is_backed | is_listener)
    return replace(
        kept, scores=_capped_scores(kept.scores), class_counts=_capped_counts(kept.class_counts)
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
    most = MOST_ROWS * np.nanmedian(sizes)
    return np.asarray(counts * np.minimum(1, most / np.maximum(sizes, 1)))
