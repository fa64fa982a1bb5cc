"""Trying the taught model, and the model alone, on own rows that neither has learned from."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from flower_cl.base.arrays import Floats, normalise
from flower_cl.base.seeds import stream
from flower_cl.clientapp.predictions.alone import Alone
from flower_cl.clientapp.predictions.learning import Student
from flower_cl.clientapp.predictions.validation import MIN_ROWS, Folds
from flower_cl.data.holdings import Labeled
from flower_cl.data.rows import Rows
from flower_cl.learners.base import can_step
from flower_cl.learners.estimator import EstimatorLearner
from flower_cl.learners.model import Model
from flower_cl.methods.predictions.calibrating import imitation

SAMPLE_ROWS = 2000
FOLDS = 3
ENOUGH_MINORITY = 1000
"""Folds are tried until they hold about this many rows that aren't of the commonest class."""
ECHO_IN_NUMBERS = 0.9
ECHO_IN_CLASSES = 1.5
"""How far a party's rows move its targets, for each unit of its weight. Sharpening adds to that.

With these, the lead in a trial matched that on test rows, on seeds from 1000 on.
"""
FEW_ROWS = 1000
"""With fewer, an estimator alone is tried on folds of half the size, lest it seem too weak."""


class Tried(NamedTuple):
    """Labeled rows, and what each model would say of them if they were new."""

    judges: Labeled
    taught: Floats
    alone: Floats


class Trial:
    """The rows are the party's validation rows, or else folds of its train rows.

    The student knows every train row, so an understudy is taught alike, without one fold. The
    targets know those rows too, through the party's own predictions. ``own_share`` is how much of
    the targets those made up, and by so much the fold's part in them is taken out again.
    A ``brought`` model is tried as it is, since no fit here could stand for it.
    """

    def __init__(
        self, student: Student, alone: Alone, own_share: float, brought: Model | None
    ) -> None:
        self._student = student
        self._alone = alone
        self._own_share = own_share
        self._brought = brought

    @cached_property
    def pool(self) -> Rows:
        """A sample of it."""
        return self._student.course.sample(SAMPLE_ROWS)

    @cached_property
    def on_pool(self) -> Floats:
        """The taught model's outputs for that sample."""
        return self._student.model.outputs(self.pool)

    @cached_property
    def tried(self) -> Tried | None:
        """None if the party has too few rows."""
        model = self._student.model
        if self._alone.validation is not None:
            return self._as_they_are(self._alone.validation)
        train = self._alone.train
        if train is None:
            return None
        classes = model.task.classes
        minority = 1 - model.targets(train.labels).mean(axis=0).max() if classes else 1
        if not minority:  # no fold can be scored, but its rows still show what is rare
            is_enough = len(classes) == 2 or len(train.labels) >= MIN_ROWS
            return self._as_they_are(train) if is_enough else None
        is_small = len(train.labels) < FEW_ROWS and isinstance(model.learner, EstimatorLearner)
        rng = stream(self._student.course.terms.seed, "understudies")
        folds = Folds.of(train, classes, FOLDS * (2 if is_small else 1), rng)
        if folds is None:
            return None
        try:
            return self._by_folds(folds, folds.merged(FOLDS).scoring(ENOUGH_MINORITY / minority))
        except ValueError:
            return None  # the model took all the rows, so it needs more than a fold leaves

    def _as_they_are(self, judges: Labeled) -> Tried:
        alone = self._brought or self._alone.before_teaching()
        return Tried(judges, self._student.model.outputs(judges.rows), alone.outputs(judges.rows))

    def _by_folds(self, small: Folds, large: Folds) -> Tried:
        """A ``large`` fold is made of ``small`` ones, on which the model alone is tried."""
        student = self._student
        shape = (len(large.fold_of_row), student.course.terms.width)
        taught, alone = np.zeros((2, *shape), np.float32)
        steps = can_step(student.model.learner)
        for fold in np.unique(large.fold_of_row[large.tried]):
            is_held = large.fold_of_row == fold
            rest, held_out = large.split(fold)
            targets = student.proxies.targets
            same_rows = None
            if self._brought is not None:
                alone[is_held] = self._brought.outputs(held_out.rows)
            else:
                for part in np.unique(small.fold_of_row[is_held]):
                    others, tried = small.split(part)
                    fitted = self._alone.fitted(others)
                    same_rows = fitted if len(others.labels) == len(rest.labels) else None
                    alone[small.fold_of_row == part] = fitted.outputs(tried.rows)
                    targets = self._moved(targets, self._by_model_alone, fitted)
            if steps:
                understudy = same_rows or self._alone.fitted(rest)
                taught[is_held] = self._by_steps(understudy, rest, targets, held_out.rows)
            else:
                understudy = self._teach(self._alone.untrained(), rest, targets, stepping=False)
                taught[is_held] = understudy.outputs(held_out.rows)
        return Tried(large.held_out, taught[large.tried], alone[large.tried])

    def _by_steps(self, understudy: Model, rest: Labeled, targets: Floats, rows: Rows) -> Floats:
        """Over many rounds of steps the student has put more of its rows into the targets."""
        self._teach(understudy, rest, targets, stepping=True)
        if self._brought is None:
            targets = self._moved(targets, self._by_student, understudy)
            self._teach(understudy, rest, targets, stepping=True)
        if understudy.task.regression:
            return understudy.outputs(rows)
        # It took far fewer steps than the student, and so has other faults.
        return imitation(understudy.outputs(self.pool), self.on_pool)(understudy.outputs(rows))

    def _teach(self, model: Model, rest: Labeled, targets: Floats, *, stepping: bool) -> Model:
        if not model.task.regression:
            targets = normalise(targets.clip(0))
        return self._student.teach_another(model, rest, targets, stepping=stepping)

    def _moved(self, targets: Floats, said: Floats, instead: Model) -> Floats:
        """The targets, had the party sent that model's predictions in place of those it said."""
        echo = ECHO_IN_NUMBERS if instead.task.regression else ECHO_IN_CLASSES
        change = instead.outputs(self._student.proxy_rows) - said
        return targets + min(echo * self._own_share, 1) * change

    @cached_property
    def _by_model_alone(self) -> Floats:
        return self._alone.before_teaching().outputs(self._student.proxy_rows)

    @cached_property
    def _by_student(self) -> Floats:
        return self._student.model.outputs(self._student.proxy_rows)
