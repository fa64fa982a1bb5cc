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
from flower_cl.tasks.base import TaskKind

# These were chosen on tables and on Fashion-MNIST, with seeds from 1000 on.
RIDGES = (0.01, 0.1, 1.0)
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
    ridge: float = RIDGES[0]
    power: float = 1.0
    columns: list[int] | None = None


class Fitted(NamedTuple):
    """A linear model in the kernel's features, with the mean target and the power it goes by."""

    weights: Floats
    offset: Floats
    usual: Floats
    power: float = 1.0


class Teacher:
    """Fits kernel models to a party's labeled rows, in the columns that ``select`` takes."""

    def __init__(self, kernel: PoolKernel, select: Callable[[Rows], Rows], kind: TaskKind) -> None:
        self._kernel = kernel
        self._select = select
        self._kind = kind
        self._maths = MATHS[kind.name]

    def points(self, rows: Rows) -> Floats:
        """Embed any of the party's rows."""
        return self._kernel.points(self._select(rows))

    def choose(self, alone: Alone, held_out: Labeled, by_model: Floats) -> TeacherSettings:
        """Choose the settings that do best on the rows which scored the party's model."""
        scores = alone.held_out_by(self._scores_by_ridge)
        if scores is None:
            return TeacherSettings()
        truth = self._kind.targets(held_out.labels)
        usual = truth.mean(axis=0)
        tried = {
            (ridge, power): self._maths.from_scores(by_ridge, usual, power)
            for ridge, by_ridge in zip(RIDGES, np.hsplit(scores, len(RIDGES)), strict=True)
            for power in self._maths.teacher_powers
        }
        best = min(tried, key=lambda key: np.square(tried[key] - truth, dtype=np.float64).sum())
        return TeacherSettings(share_of(tried[best], by_model, truth), *best)

    def fit(self, own: Labeled, settings: TeacherSettings) -> Fitted:
        """Fit to the party's own rows alone."""
        return self._fits(own, [settings.ridge])[0]._replace(power=settings.power)

    def refit(self, own: Labeled, settings: TeacherSettings, pool: Rows, targets: Floats) -> Fitted:
        """Fit to pseudo-labels for ``pool`` rows, and then to what that misses of the own rows."""
        some = slice(None, None, math.ceil(len(targets) / MOST_PSEUDO_LABELS))
        points, targets = self.points(pool)[some], targets[some]
        offset = targets.mean(axis=0, dtype=np.float64)
        products = self._products(points, targets - offset, np.ones(len(points), np.float32))
        start = Fitted(_solved(*products, PSEUDO_LABEL_RIDGE), offset, offset)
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
        fits = self._fits(own, RIDGES)
        return np.hstack([self._scores(fitted, self.points(rows)) for fitted in fits])

    def _fits(
        self, own: Labeled, ridges: Sequence[float], start: Fitted | None = None
    ) -> list[Fitted]:
        """Fit the own rows' residuals from ``start``, once for each ridge."""
        if len(own.labels) > MOST_OWN_ROWS:
            own = own.at(stream("teacher").permutation(len(own.labels))[:MOST_OWN_ROWS])
        points, targets = self.points(own.rows), self._kind.targets(own.labels)
        weights = weights_of(own) / (weights_of(own).mean() or 1)
        misses: Floats
        if start is None:
            blank = np.zeros((len(self._kernel.variances), targets.shape[1]), np.float32)
            usual = weights.astype(np.float64) @ targets / len(targets)
            start = Fitted(blank, self._maths.teacher_offset(usual), usual)
            misses = targets - start.offset
        else:
            scores = self._scores(start, points)
            misses, factors = self._maths.residuals(targets, scores, start.usual)
            weights = weights * factors
        products = self._products(points, misses, weights)
        on_pool = self._maths.pool_penalty * len(points) * self._kernel.variances
        changes = (_solved(*products, ridge + on_pool) for ridge in ridges)
        return [start._replace(weights=start.weights + change) for change in changes]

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
    return Teacher(kernel, select, model.task.kind)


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
