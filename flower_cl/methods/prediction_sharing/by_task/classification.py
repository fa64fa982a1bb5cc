"""Prediction sharing's mathematics for class probabilities."""

import numpy as np
from scipy.special import softmax

from flower_cl.core.arrays import Floats, Ints, are_probabilities, normalise, one_hot
from flower_cl.core.seeds import stream
from flower_cl.methods.prediction_sharing.by_task.base import (
    Blend,
    BlendName,
    Mask,
    TaskMaths,
    accountability,
    correlations,
    of_usual,
)
from flower_cl.methods.prediction_sharing.heard import Heard, Probe
from flower_cl.methods.prediction_sharing.paper import label, weighted_sum
from flower_cl.tasks.base import Labels, TaskKind

SMALLEST_PROBABILITY = 1e-4
SMALLEST_INTERPOLATED = 1e-3
SOFTNESS = 1 / 30
"""A teacher's scores under about this fall smoothly to zero, so that small risks keep apart."""
RARE_SOFTNESS = 0.3
"""For a rare class that is at most this much of its share, or the class would grow."""
MIX_ROWS = 5
LEAST_RATIO = 0.05
"""A class that a party lacks counts for this much, so that its rows still count against it."""
ALIKE_MIXES = 0.75
"""Class mixes that overlap by less are skewed, and honest senders differ the more for it."""
LEAST_SPREAD = 0.01
"""A sender whose square roots of probabilities vary less than this is taken to be constant."""
BENEFIT_OF_DOUBT = 3
"""A sender is taken to have been right about so many more rows, in each class."""
WELL_KNOWN = 0.25
DENIAL = 0.15
"""A sender is a liar if it has under this share of the usual recall of a class it knows well."""
BOLDNESS = 4
"""Probabilities are compared at this power, so that the surest sender doesn't set the standard."""


class OfProbabilities(TaskMaths):
    """Senders are weighed and believed class by class."""

    little_change = 0.01
    feedback = 1.5  # sharpening adds to it
    score_per_fit = 0.5
    pool_penalty = 0.3
    teacher_powers = (1.0, 1.4, 2.0, 2.8)

    def blend(self, name: BlendName) -> Blend:
        return BLENDS[name]

    def normalised(self, values: Floats) -> Floats:
        return normalise(values)

    def repaired(self, targets: Floats) -> Floats:
        if are_probabilities(targets):
            return targets
        return normalise(np.nan_to_num(targets).clip(0, 1))

    def for_interpolation(self, known: Floats) -> tuple[Floats, float, float]:
        return np.log(np.maximum(known, SMALLEST_INTERPOLATED)), 0.0, 1.0

    def telling_share(self, kind: TaskKind, labels: Labels) -> float:
        return float(1 - kind.targets(labels).mean(axis=0).max())

    def from_scores(self, scores: Floats, usual: Floats, power: float) -> Floats:
        softness = np.clip(RARE_SOFTNESS * usual, 1e-6, SOFTNESS)
        positive = np.logaddexp(0, scores / softness) * softness
        return normalise(positive**power + 1e-12).astype(np.float32)

    def teacher_offset(self, usual: Floats) -> Floats:
        return np.zeros_like(usual)

    def residuals(self, targets: Floats, scores: Floats, usual: Floats) -> tuple[Floats, Floats]:
        """Allow for the party's class mix, or each round would draw the pool's towards it.

        Weights make up half of the difference, and Bayes' rule the rest.
        """
        wanted = usual * len(targets) + MIX_ROWS
        weights = targets @ np.sqrt(wanted / (targets.sum(axis=0) + MIX_ROWS))
        weights /= weights.mean()
        for_pool = self.from_scores(scores, usual, 1)
        ratios = weights @ targets / np.maximum(usual * len(targets), 1) + LEAST_RATIO
        return targets - scores - (normalise(for_pool * ratios) - for_pool), weights

    def _useful_rows(self, counts: Floats) -> Floats:
        """Count each sender's rows by their variety, since a model learns little from one class."""
        return np.asarray(counts.sum(axis=1) * (1 - (normalise(counts) ** 2).sum(axis=1)))

    def likeness(self, counts: Floats, mix: Floats) -> Floats:
        overlap = np.minimum(normalise(counts), mix).sum(axis=1)
        return np.asarray(np.minimum(overlap / ALIKE_MIXES, 1))

    def fits(self, heard: Heard, probe: Probe) -> tuple[Floats, Floats]:
        near, truth = heard.predictions[:, probe.nearest], probe.targets
        knows = accountability(heard.class_counts)
        means, squares = np.sqrt(near).mean(axis=2), near.mean(axis=2)
        counted = knows @ truth.T + 1e-9
        shares = normalise(counted)
        centre, rates = np.einsum("vr,vrc->vc", shares, means), shares @ truth
        variances = (np.einsum("vr,vrc->vc", shares, squares) - centre**2).clip(0)
        evidence = counted.sum(axis=1, keepdims=True) * knows * (rates * (1 - rates)).clip(0)
        factors = normalise(evidence) / np.sqrt((variances * rates * (1 - rates)).clip(0) + 1e-6)
        by_row = np.einsum(
            "vrc,vrc,vc->vr", means - centre[:, None], truth - rates[:, None], factors
        )
        fit = (shares * by_row).sum(axis=1)
        scatter = np.square(shares * (by_row - fit[:, None])).sum(axis=1)
        error = np.sqrt(scatter + np.square(0.5 / (evidence.sum(axis=1) + 1e-6)))
        return fit, error

    def decided(self, predictions: Floats) -> Floats:
        return np.asarray(np.eye(predictions.shape[2])[predictions.argmax(axis=2)])

    def agreement_with(self, heard: Heard, agreed: Floats) -> tuple[Floats, Mask]:
        sent = np.sqrt(heard.predictions)
        counted = accountability(heard.class_counts) @ agreed.T + 1e-9
        return correlations(sent, agreed, counted), sent.std(axis=1).max(axis=1) > LEAST_SPREAD

    def merits(
        self, predictions: Floats, weights: Floats, counts: Floats, base_weights: Floats
    ) -> Floats:
        bold = normalise(predictions**BOLDNESS)
        agreed = weighted_sum(self.corroborated(bold, weights), weights)
        return _borne_out(bold, label(agreed), counts, base_weights)

    def believed(self, predictions: Floats, weights: Floats, belief: Floats) -> Floats:
        agreed = normalise(weighted_sum(predictions, weights))
        kept = predictions * belief[:, None, :]
        kept += (1 - kept.sum(axis=2, keepdims=True)).clip(0) * agreed
        return kept


def _borne_out(predictions: Floats, agreed: Ints, counts: Floats, base_weights: Floats) -> Floats:
    """The worst of a sender's recall of a class, its precision, and their mean over its classes.

    A sender answers only for the rows of classes that it has seen. On others it can only guess.
    """
    classes = predictions.shape[2]
    rows_agreed = np.bincount(agreed, minlength=classes)
    accountable = accountability(counts)
    recall = np.empty_like(base_weights)
    precision = np.empty_like(base_weights)
    for sender, labels in enumerate(predictions.argmax(axis=2)):
        right = np.bincount(labels[labels == agreed], minlength=classes) + BENEFIT_OF_DOUBT
        wrong = np.bincount(labels, accountable[sender, agreed] * (labels != agreed), classes)
        recall[sender] = right / (rows_agreed + BENEFIT_OF_DOUBT)
        precision[sender] = right / (right + wrong)
    recall = of_usual(recall, base_weights)
    by_class = np.minimum(recall, of_usual(precision, base_weights))
    overall = (by_class * normalise(counts)).sum(axis=1, keepdims=True)
    knows_well = counts >= WELL_KNOWN * counts.max(axis=1, keepdims=True)
    denies = (knows_well & (recall < DENIAL)).any(axis=1, keepdims=True)
    return np.where(denies, 0, np.minimum(by_class, overall))


# The blends


def _logits(predictions: Floats) -> Floats:
    """Take logs, which are logits up to a constant. The floor keeps a tree's 0 from a veto."""
    return np.asarray(np.log(np.maximum(predictions, SMALLEST_PROBABILITY)))


def _votes(predictions: Floats) -> Floats:
    return np.stack([one_hot(label(sent), sent.shape[1]) for sent in predictions])


def _shares(total: Floats, heard: Heard, seed: int) -> Floats:
    return normalise(total)


def _softmax(total: Floats, heard: Heard, seed: int) -> Floats:
    return np.asarray(softmax(total, axis=1))


def _majority(total: Floats, heard: Heard, seed: int) -> Floats:
    """Take the class with most votes. A tie is drawn at random, so that no class is favoured."""
    tied = np.isclose(total, total.max(axis=1, keepdims=True))
    lots = 1 + stream(seed, heard.listener, "ties", heard.round).rand(*total.shape)
    return one_hot(label(tied * lots), total.shape[1])


BLENDS = {
    "probabilities": Blend(np.asarray, _shares),
    "logits": Blend(_logits, _softmax),
    "votes": Blend(_votes, _majority),
}
