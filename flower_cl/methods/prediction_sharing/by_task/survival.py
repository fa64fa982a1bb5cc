"""Prediction sharing's mathematics for survival curves.

A curve is blended in two parts. The rows' relative risks are averaged as logarithms, which for Cox
models averages their coefficients. The hazard in each interval is averaged over the senders that
have followed anyone so long, since the others' curves only stay flat there.
"""

import numpy as np

from flower_cl.core.arrays import Floats
from flower_cl.methods.prediction_sharing.by_task.base import (
    Blend,
    BlendName,
    Mask,
    correlations,
)
from flower_cl.methods.prediction_sharing.by_task.regression import OfNumbers
from flower_cl.methods.prediction_sharing.heard import Heard, Probe
from flower_cl.tasks.base import Labels, TaskKind
from flower_cl.tasks.survival import followed, hazards_of, information

UNFOLLOWED = 1e-4
"""The factor on a sender's weight after its last event, so that it counts only if all are so."""
BORROWED_RISK = 0.3
"""A row's relative risk at any time has this much of its overall one, since early ones may be 0."""
LEAST_RISK = 0.02
"""Added to relative risks, so that a tree's zero is no veto."""
SCALING_PASSES = 8
FEWEST_EVENTS = 10
EVENTS_FOR_A_SHARE = 50


class OfCurves(OfNumbers):
    """Senders count by their events, and are rated by how their risks order a party's own rows."""

    little_change = 0.01
    score_per_fit = 0.1  # a fit to a few events says little
    may_aim_off_centre = False
    teacher_ridges = (1.0, 3.0, 10.0)
    most_rows = 3.0
    strictness = 0.3
    score_weight = 0.2

    # Combining predictions

    def blend(self, name: BlendName) -> Blend:
        """The same, whatever the name."""
        return Blend(_summands, lambda total, heard, seed: _curves(total))

    def answers_for(self, heard: Heard) -> Floats:
        return np.where(followed(heard.predictions), 1, UNFOLLOWED)

    def repaired(self, targets: Floats) -> Floats:
        return np.asarray(np.minimum.accumulate(np.nan_to_num(targets).clip(0, 1), axis=1))

    def for_interpolation(self, known: Floats) -> tuple[Floats, float, float]:
        return _overall_risks(known)[:, None], 0.0, 1.0

    def telling_share(self, kind: TaskKind, labels: Labels) -> float:
        return float(max(labels["event"].sum(), 1) / len(labels))

    def can_judge(self, labels: Labels) -> bool:
        return bool(labels["event"].sum() >= FEWEST_EVENTS)

    # The auxiliary teacher

    def presumed_share(self, labels: Labels) -> float | None:
        """A half, since a share that few events choose is mostly chance, and often 0 or 1."""
        return 0.5 if labels["event"].sum() < EVENTS_FOR_A_SHARE else None

    def comparable(self, values: Floats, truth: Floats) -> Floats:
        return np.asarray(values * np.sqrt(information(truth)))

    def from_scores(self, scores: Floats, usual: Floats, power: float) -> Floats:
        """Take scores as linear in the log of the hazard, which keeps low risks apart."""
        risks = (1 - usual).clip(1e-9, 1 - 1e-3)
        relative = 1 + (usual - scores) / risks
        softened = np.where(relative < 1, np.exp(np.minimum(relative, 1) - 1), relative)
        return self.repaired(1 - (1 - usual) * softened).astype(np.float32)

    def residuals(self, targets: Floats, scores: Floats, usual: Floats) -> tuple[Floats, Floats]:
        """Past the party's follow-up, a row's residual stays what it last was."""
        last = followed(targets).sum() - 1
        misses = (targets - scores)[:, np.minimum(np.arange(targets.shape[1]), last)] * (last >= 0)
        return misses, np.ones(len(targets), np.float32)

    # Weighing and rating senders

    def breadth(self, counts: Floats) -> Floats:
        return np.asarray(np.sqrt(counts.mean(axis=1)) + 0.1)

    def without_wild_senders(self, heard: Heard) -> Heard:
        return heard

    def screened(self, heard: Heard, is_own: Mask, probe: Probe | None) -> tuple[Heard, Mask]:
        return heard, np.zeros_like(is_own)

    def fits(self, heard: Heard, probe: Probe) -> tuple[Floats, Floats]:
        """The correlation of the risks' ranks with the time that the party's rows have lost.

        Its few events decide that, so the error goes by their number.
        """
        lost = (probe.targets.mean(axis=0) - probe.targets) @ information(probe.targets)
        if not lost.std():
            return np.zeros(len(heard.names)), np.full(len(heard.names), 1e6)
        lost = lost / lost.std()
        near = _ranks(_overall_risks(heard.predictions))[:, probe.nearest]
        centred = near.mean(axis=2) - near.mean(axis=(1, 2))[:, None]
        by_row = centred * lost / (near.std(axis=(1, 2))[:, None] + 1e-6)
        events = len(lost) / np.mean(lost**4)
        return by_row.mean(axis=1), np.sqrt(by_row.var(axis=1) / len(lost) + (0.5 / events) ** 2)

    def agreement_with(self, heard: Heard, agreed: Floats) -> tuple[Floats, Mask]:
        sent, usual = (_ranks(_overall_risks(x))[..., None] for x in (heard.predictions, agreed))
        overall = correlations(sent, usual, np.ones(sent.shape[:2]))
        return np.repeat(overall, agreed.shape[1], axis=1), np.ptp(sent[..., 0], axis=1) > 0


def _ranks(risks: Floats) -> Floats:
    from scipy.stats import rankdata  # which a site of another task never needs

    return np.asarray(rankdata(risks, axis=-1) / risks.shape[-1])


def _relative(hazards: Floats) -> Floats:
    """Each row's hazard as a multiple of the rows' mean, or 0 where that is 0."""
    return np.asarray(hazards / np.maximum(hazards.mean(axis=-2, keepdims=True), 1e-30))


def _overall_risks(curves: Floats) -> Floats:
    """The logarithm of each row's relative risk, over all the times."""
    overall = _relative(hazards_of(curves).sum(axis=-1, keepdims=True))
    return np.asarray(np.log(overall[..., 0] + LEAST_RISK))


def _summands(curves: Floats) -> Floats:
    """Each row's log relative risk, plus the hazard of the rows' mean curve in each interval.

    The first has a mean of zero over the rows, so ``_curves`` can tell the two apart in any sum.
    """
    borrowed = BORROWED_RISK * np.exp(_overall_risks(curves))[..., None]
    logs = np.log((1 - BORROWED_RISK) * _relative(hazards_of(curves)) + borrowed)
    mean_curve = curves.mean(axis=-2, keepdims=True, dtype=np.float64)
    in_interval = np.diff(hazards_of(mean_curve), axis=-1, prepend=0)
    return np.asarray(logs - logs.mean(axis=-2, keepdims=True) + in_interval)


def _curves(total: Floats) -> Floats:
    """Make curves with these relative risks, whose mean has these hazards."""
    in_interval = total.mean(axis=0)
    risks = _relative(np.exp(total - in_interval))
    wanted = np.cumsum(in_interval.clip(0))
    scales = wanted
    for _ in range(SCALING_PASSES):
        reached = hazards_of(np.exp(-scales * risks).mean(axis=0))
        scales = scales * wanted / np.maximum(reached, 1e-30)
    return np.asarray(np.exp(-scales * risks))
