"""Learning from the others: a lesson's targets become steps, or a refit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from flower_cl.core.arrays import Floats, Ints, along_rows
from flower_cl.core.memory import Need, declare_need, shortage
from flower_cl.core.seeds import open_rows
from flower_cl.data.holdings import Labeled, groups_of, weights_of
from flower_cl.data.media.lazy import Inputs, joined, some_of
from flower_cl.data.rows import Rows
from flower_cl.learners.base import Stepper, can_step
from flower_cl.learners.inputs import inputs_for
from flower_cl.learners.model import Model, learn_own
from flower_cl.learners.sklearn.learner import SAMPLE_ROWS, EstimatorLearner, need_of
from flower_cl.methods.prediction_sharing import paper
from flower_cl.methods.prediction_sharing.messages import PredictionConfig
from flower_cl.methods.prediction_sharing.schedule import (
    BatchSchedule,
    last_scored_step,
    merged_steps,
    pace_at,
    refit_is_due,
)
from flower_cl.protocol.packing import unpack
from flower_cl.protocol.replies import Refusal
from flower_cl.storage.state import Saved

CALL_VALUES = 5_000_000
"""Merged steps give a model at most about so many numbers at once."""


class Updates:
    """One model, with the party's own rows, if it has any, encoded for it once."""

    def __init__(
        self, model: Model, own: Labeled | None, config: PredictionConfig, review_every: int
    ) -> None:
        self.model = model
        self._own = own
        self._config = config
        self._review_every = review_every

    def class_counts(self) -> list[int]:
        """How many of its own rows each class has. Regression has one count, of them all."""
        if not self._config.classes:
            return [len(self._own_targets)]
        return [int(count) for count in self._own_targets.sum(axis=0)]

    def step(self, learner: Stepper, step: int, inputs: Inputs, targets: Floats) -> None:
        """Equation 5, with the party's own rows in the batch or in a review after it."""
        config = self._config
        weights = sureness(targets, self._config)
        pace = pace_at(step, config.steps, config.anneal)
        if config.own_batch_size and self._own:
            drawn = np.random.randint(len(self._own_targets), size=config.own_batch_size)
            inputs = joined(inputs, some_of(self._own_inputs, drawn))
            targets = np.concatenate([targets, self._own_targets[drawn]])
            weights = np.concatenate([weights, weights_of(self._own)[drawn]])
        paper.update(learner.step, inputs_for(learner, inputs), targets, weights, pace)
        if self._own and self._review_every and (step + 1) % self._review_every == 0:
            self._review(learner, pace)

    @property
    def merges_steps(self) -> bool:
        """Whether the model is to take its steps through ``step_many``."""
        learner = self.model.learner
        if not isinstance(learner, EstimatorLearner):
            return False
        return self._config.merge_steps and learner.merges_steps

    def step_many(self, first: int, inputs: Inputs, targets: Floats, batches: Ints) -> None:
        """The steps from ``first`` on, in few calls. ``batches`` has each one's positions."""
        learner = self.model.learner
        assert isinstance(learner, EstimatorLearner)
        weights = sureness(targets, self._config)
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
        review_every = self._review_every if self._own else 0
        for start, stop in merged_steps(first, first + len(batches), most, review_every):
            learner.step_many(rows, targets, weights, batches[start - first : stop - first])
            if review_every and stop % review_every == 0:
                learner.step_many(rows, targets, weights, np.random.permutation(own)[None])

    def refit(self, rows: Rows, targets: Floats, encoded: Inputs | None = None) -> None:
        """Fit anew, to its own rows and these of the pool, which may be ``encoded`` already."""
        if encoded is None:
            encoded = self.model.features(rows)
        if self._own is None:
            learn_own(self.model, encoded, targets, sureness(targets, self._config))
            return
        inputs = joined(self._own_inputs, encoded)
        weights = np.concatenate([weights_of(self._own), sureness(targets, self._config)])
        targets = np.concatenate([self._own_targets, targets])
        learn_own(self.model, inputs, targets, weights, groups_of(self._own))

    def _review(self, learner: Stepper, pace: float) -> None:
        """One pass over its own rows."""
        assert self._own is not None
        order = np.random.permutation(len(self._own_targets))
        batches = max(len(order) // self._config.batch_size, 1)
        for batch in np.array_split(order, batches):
            inputs = inputs_for(learner, some_of(self._own_inputs, batch))
            learner.step(inputs, self._own_targets[batch], weights_of(self._own)[batch], pace)

    @cached_property
    def _own_inputs(self) -> Inputs:
        assert self._own is not None
        return self.model.features(self._own.rows)

    @cached_property
    def _own_targets(self) -> Floats:
        assert self._own is not None
        return self.model.targets(self._own.labels)


def sureness(targets: Floats, config: PredictionConfig) -> Floats:
    """How much each row counts: by its target's largest probability, if the terms say so."""
    if config.confidence and config.classes:
        confidence: Floats = along_rows(np.maximum, targets)[:, 0]
        return confidence
    return _ones(len(targets))


def _ones(count: int) -> Floats:
    return np.ones(count, np.float32)


# The targets that a party remembers, for refitting and for judging the outcome.


@dataclass(frozen=True)
class PseudoLabels(Saved):
    """Pool rows, newest first, each with the latest target that the party was sent for it."""

    file = "pseudo-labels.json"

    positions: Ints
    targets: Floats

    @classmethod
    def empty(cls, outputs: int) -> Self:
        """No rows yet, for targets with that many columns."""
        return cls(np.empty(0, np.intp), np.empty((0, outputs), np.float32))

    def __len__(self) -> int:
        return len(self.positions)

    def updated(self, positions: Ints, targets: Floats, most: int) -> Self:
        """With newer targets, given oldest first. Only the ``most`` newest rows stay.

        >>> sent = np.array([[0.0], [1.0], [2.0]])
        >>> pseudo_labels = PseudoLabels.empty(1).updated(np.array([7, 3, 7]), sent, most=5)
        >>> pseudo_labels.positions.tolist(), pseudo_labels.targets.tolist()
        ([7, 3], [[2.0], [1.0]])
        """
        positions = np.concatenate([positions[::-1], self.positions])
        targets = np.concatenate([targets[::-1], self.targets])
        _, newest_of_each = np.unique(positions, return_index=True)
        kept = np.sort(newest_of_each)[:most]
        return type(self)(positions[kept], targets[kept])

    def change_in(self, newer: Self) -> float:
        """By what share of their variance the targets differ from ``newer`` ones for those rows.

        >>> older = PseudoLabels(np.array([7, 3]), np.array([[0.0], [4.0]]))
        >>> older.change_in(PseudoLabels(np.array([3, 7]), np.array([[4.0], [2.0]])))
        0.5
        """
        _, here, there = np.intersect1d(self.positions, newer.positions, return_indices=True)
        squared_change = np.square(self.targets[here] - newer.targets[there], dtype=np.float64)
        variance = self.targets.var(axis=0, dtype=np.float64).sum()
        return float(squared_change.sum(axis=1).mean() / max(variance, np.finfo(float).tiny))


BRIEF_STEPS = 100
KEPT_VALUES = 1_000_000
LITTLE_CHANGE = 0.12
"""Of the targets' variance. On tables, a refit for less than this gained nothing."""
LITTLE_CHANGE_IN_NUMBERS = 0.006


class BlockTargets(NamedTuple):
    """Packed pseudo-labels for the distinct pool rows of each of some spans of steps, in turn."""

    spans: list[list[int]]
    targets: NDArray[Any] | None


@dataclass(frozen=True)
class TrainingConfig:
    """What a party studies and how often it scores and reviews, by the terms and its own choice."""

    config: PredictionConfig
    pool: Rows
    score_every: int | None
    review_every: int

    @property
    def schedule(self) -> BatchSchedule:
        """Which pool rows belong to which step."""
        return self.config.schedule

    @property
    def scores_again(self) -> bool:
        """Whether a score falls due at a stated step of the run."""
        return 0 < (self.score_every or 0) <= self.config.steps

    def rows(self, positions: Ints) -> Rows:
        """Pool rows, by their positions among those that the run may speak about."""
        opened = open_rows(len(self.pool), self.config.rows)
        return self.pool.take(opened[positions])

    def sample(self, most: int) -> Rows:
        """At most so many of those rows, evenly spaced."""
        count = min(most, self.config.rows)
        return self.rows(np.linspace(0, self.config.rows - 1, count).astype(np.intp))


class Trainer:
    """A model that is being taught, and the ``pseudo_labels`` that it remembers."""

    def __init__(
        self,
        model: Model,
        own: Labeled | None,
        training: TrainingConfig,
        pseudo_labels: PseudoLabels | None = None,
    ) -> None:
        self.model = model
        self.training = training
        self.updates = Updates(model, own, training.config, training.review_every)
        self.pseudo_labels = pseudo_labels or PseudoLabels.empty(training.config.width)
        self._encoded_pool: Inputs | None = None

    @property
    def pseudo_labeled_rows(self) -> Rows:
        """The pool rows whose targets it remembers."""
        return self.training.rows(self.pseudo_labels.positions)

    def pseudo_labeled_inputs(self, model: Model) -> Inputs:
        """Those rows, as a model takes them."""
        return self._inputs(model, self.pseudo_labels.positions)

    def study(self, block: BlockTargets, score: Callable[[], None]) -> None:
        """Learn the lesson's targets, and call ``score`` when a score falls due."""
        spans, targets = self.remember(block)
        learner = self.model.learner
        if can_step(learner):
            self._step_through(learner, block, spans, targets, score)
        else:
            self._refit_if_due(block, score)

    def knows(self, block: BlockTargets) -> bool:
        """Whether it was last fitted to the whole pool, with much the same targets as these.

        A model that steps is never done before its learning rate has fallen to zero.
        """
        config = self.training.config
        refits_each_lesson = config.refits is None and not can_step(self.model.learner)
        if not refits_each_lesson or len(self.pseudo_labels) < config.rows:
            return False
        spans, targets = self._read(block)
        change = self.pseudo_labels.change_in(PseudoLabels(np.concatenate(spans), targets))
        return change < (LITTLE_CHANGE_IN_NUMBERS if config.regression else LITTLE_CHANGE)

    def remember(self, block: BlockTargets) -> tuple[list[Ints], Floats]:
        """Keep the lesson's targets, and return them after each span's distinct pool rows."""
        config = self.training.config
        spans, targets = self._read(block)
        if can_step(self.model.learner):
            # Its weights hold the older targets, so only this lesson's are remembered.
            self.pseudo_labels = PseudoLabels.empty(config.width)
        self.pseudo_labels = self.pseudo_labels.updated(
            np.concatenate(spans), targets, config.refit_rows
        )
        return spans, targets

    def refit(self) -> None:
        """Train until done, on the party's own rows and the targets that it remembers."""
        self.updates.refit(
            self.pseudo_labeled_rows,
            self.pseudo_labels.targets,
            self.pseudo_labeled_inputs(self.model),
        )

    def teach_another(
        self, model: Model, own: Labeled, targets: Floats, *, stepping: bool
    ) -> Model:
        """Teach a model targets for the same pool rows: by a refit or, in brief, by steps."""
        config = self.training.config
        updates = Updates(model, own, config, review_every=0)
        learner = model.learner
        if not (stepping and can_step(learner)):
            updates.refit(self.pseudo_labeled_rows, targets, self.pseudo_labeled_inputs(model))
            return model
        inputs = self.pseudo_labeled_inputs(model)
        stride = math.ceil(config.steps / BRIEF_STEPS)
        steps = range(0, config.steps, stride)
        if updates.merges_steps:
            batches = np.random.randint(
                len(self.pseudo_labels), size=(len(steps), config.batch_size)
            )
            updates.step_many(0, inputs, targets, batches)
            return model
        for step in steps:
            batch = np.random.randint(len(self.pseudo_labels), size=config.batch_size)
            updates.step(learner, step, some_of(inputs, batch), targets[batch])
        return model

    def _read(self, block: BlockTargets) -> tuple[list[Ints], Floats]:
        config = self.training.config
        spans = [self.training.schedule.rows(first, last) for first, last in block.spans]
        rows = sum(map(len, spans))
        return spans, unpack(block.targets, rows, config.width, regression=config.regression)

    def _inputs(self, model: Model, positions: Ints) -> Inputs:
        """A small table is encoded once, where each round would encode most of it again."""
        features = model.features
        rows = self.training.config.rows
        is_worth_keeping = features.encoder is not None and rows <= 2 * len(positions)
        if features is self.model.features and is_worth_keeping:
            if self._encoded_pool is None and rows * features.size <= KEPT_VALUES:
                self._encoded_pool = features(self.training.rows(np.arange(rows)))
            if self._encoded_pool is not None:
                return some_of(self._encoded_pool, positions)
        return features(self.training.rows(positions))

    def _step_through(
        self,
        learner: Stepper,
        block: BlockTargets,
        spans: list[Ints],
        targets: Floats,
        score: Callable[[], None],
    ) -> None:
        """``spans`` has each span's distinct pool rows, and ``targets`` follows them in turn."""
        training = self.training
        inputs = self._inputs(self.model, np.concatenate(spans))
        scored_step = last_scored_step(block.spans[-1][1], training.score_every)
        offset = 0
        for (first, last), span in zip(block.spans, spans, strict=True):
            place_of = np.empty(training.config.rows, np.intp)
            place_of[span] = offset + np.arange(len(span))
            batches = place_of[training.schedule.batches(first, last)]
            offset += len(span)
            if self.updates.merges_steps:
                self._step_merged(first, inputs, targets, batches, scored_step, score)
                continue
            for step, batch in enumerate(batches, first):
                self.updates.step(learner, step, some_of(inputs, batch), targets[batch])
                if step + 1 == scored_step:
                    score()

    def _step_merged(
        self,
        first: int,
        inputs: Inputs,
        targets: Floats,
        batches: Ints,
        scored_step: int,
        score: Callable[[], None],
    ) -> None:
        if not first < scored_step <= first + len(batches):
            self.updates.step_many(first, inputs, targets, batches)
            return
        before, after = np.split(batches, [scored_step - first])
        self.updates.step_many(first, inputs, targets, before)
        score()
        if len(after):
            self.updates.step_many(scored_step, inputs, targets, after)

    def _refit_if_due(self, block: BlockTargets, score: Callable[[], None]) -> None:
        config = self.training.config
        start = block.spans[0][0]
        stop = block.spans[-1][1]
        if refit_is_due(start, stop, config.steps, config.refits):
            self.refit()
        if last_scored_step(stop, self.training.score_every) > start:
            score()


# Refusing, before any training, a run whose lessons would not fit in this machine's memory.


def check_room(model: Model, training: TrainingConfig) -> None:
    """Only pool rows count, lest the point at which it refuses tell how many rows it owns."""
    config = training.config
    rows = min(config.rows, config.refit_rows, config.steps * config.batch_size)
    targets = rows * config.width * 4
    need = Need(kept=targets, passing=2 * targets)
    learner = model.learner
    if isinstance(learner, EstimatorLearner) and not learner.adopted:
        sample = inputs_for(learner, model.features(training.sample(SAMPLE_ROWS)))
        fitting = need_of(learner.blank, sample, rows, config.width)
        need = Need(need.kept + fitting.kept, need.passing + fitting.passing)
    lacking = shortage(need)
    if lacking:
        raise Refusal(
            "too-costly",
            f"Teaching its model {rows:,} pool rows needs {lacking}. Lower the strategy's "
            "refit_rows, or give it fewer columns or a smaller model.",
        )
    declare_need(need)
