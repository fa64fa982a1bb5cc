"""A party's predictions for pool rows, in the coarse form in which they leave by default.

Rounding is not enough by itself. Each pool row gives a reader one more equation, so with enough of
them the rounding averages out, and the borders between a nearest-neighbour model's answers show
where its rows lie. So a model answers for no more pool rows than its train rows hold values. Those
are its landmarks. For the other rows, the rounded answers at the landmarks are interpolated, which
a reader could have done without the party.
"""

import math

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.rows import Array, Rows, Table
from flower_cl.data.scaled import Scaled
from flower_cl.learners.model import Model
from flower_cl.methods.prediction_sharing import paper
from flower_cl.privacy.disclosure import round_numbers, round_probabilities

FEWEST_LANDMARKS = 128
STEPS_AT_LANDMARKS = 2
"""In the spread of a model's numbers. Interpolating loses more than such rounding does."""
SAMPLE_ROWS = 2000
TREES = 30
MOST_SPLITS_TRIED = 32
SMALLEST_PROBABILITY = 1e-3


def coarse_predictions(model: Model, rows: Rows, pool: Rows, train_rows: int) -> Floats:
    """For ``rows`` of the party's whole ``pool``, from a model that has seen so many of its own.

    The landmarks depend on the pool alone, and not on the run. So the same model gives the same
    answer for a row in every run, whatever the seed and the block.
    """
    regression = model.task.regression
    count = _landmark_count(model, pool, train_rows)
    if count >= len(pool):
        exact = paper.predict(model.outputs, rows)
        if not regression:
            return round_probabilities(exact)
        return round_numbers(exact, model.outputs(pool.take(_sample(pool, FEWEST_LANDMARKS))))

    landmarks = pool.take(_sample(pool, count))
    exact = paper.predict(model.outputs, landmarks)
    if regression:
        known = round_numbers(exact, exact, STEPS_AT_LANDMARKS)
    else:
        known = round_probabilities(exact)
    scaled = _scaled(model, pool)
    at_landmarks, at_rows = (_encoded(model, scaled, part) for part in (landmarks, rows))
    between = _interpolated(at_landmarks, known, at_rows, regression=regression)
    return round_numbers(between, known) if regression else round_probabilities(between)


def _landmark_count(model: Model, pool: Rows, train_rows: int) -> int:
    """All the pool's rows for texts, images and sparse rows, which have too many values to solve.

    It is rounded down to a power of two, so that it doesn't show the number of train rows.
    """
    values = math.prod(model.features.shape)
    is_plain = model.features.media is None and isinstance(pool, Table | Array)
    if not (is_plain and train_rows) or _count_for(train_rows * values) >= len(pool):
        return len(pool)
    encoder = _scaled(model, pool).features.encoder
    if encoder is not None:  # a column of sentences holds a value for each word
        values += sum(len(words.vocabulary_) for words in encoder.words.values())
    return _count_for(train_rows * values)


def _count_for(values: int) -> int:
    return max(1 << (values.bit_length() - 1), FEWEST_LANDMARKS)


def _sample(pool: Rows, count: int) -> Ints:
    """A smaller sample is a part of any larger one."""
    return np.random.RandomState(0).permutation(len(pool))[:count]


def _scaled(model: Model, pool: Rows) -> Scaled:
    """From the pool alone, since the model's own rules have seen its train rows."""
    return Scaled.learn(model.features.match(pool.take(_sample(pool, SAMPLE_ROWS))), None)


def _encoded(model: Model, scaled: Scaled, rows: Rows) -> Floats:
    return scaled.encode(scaled.features.match(model.features.match(rows)))


def _interpolated(landmarks: Floats, known: Floats, rows: Floats, *, regression: bool) -> Floats:
    """By extra-trees, which get a linear fit as further columns, to follow slanted borders."""
    linear = known if regression else np.log(np.maximum(known, SMALLEST_PROBABILITY))
    ridge = Ridge().fit(landmarks.astype(np.float64), linear)

    def widened(values: Floats) -> Floats:
        fitted = ridge.predict(values.astype(np.float64)).reshape(len(values), -1)
        return np.hstack([values, fitted - ridge.intercept_])

    columns = widened(landmarks)
    tried = min(columns.shape[1], MOST_SPLITS_TRIED)
    trees = ExtraTreesRegressor(TREES, max_features=tried, random_state=0)
    # Standardised, since a tree takes differences under 1e-7 for none.
    centre, spread = (known.mean(), known.std() or 1.0) if regression else (0.0, 1.0)
    trees.fit(columns, np.squeeze((known - centre) / spread))
    return np.asarray(centre + spread * trees.predict(widened(rows)).reshape(len(rows), -1))
