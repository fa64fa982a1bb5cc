"""Trains a party's model on pseudo-labels, by steps or by a refit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints
from flower_cl.core.seeds import open_rows
from flower_cl.data.holdings import Labeled, groups_of, weights_of
from flower_cl.data.media.lazy import Inputs, joined, some_of
from flower_cl.data.rows import Rows
from flower_cl.learners.base import Stepper, can_step
from flower_cl.learners.inputs import inputs_for
from flower_cl.learners.model import Model, learn_own
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.methods.prediction_sharing import paper
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.methods.prediction_sharing.by_task.base import TaskMaths
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.quantiles import scattered
from flower_cl.methods.prediction_sharing.schedule import (
    last_scored_step,
    learning_rate_scale,
    merged_steps,
    refit_is_due,
)
from flower_cl.protocol.base import Malformed
from flower_cl.storage.state import Saved
from flower_cl.tasks.base import BadPredictions

CALL_VALUES = 5_000_000
"""Merged steps give a model at most about so many numbers at once."""
BRIEF_STEPS = 100
"""An out-of-fold model takes at most so many steps."""
LATEST_ROWS = 10_000
"""The auxiliary teacher gets at most so many pseudo-labels. A default block has fewer."""
KEPT_VALUES = 1_000_000
"""The pool is kept encoded if it has at most so many values."""


class BlockTargets(NamedTuple):
    """Packed pseudo-labels for the distinct pool rows of each of some spans of steps, in turn."""

    spans: list[list[int]]
    targets: NDArray[Any] | None


@dataclass(frozen=True)
class TrainingPlan:
    """The run's config as it applies to one party: with its pool, and its own periods."""

    config: PredictionConfig
    pool: Rows
    score_every: int | None
    review_every: int

    @property
    def scores_again(self) -> bool:
        """Whether a validation score is due at a stated step of the run."""
        return 0 < (self.score_every or 0) <= self.config.steps

    def rows(self, positions: Ints) -> Rows:
        """Take pool rows by their positions among those that the run may ask about."""
        opened = open_rows(len(self.pool), self.config.rows)
        return self.pool.take(opened[positions])

    def sample(self, most: int) -> Rows:
        """Take at most so many of the run's pool rows, evenly spaced."""
        count = min(most, self.config.rows)
        return self.rows(np.linspace(0, self.config.rows - 1, count).astype(np.intp))


@dataclass(frozen=True)
class PseudoLabels(Saved):
    """The pool rows that a party remembers, newest first, each with its latest pseudo-label."""

    file = "pseudo-labels.json"

    positions: Ints
    targets: Floats

    @classmethod
    def empty(cls, outputs: int) -> Self:
        """Start with no rows, for targets with that many columns."""
        return cls(np.empty(0, np.intp), np.empty((0, outputs), np.float32))

    def __len__(self) -> int:
        return len(self.positions)

    def updated(self, positions: Ints, targets: Floats, most: int) -> Self:
        """Add newer targets, given oldest first. Only the ``most`` newest rows stay.

        Where a newer target lacks a column, the row keeps the value that it had.

        >>> sent = np.array([[0.0], [1.0], [2.0]])
        >>> pseudo_labels = PseudoLabels.empty(1).updated(np.array([7, 3, 7]), sent, most=5)
        >>> pseudo_labels.positions.tolist(), pseudo_labels.targets.tolist()
        ([7, 3], [[2.0], [1.0]])
        """
        if np.isnan(targets).any():
            _, here, there = np.intersect1d(self.positions, positions, return_indices=True)
            targets = targets.copy()
            targets[there] = np.where(np.isnan(targets[there]), self.targets[here], targets[there])
        positions = np.concatenate([positions[::-1], self.positions])
        targets = np.concatenate([targets[::-1], self.targets])
        _, newest_of_each = np.unique(positions, return_index=True)
        kept = np.sort(newest_of_each)[:most]
        return type(self)(positions[kept], targets[kept])

    def change_in(self, newer: Self, maths: TaskMaths) -> float:
        """Measure how far ``newer`` targets differ from these, as a share of their variance.

        >>> older = PseudoLabels(np.array([7, 3]), np.array([[0.0], [4.0]]))
        >>> newer = PseudoLabels(np.array([3, 7]), np.array([[4.0], [2.0]]))
        >>> older.change_in(newer, MATHS["regression"])
        0.5
        """
        _, here, there = np.intersect1d(self.positions, newer.positions, return_indices=True)
        return maths.change(self.targets, self.targets[here], newer.targets[there])


class Trainer:
    """Trains one model on pseudo-labels for the pool, together with the party's ``own`` rows.

    A model that can step takes one step for each batch. Any other is refitted from scratch, so the
    trainer remembers the latest ``pseudo_labels``.
    """

    def __init__(
        self,
        model: Model,
        own: Labeled | None,
        plan: TrainingPlan,
        pseudo_labels: PseudoLabels | None = None,
    ) -> None:
        self.model = model
        self.plan = plan
        self.pseudo_labels = pseudo_labels or PseudoLabels.empty(plan.config.width)
        self._own = own
        self._config = plan.config
        self._encoded_pool: Inputs | None = None

    def train(self, block: BlockTargets, score: Callable[[], None]) -> None:
        """Train on a block's pseudo-labels, and call ``score`` when a validation score is due."""
        spans, targets = self.remember(block)
        start = block.spans[0][0]
        stop = block.spans[-1][1]
        scored_step = last_scored_step(stop, self.plan.score_every)
        if not can_step(self.model.learner):
            if refit_is_due(start, stop, self._config.steps, self._config.refits):
                self.refit()
            if scored_step > start:
                score()
            return

        inputs = self._pool_inputs(self.model, np.concatenate(spans))
        offset = 0
        for (first, last), positions in zip(block.spans, spans, strict=True):
            place_of = np.empty(self._config.rows, np.intp)
            place_of[positions] = offset + np.arange(len(positions))
            offset += len(positions)
            batches = place_of[self._config.schedule.batches(first, last)]
            if first < scored_step <= last:
                self._steps(first, inputs, targets, batches[: scored_step - first])
                score()
                self._steps(scored_step, inputs, targets, batches[scored_step - first :])
            else:
                self._steps(first, inputs, targets, batches)

    def remember(self, block: BlockTargets) -> tuple[list[Ints], Floats]:
        """Keep a block's pseudo-labels. Return each span's pool positions, and all the targets."""
        spans, targets = self._unpack(block)
        if can_step(self.model.learner):
            # Its weights hold the older pseudo-labels, so only this block's are remembered.
            self.pseudo_labels = PseudoLabels.empty(self._config.width)
        self.pseudo_labels = self.pseudo_labels.updated(
            np.concatenate(spans), targets, self._config.refit_rows
        )
        return spans, targets

    def refit(self) -> None:
        """Fit the model anew, to the party's own rows and the remembered pseudo-labels."""
        inputs = self._pool_inputs(self.model, self.pseudo_labels.positions)
        self._fit(inputs, self.pseudo_labels.targets)

    def has_learned(self, block: BlockTargets) -> bool:
        """Whether the model was last fitted to the whole pool, with much the same pseudo-labels.

        A model that steps is never done before its learning rate has fallen to zero.
        """
        config = self._config
        refits_each_round = config.refits is None and not can_step(self.model.learner)
        if not refits_each_round or len(self.pseudo_labels) < config.rows:
            return False
        spans, targets = self._unpack(block)
        maths = MATHS[config.task]
        change = self.pseudo_labels.change_in(PseudoLabels(np.concatenate(spans), targets), maths)
        return change < maths.little_change

    def train_another(self, model: Model, own: Labeled, targets: Floats, *, stepping: bool) -> None:
        """Train an out-of-fold model on ``targets`` for the remembered pool rows.

        It is refitted or, with ``stepping``, takes a shortened run of steps.
        """
        config = self._config
        other = Trainer(model, own, replace(self.plan, review_every=0))
        inputs = self._pool_inputs(model, self.pseudo_labels.positions)
        if not (stepping and can_step(model.learner)):
            other._fit(inputs, targets)
            return
        steps = range(0, config.steps, math.ceil(config.steps / BRIEF_STEPS))
        if other._merges_steps:
            batches = np.random.randint(len(targets), size=(len(steps), config.batch_size))
            other._merged_steps(0, inputs, targets, batches)
            return
        for step in steps:
            batch = np.random.randint(len(targets), size=config.batch_size)
            other._step(step, some_of(inputs, batch), targets[batch])

    @property
    def pseudo_labeled_rows(self) -> Rows:
        """The pool rows whose pseudo-labels are remembered."""
        return self.plan.rows(self.pseudo_labels.positions)

    def latest(self) -> tuple[Rows, Floats]:
        """The pool rows with the newest pseudo-labels, in the order of a message, and those."""
        newest = np.argsort(self.pseudo_labels.positions[:LATEST_ROWS])
        positions = self.pseudo_labels.positions[newest]
        return self.plan.rows(positions), self.pseudo_labels.targets[newest]

    def class_counts(self) -> list[int]:
        """Count the party's own rows for each column of the targets."""
        return self._config.kind.counts(self._own_targets)

    # Updates of the model. Each takes encoded pool rows, and adds the party's own.

    def _fit(self, inputs: Inputs, targets: Floats) -> None:
        weights = row_weights(targets, self._config)
        targets = scattered(targets, self.model)
        if self._own is None:
            learn_own(self.model, inputs, targets, weights)
            return
        inputs = joined(self._own_inputs, inputs)
        targets = np.concatenate([self._own_targets, targets])
        weights = np.concatenate([weights_of(self._own), weights])
        learn_own(self.model, inputs, targets, weights, groups_of(self._own))

    def _steps(self, first: int, inputs: Inputs, targets: Floats, batches: Ints) -> None:
        """Take the steps from ``first`` on. ``batches`` has each one's places in ``inputs``."""
        if not self._merges_steps:
            for step, batch in enumerate(batches, first):
                self._step(step, some_of(inputs, batch), targets[batch])
        elif len(batches):
            self._merged_steps(first, inputs, targets, batches)

    def _step(self, step: int, inputs: Inputs, targets: Floats) -> None:
        """Apply equation 5, with the party's own rows in the batch or in a review after it."""
        config = self._config
        learner = self.model.learner
        assert can_step(learner)
        weights = row_weights(targets, config)
        rate_scale = learning_rate_scale(step, config.steps, config.anneal)
        if config.own_batch_size and self._own:
            drawn = np.random.randint(len(self._own_targets), size=config.own_batch_size)
            inputs = joined(inputs, some_of(self._own_inputs, drawn))
            targets = np.concatenate([targets, self._own_targets[drawn]])
            weights = np.concatenate([weights, weights_of(self._own)[drawn]])
        paper.update(learner.step, inputs_for(learner, inputs), targets, weights, rate_scale)
        if self._review_every and (step + 1) % self._review_every == 0:
            self._review(learner, rate_scale)

    def _review(self, learner: Stepper, rate_scale: float) -> None:
        """Make one pass over the party's own rows."""
        assert self._own is not None
        order = np.random.permutation(len(self._own_targets))
        batches = max(len(order) // self._config.batch_size, 1)
        for batch in np.array_split(order, batches):
            inputs = inputs_for(learner, some_of(self._own_inputs, batch))
            learner.step(inputs, self._own_targets[batch], weights_of(self._own)[batch], rate_scale)

    def _merged_steps(self, first: int, inputs: Inputs, targets: Floats, batches: Ints) -> None:
        """Take many steps in few calls, since a ``partial_fit`` costs more than its batch does."""
        learner = self.model.learner
        assert isinstance(learner, EstimatorLearner)
        weights = row_weights(targets, self._config)
        own = np.empty(0, np.intp)
        if self._own:
            own = len(targets) + np.arange(len(self._own_targets))
            drawn = np.random.choice(own, size=(len(batches), self._config.own_batch_size))
            batches = np.hstack([batches, drawn])
            inputs = joined(inputs, self._own_inputs)
            targets = np.concatenate([targets, self._own_targets])
            weights = np.concatenate([weights, weights_of(self._own)])
        rows = inputs_for(learner, inputs)
        step_values = batches.shape[1] * (self.model.features.size + self._config.width)
        most = max(CALL_VALUES // step_values, 1)
        for start, stop in merged_steps(first, first + len(batches), most, self._review_every):
            learner.step_many(rows, targets, weights, batches[start - first : stop - first])
            if self._review_every and stop % self._review_every == 0:
                learner.step_many(rows, targets, weights, np.random.permutation(own)[None])

    @property
    def _merges_steps(self) -> bool:
        learner = self.model.learner
        if not isinstance(learner, EstimatorLearner):
            return False
        return self._config.merge_steps and learner.merges_steps

    @property
    def _review_every(self) -> int:
        return self.plan.review_every if self._own else 0

    # Rows and targets, as the model takes them

    def _unpack(self, block: BlockTargets) -> tuple[list[Ints], Floats]:
        config = self._config
        spans = [config.schedule.rows(first, last) for first, last in block.spans]
        rows = sum(map(len, spans))
        if block.targets is None:
            raise Malformed("no predictions")
        try:
            return spans, config.kind.unpack_targets(block.targets, rows)
        except BadPredictions as error:
            raise Malformed(str(error)) from None

    def _pool_inputs(self, model: Model, positions: Ints) -> Inputs:
        """Encode pool rows. A small table is encoded once, if each round needs most of it."""
        features = model.features
        rows = self._config.rows
        is_worth_keeping = features.encoder is not None and rows <= 2 * len(positions)
        if features is self.model.features and is_worth_keeping:
            if self._encoded_pool is None and rows * features.size <= KEPT_VALUES:
                self._encoded_pool = features(self.plan.rows(np.arange(rows)))
            if self._encoded_pool is not None:
                return some_of(self._encoded_pool, positions)
        return features(self.plan.rows(positions))

    @cached_property
    def _own_inputs(self) -> Inputs:
        assert self._own is not None
        return self.model.features(self._own.rows)

    @cached_property
    def _own_targets(self) -> Floats:
        assert self._own is not None
        return self.model.task.kind.training_targets(self._own.labels)


def row_weights(targets: Floats, config: PredictionConfig) -> Floats:
    """Weigh pool rows: by their largest probability with ``confidence``, and otherwise by 1."""
    if config.confidence:
        return config.kind.confidence(targets)
    return np.ones(len(targets), np.float32)
