"""Estimates the pool's class mix, from the senders' predictions and class counts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flower_cl.core.arrays import Floats, normalise
from flower_cl.methods.prediction_sharing.heard import Heard, thinned
from flower_cl.methods.prediction_sharing.paper import weighted_sum
from flower_cl.methods.prediction_sharing.weights import class_counts

SMALLEST_SHARE = 0.01
COUNTS_PULL = 0.3
PASSES = 6
MANY_SENDERS = 16
"""With more senders, the passes are made over a part of the rows."""
EVEN_DRAWS_PER_CLASS = 4
"""An even mix is believed as much as so many independent draws of each class would be."""


@dataclass(frozen=True)
class Prior:
    """The ``mix`` that starts the passes, and the ``pull`` with which it steadies each."""

    mix: Floats
    pull: float = COUNTS_PULL

    @classmethod
    def allowing_for_skew(cls, counts: Floats, parties: int, purity: float) -> Self:
        """Make a prior from so many parties' class counts, and the sum of their ``purity_of``.

        Parties that differ say little about the pool: each is worth only 1 / skew draws from it.

        >>> counts = np.array([80.0, 20.0])
        >>> Prior.allowing_for_skew(counts, parties=2, purity=68).mix.round(2).tolist()
        [0.8, 0.2]
        >>> Prior.allowing_for_skew(counts, parties=2, purity=100).mix.round(2).tolist()
        [0.57, 0.43]
        """
        skew = _skew(counts, parties, purity)
        belief = 1 / (1 + skew * EVEN_DRAWS_PER_CLASS * len(counts) / max(parties, 1))
        mix = normalise(normalise(counts) ** belief)
        return cls(mix, COUNTS_PULL / (1 + 2 * skew))

    def next_mix(self, total: Floats) -> Floats:
        """Make one pass: take the mix that the corrected sum shows, and pull it to the prior."""
        return (shown_mix(total) + self.pull * self.mix) / (1 + self.pull)


def purity_of(counts: Floats) -> Floats:
    """A party's rows, times the chance that two of them have the same class."""
    return np.asarray((counts * normalise(counts)).sum(axis=-1))


def under_mix(heard: Heard, mix: Floats) -> Heard:
    """Correct predictions by Bayes' rule, as if each sender's train rows had followed ``mix``.

    After the first round the senders have trained on the pool, and need no correction.
    """
    if heard.round > 0:
        return heard
    ratios = (mix + SMALLEST_SHARE) / (normalise(class_counts(heard)) + SMALLEST_SHARE)
    return replace(heard, predictions=normalise(heard.predictions * ratios[:, None, :]))


def class_mix(heard: Heard, weights: Floats) -> Floats:
    """Estimate the pool's share of each class, from what one party has received.

    Under label skew the senders' own rows are a poor sample of the pool. So their mix only starts
    and steadies a few passes of expectation-maximisation over their predictions.
    """
    if heard.round > 0:
        return shown_mix(weighted_sum(heard.predictions, weights))
    counts = class_counts(heard)
    if len(counts) > MANY_SENDERS:
        heard = thinned(heard)
    counted = heard.edge_weights @ counts
    purity = float(heard.edge_weights @ purity_of(counts))
    prior = Prior.allowing_for_skew(counted, len(counts), purity)
    mix = prior.mix
    for _ in range(PASSES):
        mix = prior.next_mix(weighted_sum(under_mix(heard, mix).predictions, weights))
    return mix


def shown_mix(total: Floats) -> Floats:
    """The share of each class in a weighted sum of predictions."""
    return np.asarray(normalise(total).mean(axis=0))


def _skew(counts: Floats, parties: int, purity: float) -> float:
    """The share of the labels' variance that lies between parties: 0 if all have the same mix."""
    pooled_purity = float(purity_of(counts))
    variance = counts.sum() - pooled_purity
    if parties < 2 or variance <= 0:
        return 0.0
    between = (purity - pooled_purity) * parties / (parties - 1)
    return float(np.clip(between / variance, 0, 1))
