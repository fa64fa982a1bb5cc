"""A party's predictions for pool rows, in the coarse form in which they leave by default.

Rounding is not enough by itself. Each pool row gives a reader one more equation, so with enough of
them the rounding averages out, and the borders between a nearest-neighbour model's answers show
where its rows lie. So a model answers for no more pool rows than its train rows hold values. Those
are its landmarks. For the other rows, the rounded answers at the landmarks are interpolated, which
a reader could have done without the party.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from sklearn.linear_model import Ridge

from flower_cl.core.arrays import Floats
from flower_cl.data.features import Features
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.learners.model import Model
from flower_cl.methods.prediction_sharing import paper
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.methods.prediction_sharing.by_task.base import TaskMaths
from flower_cl.methods.prediction_sharing.standardising import Standardiser
from flower_cl.tasks.base import TaskKind
from flower_cl.tasks.columns import ByColumn

FEWEST_LANDMARKS = 128
STEPS_AT_LANDMARKS = 2
"""Rounding steps within the spread of a model's numbers. Interpolating loses more than this."""
SAMPLE_ROWS = 2000
TREES = 30
MOST_SPLITS_TRIED = 32


class CoarsePredictor:
    """Makes one party's coarse predictions for rows of its whole ``pool``.

    The landmarks depend on the pool alone, and not on the run. So the same model gives the same
    answer for a row in every run, whatever the seed and the block.
    """

    def __init__(self, pool: Rows) -> None:
        self._pool = pool
        self._latest: tuple[Features, Standardiser] | None = None

    def predict(
        self,
        model: Model,
        outputs: Callable[[Rows], Floats],
        rows: Rows,
        train_rows: int,
        by_column: Sequence[int] = (),
    ) -> Floats:
        """Predict these pool rows by ``outputs``, which reads the ``model``'s columns.

        ``train_rows`` is how many private rows lie behind them. With several labels or numbers,
        ``by_column`` is how many of those have each: a rare label has fewer landmarks.
        """
        kind, features = model.task.kind, model.features
        numbers = cache(lambda: self._standardiser(features)(rows))

        @cache
        def exact(count: int | None) -> Floats:
            """The outputs at so many landmarks or, with None, at the rows."""
            return paper.predict(outputs, rows if count is None else self._sample(count))

        @cache
        def landmarks(count: int) -> Floats:
            return self._standardiser(features)(self._sample(count))

        def rounded(part: TaskKind, pick: Callable[[Floats], Floats], private: int) -> Floats:
            count = self._landmark_count(features, private)
            if count >= len(self._pool):
                return part.coarse(pick(exact(None)), lambda: pick(exact(FEWEST_LANDMARKS)))
            at_landmarks = pick(exact(count))
            known = part.coarse(at_landmarks, lambda: at_landmarks, STEPS_AT_LANDMARKS)
            between = _interpolated(landmarks(count), known, numbers(), MATHS[part.name])
            return part.coarse(between, lambda: known)

        if not isinstance(kind, ByColumn):
            return rounded(kind, np.asarray, train_rows)
        coarse = np.full((len(rows), kind.outputs), np.nan, np.float32)
        for place in np.flatnonzero(~np.isnan(exact(FEWEST_LANDMARKS)[0])).tolist():
            private = (by_column and by_column[place]) or train_rows
            single = rounded(kind.single, partial(_column, kind, place), private)
            coarse[:, place] = kind.from_single(single)
        return coarse

    def _landmark_count(self, features: Features, train_rows: int) -> int:
        """How many pool rows the model itself answers for.

        That is all of them for texts, images and sparse rows, which have too many values to solve
        for.
        """
        pool = self._pool
        values = math.prod(features.shape)
        is_plain = features.media is None and isinstance(pool, Table | Array)
        if not (is_plain and train_rows) or _count_for(train_rows * values) >= len(pool):
            return len(pool)
        values += self._standardiser(features).words  # a text column has a value for each word
        return _count_for(train_rows * values)

    def _sample(self, count: int) -> Rows:
        """Take a fixed sample of the pool. A smaller sample is a part of any larger one."""
        return self._pool.take(np.random.RandomState(0).permutation(len(self._pool))[:count])

    def _standardiser(self, features: Features) -> Standardiser:
        """The standardiser for a model's columns, which is learned once for all rounds."""
        if self._latest is None or self._latest[0] is not features:
            self._latest = features, Standardiser(features.match, self._sample(SAMPLE_ROWS))
        return self._latest[1]


def _column(kind: ByColumn, place: int, outputs: Floats) -> Floats:
    return kind.as_single(outputs[:, place])


def _count_for(values: int) -> int:
    """Round down to a power of two, so that the count doesn't reveal the number of train rows."""
    return max(1 << (values.bit_length() - 1), FEWEST_LANDMARKS)


def _interpolated(landmarks: Floats, known: Floats, rows: Floats, maths: TaskMaths) -> Floats:
    """Interpolate by extra-trees. A linear fit is added to their columns, for slanted borders."""
    from sklearn.ensemble import ExtraTreesRegressor  # which a site with many rows never needs

    linear, centre, spread = maths.for_interpolation(known)
    ridge = Ridge().fit(landmarks.astype(np.float64), linear)

    def widened(values: Floats) -> Floats:
        fitted = ridge.predict(values.astype(np.float64)).reshape(len(values), -1)
        return np.hstack([values, fitted - ridge.intercept_])

    columns = widened(landmarks)
    tried = min(columns.shape[1], MOST_SPLITS_TRIED)
    trees = ExtraTreesRegressor(TREES, max_features=tried, random_state=0)
    trees.fit(columns, np.squeeze((known - centre) / spread))
    return np.asarray(centre + spread * trees.predict(widened(rows)).reshape(len(rows), -1))
