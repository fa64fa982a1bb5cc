"""Turns everyone's noisy votes, and a party's own predictions, into pseudo-labels for the pool.

This is a ridge regression in the pool's *patterns*: the eigenvectors of its rows' nearness to the
landmarks. A broad pattern gathers the votes of many rows, and stands out from the noise. A fine one
doesn't, and there the party's own model decides. Nothing here leaves the party, so nothing here
affects privacy.
"""

import numpy as np
from scipy.special import ndtr

from flower_cl.core.arrays import Floats, Ints, normalise, one_hot

# These were chosen on tables, with seeds from 1000 on.
RIDGE = 2.0
NOISE_PENALTY = 8.0
TRUSTED_SIGNAL = (0.2, 0.6)
"""Trust rises from 0 to 1 as the share of the signal that the noise leaves goes between these."""
TRUSTED_COUNT = (1.5, 3.0)
"""Trust also rises with the others' row count, in standard errors, as noise can look like rows."""
LEAST_OWN_SHARE = 0.15
MIX_RIDGE = 2.0
MOST_REWEIGHTING = 20.0


class VoteRegression:
    """Estimates the pool's class probabilities from the votes. All quantities are in rows.

    Parameters
    ----------
    pool : each pool row's nearness to the landmarks.
    own, others : the party's own votes, without noise, and the sum of the others' with theirs.
    own_rows : how many of its rows voted.
    variance : of the noise on each of the others' votes.
    """

    def __init__(
        self, pool: Floats, own: Floats, others: Floats, own_rows: int, variance: float
    ) -> None:
        strengths, self._patterns = np.linalg.eigh(pool.T @ pool / len(pool))
        self._pool = pool @ self._patterns
        self._votes = self._patterns.T @ (own + others)
        self._variance = variance
        self._usual_row = self._pool.mean(axis=0)
        other_rows = self._counts(self._patterns.T @ others).sum()
        count_error = np.sqrt(variance * own.shape[1]) / np.linalg.norm(self._usual_row)
        self._count_in_errors = other_rows / max(count_error, 1)
        self._rows = max(own_rows + max(other_rows, 0), 1)
        self._support = self._rows * strengths.clip(1e-9)
        self._gains = 1 / (self._support + RIDGE + NOISE_PENALTY * variance / self._support)

    @property
    def trust(self) -> float:
        """How far the votes can be trusted: from 0, where they may be all noise, to 1."""
        signal = self._support**2
        left = (signal @ self._gains) / (signal / (self._support + RIDGE)).sum()
        by_signal = np.interp(left, TRUSTED_SIGNAL, [0, 1])
        by_count = np.interp(self._count_in_errors, TRUSTED_COUNT, [0, 1])
        return float(min(by_signal, by_count))

    def targets(self, own: Floats | None, merit: float) -> Floats:
        """Correct the party's ``own`` predictions on the pool, where the votes disagree.

        ``merit`` is the chance that its model is better than the votes. ``own`` is None for a party
        with no trained model, which goes by the votes alone.
        """
        if own is None:
            return self._balanced(self._pool @ self._weighed(self._votes))
        share = 1 - self.trust * (1 - LEAST_OWN_SHARE) * (1 - merit)
        expected = self._rows * self._pool.T @ own / len(own)
        correction = self._pool @ self._weighed(self._votes - share * expected)
        corrected = self._balanced(share * own + correction)
        return self.trust * corrected + (1 - self.trust) * own

    def chance_model_wins(
        self, nearness: Floats, codes: Ints, predictions: Floats, *, voted: bool
    ) -> float:
        """The chance that a model with these ``predictions`` on held-out rows beats the votes.

        If those rows have ``voted``, each one's own vote is first taken out.
        """
        rows = nearness @ self._patterns
        truth = one_hot(codes, predictions.shape[1])
        by_votes = rows @ self._weighed(self._votes)
        if voted:
            by_votes -= (rows**2 @ self._gains)[:, None] * truth
        # The model knows how common each class is among these rows, so the votes get that too.
        by_votes = by_votes.clip(0) * truth.mean(axis=0) / self._class_shares().clip(0.01)

        leads = (predictions.argmax(axis=1) == codes).astype(float) - (
            by_votes.argmax(axis=1) == codes
        )
        return float(ndtr(leads.sum() / np.sqrt(np.square(leads).sum() + 1)))

    def _weighed(self, votes: Floats) -> Floats:
        weighed: Floats = self._gains[:, None] * votes
        return weighed

    def _counts(self, votes: Floats) -> Floats:
        """Estimate how many rows of each class cast these votes."""
        counts: Floats = self._usual_row @ votes / (self._usual_row @ self._usual_row)
        return counts

    def _class_shares(self) -> Floats:
        return normalise(self._counts(self._votes).clip(0))

    def _balanced(self, scores: Floats) -> Floats:
        return normalise(scores.clip(1e-6) * self._class_weights())

    def _class_weights(self) -> Floats:
        """The weights under which the classes' votes add up to the pool, whose mix may differ.

        It is a ridge regression towards weights of 1. Noise in the votes would bias that against
        the rarer classes, so its expected part is taken out of their products.
        """
        votes = self._votes
        classes = votes.shape[1]
        scatter = self._support + self._variance * classes
        signal = self._support**2 / classes
        precision = signal / (signal + scatter) / scatter

        weighted = precision[:, None] * votes
        noise = self._variance + np.outer(self._support, self._class_shares())
        products = _without_negative_part(weighted.T @ votes - np.diag(precision @ noise))
        shortfall = weighted.T @ (self._rows * self._usual_row) - products.sum(axis=1)
        changes = np.linalg.solve(products + MIX_RIDGE * classes * np.eye(classes), shortfall)
        weights: Floats = (1 + changes).clip(1 / MOST_REWEIGHTING, MOST_REWEIGHTING)
        return weights


def _without_negative_part(matrix: Floats) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    nearest: Floats = (vectors * values.clip(0)) @ vectors.T
    return nearest
