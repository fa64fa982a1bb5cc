"""Learning from the others: a lesson's targets become steps, or a refit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flower_cl.base.arrays import Floats, Ints
from flower_cl.clientapp.predictions.proxies import Proxies
from flower_cl.clientapp.predictions.schedule import last_scored_step, refit_is_due
from flower_cl.clientapp.predictions.training import Trainer
from flower_cl.data.holdings import Labeled
from flower_cl.data.media.lazy import Inputs, some_of
from flower_cl.data.rows import Rows
from flower_cl.learners.base import Stepper, can_step
from flower_cl.learners.model import Model
from flower_cl.methods.predictions.timetable import Timetable, open_rows
from flower_cl.protocol.messages import Lesson, PredictionTerms
from flower_cl.protocol.packing import unpack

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
