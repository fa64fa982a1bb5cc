"""How a party weighs its peers: by its own labels and by each other, not by what they claim.

A peer never sees the party's rows. So its predictions for the nearest pool rows are compared with
the party's labels. That correlation is its *fit*, which doesn't depend on how common the peer takes
each class to be.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, normalise
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.methods.prediction_sharing.by_task.base import Mask, accountability, highest_held
from flower_cl.methods.prediction_sharing.heard import Heard, Probe, among, thinned
from flower_cl.methods.prediction_sharing.paper import score_weights, weighted_sum
from flower_cl.methods.prediction_sharing.weights import (
    class_counts,
    modest_counts,
    on_each_class,
)
from flower_cl.metrics.peers import Fault

Faults: TypeAlias = NDArray[np.object_]
"""Each sender's fault, or None."""

# These were chosen on tables, with seeds from 1000 on.
OWN_DISCOUNT = 0.85
"""A party's own model has learned the rows that rate it, so its fit counts for this much."""
LEAST_FIT = 0.5
"""A peer is left out once its fit is ``STANDARD_ERRORS`` under this share of the party's own."""
STANDARD_ERRORS = 1.25
USUAL_SPREAD = 0.3
"""How much honest peers' fits differ, as a share of their mean."""
LEAST_AGREEMENT = 0.5
"""A peer is left out if it has under this share of the usual agreement with the rest."""
OMITTED = 0.1
"""Under this share of the usual agreement on one class, a peer is taken to omit that class."""
FEWEST_KNOWING = 4
"""So many senders must know a class before one can be said to omit it."""


@dataclass(frozen=True)
class Rating:
    """One peer's score, and its fault if it has one.

    The score is from its first predictions, since later ones have learned from the party.

    A peer with a ``fault`` has no weight, until its predictions clearly fit again.

    With several labels or numbers it is rated in each of the ``columns`` that it sends.
    """

    score: float = 0.0
    fault: Fault | None = None
    columns: "dict[int, Rating]" = field(default_factory=dict)

    @classmethod
    def of_columns(cls, columns: "dict[int, Rating]") -> "Rating":
        """Join a peer's ratings by column. It has a fault only if it has one in every column."""
        faults = [rating.fault for rating in columns.values()]
        return cls(fault=max(faults, key=faults.count) if all(faults) else None, columns=columns)


class Rated(NamedTuple):
    """The predictions that count, their weights by class, and every sender's rating."""

    heard: Heard
    weights: Floats
    ratings: dict[str, Rating]


def rate(heard: Heard, gamma: float, probe: Probe | None, so_far: Mapping[str, Rating]) -> Rated:
    """Rate and weigh the senders, by the ``probe`` and by each other. It is the default rule.

    Of what they claim, only the class mix is used: none counts for more rows than the median.
    """
    maths = MATHS[heard.task]
    heard = replace(heard, class_counts=modest_counts(class_counts(heard), maths.most_rows))
    is_own = np.array(heard.names) == heard.listener
    earlier = [so_far.get(name) for name in heard.names]
    faults = np.array([rating and rating.fault for rating in earlier], object)
    scores: Floats = np.zeros(len(is_own))
    if probe is not None and probe.off_centre:
        probe = _at_level_of(heard.predictions[is_own if is_own.any() else ~is_own], probe)
    heard, is_off_scale = maths.screened(heard, is_own, probe)
    if probe is not None:
        scores, faults = _by_own_labels(heard, probe, is_own, faults, is_off_scale)
    scores = np.array([x.score if x else new for x, new in zip(earlier, scores, strict=True)])
    heard = replace(heard, scores=scores)

    if np.sum(~faults.astype(bool)) > 2:
        faults = _by_each_other(heard, gamma, is_own, faults)
    kept = ~faults.astype(bool)
    if not kept.any():  # a party that receives only from others has nothing else to learn from
        kept[:] = True
    counted = among(heard, kept)
    ratings = dict(zip(heard.names, map(Rating, scores.tolist(), faults), strict=True))
    return Rated(counted, _weights(counted, gamma), ratings)


def _at_level_of(quantiles: Floats, probe: Probe) -> Probe:
    """Shift the labels to the level of these senders, so that no peer is drawn to the mean."""
    level = np.median(quantiles[:, probe.nearest].mean(axis=(1, 2, 3)))
    return probe._replace(targets=probe.targets - probe.targets.mean() + level)


def _weights(heard: Heard, gamma: float) -> Floats:
    counts = heard.class_counts
    trust = score_weights(
        heard.scores, heard.edge_weights * MATHS[heard.task].breadth(counts), gamma
    )
    return normalise(on_each_class(trust, counts), axis=0)


def _by_own_labels(
    heard: Heard, probe: Probe, is_own: Mask, faults: Faults, is_off_scale: Mask
) -> tuple[Floats, Faults]:
    """Score each sender by the party's own labels, and find its fault if it has one."""
    maths = MATHS[heard.task]
    fit, error = maths.fits(heard, probe)
    others = ~is_own
    if not others.any():
        return np.zeros(1), faults
    standard = OWN_DISCOUNT * fit[is_own] - error[is_own]
    if not is_own.any():
        standard = np.quantile(fit - error, 0.75, keepdims=True)
    likeness: Floats = np.ones(len(fit))
    if not probe.for_own:  # a peer of other classes may fit the rest of the pool
        likeness = maths.likeness(heard.class_counts, probe.targets.mean(axis=0))
    least = maths.strictness * LEAST_FIT * max(standard.item(), 0) * likeness

    faults = faults.copy()
    faults[(fit - STANDARD_ERRORS * error > least) & (faults != "omits")] = None
    is_short = (fit + STANDARD_ERRORS * error < least) & (least > 0) & (faults != "reversed")
    faults[is_short] = np.where(fit[is_short] > error[is_short], "weak", "unrelated").tolist()
    faults[fit + 2 * error < 0] = "reversed"
    faults[is_off_scale] = "scale"
    faults[is_own] = None

    sound = others & ~faults.astype(bool)
    if not sound.any():
        return np.zeros(len(fit)), faults
    fit[is_own] = np.minimum(OWN_DISCOUNT * fit[is_own], fit[sound].max())
    usual = np.average(fit[sound], weights=error[sound] ** -2)
    scale = max(usual, 0.15)
    likeness[is_own] = likeness[sound].max()
    reliability = likeness / (1 + np.square(error / (USUAL_SPREAD * scale)))
    return maths.score_per_fit * reliability * (fit - usual) / scale, faults


def _by_each_other(heard: Heard, gamma: float, is_own: Mask, faults: Faults) -> Faults:
    """Add the faults of senders that the others outvote, or that omit a class.

    Rating the senders by each other also covers the classes that the party lacks.
    """
    heard = thinned(heard)
    heard = replace(heard, predictions=heard.predictions.astype(np.float64))
    maths = MATHS[heard.task]
    knows = accountability(heard.class_counts)
    found = faults
    for _ in range(2):  # the second time without those that the first has found
        kept = ~found.astype(bool)
        weights = _weights(among(heard, kept), gamma)
        corroborated = maths.corroborated(heard.predictions[kept], weights)
        agreed = maths.normalised(weighted_sum(corroborated, weights))
        agreement, varies = maths.agreement_with(heard, agreed)
        usual = highest_held(agreement[kept], weights, 0.5)
        stake = normalise(knows * agreed.var(axis=0))
        overall = (stake * agreement).sum(axis=1) / (stake * usual).sum(axis=1).clip(0.05)
        is_known = (usual > 0.5) & (np.sum(knows[kept] > 0.5, axis=0) >= FEWEST_KNOWING)
        is_omitted = is_known & (knows > 0.4) & (agreement < OMITTED * usual)
        usual_mix = normalise(np.median(normalise(heard.class_counts[kept]), axis=0))
        least = maths.strictness * LEAST_AGREEMENT * maths.likeness(heard.class_counts, usual_mix)

        found = faults.copy()
        is_open = ~faults.astype(bool) & ~is_own
        found[is_open & varies & (overall < least)] = "outvoted"
        found[is_open & is_omitted.any(axis=1) & (overall > 0.5)] = "omits"
        if np.array_equal(kept, ~found.astype(bool)):
            break
    return found
