"""Reading a party's private columns out of what it says in label sharing.

The reader knows the party's columns in a few pool rows, and estimates them in all the others.
"""

import hashlib
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score
from sklearn.preprocessing import scale

Array: TypeAlias = NDArray[Any]

FOLDS = 5
RECOVERED = 0.9
"""From this R², a column counts as recovered."""


@dataclass(frozen=True)
class Intercepted:
    """A party's probabilities for the pool's rows: its ``linear`` views, and all the ``others``."""

    linear: list[Array]
    others: list[Array]


def pool_folds(seed: int, rows: int) -> Array:
    """Which of a view's models predicts each row. Anyone with the run's seed can tell."""
    digest = hashlib.sha256(f"{seed}\0folds".encode()).digest()
    return np.random.RandomState(int.from_bytes(digest[:4]) >> 1).permutation(rows) % FOLDS


def recovery(intercepted: Intercepted, columns: Array, known: Array, folds: Array) -> Array:
    """Each column's R² outside the ``known`` rows, by whichever of four readers does best on it."""
    truth = scale(columns.astype(float))
    given = truth[known]
    everything = scale(_logits([*intercepted.linear, *intercepted.others]))
    forest = ExtraTreesRegressor(30, random_state=0).fit(everything[known], given)
    estimates = [_ridge(everything, known, given), forest.predict(everything)]
    if intercepted.linear:
        inverted = _inverted(_logits(intercepted.linear), known, given, folds, estimates[0])
        others = scale(_logits(intercepted.others))
        estimates += [inverted, inverted + _ridge(others, known, given - inverted[known])]

    hidden = np.setdiff1d(np.arange(len(truth)), known)
    scores = [r2_score(truth[hidden], one[hidden], multioutput="raw_values") for one in estimates]
    return np.asarray(np.max(scores, axis=0))


def _logits(views: list[Array]) -> Array:
    """Side by side, each class against the first. A tree's certainty is cut short."""
    parts = []
    for predicted in views:
        floor = 0.01 if (predicted == 0).any() else 0
        logs = np.log(predicted.astype(float) + floor)
        parts.append(logs[:, 1:] - logs[:, :1])
    return np.hstack(parts)


def _ridge(features: Array, known: Array, given: Array) -> Array:
    ridge = RidgeCV(np.logspace(-6, 4, 21), alpha_per_target=True).fit(features[known], given)
    return np.asarray(ridge.predict(features))


def _inverted(logits: Array, known: Array, given: Array, folds: Array, otherwise: Array) -> Array:
    """Within a fold, a linear view's logits are exact projections of the columns.

    The fold's known rows give those projections, and a row's estimate is the likeliest under a
    Gaussian that agrees with them. A fold with too few known rows keeps the estimate ``otherwise``.
    """
    estimate = otherwise.copy()
    centre = given.mean(axis=0)
    spread = np.cov(given.T)
    design = np.column_stack([given - centre, np.ones(len(given))])
    for fold in range(FOLDS):
        theirs = folds[known] == fold
        solution, _, rank, _ = np.linalg.lstsq(design[theirs], logits[known[theirs]])
        if rank < design.shape[1]:
            continue
        projections = solution[:-1]
        covariance = projections.T @ spread @ projections
        back = np.linalg.pinv(covariance, rtol=1e-10) @ projections.T @ spread
        estimate[folds == fold] = centre + (logits[folds == fold] - solution[-1]) @ back
    return estimate
