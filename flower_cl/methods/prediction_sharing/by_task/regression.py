"""Prediction sharing's mathematics for numbers, which have no bounds and may be on any scale."""

from dataclasses import replace

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.methods.prediction_sharing.by_task.base import (
    CORROBORATED,
    Blend,
    BlendName,
    Mask,
    TaskMaths,
    correlations,
    highest_held,
    of_usual,
)
from flower_cl.methods.prediction_sharing.heard import Heard, Probe, among
from flower_cl.methods.prediction_sharing.paper import weighted_sum
from flower_cl.tasks.regression import LARGEST_NUMBER

WILD_RATIO = 1e6
"""A sender is left out if its largest number is this many times the median sender's."""
WIDEST_MISS = 3.0
"""A number is cut off so many standard deviations of the labels from the peers' median."""


class OfNumbers(TaskMaths):
    """Predictions are averaged, once wild numbers and other scales have been dealt with."""

    little_change = 0.006
    feedback = 0.9
    score_per_fit = 1.5  # good and poor regressors differ little in their fits
    may_aim_off_centre = True

    def blend(self, name: BlendName) -> Blend:
        """The weighted mean, whatever the name."""
        return Blend(np.asarray, lambda total, heard, seed: total)

    def repaired(self, targets: Floats) -> Floats:
        return np.asarray(np.nan_to_num(targets).clip(-LARGEST_NUMBER, LARGEST_NUMBER))

    def for_interpolation(self, known: Floats) -> tuple[Floats, float, float]:
        """Trees get standardised numbers, since they take differences under 1e-7 for none."""
        return known, known.mean(), known.std() or 1.0

    def without_wild_senders(self, heard: Heard) -> Heard:
        largest = np.abs(heard.predictions).max(axis=(1, 2)).astype(np.float64)
        usual = np.median(largest)
        tame = largest <= WILD_RATIO * usual
        if usual == 0 or tame.all():
            return heard
        return among(heard, tame)

    def screened(self, heard: Heard, is_own: Mask, probe: Probe | None) -> tuple[Heard, Mask]:
        heard = _without_wild_numbers(heard, is_own, probe)
        if probe is None:
            return heard, np.zeros_like(is_own)
        is_off_scale = _is_off_scale(heard, probe) & ~is_own
        return _at_own_level(heard, probe) if probe.for_own else heard, is_off_scale

    def fits(self, heard: Heard, probe: Probe) -> tuple[Floats, Floats]:
        """A correlation, lowered if the numbers are too high or too low overall."""
        near = heard.predictions[:, probe.nearest][..., 0].astype(np.float64)
        truth = probe.targets[:, 0].astype(np.float64)
        spread = truth.std()
        if not spread:
            return np.zeros(len(near)), np.full(len(near), 1e6)
        centres = near.mean(axis=(1, 2))
        spreads = near.std(axis=(1, 2)) / spread
        offsets = (centres - truth.mean()) / spread
        by_row = (near.mean(axis=2) - centres[:, None]) * (truth - truth.mean()) / spread**2
        by_row /= np.sqrt(spreads**2 + offsets**2 + 1e-6)[:, None]
        error = np.sqrt(by_row.var(axis=1) / len(truth) + (2 / len(truth)) ** 2)
        return by_row.mean(axis=1), error

    def corroborated(self, predictions: Floats, weights: Floats) -> Floats:
        """Clip both ways, since a number can be too low as well.

        >>> sent = np.array([1.0, 2.0, 3.0, 1e6]).reshape(4, 1, 1)
        >>> OfNumbers().corroborated(sent, np.full((4, 1), 0.25)).ravel().tolist()
        [2.0, 2.0, 3.0, 3.0]
        """
        lowest = -highest_held(-predictions, weights[:, None, :], CORROBORATED)
        return np.asarray(np.maximum(super().corroborated(predictions, weights), lowest))

    def agreement_with(self, heard: Heard, agreed: Floats) -> tuple[Floats, Mask]:
        sent = heard.predictions
        return correlations(sent, agreed, np.ones(sent.shape[:2])), sent.std(axis=1).max(axis=1) > 0

    def merits(
        self, predictions: Floats, weights: Floats, counts: Floats, base_weights: Floats
    ) -> Floats:
        agreed = weighted_sum(self.corroborated(predictions, weights), weights)
        distances = np.abs(predictions - agreed).mean(axis=1, dtype=np.float64)
        return np.sqrt(of_usual(1 / np.maximum(distances, np.finfo(np.float32).tiny), base_weights))


def _is_off_scale(heard: Heard, probe: Probe) -> Mask:
    """Whether numbers are far from the labels, or vary far more."""
    near = heard.predictions[:, probe.nearest.ravel(), 0].astype(np.float64)
    spread = probe.targets.std(dtype=np.float64)
    excess = np.maximum(np.abs(near.mean(axis=1) - probe.targets.mean()), near.std(axis=1))
    return np.asarray((excess > (2 + 3 / np.sqrt(len(probe.targets))) * spread) & (spread > 0))


def _at_own_level(heard: Heard, probe: Probe) -> Heard:
    """Shift each sender's numbers to the level of the labels, as far as its lead is no chance."""
    misses = heard.predictions[:, probe.nearest, 0].mean(axis=2) - probe.targets[:, 0]
    leads = misses.mean(axis=1, dtype=np.float64)
    chance = misses.var(axis=1, dtype=np.float64) / len(probe.targets)
    shifts = leads**3 / (leads**2 + 4 * chance + np.finfo(float).tiny)
    return replace(heard, predictions=heard.predictions - shifts[:, None, None].astype(np.float32))


def _without_wild_numbers(heard: Heard, is_own: Mask, probe: Probe | None) -> Heard:
    """Clip a sender's rare absurd numbers, which would not show in a fit but would ruin a model."""
    sent = heard.predictions
    centre = sent[is_own][0] if is_own.any() and len(sent) < 3 else np.median(sent, axis=0)
    spread = max(centre.std(), 0 if probe is None else probe.targets.std())
    reach = WIDEST_MISS * spread if spread else np.inf
    cut = np.clip(sent, centre - reach, centre + reach)
    is_rare = (cut != sent).mean(axis=(1, 2)) < 0.5  # the others are on another scale
    return replace(heard, predictions=np.where((is_rare & ~is_own)[:, None, None], cut, sent))
