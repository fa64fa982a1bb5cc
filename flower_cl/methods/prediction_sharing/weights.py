"""The built-in ways to weigh senders. ``WEIGHTS`` lists them, and peers.py has the default."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from flower_cl.core.arrays import Floats, Ints, normalise
from flower_cl.methods.prediction_sharing.heard import Heard, with_missing_filled
from flower_cl.methods.prediction_sharing.paper import label, score_weights, weighted_sum

HALF_KNOWN_ROWS = 10
TYPICAL_ROWS = 100
EASE_DISCOUNT = 0.3


def class_counts(heard: Heard) -> Floats:
    """Each sender's training rows by class. Withheld counts are guessed from its predictions."""
    reported = ~np.isnan(heard.class_counts.sum(axis=1))
    if reported.all():
        return heard.class_counts

    size = float(TYPICAL_ROWS)
    if reported.any():
        size = np.median(heard.class_counts[reported].sum(axis=1))
    shown = np.ones((1, 1))
    if heard.predictions.shape[2] > 1:
        shown = heard.predictions.mean(axis=1)
    return np.where(reported[:, None], heard.class_counts, shown * size)


def by_class(heard: Heard, gamma: float) -> Floats:
    """Weigh each sender for each class, by its score and by its rows of that class."""
    counts = class_counts(heard)
    scores = with_missing_filled(heard.scores - ease(counts))
    trust = score_weights(scores, heard.edge_weights * breadth(counts), gamma)
    return normalise(on_each_class(trust, counts), axis=0)


def ease(counts: Floats) -> Floats:
    """How much to take off each score, since rows that are mostly of one class validate well."""
    return np.asarray(EASE_DISCOUNT * normalise(counts).max(axis=1))


def breadth(counts: Floats) -> Floats:
    """A factor on each sender's weight, which grows with its rows and with their variety."""
    rows = counts.sum(axis=1)
    if counts.shape[1] > 1:
        rows = rows * (1 - (normalise(counts) ** 2).sum(axis=1))
    return np.asarray(np.sqrt(rows + 0.1))


def on_each_class(trust: Floats, counts: Floats) -> Floats:
    """Spread each sender's trust over the classes, with less where it has few rows."""
    return trust[:, None] * counts / (counts + HALF_KNOWN_ROWS)


# Weights from the predictions themselves, which need no self-reported number.

SAMPLE_ROWS = 1000


def agreement(predictions: Floats) -> Floats:
    """For each pair of senders, how far they agree beyond chance: 1 is fully, 0 is not at all.

    That is Cohen's kappa on their labels or, in regression, Lin's concordance.

    >>> sent = np.eye(2)[[[0, 0, 1, 1], [0, 0, 1, 1], [0, 1, 0, 1]]]
    >>> agreement(sent)[0].tolist()
    [1.0, 1.0, 0.0]
    """
    stride = math.ceil(predictions.shape[1] / SAMPLE_ROWS)
    sample = predictions[:, ::stride].astype(np.float64)
    senders, rows, classes = sample.shape
    if classes > 1:
        sample = np.eye(classes)[sample.argmax(axis=2)]

    flat = sample.reshape(senders, -1)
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
    """Weigh each sender by its mean agreement with the others."""
    pairs = agreement(heard.predictions)
    scores = (pairs.sum(axis=1) - pairs.diagonal()) / max(len(pairs) - 1, 1)
    return score_weights(scores, heard.edge_weights, gamma)[:, None]


RuleName: TypeAlias = Literal["class-wise", "score", "even", "agreement", "robust"]


def by_score(heard: Heard, gamma: float) -> Floats:
    """Weigh each sender by its validation score, as the paper does."""
    return score_weights(with_missing_filled(heard.scores), heard.edge_weights, gamma)[:, None]


def evenly(heard: Heard, gamma: float) -> Floats:
    """Weigh each sender by its edge alone."""
    return normalise(heard.edge_weights)[:, None]


WEIGHTS: dict[str, Callable[[Heard, float], Floats]] = {
    "score": by_score,
    "even": evenly,
    "agreement": by_agreement,
    "robust": by_class,  # of the credible senders
}
"""Each rule returns a row for each sender, with one column or with one for each class."""


# The "robust" rule, for runs in which a minority of the senders may lie.
#
# A sender is rated on all its rows, twice. In each class it is believed as far as the others bear
# it out. And on each row it can claim no more than a large part of the others do. What is not
# believed is replaced by what the others agree on, and ``by_class`` does the rest.

CORROBORATED = 0.4
"""A claim about a row stands as far as senders with this share of the weight make it."""
BELIEVED = (0.5, 0.8)
"""The shares of the usual sender's merit between which belief in a sender rises to 1."""
LEAST_BELIEF = 1e-3
PASSES = 3
BENEFIT_OF_DOUBT = 3
"""A sender is taken to have been right about so many more rows, in each class."""
HALF_ACCOUNTABLE_ROWS = 2
WELL_KNOWN = 0.25
DENIAL = 0.15
"""A sender is a liar if it has under this share of the usual recall of a class it knows well."""
BOLDNESS = 4
"""Probabilities are compared at this power, so that the surest sender doesn't set the standard."""


def credible(heard: Heard) -> Heard:
    """Cut each sender's predictions, score and counts down to what can be believed."""
    counts = modest_counts(class_counts(heard))
    base_weights = normalise(on_each_class(heard.edge_weights * breadth(counts), counts), axis=0)
    belief = _belief(heard.predictions, counts, base_weights)
    weights = normalise(base_weights * belief, axis=0)

    kept = corroborated(heard.predictions, weights)
    if kept.shape[2] > 1:
        agreed = normalise(weighted_sum(kept, weights))
        kept = kept * belief[:, None, :]
        kept += (1 - kept.sum(axis=2, keepdims=True)).clip(0) * agreed
    return replace(
        heard,
        predictions=kept,
        edge_weights=heard.edge_weights * belief.max(axis=1),
        scores=_modest_scores(heard.scores, counts),
        class_counts=counts,
    )


def modest_counts(counts: Floats) -> Floats:
    """Scale class counts down, so that no sender has more rows than the median one claims."""
    sizes = counts.sum(axis=1, keepdims=True)
    return np.asarray(counts * np.minimum(1, np.median(sizes) / np.maximum(sizes, 1)))


def _modest_scores(scores: Floats, counts: Floats) -> Floats:
    if np.isnan(scores).all():
        return scores
    usual = np.nanquantile(scores - ease(counts), 0.5, method="lower")
    return np.asarray(np.minimum(scores, usual + ease(counts)))


def corroborated(predictions: Floats, weights: Floats) -> Floats:
    """Clip predictions to what enough senders support: probabilities above, numbers both ways.

    >>> sent = np.array([1.0, 2.0, 3.0, 1e6]).reshape(4, 1, 1)
    >>> corroborated(sent, np.full((4, 1), 0.25)).ravel().tolist()
    [2.0, 2.0, 3.0, 3.0]
    """
    by_row = weights[:, None, :]
    kept = np.minimum(predictions, highest_held(predictions, by_row, CORROBORATED))
    if predictions.shape[2] == 1:
        kept = np.maximum(kept, -highest_held(-predictions, by_row, CORROBORATED))
    return np.asarray(kept)


def highest_held(values: Floats, weights: Floats, share: float) -> Floats:
    """Along the first axis, the highest value that more than this share of the weight reaches."""
    order = np.argsort(-values, axis=0, kind="stable")
    held = np.take_along_axis(np.broadcast_to(weights, values.shape), order, axis=0).cumsum(axis=0)
    place = np.argmax(held > share, axis=0)[None]
    return np.take_along_axis(values, np.take_along_axis(order, place, axis=0), axis=0)


def _belief(predictions: Floats, counts: Floats, base_weights: Floats) -> Floats:
    """How far each sender is believed on each class.

    Each pass goes by what the senders believed so far agree on.
    """
    is_regression = predictions.shape[2] == 1
    if not is_regression:
        predictions = normalise(predictions**BOLDNESS)
    belief = np.ones_like(base_weights)
    for _ in range(PASSES):
        weights = normalise(base_weights * belief, axis=0)
        agreed = weighted_sum(corroborated(predictions, weights), weights)
        if is_regression:
            merits = _closeness(predictions, agreed, base_weights)
        else:
            merits = _borne_out(predictions, label(agreed), counts, base_weights)
        belief = np.interp(merits, BELIEVED, [LEAST_BELIEF, 1])
    return belief


def _borne_out(predictions: Floats, agreed: Ints, counts: Floats, base_weights: Floats) -> Floats:
    """The worst of a sender's recall of a class, its precision, and their mean over its classes.

    A sender answers only for the rows of classes that it has seen. On others it can only guess.
    """
    classes = predictions.shape[2]
    rows_agreed = np.bincount(agreed, minlength=classes)
    accountable = counts / (counts + HALF_ACCOUNTABLE_ROWS)
    recall = np.empty_like(base_weights)
    precision = np.empty_like(base_weights)
    for sender, labels in enumerate(predictions.argmax(axis=2)):
        right = np.bincount(labels[labels == agreed], minlength=classes) + BENEFIT_OF_DOUBT
        wrong = np.bincount(labels, accountable[sender, agreed] * (labels != agreed), classes)
        recall[sender] = right / (rows_agreed + BENEFIT_OF_DOUBT)
        precision[sender] = right / (right + wrong)
    recall = _of_usual(recall, base_weights)
    by_class = np.minimum(recall, _of_usual(precision, base_weights))
    overall = (by_class * normalise(counts)).sum(axis=1, keepdims=True)
    knows_well = counts >= WELL_KNOWN * counts.max(axis=1, keepdims=True)
    denies = (knows_well & (recall < DENIAL)).any(axis=1, keepdims=True)
    return np.where(denies, 0, np.minimum(by_class, overall))


def _closeness(predictions: Floats, agreed: Floats, base_weights: Floats) -> Floats:
    distances = np.abs(predictions - agreed).mean(axis=1, dtype=np.float64)
    return np.sqrt(_of_usual(1 / np.maximum(distances, np.finfo(np.float32).tiny), base_weights))


def _of_usual(merits: Floats, base_weights: Floats) -> Floats:
    """Merits as shares of the usual one, up to 1, so that a liar can't earn weight to spend."""
    return np.asarray(np.minimum(merits / highest_held(merits, base_weights, 0.5), 1))
