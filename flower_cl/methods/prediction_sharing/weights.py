"""The built-in ways to weigh senders. ``WEIGHTS`` lists them, and peers.py has the default."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from flower_cl.core.arrays import Floats, normalise
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.methods.prediction_sharing.by_task.base import TaskMaths
from flower_cl.methods.prediction_sharing.heard import Heard, with_missing_filled
from flower_cl.methods.prediction_sharing.paper import score_weights
from flower_cl.tasks import TASKS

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
    shown = TASKS[heard.task]().shares(heard.predictions)
    return np.where(reported[:, None], heard.class_counts, shown * size)


def by_class(heard: Heard, gamma: float) -> Floats:
    """Weigh each sender for each class, by its score and by its rows of that class."""
    counts = class_counts(heard)
    scores = with_missing_filled(heard.scores - ease(counts))
    trust = score_weights(scores, heard.edge_weights * MATHS[heard.task].breadth(counts), gamma)
    return normalise(on_each_class(trust, counts), axis=0)


def ease(counts: Floats) -> Floats:
    """How much to take off each score, since rows that are mostly of one class validate well."""
    return np.asarray(EASE_DISCOUNT * normalise(counts).max(axis=1))


def on_each_class(trust: Floats, counts: Floats) -> Floats:
    """Spread each sender's trust over the classes, with less where it has few rows."""
    return trust[:, None] * counts / (counts + HALF_KNOWN_ROWS)


SAMPLE_ROWS = 1000


def agreement(predictions: Floats, maths: TaskMaths) -> Floats:
    """For each pair of senders, how far they agree beyond chance: 1 is fully, 0 is not at all.

    That is Cohen's kappa on their labels or, in regression, Lin's concordance.

    >>> sent = np.eye(2)[[[0, 0, 1, 1], [0, 0, 1, 1], [0, 1, 0, 1]]]
    >>> agreement(sent, MATHS["classification"])[0].tolist()
    [1.0, 1.0, 0.0]
    """
    stride = math.ceil(predictions.shape[1] / SAMPLE_ROWS)
    sample = maths.decided(predictions[:, ::stride].astype(np.float64))
    senders, rows, _ = sample.shape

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
    pairs = agreement(heard.predictions, MATHS[heard.task])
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

BELIEVED = (0.5, 0.8)
"""The shares of the usual sender's merit between which belief in a sender rises to 1."""
LEAST_BELIEF = 1e-3
PASSES = 3


def credible(heard: Heard) -> Heard:
    """Cut each sender's predictions, score and counts down to what can be believed."""
    maths = MATHS[heard.task]
    counts = modest_counts(class_counts(heard), maths.most_rows)
    trust = heard.edge_weights * maths.breadth(counts)
    base_weights = normalise(on_each_class(trust, counts), axis=0)
    belief = _belief(heard, counts, base_weights)
    weights = normalise(base_weights * belief, axis=0)

    kept = maths.corroborated(heard.predictions, weights)
    return replace(
        heard,
        predictions=maths.believed(kept, weights, belief),
        edge_weights=heard.edge_weights * belief.max(axis=1),
        scores=_modest_scores(heard.scores, counts),
        class_counts=counts,
    )


def modest_counts(counts: Floats, most: float) -> Floats:
    """Scale class counts down, to at ``most`` so many times the rows that the median claims."""
    sizes = counts.sum(axis=1, keepdims=True)
    return np.asarray(counts * np.minimum(1, most * np.median(sizes) / np.maximum(sizes, 1)))


def _modest_scores(scores: Floats, counts: Floats) -> Floats:
    if np.isnan(scores).all():
        return scores
    usual = np.nanquantile(scores - ease(counts), 0.5, method="lower")
    return np.asarray(np.minimum(scores, usual + ease(counts)))


def _belief(heard: Heard, counts: Floats, base_weights: Floats) -> Floats:
    """How far each sender is believed on each class.

    Each pass goes by what the senders believed so far agree on.
    """
    belief = np.ones_like(base_weights)
    for _ in range(PASSES):
        weights = normalise(base_weights * belief, axis=0)
        merits = MATHS[heard.task].merits(heard.predictions, weights, counts, base_weights)
        belief = np.interp(merits, BELIEVED, [LEAST_BELIEF, 1])
    return belief
