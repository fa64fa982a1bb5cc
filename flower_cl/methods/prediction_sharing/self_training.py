"""Self-training: a party refits its final model with unlabeled rows of its own.

It happens after all that the party sends has been worked out, so nothing sent depends on them.

A model learns nothing from its own predictions. So the rows' targets are half its own and half a
forest's, which has learned the same examples. The refit is kept only if a trial shows it better.
"""

import copy
import math
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from flower_cl.core.arrays import Floats, Ints
from flower_cl.data.features import sample_of
from flower_cl.data.holdings import Labeled, groups_of, weights_of
from flower_cl.data.media.lazy import Inputs, Lazy, joined, some_of
from flower_cl.data.rows import Rows
from flower_cl.learners.base import can_step
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, learn_own, with_calibration, with_learner
from flower_cl.learners.preferences import predicts_a_quantile, threshold_of
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.methods.prediction_sharing.alone import Alone, PretrainedAlone
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.standardising import Standardiser
from flower_cl.methods.prediction_sharing.training import Trainer, row_weights
from flower_cl.protocol.replies import Outcome

MOST_ROWS = 10_000
FOLDS = 3
ENOUGH_HELD_OUT = 200
FEWEST_EXAMPLES = 20
STANDARD_ERRORS = 3.0
TREES = 40


class Examples(NamedTuple):
    """Training rows, encoded for the model and for the forest.

    The party's own rows come first, and only they have ``groups``.
    """

    inputs: Inputs
    numbers: Floats
    targets: Floats
    weights: Floats
    groups: Ints

    def at(self, positions: Ints) -> Self:
        """Select rows by ascending positions."""
        return type(self)(
            some_of(self.inputs, positions),
            self.numbers[positions],
            self.targets[positions],
            self.weights[positions],
            self.groups[positions[positions < len(self.groups)]],
        )


def obstacle(model: Model, alone: Alone, pool: Rows) -> str | None:
    """Why this model can't learn from unlabeled rows, or None if it can."""
    if isinstance(alone, PretrainedAlone) or alone.train is None:
        return "it has a pretrained model, or no train rows"
    if model.task.kind.names_outputs:
        return f"self-training is not for a {model.task.name} task"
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


class Refitter:
    """Refits a party's models with its ``unlabeled`` rows."""

    def __init__(self, alone: Alone, config: PredictionConfig, pool: Rows, unlabeled: Rows) -> None:
        self._config = config
        self._blank = alone.untrained()
        self._standardiser = Standardiser(self._blank.features.match, sample_of(pool))
        self._rows = unlabeled.take(np.sort(np.random.permutation(len(unlabeled))[:MOST_ROWS]))
        self._inputs, self._numbers = self._encoded(self._rows)

    def improved(
        self, model: Model, own: Labeled, pseudo_labeled: tuple[Rows, Floats] | None = None
    ) -> Model | None:
        """Refit a model that has learned these rows. None if a trial doesn't show that to help."""
        targets = model.targets(own.labels)
        examples = Examples(*self._encoded(own.rows), targets, weights_of(own), groups_of(own))
        if pseudo_labeled is not None:
            rows, targets = pseudo_labeled
            examples = self._extended(examples, *self._encoded(rows), targets)
        if not self._helps(examples):
            return None
        return self._refitted(examples, model.outputs(self._rows))

    def _helps(self, examples: Examples) -> bool:
        """Whether self-training lowers the squared error on examples left out of both fits."""
        count = len(examples.targets)
        if count < FEWEST_EXAMPLES:
            return False
        pool_rows = -1 - np.arange(count - len(examples.groups))
        groups = pd.factorize(np.concatenate([examples.groups, pool_rows]))[0]
        fold_of_row = np.random.permutation(groups.max() + 1)[groups] % FOLDS
        if fold_of_row.max() < FOLDS - 1:
            return False
        gains = []
        for fold in range(min(math.ceil(ENOUGH_HELD_OUT * FOLDS / count), FOLDS)):
            rest = examples.at(np.flatnonzero(fold_of_row != fold))
            held_out = examples.at(np.flatnonzero(fold_of_row == fold))
            plain = self._fitted(rest)
            refitted = self._refitted(rest, plain.outputs(self._rows))
            gains.append(_errors(plain, held_out) - _errors(refitted, held_out))
        return is_clear(np.concatenate(gains))

    def _refitted(self, examples: Examples, predicted: Floats) -> Model:
        """Fit to the examples and the unlabeled rows, given a plain fit's predictions for those."""
        from sklearn.ensemble import ExtraTreesRegressor  # which few sites need

        forest = ExtraTreesRegressor(TREES, max_features=0.3, min_samples_leaf=2)
        forest.fit(examples.numbers, examples.targets.squeeze(), examples.weights)
        by_forest = forest.predict(self._numbers).reshape(predicted.shape)
        targets = ((predicted + by_forest) / 2).astype(np.float32)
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
            np.concatenate([examples.weights, row_weights(targets, self._config)]),
            examples.groups,
        )

    def _encoded(self, rows: Rows) -> tuple[Inputs, Floats]:
        return self._blank.features(rows), self._standardiser(rows)


def is_clear(gains: Floats) -> bool:
    """Whether the rows' mean gain is more than chance would give.

    >>> is_clear(np.array([1.0, 2, 1, 2])), is_clear(np.array([-3.0, 4, -3, 4]))
    (True, False)
    """
    return bool(gains.mean() > STANDARD_ERRORS * gains.std() / math.sqrt(len(gains)))


def _errors(model: Model, held_out: Examples) -> Floats:
    missed = model.learner.predict(held_out.inputs) - held_out.targets
    errors: Floats = np.square(missed).sum(axis=1)
    return errors


class SelfTraining:
    """Refits the models behind a party's ``outcome``. A model is None where that doesn't help."""

    def __init__(self, trainer: Trainer, alone: Alone, outcome: Outcome, unlabeled: Rows) -> None:
        assert alone.train is not None
        assert alone.every_row is not None
        self._train = alone.train
        self._every_row = alone.every_row
        self._trainer = trainer
        self._alone = alone
        self._outcome = outcome
        self._refitter = Refitter(alone, trainer.plan.config, trainer.plan.pool, unlabeled)

    def final(self, calibration: Calibration | None, *, carried_on: bool) -> Model | None:
        """Refit the model that the party leaves with."""
        trainer = self._trainer
        if self._outcome.kept_own:
            return self._on_every_row
        if not trainer.pseudo_labels:
            return None if carried_on else self._without_held_back_rows
        pseudo_labeled = (trainer.pseudo_labeled_rows, trainer.pseudo_labels.targets)
        improved = self._refitter.improved(trainer.model, self._train, pseudo_labeled)
        if improved is None:
            return None
        return with_calibration(improved, calibration)

    def scored_alone(self) -> Model | None:
        """Refit the model behind the score alone, which could have used the same rows."""
        if self._outcome.scored_on == "test":
            return self._on_every_row
        if self._outcome.scored_on == "validation":
            return self._without_held_back_rows
        return None

    @cached_property
    def _on_every_row(self) -> Model | None:
        return self._refitter.improved(self._alone.final_model, self._every_row)

    @cached_property
    def _without_held_back_rows(self) -> Model | None:
        if self._alone.held_back is None:
            return self._on_every_row
        return self._refitter.improved(self._alone.fitted(self._train), self._train)
