"""How a party weighs its peers: by its own labels and by each other, not by what they claim.

A peer never sees the party's rows. So its predictions for the nearest pool rows are compared with
the party's labels. That correlation is its *fit*, which doesn't depend on how common the peer takes
each class to be.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances_chunked

from flower_cl.core.arrays import Floats, Ints, normalise
from flower_cl.methods.prediction_sharing.heard import Heard, among, thinned
from flower_cl.methods.prediction_sharing.paper import score_weights, weighted_sum
from flower_cl.methods.prediction_sharing.weights import (
    breadth,
    class_counts,
    corroborated,
    highest_held,
    modest_counts,
    on_each_class,
)
from flower_cl.metrics.peers import Fault

Faults: TypeAlias = NDArray[np.object_]
"""Each sender's fault, or None."""
Mask: TypeAlias = NDArray[np.bool_]

# These were chosen on tables, with seeds from 1000 on.
NEIGHBOURS = 10
HALF_ACCOUNTABLE_ROWS = 2
OWN_DISCOUNT = 0.85
"""A party's own model has learned the rows that rate it, so its fit counts for this much."""
LEAST_FIT = 0.5
"""A peer is left out once its fit is ``STANDARD_ERRORS`` under this share of the party's own."""
STANDARD_ERRORS = 1.25
USUAL_SPREAD = 0.3
"""How much honest peers' fits differ, as a share of their mean."""
SCORE_PER_FIT = 0.5
SCORE_PER_FIT_OF_NUMBERS = 1.5
"""Turns a fit into a score. It is larger for regressors, whose fits differ less."""
LEAST_AGREEMENT = 0.5
"""A peer is left out if it has under this share of the usual agreement with the rest."""
OMITTED = 0.1
"""Under this share of the usual agreement on one class, a peer is taken to omit that class."""
FEWEST_KNOWING = 4
"""So many senders must know a class before one can be said to omit it."""
ALIKE_MIXES = 0.75
"""Class mixes that overlap by less are skewed, and honest senders differ the more for it."""
WIDEST_MISS = 3.0
"""A number is cut off so many standard deviations of the labels from the peers' median."""


class Probe(NamedTuple):
    """A party's labels, as ``targets``, and for each the ``nearest`` of the predicted rows.

    ``for_own`` is whether its model is for rows like these, and not for the pool.
    """

    targets: Floats
    nearest: Ints
    for_own: bool = False

    @classmethod
    def of(cls, own: Floats, targets: Floats, pool: Floats) -> "Probe":
        """Find the nearest pool rows, given standardised rows.

        A column counts by how much it has to do with the labels.
        """
        own, pool = own.clip(-3, 3), pool.clip(-3, 3)
        spread = np.sqrt(targets.var(axis=0).sum()) or 1.0
        covariances = (own - own.mean(axis=0)).T @ (targets - targets.mean(axis=0)) / len(own)
        relevance = np.linalg.norm(covariances / spread, axis=1) + 1e-3
        count = min(NEIGHBOURS, len(pool))

        def closest(distances: Floats, start: int) -> Ints:
            return np.argpartition(distances, count - 1, axis=1)[:, :count]

        chunks = pairwise_distances_chunked(own * relevance, pool * relevance, reduce_func=closest)
        return cls(targets, np.concatenate(list(chunks)))


@dataclass(frozen=True)
class Rating:
    """One peer's score, and its fault if it has one.

    The score is from its first predictions, since later ones have learned from the party.

    A peer with a ``fault`` has no weight, until its predictions clearly fit again.
    """

    score: float = 0.0
    fault: Fault | None = None


class Rated(NamedTuple):
    """The predictions that count, their weights by class, and every sender's rating."""

    heard: Heard
    weights: Floats
    ratings: dict[str, Rating]


def rate(heard: Heard, gamma: float, probe: Probe | None, so_far: Mapping[str, Rating]) -> Rated:
    """Rate and weigh the senders, by the ``probe`` and by each other. It is the default rule.

    Of what they claim, only the class mix is used: none counts for more rows than the median.
    """
    heard = replace(heard, class_counts=modest_counts(class_counts(heard)))
    is_own = np.array(heard.names) == heard.listener
    earlier = [so_far.get(name) for name in heard.names]
    faults = np.array([rating and rating.fault for rating in earlier], object)
    scores: Floats = np.zeros(len(is_own))
    is_off_scale = np.zeros_like(is_own)
    if heard.predictions.shape[2] == 1:
        heard = _without_wild_numbers(heard, is_own, probe)
        if probe is not None:
            is_off_scale = _is_off_scale(heard, probe) & ~is_own
            heard = _at_own_level(heard, probe) if probe.for_own else heard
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


def _weights(heard: Heard, gamma: float) -> Floats:
    counts = heard.class_counts
    trust = score_weights(heard.scores, heard.edge_weights * breadth(counts), gamma)
    return normalise(on_each_class(trust, counts), axis=0)


# By the party's own labels


def _by_own_labels(
    heard: Heard, probe: Probe, is_own: Mask, faults: Faults, is_off_scale: Mask
) -> tuple[Floats, Faults]:
    """Each sender's score, and its fault if it has one."""
    fit, error = _fits(heard, probe)
    others = ~is_own
    if not others.any():
        return np.zeros(1), faults
    standard = OWN_DISCOUNT * fit[is_own] - error[is_own]
    if not is_own.any():
        standard = np.quantile(fit - error, 0.75, keepdims=True)
    likeness: Floats = np.ones(len(fit))
    if not probe.for_own:  # a peer of other classes may fit the rest of the pool
        likeness = _likeness(heard, probe.targets.mean(axis=0))
    least = LEAST_FIT * max(standard.item(), 0) * likeness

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
    per_fit = SCORE_PER_FIT if probe.targets.shape[1] > 1 else SCORE_PER_FIT_OF_NUMBERS
    return per_fit * reliability * (fit - usual) / scale, faults


def _fits(heard: Heard, probe: Probe) -> tuple[Floats, Floats]:
    """Each sender's fit, and its standard error."""
    near = heard.predictions[:, probe.nearest]
    truth = probe.targets
    if truth.shape[1] == 1:
        return _fits_of_numbers(near[..., 0].astype(np.float64), truth[:, 0].astype(np.float64))
    knows = _accountability(heard)
    means, squares = np.sqrt(near).mean(axis=2), near.mean(axis=2)
    counted = knows @ truth.T + 1e-9
    shares = normalise(counted)
    centre, rates = np.einsum("vr,vrc->vc", shares, means), shares @ truth
    variances = (np.einsum("vr,vrc->vc", shares, squares) - centre**2).clip(0)
    evidence = counted.sum(axis=1, keepdims=True) * knows * (rates * (1 - rates)).clip(0)
    factors = normalise(evidence) / np.sqrt((variances * rates * (1 - rates)).clip(0) + 1e-6)
    by_row = np.einsum("vrc,vrc,vc->vr", means - centre[:, None], truth - rates[:, None], factors)
    fit = (shares * by_row).sum(axis=1)
    scatter = np.square(shares * (by_row - fit[:, None])).sum(axis=1)
    error = np.sqrt(scatter + np.square(0.5 / (evidence.sum(axis=1) + 1e-6)))
    return fit, error


def _fits_of_numbers(near: Floats, truth: Floats) -> tuple[Floats, Floats]:
    """Fits in regression: a correlation, lowered if the numbers are too high or too low overall."""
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


def _likeness(heard: Heard, mix: Floats) -> Floats:
    """How like each sender's class mix is to this one, from 0 to 1."""
    if len(mix) == 1:
        return np.ones(len(heard.names))
    overlap = np.minimum(normalise(heard.class_counts), mix).sum(axis=1)
    return np.asarray(np.minimum(overlap / ALIKE_MIXES, 1))


def _accountability(heard: Heard) -> Floats:
    """How far each sender answers for each class. On one that it hasn't seen, it must guess."""
    return np.asarray(heard.class_counts / (heard.class_counts + HALF_ACCOUNTABLE_ROWS))


# By each other, which also covers the classes that the party lacks


def _by_each_other(heard: Heard, gamma: float, is_own: Mask, faults: Faults) -> Faults:
    """Add the faults of senders that the others outvote, or that omit a class."""
    heard = thinned(heard)
    heard = replace(heard, predictions=heard.predictions.astype(np.float64))
    has_classes = heard.predictions.shape[2] > 1
    sent = np.sqrt(heard.predictions) if has_classes else heard.predictions
    knows = _accountability(heard)
    found = faults
    for _ in range(2):  # the second time without those that the first has found
        kept = ~found.astype(bool)
        weights = _weights(among(heard, kept), gamma)
        agreed = weighted_sum(corroborated(heard.predictions[kept], weights), weights)
        counted = np.ones(sent.shape[:2])
        if has_classes:
            agreed = normalise(agreed)
            counted = knows @ agreed.T + 1e-9
        agreement = _correlations(sent, agreed, counted)
        usual = highest_held(agreement[kept], weights, 0.5)
        stake = normalise(knows * agreed.var(axis=0))
        overall = (stake * agreement).sum(axis=1) / (stake * usual).sum(axis=1).clip(0.05)
        is_known = (usual > 0.5) & (np.sum(knows[kept] > 0.5, axis=0) >= FEWEST_KNOWING)
        is_omitted = is_known & (knows > 0.4) & (agreement < OMITTED * usual)
        usual_mix = normalise(np.median(normalise(heard.class_counts[kept]), axis=0))
        least = LEAST_AGREEMENT * _likeness(heard, usual_mix)
        varies = sent.std(axis=1).max(axis=1) > (0.01 if has_classes else 0)

        found = faults.copy()
        is_open = ~faults.astype(bool) & ~is_own
        found[is_open & varies & (overall < least)] = "outvoted"
        found[is_open & is_omitted.any(axis=1) & (overall > 0.5)] = "omits"
        if np.array_equal(kept, ~found.astype(bool)):
            break
    return found


def _correlations(sent: Floats, agreed: Floats, counted: Floats) -> Floats:
    """Correlate each sender with the ``agreed``, by class, over the rows ``counted`` for it."""
    shares = normalise(counted)
    sent = sent - np.einsum("vr,vrc->vc", shares, sent)[:, None]
    agreed = agreed - agreed.mean(axis=0)
    weighted = sent * shares[:, :, None]
    variances = (shares @ agreed**2 - (shares @ agreed) ** 2).clip(0)
    scale = np.sqrt(np.einsum("vrc,vrc->vc", weighted, sent) * variances)
    together = np.einsum("vrc,rc->vc", weighted, agreed)
    return np.asarray(together / np.maximum(scale, 1e-6 * scale.max() + 1e-300))


def _without_wild_numbers(heard: Heard, is_own: Mask, probe: Probe | None) -> Heard:
    """Clip a sender's rare absurd numbers, which would not show in a fit but would ruin a model."""
    sent = heard.predictions
    centre = sent[is_own][0] if is_own.any() and len(sent) < 3 else np.median(sent, axis=0)
    spread = max(centre.std(), 0 if probe is None else probe.targets.std())
    reach = WIDEST_MISS * spread if spread else np.inf
    cut = np.clip(sent, centre - reach, centre + reach)
    is_rare = (cut != sent).mean(axis=(1, 2)) < 0.5  # the others are on another scale
    return replace(heard, predictions=np.where((is_rare & ~is_own)[:, None, None], cut, sent))
