"""``TaskMaths``: what aggregating predictions needs to know about a task.

Predictions have shape (senders, rows, outputs), and weights and counts (senders, outputs).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, normalise
from flower_cl.methods.prediction_sharing.heard import Heard, Probe
from flower_cl.methods.prediction_sharing.paper import weighted_sum
from flower_cl.tasks.base import Labels, TaskKind

BlendName: TypeAlias = Literal["probabilities", "logits", "votes"]
Mask: TypeAlias = NDArray[np.bool_]

CORROBORATED = 0.4
"""A claim about a row stands as far as senders with this share of the weight make it."""
HALF_ACCOUNTABLE_ROWS = 2


class Blend(NamedTuple):
    """A way to combine predictions: sum their ``summands`` by weight, and apply ``to_targets``."""

    summands: Callable[[Floats], Floats]
    to_targets: Callable[[Floats, Heard, int], Floats]

    def __call__(self, heard: Heard, weights: Floats, seed: int) -> Floats:
        """Combine the predictions that one party has received."""
        return self.to_targets(weighted_sum(self.summands(heard.predictions), weights), heard, seed)


class TaskMaths(ABC):
    """The steps of the consensus rules, and the thresholds, that depend on the task.

    The thresholds were chosen on tables, with seeds from 1000 on.

    Attributes
    ----------
    little_change : a share of the pseudo-labels' variance. A refit for less change gained nothing.
    feedback : how far a party's own rows move its pseudo-labels, for each unit of its weight in
        them. With this value, the lead in a trial matched the lead on test rows.
    score_per_fit : turns a peer's fit to a party's labels into a score.
    pool_penalty : how strongly the auxiliary teacher is held back on pool rows unlike its own.
    teacher_powers : the values of ``power`` that a party tries in ``from_scores``.
    teacher_ridges : the penalties on the auxiliary teacher's weights that a party tries.
    most_rows : a sender counts for at most this many times the rows that the median one claims.
    strictness : a factor on the fit, and on the agreement, under which a peer is left out.
    score_weight : a factor on ``gamma``, where a class-wise sum goes by the reported scores.
    may_aim_off_centre : whether a model may miss on one side by design, as for a quantile.
    """

    little_change: ClassVar[float]
    feedback: ClassVar[float]
    score_per_fit: ClassVar[float]
    may_aim_off_centre: ClassVar[bool] = False
    pool_penalty: ClassVar[float] = 0.0
    teacher_powers: ClassVar[tuple[float, ...]] = (1.0,)
    teacher_ridges: ClassVar[tuple[float, ...]] = (0.01, 0.1, 1.0)
    most_rows: ClassVar[float] = 1.0
    strictness: ClassVar[float] = 1.0
    score_weight: ClassVar[float] = 1.0

    # Combining predictions

    @abstractmethod
    def blend(self, name: BlendName) -> Blend:
        """The way to combine predictions that has this name."""

    def normalised(self, values: Floats) -> Floats:
        """Rescale sums of predictions so that they are predictions again."""
        return values

    def answers_for(self, heard: Heard) -> Floats:
        """A factor on each sender's weight for each output, near 0 where it can know nothing."""
        return np.ones((len(heard.names), 1))

    def restricted(self, heard: Heard, weights: Floats) -> Floats:
        """The senders' weights, with those factors."""
        factors = self.answers_for(heard)
        return weights if (factors == 1).all() else normalise(weights * factors, axis=0)

    def from_own_rule(self, heard: Heard, targets: Floats) -> Floats | None:
        """The pseudo-labels for what a user's rule returned. None if that has no use."""
        return self.normalised(targets) if np.isfinite(targets).all() else None

    @abstractmethod
    def repaired(self, targets: Floats) -> Floats:
        """Repair rows that extreme settings made overflow. A failure would reveal which did."""

    @abstractmethod
    def for_interpolation(self, known: Floats) -> tuple[Floats, float, float]:
        """Outputs on a scale that suits a linear fit, and a centre and a spread that suit trees."""

    def change(self, known: Floats, older: Floats, newer: Floats) -> float:
        """How far some of the ``known`` pseudo-labels have moved, as a share of their variance."""
        squared_change = np.square(older - newer, dtype=np.float64)
        variance = known.var(axis=0, dtype=np.float64).sum()
        return float(squared_change.sum(axis=1).mean() / max(variance, np.finfo(float).tiny))

    def telling_share(self, kind: TaskKind, labels: Labels) -> float:
        """The share of these rows that tell one model from another, such as the rarer classes'."""
        return 1.0

    def can_judge(self, labels: Labels) -> bool:
        """Whether these held-out rows are enough to choose a model by."""
        return True

    # The auxiliary teacher, which fits targets by least squares

    def presumed_share(self, labels: Labels) -> float | None:
        """Its share of a party's predictions, if these held-out rows are too few to choose one."""
        return None

    def comparable(self, values: Floats, truth: Floats) -> Floats:
        """Rescale outputs or the ``truth``, so that squared errors can be summed over columns."""
        return values

    def from_scores(self, scores: Floats, usual: Floats, power: float) -> Floats:
        """Turn its scores into predictions, which are the surer the higher the ``power``.

        ``usual`` is the mean of the targets that it has learned.
        """
        return scores.astype(np.float32)

    def teacher_offset(self, usual: Floats) -> Floats:
        """Its scores for a row that is unlike all those that it has learned from."""
        return usual

    def residuals(self, targets: Floats, scores: Floats, usual: Floats) -> tuple[Floats, Floats]:
        """What ``scores`` miss of a party's targets, and a weight for each row.

        The scores were fitted to the pool's pseudo-labels, whose mean is ``usual``.
        """
        return targets - scores, np.ones(len(targets), np.float32)

    # Weighing senders by the rows that they claim

    def breadth(self, counts: Floats) -> Floats:
        """A factor on each sender's weight, which grows with its rows."""
        return np.asarray(np.sqrt(self._useful_rows(counts) + 0.1))

    def _useful_rows(self, counts: Floats) -> Floats:
        return np.asarray(counts.sum(axis=1))

    def likeness(self, counts: Floats, mix: Floats) -> Floats:
        """How like each sender's class mix is to this one, from 0 to 1."""
        return np.ones(len(counts))

    # Rating senders by a party's own labels

    def without_wild_senders(self, heard: Heard) -> Heard:
        """Leave out senders whose predictions would ruin a model, where no labels can rate them."""
        return heard

    def screened(self, heard: Heard, is_own: Mask, probe: Probe | None) -> tuple[Heard, Mask]:
        """Bring predictions to the party's own scale, and mark the senders that are far off it."""
        return heard, np.zeros_like(is_own)

    @abstractmethod
    def fits(self, heard: Heard, probe: Probe) -> tuple[Floats, Floats]:
        """Each sender's correlation with the party's labels, and its standard error."""

    # Rating senders by each other

    def decided(self, predictions: Floats) -> Floats:
        """The predictions with their doubt removed, for counting how often two senders agree."""
        return predictions

    def corroborated(self, predictions: Floats, weights: Floats) -> Floats:
        """Cut predictions down to the highest that enough senders support."""
        highest = highest_held(predictions, weights[:, None, :], CORROBORATED)
        return np.asarray(np.minimum(predictions, highest))

    @abstractmethod
    def agreement_with(self, heard: Heard, agreed: Floats) -> tuple[Floats, Mask]:
        """Each sender's correlation with the ``agreed`` by column, and whether it varies at all."""

    @abstractmethod
    def merits(
        self, predictions: Floats, weights: Floats, counts: Floats, base_weights: Floats
    ) -> Floats:
        """How far senders of these ``weights`` bear each one out, as a share of the usual."""

    def believed(self, predictions: Floats, weights: Floats, belief: Floats) -> Floats:
        """Replace the part of each prediction that isn't believed by what the others agree on."""
        return predictions


def highest_held(values: Floats, weights: Floats, share: float) -> Floats:
    """Along the first axis, the highest value that more than this share of the weight reaches."""
    order = np.argsort(-values, axis=0, kind="stable")
    held = np.take_along_axis(np.broadcast_to(weights, values.shape), order, axis=0).cumsum(axis=0)
    place = np.argmax(held > share, axis=0)[None]
    return np.take_along_axis(values, np.take_along_axis(order, place, axis=0), axis=0)


def of_usual(merits: Floats, base_weights: Floats) -> Floats:
    """Merits as shares of the usual one, up to 1, so that a liar can't earn weight to spend."""
    return np.asarray(np.minimum(merits / highest_held(merits, base_weights, 0.5), 1))


def accountability(counts: Floats) -> Floats:
    """How far each sender answers for each class. On one that it hasn't seen, it must guess."""
    return np.asarray(counts / (counts + HALF_ACCOUNTABLE_ROWS))


def correlations(sent: Floats, agreed: Floats, counted: Floats) -> Floats:
    """Correlate each sender with the ``agreed``, by class, over the rows ``counted`` for it."""
    shares = normalise(counted)
    sent = sent - np.einsum("vr,vrc->vc", shares, sent)[:, None]
    agreed = agreed - agreed.mean(axis=0)
    weighted = sent * shares[:, :, None]
    variances = (shares @ agreed**2 - (shares @ agreed) ** 2).clip(0)
    scale = np.sqrt(np.einsum("vrc,vrc->vc", weighted, sent) * variances)
    together = np.einsum("vrc,rc->vc", weighted, agreed)
    return np.asarray(together / np.maximum(scale, 1e-6 * scale.max() + 1e-300))
