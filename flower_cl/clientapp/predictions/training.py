"""Teaching a party's model the pool's targets, together with the party's own rows."""

from functools import cached_property

import numpy as np

from flower_cl.base.arrays import Floats, Ints, along_rows
from flower_cl.clientapp.predictions.schedule import merged_steps, pace_at
from flower_cl.data.holdings import Labeled, groups_of, weights_of
from flower_cl.data.media.lazy import Inputs, joined, some_of
from flower_cl.data.rows import Rows
from flower_cl.learners.base import Stepper
from flower_cl.learners.estimator import EstimatorLearner
from flower_cl.learners.model import Model, learn_own
from flower_cl.learners.preparing import fed
from flower_cl.methods.predictions import paper
from flower_cl.protocol.messages import PredictionTerms

CALL_VALUES = 5_000_000
"""Merged steps give a model at most about so many numbers at once."""


class Trainer:
    """One model, with the party's own rows, if it has any, encoded for it once."""

    def __init__(
        self, model: Model, own: Labeled | None, terms: PredictionTerms, review_every: int
    ) -> None:
        self.model = model
        self._own = own
        self._terms = terms
        self._review_every = review_every

    def class_counts(self) -> list[int]:
        """How many of its own rows each class has. Regression has one count, of them all."""
        if not self._terms.classes:
            return [len(self._own_targets)]
        return [int(count) for count in self._own_targets.sum(axis=0)]

    def step(self, learner: Stepper, step: int, inputs: Inputs, targets: Floats) -> None:
        """Equation 5, with the party's own rows in the batch or in a review after it."""
        terms = self._terms
        weights = sureness(targets, self._terms)
        pace = pace_at(step, terms.steps, terms.anneal)
        if terms.own_batch_size and self._own:
            drawn = np.random.randint(len(self._own_targets), size=terms.own_batch_size)
            inputs = joined(inputs, some_of(self._own_inputs, drawn))
            targets = np.concatenate([targets, self._own_targets[drawn]])
            weights = np.concatenate([weights, weights_of(self._own)[drawn]])
        paper.update(learner.step, fed(learner, inputs), targets, weights, pace)
        if self._own and self._review_every and (step + 1) % self._review_every == 0:
            self._review(learner, pace)

    @property
    def merges_steps(self) -> bool:
        """Whether the model is to take its steps through ``step_many``."""
        learner = self.model.learner
        if not isinstance(learner, EstimatorLearner):
            return False
        return self._terms.merge_steps and learner.merges_steps

    def step_many(self, first: int, inputs: Inputs, targets: Floats, batches: Ints) -> None:
        """The steps from ``first`` on, in few calls. ``batches`` has each one's positions."""
        learner = self.model.learner
        assert isinstance(learner, EstimatorLearner)
        weights = sureness(targets, self._terms)
        own = np.empty(0, np.intp)
        if self._own:
            own = len(targets) + np.arange(len(self._own_targets))
            drawn = np.random.choice(own, size=(len(batches), self._terms.own_batch_size))
            batches = np.hstack([batches, drawn])
            inputs = joined(inputs, self._own_inputs)
            targets = np.concatenate([targets, self._own_targets])
            weights = np.concatenate([weights, weights_of(self._own)])
        rows = fed(learner, inputs)
        step_values = batches.shape[1] * (self.model.features.size + self._terms.width)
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
            learn_own(self.model, encoded, targets, sureness(targets, self._terms))
            return
        inputs = joined(self._own_inputs, encoded)
        weights = np.concatenate([weights_of(self._own), sureness(targets, self._terms)])
        targets = np.concatenate([self._own_targets, targets])
        learn_own(self.model, inputs, targets, weights, groups_of(self._own))

    def _review(self, learner: Stepper, pace: float) -> None:
        """One pass over its own rows."""
        assert self._own is not None
        order = np.random.permutation(len(self._own_targets))
        batches = max(len(order) // self._terms.batch_size, 1)
        for batch in np.array_split(order, batches):
            inputs = fed(learner, some_of(self._own_inputs, batch))
            learner.step(inputs, self._own_targets[batch], weights_of(self._own)[batch], pace)

    @cached_property
    def _own_inputs(self) -> Inputs:
        assert self._own is not None
        return self.model.features(self._own.rows)

    @cached_property
    def _own_targets(self) -> Floats:
        assert self._own is not None
        return self.model.targets(self._own.labels)


def sureness(targets: Floats, terms: PredictionTerms) -> Floats:
    """How much each row counts: by its target's largest probability, if the terms say so."""
    if terms.confidence and terms.classes:
        confidence: Floats = along_rows(np.maximum, targets)[:, 0]
        return confidence
    return _ones(len(targets))


def _ones(count: int) -> Floats:
    return np.ones(count, np.float32)
