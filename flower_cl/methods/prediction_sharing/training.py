"""Learning from the others: a lesson's targets become steps, or a refit."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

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
from flower_cl.methods.prediction_sharing.schedule import (
    Timetable,
    last_scored_step,
    merged_steps,
    pace_at,
    refit_is_due,
)
from flower_cl.protocol.messages import Lesson, PredictionTerms
from flower_cl.protocol.packing import unpack
from flower_cl.protocol.refusal import Refusal
from flower_cl.storage.files import Files, pack_arrays, unpack_arrays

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
        paper.update(learner.step, inputs_for(learner, inputs), targets, weights, pace)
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
        rows = inputs_for(learner, inputs)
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


def sureness(targets: Floats, terms: PredictionTerms) -> Floats:
    """How much each row counts: by its target's largest probability, if the terms say so."""
    if terms.confidence and terms.classes:
        confidence: Floats = along_rows(np.maximum, targets)[:, 0]
        return confidence
    return _ones(len(targets))


def _ones(count: int) -> Floats:
    return np.ones(count, np.float32)


# The targets that a party remembers, for refitting and for judging the outcome.


@dataclass(frozen=True)
class Proxies:
    """Pool rows, newest first, each with the latest target that the party was sent for it."""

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
        >>> proxies = Proxies.empty(1).updated(np.array([7, 3, 7]), sent, most=5)
        >>> proxies.positions.tolist(), proxies.targets.tolist()
        ([7, 3], [[2.0], [1.0]])
        """
        positions = np.concatenate([positions[::-1], self.positions])
        targets = np.concatenate([targets[::-1], self.targets])
        _, newest_of_each = np.unique(positions, return_index=True)
        kept = np.sort(newest_of_each)[:most]
        return type(self)(positions[kept], targets[kept])

    def change_in(self, newer: Self) -> float:
        """By what share of their variance the targets differ from ``newer`` ones for those rows.

        >>> older = Proxies(np.array([7, 3]), np.array([[0.0], [4.0]]))
        >>> older.change_in(Proxies(np.array([3, 7]), np.array([[4.0], [2.0]])))
        0.5
        """
        _, here, there = np.intersect1d(self.positions, newer.positions, return_indices=True)
        squared_change = np.square(self.targets[here] - newer.targets[there], dtype=np.float64)
        variance = self.targets.var(axis=0, dtype=np.float64).sum()
        return float(squared_change.sum(axis=1).mean() / max(variance, np.finfo(float).tiny))

    def dump(self) -> Files:
        """The two arrays, as files."""
        return pack_arrays({"proxy_rows": self.positions, "proxy_targets": self.targets})

    @classmethod
    def restore(cls, files: Files) -> Self:
        """Open a dump."""
        arrays = unpack_arrays(files)
        return cls(arrays["proxy_rows"], arrays["proxy_targets"])


BRIEF_STEPS = 100
KEPT_VALUES = 1_000_000
LITTLE_CHANGE = 0.12
"""Of the targets' variance. On tables, a refit for less than this gained nothing."""
LITTLE_CHANGE_IN_NUMBERS = 0.006


@dataclass(frozen=True)
class Course:
    """What a party studies and how often it scores and reviews, by the terms and its own choice."""

    terms: PredictionTerms
    pool: Rows
    score_every: int | None
    review_every: int

    @property
    def timetable(self) -> Timetable:
        """Which pool rows belong to which step."""
        return self.terms.timetable

    @property
    def scores_again(self) -> bool:
        """Whether a score falls due at a stated step of the run."""
        return 0 < (self.score_every or 0) <= self.terms.steps

    def rows(self, positions: Ints) -> Rows:
        """Pool rows, by their positions among those that the run may speak about."""
        opened = open_rows(len(self.pool), self.terms.rows)
        return self.pool.take(opened[positions])

    def sample(self, most: int) -> Rows:
        """At most so many of those rows, evenly spaced."""
        count = min(most, self.terms.rows)
        return self.rows(np.linspace(0, self.terms.rows - 1, count).astype(np.intp))


class Student:
    """A model that is being taught, and the ``proxies`` that it remembers."""

    def __init__(
        self, model: Model, own: Labeled | None, course: Course, proxies: Proxies | None = None
    ) -> None:
        self.model = model
        self.course = course
        self.trainer = Trainer(model, own, course.terms, course.review_every)
        self.proxies = proxies or Proxies.empty(course.terms.width)
        self._encoded_pool: Inputs | None = None

    @property
    def proxy_rows(self) -> Rows:
        """The pool rows whose targets it remembers."""
        return self.course.rows(self.proxies.positions)

    def proxy_inputs(self, model: Model) -> Inputs:
        """Those rows, as a model takes them."""
        return self._inputs(model, self.proxies.positions)

    def study(self, lesson: Lesson, score: Callable[[], None]) -> None:
        """Learn the lesson's targets, and call ``score`` when a score falls due."""
        spans, targets = self.remember(lesson)
        learner = self.model.learner
        if can_step(learner):
            self._step_through(learner, lesson, spans, targets, score)
        else:
            self._refit_if_due(lesson, score)

    def knows(self, lesson: Lesson) -> bool:
        """Whether it was last fitted to the whole pool, with much the same targets as these.

        A model that steps is never done before its learning rate has fallen to zero.
        """
        terms = self.course.terms
        refits_each_lesson = terms.refits is None and not can_step(self.model.learner)
        if not refits_each_lesson or len(self.proxies) < terms.rows:
            return False
        spans, targets = self._read(lesson)
        change = self.proxies.change_in(Proxies(np.concatenate(spans), targets))
        return change < (LITTLE_CHANGE_IN_NUMBERS if terms.regression else LITTLE_CHANGE)

    def remember(self, lesson: Lesson) -> tuple[list[Ints], Floats]:
        """Keep the lesson's targets, and return them after each span's distinct pool rows."""
        terms = self.course.terms
        spans, targets = self._read(lesson)
        if can_step(self.model.learner):
            # Its weights hold the older targets, so only this lesson's are remembered.
            self.proxies = Proxies.empty(terms.width)
        self.proxies = self.proxies.updated(np.concatenate(spans), targets, terms.refit_rows)
        return spans, targets

    def refit(self) -> None:
        """Train until done, on the party's own rows and the targets that it remembers."""
        self.trainer.refit(self.proxy_rows, self.proxies.targets, self.proxy_inputs(self.model))

    def teach_another(
        self, model: Model, own: Labeled, targets: Floats, *, stepping: bool
    ) -> Model:
        """Teach a model targets for the same pool rows: by a refit or, in brief, by steps."""
        terms = self.course.terms
        trainer = Trainer(model, own, terms, review_every=0)
        learner = model.learner
        if not (stepping and can_step(learner)):
            trainer.refit(self.proxy_rows, targets, self.proxy_inputs(model))
            return model
        inputs = self.proxy_inputs(model)
        stride = math.ceil(terms.steps / BRIEF_STEPS)
        steps = range(0, terms.steps, stride)
        if trainer.merges_steps:
            batches = np.random.randint(len(self.proxies), size=(len(steps), terms.batch_size))
            trainer.step_many(0, inputs, targets, batches)
            return model
        for step in steps:
            batch = np.random.randint(len(self.proxies), size=terms.batch_size)
            trainer.step(learner, step, some_of(inputs, batch), targets[batch])
        return model

    def _read(self, lesson: Lesson) -> tuple[list[Ints], Floats]:
        terms = self.course.terms
        spans = [self.course.timetable.rows(first, last) for first, last in lesson.spans]
        rows = sum(map(len, spans))
        return spans, unpack(lesson.targets, rows, terms.width, regression=terms.regression)

    def _inputs(self, model: Model, positions: Ints) -> Inputs:
        """A small table is encoded once, where each round would encode most of it again."""
        features = model.features
        rows = self.course.terms.rows
        is_worth_keeping = features.encoder is not None and rows <= 2 * len(positions)
        if features is self.model.features and is_worth_keeping:
            if self._encoded_pool is None and rows * features.size <= KEPT_VALUES:
                self._encoded_pool = features(self.course.rows(np.arange(rows)))
            if self._encoded_pool is not None:
                return some_of(self._encoded_pool, positions)
        return features(self.course.rows(positions))

    def _step_through(
        self,
        learner: Stepper,
        lesson: Lesson,
        spans: list[Ints],
        targets: Floats,
        score: Callable[[], None],
    ) -> None:
        """``spans`` has each span's distinct pool rows, and ``targets`` follows them in turn."""
        course = self.course
        inputs = self._inputs(self.model, np.concatenate(spans))
        scored_step = last_scored_step(lesson.spans[-1][1], course.score_every)
        offset = 0
        for (first, last), span in zip(lesson.spans, spans, strict=True):
            place_of = np.empty(course.terms.rows, np.intp)
            place_of[span] = offset + np.arange(len(span))
            batches = place_of[course.timetable.batches(first, last)]
            offset += len(span)
            if self.trainer.merges_steps:
                self._step_merged(first, inputs, targets, batches, scored_step, score)
                continue
            for step, batch in enumerate(batches, first):
                self.trainer.step(learner, step, some_of(inputs, batch), targets[batch])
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
            self.trainer.step_many(first, inputs, targets, batches)
            return
        before, after = np.split(batches, [scored_step - first])
        self.trainer.step_many(first, inputs, targets, before)
        score()
        if len(after):
            self.trainer.step_many(scored_step, inputs, targets, after)

    def _refit_if_due(self, lesson: Lesson, score: Callable[[], None]) -> None:
        terms = self.course.terms
        start = lesson.spans[0][0]
        stop = lesson.spans[-1][1]
        if refit_is_due(start, stop, terms.steps, terms.refits):
            self.refit()
        if last_scored_step(stop, self.course.score_every) > start:
            score()


# Refusing, before any training, a run whose lessons would not fit in this machine's memory.


def check_room(model: Model, course: Course) -> None:
    """Only pool rows count, lest the point at which it refuses tell how many rows it owns."""
    terms = course.terms
    rows = min(terms.rows, terms.refit_rows, terms.steps * terms.batch_size)
    targets = rows * terms.width * 4
    need = Need(kept=targets, passing=2 * targets)
    learner = model.learner
    if isinstance(learner, EstimatorLearner) and not learner.adopted:
        sample = inputs_for(learner, model.features(course.sample(SAMPLE_ROWS)))
        fitting = need_of(learner.blank, sample, rows, terms.width)
        need = Need(need.kept + fitting.kept, need.passing + fitting.passing)
    lacking = shortage(need)
    if lacking:
        raise Refusal(
            "too-costly",
            f"Teaching its model {rows:,} pool rows needs {lacking}. Lower the strategy's "
            "refit_rows, or give it fewer columns or a smaller model.",
        )
    declare_need(need)
