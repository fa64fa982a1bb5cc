"""The auxiliary teacher: a kernel model of a party's labels, on features learned from the pool.

A party's own model may be too small to learn much from few rows. So its predictions leave mixed
with its teacher's, as far as its own rows show the teacher to be the better. In later rounds the
teacher first fits the party's pseudo-labels, and then corrects that fit by the party's own rows.
The rounds so approach the kernel model of everyone's rows, as in the alternating projections of
Predd, Kulkarni and Poor. The teacher itself is never sent or saved.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import joblib
import numpy as np
from scipy.linalg import cho_factor, cho_solve
from sklearn.pipeline import Pipeline

from flower_cl.core.arrays import Floats
from flower_cl.core.seeds import repeatable, stream
from flower_cl.data.holdings import Labeled, weights_of
from flower_cl.data.rows import Rows
from flower_cl.embedding.encoders import Embed
from flower_cl.embedding.kernel import PoolKernel, sample_for_kernel
from flower_cl.embedding.points import can_embed
from flower_cl.learners.model import Model
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.methods.prediction_sharing.alone import Alone
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.methods.prediction_sharing.quantiles import stated_quantiles
from flower_cl.tasks.base import Labels

# These were chosen on tables and on Fashion-MNIST, with seeds from 1000 on.
PSEUDO_LABEL_RIDGE = 0.01
RESIDUAL_RIDGE = 3.0
"""A factor on the ridge in later rounds, when more of what is left to fit is noise."""
LEAST_LEAD = 1.0
"""The teacher gets a share only if that is so many standard errors above zero."""

FEWEST_POOL_ROWS = 100
MOST_OWN_ROWS = 10_000
MOST_PSEUDO_LABELS = 3000
BATCH_ROWS = 500
MOST_TRIED_COLUMNS = 500
TRIED_ROWS = 200


@dataclass(frozen=True)
class TeacherSettings:
    """What a party's own rows chose, once for the run.

    Attributes
    ----------
    share : how much of the party's predictions is the teacher's.
    ridge : the penalty on its weights.
    power : how sure its first probabilities are.
    columns : which of the model's columns it reads, if not all.
    """

    share: float = 0.0
    ridge: float = 0.01
    power: float = 1.0
    columns: list[int] | None = None


class Fitted(NamedTuple):
    """A linear model in the kernel's features, with the mean target and the power it goes by."""

    weights: Floats
    offset: Floats
    usual: Floats
    power: float = 1.0


class Teacher:
    """Fits kernel models to a party's labeled rows, in the columns that ``select`` takes.

    It predicts NaN for a label or number that the rows lack. Least squares gives a mean, so it does
    the same where the party's ``model`` predicts a quantile.
    """

    def __init__(self, kernel: PoolKernel, select: Callable[[Rows], Rows], model: Model) -> None:
        self._kernel = kernel
        self._select = select
        self._kind = model.task.kind
        self._maths = MATHS[self._kind.name]
        self._is_quantile = [level is not None for level in stated_quantiles(model) or [None]]

    def points(self, rows: Rows) -> Floats:
        """Embed any of the party's rows."""
        return self._kernel.points(self._select(rows))

    def choose(self, alone: Alone, held_out: Labeled, by_model: Floats) -> TeacherSettings:
        """Choose the settings that do best on the rows which scored the party's model."""
        scores = alone.held_out_by(self._scores_by_ridge)
        if scores is None:
            return TeacherSettings()
        maths, ridges = self._maths, self._maths.teacher_ridges
        targets = self._targets(held_out.labels)
        usual = _means(targets)
        tried = {
            (ridge, power): maths.comparable(maths.from_scores(by_ridge, usual, power), targets)
            for ridge, by_ridge in zip(ridges, np.hsplit(scores, len(ridges)), strict=True)
            for power in maths.teacher_powers
        }
        truth, by_model = (maths.comparable(values, targets) for values in (targets, by_model))
        best = min(tried, key=lambda key: np.square(tried[key] - truth, dtype=np.float64).sum())
        share = maths.presumed_share(held_out.labels) or share_of(tried[best], by_model, truth)
        return TeacherSettings(share, *best)

    def fit(self, own: Labeled, settings: TeacherSettings) -> Fitted:
        """Fit to the party's own rows alone."""
        return self._fits(own, [settings.ridge])[0]._replace(power=settings.power)

    def refit(self, own: Labeled, settings: TeacherSettings, pool: Rows, targets: Floats) -> Fitted:
        """Fit to pseudo-labels for ``pool`` rows, and then to what that misses of the own rows."""
        some = slice(None, None, math.ceil(len(targets) / MOST_PSEUDO_LABELS))
        points, targets = self.points(pool)[some], targets[some]
        offset = np.nan_to_num(_means(targets, dtype=np.float64))
        evenly = np.ones(len(points), np.float32)
        (weights,) = self._solutions(points, targets - offset, evenly, [PSEUDO_LABEL_RIDGE])
        start = Fitted(weights, offset, offset)
        return self._fits(own, [RESIDUAL_RIDGE * settings.ridge], start)[0]

    def outputs(self, fitted: Fitted, rows: Rows) -> Floats:
        """Predict any rows."""
        scores = self._scores(fitted, self.points(rows))
        return self._maths.from_scores(scores, fitted.usual, fitted.power)

    def tried(self, settings: TeacherSettings, own: Labeled, rows: Rows) -> Floats:
        """Fit to some of the party's own rows alone, and predict other rows."""
        return self.outputs(self.fit(own, settings), rows)

    def mixed_held_out(self, alone: Alone, settings: TeacherSettings, by_model: Floats) -> Floats:
        """Mix the model's outputs for the party's held-out rows with the teacher's."""
        own = alone.held_out_by(partial(self.tried, settings)) if settings.share else None
        return by_model if own is None else (1 - settings.share) * by_model + settings.share * own

    def _scores(self, fitted: Fitted, points: Floats) -> Floats:
        return np.asarray(self._kernel.scores(points, fitted.weights) + fitted.offset)

    def _scores_by_ridge(self, own: Labeled, rows: Rows) -> Floats:
        fits = self._fits(own, self._maths.teacher_ridges)
        return np.hstack([self._scores(fitted, self.points(rows)) for fitted in fits])

    def _fits(
        self, own: Labeled, ridges: Sequence[float], start: Fitted | None = None
    ) -> list[Fitted]:
        """Fit the own rows' residuals from ``start``, once for each ridge."""
        if len(own.labels) > MOST_OWN_ROWS:
            own = own.at(stream("teacher").permutation(len(own.labels))[:MOST_OWN_ROWS])
        points, targets = self.points(own.rows), self._targets(own.labels)
        weights = weights_of(own) / (weights_of(own).mean() or 1)
        misses: Floats
        if start is None:
            blank = np.zeros((len(self._kernel.variances), targets.shape[1]), np.float32)
            usual = weights.astype(np.float64) @ targets / len(targets)
            if np.isnan(usual).any():
                usual = _means(targets * weights[:, None]) / _means(0 * targets + weights[:, None])
            start = Fitted(blank, self._maths.teacher_offset(usual), usual)
            misses = targets - start.offset
        else:
            scores = self._scores(start, points)
            misses, factors = self._maths.residuals(targets, scores, start.usual)
            weights = weights * factors
        start = start._replace(offset=np.where(np.isnan(targets).all(axis=0), np.nan, start.offset))
        changes = self._solutions(points, misses, weights, ridges, self._maths.pool_penalty)
        return [start._replace(weights=start.weights + change) for change in changes]

    def _targets(self, labels: Labels) -> Floats:
        return np.where(self._is_quantile, np.float32(np.nan), self._kind.targets(labels))

    def _solutions(
        self,
        points: Floats,
        targets: Floats,
        weights: Floats,
        ridges: Sequence[float],
        pool_penalty: float = 0.0,
    ) -> list[Floats]:
        """Solve ridge regression once for each ridge, and for each column on the rows that have it.

        Columns with the same gaps are solved together. Few rows are solved in the dual form, whose
        size is theirs and not the features'.
        """
        variances = self._kernel.variances
        is_known = ~np.isnan(targets)
        if is_known.all() and not self._kind.names_outputs:
            products = self._products(points, targets, weights)
            on_pool = pool_penalty * len(points) * variances if pool_penalty else 0.0
            return [_solved(*products, ridge + on_pool) for ridge in ridges]
        solutions = np.zeros((len(ridges), len(variances), targets.shape[1]), np.float32)
        roots = np.sqrt(weights, dtype=np.float32)[:, None]
        features = self._kernel.features(points) * roots
        alike: dict[bytes, list[int]] = {}
        for place in np.flatnonzero(is_known.any(axis=0)).tolist():
            alike.setdefault(is_known[:, place].tobytes(), []).append(place)
        for places in alike.values():
            rows = is_known[:, places[0]]
            some, known = features[rows], (targets[:, places] * roots)[rows].astype(np.float32)
            primal = (some.T @ some, some.T @ known) if len(some) >= len(variances) else None
            for solution, ridge in zip(solutions, ridges, strict=True):
                penalty = ridge + pool_penalty * len(some) * variances
                if primal is not None:
                    solution[:, places] = _solved(*primal, penalty)
                else:
                    spread = (some / penalty).T
                    solution[:, places] = spread @ _solved(some @ spread, known, 1.0)
        return list(solutions)

    def _products(self, points: Floats, targets: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The two sides of the normal equations, summed in batches so that memory stays small."""
        width = len(self._kernel.variances)
        gram = np.zeros((width, width), np.float32)
        moments = np.zeros((width, targets.shape[1]), np.float32)
        roots = np.sqrt(weights, dtype=np.float32)[:, None]
        for start in range(0, len(points), BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            features = self._kernel.features(points[batch]) * roots[batch]
            gram += features.T @ features
            moments += features.T @ (targets[batch] * roots[batch]).astype(np.float32)
        return gram, moments


def _means(values: Floats, dtype: type | None = None) -> Floats:
    """Each column's mean over the rows that have it, or NaN."""
    if not np.isnan(values).any():
        return np.asarray(values.mean(axis=0, dtype=dtype))
    return np.asarray(np.ma.masked_invalid(values).mean(axis=0, dtype=dtype).filled(np.nan))


def _solved(gram: Floats, moments: Floats, penalty: Floats | float) -> Floats:
    penalised = gram.copy()
    # The small factor outweighs the rounding of 32 bits, where many rows are alike.
    penalised[np.diag_indices_from(gram)] = gram.diagonal() * (1 + 1e-4) + penalty
    return np.asarray(cho_solve(cho_factor(penalised.T, overwrite_a=True), moments))


def share_of(by_teacher: Floats, by_model: Floats, truth: Floats) -> float:
    """The teacher's share in the mix with the least squared error. Zero if that may be chance.

    >>> truth = np.arange(20.0)[:, None]
    >>> share_of(truth + 1, truth - 3, truth), share_of(truth + 1, truth, truth)
    (0.75, 0.0)
    """
    towards = by_teacher.astype(np.float64) - by_model
    gains = ((truth - by_model) * towards).sum(axis=1)
    room = np.square(towards).sum(axis=1)
    if not room.any():
        return 0.0
    share = gains.sum() / room.sum()
    error = np.linalg.norm(gains - share * room) / room.sum()
    return float(min(share, 1)) if share > LEAST_LEAD * error else 0.0


def teacher_for(
    pool: Rows, model: Model, embed: Embed | None, columns: list[int] | None
) -> Teacher | None:
    """Make a teacher on these of the model's columns, or all. None if the pool has no features."""

    def select(rows: Rows) -> Rows:
        matched = model.features.match(rows)
        return matched if columns is None else matched.pick(columns)

    if len(pool) < FEWEST_POOL_ROWS:
        return None
    kernel = None
    with repeatable(0):  # a data set may draw random numbers, and a live party reads it only once
        sample = select(sample_for_kernel(pool))
        if embed is not None:
            kernel = PoolKernel.of(sample, embed)
        else:
            with suppress(ValueError, TypeError):  # rows that only the party's own code can read
                kernel = PoolKernel.of(sample, None) if can_embed(sample) else None
    if kernel is None or not kernel.tells_rows_apart:
        return None
    return Teacher(kernel, select, model)


def columns_read(model: Model, pool: Rows) -> list[int] | None:
    """The positions of the columns that a model's Pipeline lets through. None if it drops none.

    An owner who drops an id or a sensitive column doesn't want the teacher to learn from it either.
    """
    fitted = model.learner.fitted if isinstance(model.learner, EstimatorLearner) else None
    pipeline = getattr(fitted, "best_estimator_", fitted)
    features = model.features
    if not isinstance(pipeline, Pipeline) or features.encoder is not None or features.sparse:
        return None
    if len(features.shape) != 1 or not 1 < features.shape[0] <= MOST_TRIED_COLUMNS:
        return None
    rows = features.match(sample_for_kernel(pool).take(slice(TRIED_ROWS)))
    others = rows.take(np.roll(np.arange(len(rows)), 1))

    def prepared(tried: Rows) -> str:
        return str(joblib.hash(pipeline[:-1].transform(tried.plain)))

    with suppress(ValueError, TypeError, AttributeError), repeatable(0):
        plain = prepared(rows.with_column_of(rows, 0))
        everything = range(features.shape[0])
        read = [x for x in everything if prepared(rows.with_column_of(others, x)) != plain]
        return read if 0 < len(read) < len(everything) else None
    return None
