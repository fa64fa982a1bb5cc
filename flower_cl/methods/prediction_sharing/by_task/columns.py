"""Prediction sharing's mathematics for several labels or numbers, any of which may be missing.

Senders are rated and blended one column at a time, by the plain tasks' mathematics. What is here
takes all the columns at once.
"""

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.errors import SetupError
from flower_cl.methods.prediction_sharing.by_task.classification import OfProbabilities
from flower_cl.methods.prediction_sharing.by_task.regression import OfNumbers
from flower_cl.methods.prediction_sharing.heard import Heard
from flower_cl.tasks.base import Labels, TaskKind
from flower_cl.tasks.columns import ByColumn, MultiLabel


class OfColumns(OfNumbers):
    """Each column has its own scale, and NaN stays NaN."""

    def from_own_rule(self, heard: Heard, targets: Floats) -> Floats | None:
        """A column that no sender knows stays NaN, whatever the rule made of it."""
        is_known = ~np.isnan(heard.predictions).all(axis=(0, 1))
        if np.isnan(targets[:, is_known]).any():
            raise SetupError(
                "The consensus rule returned NaN for a column that a sender knows. Another's "
                "predictions may be NaN there, so use np.nanmean or np.nanmedian."
            )
        return np.where(is_known, targets, np.nan)

    def repaired(self, targets: Floats) -> Floats:
        return np.where(np.isnan(targets), targets, super().repaired(targets))

    def without_wild_senders(self, heard: Heard) -> Heard:
        return heard

    def change(self, known: Floats, older: Floats, newer: Floats) -> float:
        """The largest of the columns' changes. Any new pseudo-label is an infinite one."""
        if (np.isnan(older) & ~np.isnan(newer)).any():
            return np.inf
        moved = np.ma.masked_invalid(older.astype(np.float64) - newer) ** 2
        variances = np.ma.masked_invalid(known.astype(np.float64)).var(axis=0)
        return float(np.max(moved.mean(axis=0).filled(0) / (variances.filled(1) + 1e-200)))

    def telling_share(self, kind: TaskKind, labels: Labels) -> float:
        """That of the column with the fewest labels."""
        assert isinstance(kind, ByColumn)
        return min((len(x.rows) for x in kind.columns(labels)), default=1) / len(labels)

    def comparable(self, values: Floats, truth: Floats) -> Floats:
        """Standardise each column. A gap, and a column that a model lacks, become zeros."""
        known = np.ma.masked_invalid(truth.astype(np.float64))
        standard = (values - known.mean(axis=0).filled(0)) / self._scales(known)
        return np.where(np.isnan(truth + values), 0, standard)

    def _scales(self, known: "np.ma.MaskedArray") -> Floats:
        spreads = known.std(axis=0).filled(0)
        return np.where(spreads > 0, spreads, np.inf)


class OfLabels(OfColumns):
    """Each column is the probability of one label."""

    little_change = 0.02
    feedback = 1.0
    may_aim_off_centre = False
    pool_penalty = OfProbabilities.pool_penalty

    def telling_share(self, kind: TaskKind, labels: Labels) -> float:
        """That of the rarer value, in the column in which it is rarest."""
        targets = kind.targets(labels)
        rarer = np.minimum((targets == 0).sum(axis=0), (targets == 1).sum(axis=0))
        return float(rarer[rarer > 0].min(initial=len(labels)) / len(labels))

    def from_scores(self, scores: Floats, usual: Floats, power: float) -> Floats:
        kind = MultiLabel()
        both, rates = (kind.as_single(np.nan_to_num(x)) for x in (scores, usual))
        probabilities = kind.from_single(OfProbabilities().from_scores(both, rates, power))
        return np.where(np.isnan(scores), np.float32(np.nan), probabilities)

    def repaired(self, targets: Floats) -> Floats:
        return targets.clip(0, 1)

    def _scales(self, known: "np.ma.MaskedArray") -> Floats:
        return np.ones(known.shape[1])
