"""Which of a party's models are refitted with its unlabeled rows when a run has ended."""

import copy
import math
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.features import sample_of
from flower_cl.data.holdings import Labeled, groups_of, weights_of
from flower_cl.data.media.lazy import Inputs, Lazy, joined, some_of
from flower_cl.data.rows import Rows
from flower_cl.data.scaled import Scaled
from flower_cl.learners.base import can_step
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, learn_own, with_calibration, with_learner
from flower_cl.learners.preferences import predicts_a_quantile, threshold_of
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.methods.prediction_sharing.alone import Alone, BroughtAlone
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.training import Trainer, sureness
from flower_cl.protocol.replies import Outcome

# Learning from a party's own unlabeled rows, once all that it sends has been worked out.
#
# A model learns nothing from its own answers. So the rows' targets are half its own and half a
# forest's, which has learned the same examples. The refit is kept only if a trial shows it better.

MOST_ROWS = 10_000
FOLDS = 3
ENOUGH_TRIED = 200
FEWEST_EXAMPLES = 20
STANDARD_ERRORS = 3.0
TREES = 40


class Examples(NamedTuple):
    """Rows as the model takes them, and as the forest does. Its own come first, in ``groups``."""

    inputs: Inputs
    numbers: Floats
    targets: Floats
    weights: Floats
    groups: Ints

    def at(self, positions: Ints) -> Self:
        """Only these rows. The positions ascend."""
        return type(self)(
            some_of(self.inputs, positions),
            self.numbers[positions],
            self.targets[positions],
            self.weights[positions],
            self.groups[positions[positions < len(self.groups)]],
        )


def obstacle(model: Model, alone: Alone, pool: Rows) -> str | None:
    """Why this model can't learn from unlabeled rows, or None if it can."""
    if isinstance(alone, BroughtAlone) or alone.train is None:
        return "it brings a trained model, or has no train rows"
    if not isinstance(model.learner, EstimatorLearner):
        return "its model is not an estimator"
    if can_step(model.learner):
        return "its model learns step by step"
    if predicts_a_quantile(model) or threshold_of(model) is not None:
        return "its model predicts a quantile, or has a threshold of its own"
    is_media = isinstance(pool, Lazy) or model.features.holds_media(pool)
    if is_media or sparse.issparse(pool.take(slice(1)).plain):
        return "its rows are not a table or a dense array"
    return None


class OwnRows:
    """Refits a party's models with its ``unlabeled`` rows."""

    def __init__(self, alone: Alone, config: PredictionConfig, pool: Rows, unlabeled: Rows) -> None:
        self._config = config
        self._blank = alone.untrained()
        self._scaled = Scaled.learn(self._blank.features.match(sample_of(pool)), columns=None)
        self._rows = unlabeled.take(np.sort(np.random.permutation(len(unlabeled))[:MOST_ROWS]))
        self._inputs, self._numbers = self._encoded(self._rows)

    def improved(
        self, model: Model, own: Labeled, heard: tuple[Rows, Floats] | None = None
    ) -> Model | None:
        """A refit of a model that has learned these, or None if that isn't shown to help."""
        targets = model.targets(own.labels)
        examples = Examples(*self._encoded(own.rows), targets, weights_of(own), groups_of(own))
        if heard is not None:
            rows, targets = heard
            examples = self._extended(examples, *self._encoded(rows), targets)
        if not self._helps(examples):
            return None
        return self._refitted(examples, model.outputs(self._rows))

    def _helps(self, examples: Examples) -> bool:
        """Whether it lowers the squared error on examples that are left out of both fits."""
        count = len(examples.targets)
        if count < FEWEST_EXAMPLES:
            return False
        pool_rows = -1 - np.arange(count - len(examples.groups))
        groups = pd.factorize(np.concatenate([examples.groups, pool_rows]))[0]
        fold_of_row = np.random.permutation(groups.max() + 1)[groups] % FOLDS
        if fold_of_row.max() < FOLDS - 1:
            return False
        gains = []
        for fold in range(min(math.ceil(ENOUGH_TRIED * FOLDS / count), FOLDS)):
            rest = examples.at(np.flatnonzero(fold_of_row != fold))
            tried = examples.at(np.flatnonzero(fold_of_row == fold))
            plain = self._fitted(rest)
            refitted = self._refitted(rest, plain.outputs(self._rows))
            gains.append(_errors(plain, tried) - _errors(refitted, tried))
        return is_clear(np.concatenate(gains))

    def _refitted(self, examples: Examples, said: Floats) -> Model:
        """``said`` is what a fit to the examples predicts for the unlabeled rows."""
        forest = ExtraTreesRegressor(TREES, max_features=0.3, min_samples_leaf=2)
        forest.fit(examples.numbers, examples.targets.squeeze(), examples.weights)
        second_opinion = forest.predict(self._numbers).reshape(said.shape)
        targets = ((said + second_opinion) / 2).astype(np.float32)
        return self._fitted(self._extended(examples, self._inputs, self._numbers, targets))

    def _fitted(self, examples: Examples) -> Model:
        model = with_learner(self._blank, copy.copy(self._blank.learner))
        learn_own(model, examples.inputs, examples.targets, examples.weights, examples.groups)
        return model

    def _extended(
        self, examples: Examples, inputs: Inputs, numbers: Floats, targets: Floats
    ) -> Examples:
        return Examples(
            joined(examples.inputs, inputs),
            np.concatenate([examples.numbers, numbers]),
            np.concatenate([examples.targets, targets]),
            np.concatenate([examples.weights, sureness(targets, self._config)]),
            examples.groups,
        )

    def _encoded(self, rows: Rows) -> tuple[Inputs, Floats]:
        matched = self._blank.features.match(rows)
        numbers = self._scaled.encode(self._scaled.features.match(matched))
        return self._blank.features.encode(matched), numbers


def is_clear(gains: Floats) -> bool:
    """Whether the rows' mean gain is more than chance would give.

    >>> is_clear(np.array([1.0, 2, 1, 2])), is_clear(np.array([-3.0, 4, -3, 4]))
    (True, False)
    """
    return bool(gains.mean() > STANDARD_ERRORS * gains.std() / math.sqrt(len(gains)))


def _errors(model: Model, tried: Examples) -> Floats:
    missed = model.learner.predict(tried.inputs) - tried.targets
    errors: Floats = np.square(missed).sum(axis=1)
    return errors


class Homework:
    """Each model is None where the rows don't help it. ``outcome`` is the one that is sent."""

    def __init__(self, trainer: Trainer, alone: Alone, outcome: Outcome, unlabeled: Rows) -> None:
        assert alone.train is not None
        assert alone.every_row is not None
        self._train = alone.train
        self._every_row = alone.every_row
        self._trainer = trainer
        self._alone = alone
        self._outcome = outcome
        self._own_rows = OwnRows(alone, trainer.training.config, trainer.training.pool, unlabeled)

    def final(self, calibration: Calibration | None, *, carried_on: bool) -> Model | None:
        """The one that the party leaves with."""
        trainer = self._trainer
        if self._outcome.kept_own:
            return self._on_every_row
        if not trainer.pseudo_labels:
            return None if carried_on else self._without_held_back_rows
        heard = (trainer.pseudo_labeled_rows, trainer.pseudo_labels.targets)
        improved = self._own_rows.improved(trainer.model, self._train, heard)
        if improved is None:
            return None
        return with_calibration(improved, calibration)

    def scored_alone(self) -> Model | None:
        """It could have used those rows with no collaboration too."""
        if self._outcome.scored_on == "test":
            return self._on_every_row
        if self._outcome.scored_on == "validation":
            return self._without_held_back_rows
        return None

    @cached_property
    def _on_every_row(self) -> Model | None:
        return self._own_rows.improved(self._alone.model(), self._every_row)

    @cached_property
    def _without_held_back_rows(self) -> Model | None:
        if self._alone.held_back is None:
            return self._on_every_row
        return self._own_rows.improved(self._alone.fitted(self._train), self._train)
