"""The built-in ways to weigh voices, by name."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from flower_cl.core.arrays import Floats, Ints, normalise
from flower_cl.methods.prediction_sharing.heard import Heard, with_gaps_filled
from flower_cl.methods.prediction_sharing.paper import label, score_weights, weighted_sum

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


# Weights from the predictions themselves, which need no self-reported number.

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


RuleName: TypeAlias = Literal["class-wise", "score", "even", "agreement", "robust"]


def by_score(heard: Heard, gamma: float) -> Floats:
    """The paper's weights."""
    return score_weights(with_gaps_filled(heard.scores), heard.edge_weights, gamma)[:, None]


def evenly(heard: Heard, gamma: float) -> Floats:
    """The graph's weights alone."""
    return normalise(heard.edge_weights)[:, None]


WEIGHTS: dict[str, Callable[[Heard, float], Floats]] = {
    "score": by_score,
    "even": evenly,
    "agreement": by_agreement,
    "robust": by_class,  # of the credible voices
}
"""Each gives a row per voice, with one column or one per class. peers.py has the default."""


# The "robust" rule, for listeners among whose voices a minority may lie.
#
# A voice is judged on all its rows, twice. In each class it is believed as far as the others bear
# it out. And on each row it can claim no more than a large part of the others do. What is not
# believed is replaced by what the others agree on, and the class-wise rule does the rest.

SECONDED = 0.4
"""A claim about a row stands as far as voices with this share of the weight make it."""
BELIEVED = (0.5, 0.8)
"""The shares of the usual voice's merit between which belief in a voice rises to 1."""
LEAST_BELIEF = 1e-3
PASSES = 3
BENEFIT_OF_DOUBT = 3
"""In rows. A voice is taken to have been right about so many more, in each class."""
HALF_ACCOUNTABLE_ROWS = 2
WELL_KNOWN = 0.25
DENIAL = 0.15
"""A voice that has under this share of the usual recall, of a class it knows well, is a liar."""
BOLDNESS = 4
"""Voices are compared at this power of their probabilities, lest the surest set the standard."""


def credible(heard: Heard) -> Heard:
    """The voices as far as they can be believed. None claims more than the usual one."""
    counts = modest_counts(class_counts(heard))
    standing = normalise(on_each_class(heard.edge_weights * breadth(counts), counts), axis=0)
    belief = _belief(heard.predictions, counts, standing)
    weights = normalise(standing * belief, axis=0)

    kept = seconded(heard.predictions, weights)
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
    """The same class mixes, with no more rows than the median voice claims."""
    sizes = counts.sum(axis=1, keepdims=True)
    return np.asarray(counts * np.minimum(1, np.median(sizes) / np.maximum(sizes, 1)))


def _modest_scores(scores: Floats, counts: Floats) -> Floats:
    if np.isnan(scores).all():
        return scores
    usual = np.nanquantile(scores - ease(counts), 0.5, method="lower")
    return np.asarray(np.minimum(scores, usual + ease(counts)))


def seconded(predictions: Floats, weights: Floats) -> Floats:
    """A probability can only be too high. A number can be too low as well.

    >>> said = np.array([1.0, 2.0, 3.0, 1e6]).reshape(4, 1, 1)
    >>> seconded(said, np.full((4, 1), 0.25)).ravel().tolist()
    [2.0, 2.0, 3.0, 3.0]
    """
    by_row = weights[:, None, :]
    kept = np.minimum(predictions, highest_held(predictions, by_row, SECONDED))
    if predictions.shape[2] == 1:
        kept = np.maximum(kept, -highest_held(-predictions, by_row, SECONDED))
    return np.asarray(kept)


def highest_held(values: Floats, weights: Floats, share: float) -> Floats:
    """Along the first axis, the highest value that more than this share of the weight reaches."""
    order = np.argsort(-values, axis=0, kind="stable")
    held = np.take_along_axis(np.broadcast_to(weights, values.shape), order, axis=0).cumsum(axis=0)
    place = np.argmax(held > share, axis=0)[None]
    return np.take_along_axis(values, np.take_along_axis(order, place, axis=0), axis=0)


def _belief(predictions: Floats, counts: Floats, standing: Floats) -> Floats:
    """By voice and class. Each pass judges by what the voices believed so far agree on."""
    is_regression = predictions.shape[2] == 1
    if not is_regression:
        predictions = normalise(predictions**BOLDNESS)
    belief = np.ones_like(standing)
    for _ in range(PASSES):
        weights = normalise(standing * belief, axis=0)
        agreed = weighted_sum(seconded(predictions, weights), weights)
        if is_regression:
            merits = _closeness(predictions, agreed, standing)
        else:
            merits = _borne_out(predictions, label(agreed), counts, standing)
        belief = np.interp(merits, BELIEVED, [LEAST_BELIEF, 1])
    return belief


def _borne_out(predictions: Floats, agreed: Ints, counts: Floats, standing: Floats) -> Floats:
    """The worst of a voice's recall of a class, its precision, and their mean over its classes.

    A voice answers only for the rows of classes that it has seen. On the others it can only guess.
    """
    classes = predictions.shape[2]
    rows_agreed = np.bincount(agreed, minlength=classes)
    accountable = counts / (counts + HALF_ACCOUNTABLE_ROWS)
    recall = np.empty_like(standing)
    precision = np.empty_like(standing)
    for voice, said in enumerate(predictions.argmax(axis=2)):
        right = np.bincount(said[said == agreed], minlength=classes) + BENEFIT_OF_DOUBT
        wrong = np.bincount(said, accountable[voice, agreed] * (said != agreed), classes)
        recall[voice] = right / (rows_agreed + BENEFIT_OF_DOUBT)
        precision[voice] = right / (right + wrong)
    recall = _of_usual(recall, standing)
    by_class = np.minimum(recall, _of_usual(precision, standing))
    overall = (by_class * normalise(counts)).sum(axis=1, keepdims=True)
    knows_well = counts >= WELL_KNOWN * counts.max(axis=1, keepdims=True)
    denies = (knows_well & (recall < DENIAL)).any(axis=1, keepdims=True)
    return np.where(denies, 0, np.minimum(by_class, overall))


def _closeness(predictions: Floats, agreed: Floats, standing: Floats) -> Floats:
    distances = np.abs(predictions - agreed).mean(axis=1, dtype=np.float64)
    return np.sqrt(_of_usual(1 / np.maximum(distances, np.finfo(np.float32).tiny), standing))


def _of_usual(merits: Floats, standing: Floats) -> Floats:
    """No voice gets more than the usual one, so that a liar can't earn weight to spend."""
    return np.asarray(np.minimum(merits / highest_held(merits, standing, 0.5), 1))
