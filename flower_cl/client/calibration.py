"""Chooses the calibration of a party's final model that its own rows can support.

They show how sure its model should be, and how common each class is among its own people. For a
model that serves the pool they show the latter only if they weren't picked by class.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from scipy.stats import dirichlet_multinomial

from flower_cl.core.arrays import Floats, normalise
from flower_cl.learners.calibration import TINY, Calibration, Leeway, fit, logs_of

ALIKE_MIXES = 0.1
"""Two class mixes are alike if moving this share of the rows turns one into the other."""
ENOUGH_TO_SHIFT = 50
"""Rows for each of many classes. Shifts that are fitted to fewer cost accuracy."""
FALSE_ALARMS = 0.01
USUAL_DOUBT = 0.01
SHIFTING_PASSES = 30

LEEWAY = Leeway(slope=0.5, shift=1.0, doubt=1.5)
NO_SHIFT = LEEWAY._replace(shift=0.0)


class Trial(NamedTuple):
    """The outputs, labels and class mix from which a party chooses its calibration.

    Attributes
    ----------
    outputs, truth : for own rows that the model has not learned from, and their labels, one-hot.
    on_pool : the model's outputs for pool rows.
    peers_mix : the class mix of its pseudo-labels.
    distance : by how much its rows' columns differ from the pool's, from ``column_distance``.
    """

    outputs: Floats
    truth: Floats
    on_pool: Floats
    peers_mix: Floats
    distance: float


def calibrate(trial: Trial) -> Calibration:
    """Calibrate for rows like the party's own or, if those were picked by class, the pool's."""
    own = _smoothed(trial.truth.sum(axis=0))
    peers_mix = _smoothed(trial.peers_mix * len(trial.on_pool))
    skew = np.abs(own - peers_mix).sum() / 2
    rows_per_class = len(trial.truth) / len(own)
    # Picking rows by class moves no column further than it moves the classes.
    has_own_population = trial.distance > skew
    is_fair_sample = skew < ALIKE_MIXES and (len(own) == 2 or rows_per_class >= ENOUGH_TO_SHIFT)
    if has_own_population or is_fair_sample:
        return calibrate_to(trial.outputs, trial.truth)
    if len(peers_mix) == 2:
        has_both = trial.truth.any(axis=0).all()  # one class can't show how sure a model should be
        start = calibrate_to(trial.outputs, trial.truth) if has_both else _neutral(peers_mix)
        return _following(start, peers_mix, trial.on_pool)
    return sureness_only(trial.outputs, trial.truth, peers_mix)


def calibrate_for_own(outputs: Floats, truth: Floats, on_pool: Floats) -> Calibration:
    """Calibrate a model that has learned the pool's class mix for rows like these.

    Of many classes each may have too few rows to fit a shift to. Bayes' rule then gives the shifts,
    as far as the counts differ from the pool's mix by more than chance.
    """
    counts = truth.sum(axis=0).round().astype(np.int64)
    if len(counts) == 2:
        return calibrate_to(outputs, truth)
    pool_mix = _smoothed(on_pool.sum(axis=0))
    beliefs = np.geomspace(1, 1e4, 17)[:, None] * pool_mix
    likelihoods = softmax(dirichlet_multinomial.logpmf(counts, beliefs, counts.sum()))
    own = likelihoods @ normalise(counts + beliefs)
    start = replace(_neutral(own), shift=np.log(own / pool_mix).tolist())
    has_enough = len(truth) >= ENOUGH_TO_SHIFT * np.count_nonzero(counts)
    return fit(start, LEEWAY if has_enough else NO_SHIFT, outputs, truth, pivot=pool_mix)


def sureness_only(outputs: Floats, truth: Floats, mix: Floats) -> Calibration:
    """Calibrate how sure a model is, without changing which class it finds likeliest."""
    return fit(_neutral(mix), NO_SHIFT, outputs, truth, pivot=normalise(np.ones(len(mix))))


def calibrate_to(outputs: Floats, truth: Floats) -> Calibration:
    """Calibrate for rows like these, whose ``truth`` may be soft."""
    start = _neutral(_smoothed(truth.sum(axis=0)))
    return fit(start, LEEWAY, outputs, truth, pivot=_smoothed(outputs.sum(axis=0)))


def column_distance(own: Floats, pool: Floats) -> float:
    """The most by which the share of rows under some value of a column differs, beyond chance.

    >>> rows = np.arange(1000.0).reshape(-1, 1)
    >>> column_distance(rows[::2], rows) < 0, round(column_distance(rows[:500], rows), 1)
    (True, 0.4)
    """
    cuts = np.quantile(pool, np.linspace(0, 1, 11), axis=0)
    differences = [np.abs((own <= cut).mean(axis=0) - (pool <= cut).mean(axis=0)) for cut in cuts]
    # The bound of Dvoretzky, Kiefer and Wolfowitz, shared among the columns.
    surprise = math.log(2 * own.shape[1] / FALSE_ALARMS)
    chance = math.sqrt(surprise * (1 / len(own) + 1 / len(pool)) / 2)
    return float(np.max(differences) - chance)


def imitation(on_pool: Floats, other_on_pool: Floats) -> Calibration:
    """Calibrate one model to be as sure of the pool as another, with the same class mix."""
    mix = _smoothed(other_on_pool.sum(axis=0))
    slope = _mean_lead(other_on_pool) / _mean_lead(on_pool)
    return _following(replace(_neutral(mix), slope=slope, doubt=0), mix, on_pool)


def _following(calibration: Calibration, mix: Floats, on_pool: Floats) -> Calibration:
    """Shift a calibration until its predictions for the pool have the given class mix."""
    logs = logs_of(on_pool)
    for _ in range(SHIFTING_PASSES):
        shown = calibration.undoubted(logs).mean(axis=0)
        shift = calibration.shift + np.log(mix / (shown + TINY))
        calibration = replace(calibration, shift=shift.tolist(), mix=mix.tolist())
    return calibration


def _neutral(mix: Floats) -> Calibration:
    return Calibration(slope=1, shift=[0] * len(mix), doubt=USUAL_DOUBT, mix=mix.tolist())


def _smoothed(counts: Floats) -> Floats:
    """Turn counts into shares in which no class is impossible."""
    return normalise(counts.astype(np.float64) + 0.5)


def _mean_lead(outputs: Floats) -> float:
    """The mean lead of the likeliest class over the next, in logits."""
    second, first = np.log(np.sort(outputs.astype(np.float64), axis=1)[:, -2:] + TINY).T
    return float(np.mean(first - second)) + 1e-6
