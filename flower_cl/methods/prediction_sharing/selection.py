"""Which model a party leaves with in prediction sharing, and in what form."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flower_cl.client import calibration as calibrating
from flower_cl.client.calibration import calibrate, calibrate_for_own, column_gap, imitation
from flower_cl.client.selection import Contest, kept
from flower_cl.core.arrays import Floats, normalise
from flower_cl.core.seeds import stream
from flower_cl.data.folds import MIN_ROWS, Folds
from flower_cl.data.holdings import Labeled
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.rows import Rows
from flower_cl.data.scaled import Scaled
from flower_cl.data.sparse import Sparse, stored_as
from flower_cl.learners.base import can_step
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, can_be_averaged
from flower_cl.learners.preferences import predicts_a_quantile, threshold_of
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.methods.prediction_sharing.alone import Alone
from flower_cl.methods.prediction_sharing.training import Trainer
from flower_cl.metrics.assessment import Decision
from flower_cl.metrics.comparison import gain
from flower_cl.metrics.scoring import Metric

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
        self, trainer: Trainer, alone: Alone, own_share: float, brought: Model | None
    ) -> None:
        self._trainer = trainer
        self._alone = alone
        self._own_share = own_share
        self._brought = brought

    @cached_property
    def pool(self) -> Rows:
        """A sample of it."""
        return self._trainer.training.sample(SAMPLE_ROWS)

    @cached_property
    def on_pool(self) -> Floats:
        """The taught model's outputs for that sample."""
        return self._trainer.model.outputs(self.pool)

    @cached_property
    def tried(self) -> Tried | None:
        """None if the party has too few rows."""
        model = self._trainer.model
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
        rng = stream(self._trainer.training.config.seed, "understudies")
        folds = Folds.of(train, classes, FOLDS * (2 if is_small else 1), rng)
        if folds is None:
            return None
        try:
            return self._by_folds(folds, folds.merged(FOLDS).scoring(ENOUGH_MINORITY / minority))
        except ValueError:
            return None  # the model took all the rows, so it needs more than a fold leaves

    def _as_they_are(self, judges: Labeled) -> Tried:
        alone = self._brought or self._alone.before_teaching()
        return Tried(judges, self._trainer.model.outputs(judges.rows), alone.outputs(judges.rows))

    def _by_folds(self, small: Folds, large: Folds) -> Tried:
        """A ``large`` fold is made of ``small`` ones, on which the model alone is tried."""
        trainer = self._trainer
        shape = (len(large.fold_of_row), trainer.training.config.width)
        taught, alone = np.zeros((2, *shape), np.float32)
        steps = can_step(trainer.model.learner)
        for fold in np.unique(large.fold_of_row[large.tried]):
            is_held = large.fold_of_row == fold
            rest, held_out = large.split(fold)
            targets = trainer.pseudo_labels.targets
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
        return self._trainer.teach_another(model, rest, targets, stepping=stepping)

    def _moved(self, targets: Floats, said: Floats, instead: Model) -> Floats:
        """The targets, had the party sent that model's predictions in place of those it said."""
        echo = ECHO_IN_NUMBERS if instead.task.regression else ECHO_IN_CLASSES
        change = instead.outputs(self._trainer.pseudo_labeled_rows) - said
        return targets + min(echo * self._own_share, 1) * change

    @cached_property
    def _by_model_alone(self) -> Floats:
        return self._alone.before_teaching().outputs(self._trainer.pseudo_labeled_rows)

    @cached_property
    def _by_student(self) -> Floats:
        return self._trainer.model.outputs(self._trainer.pseudo_labeled_rows)


# Calibrating a taught model, for the people whom it serves.

MOST_LAZY_COLUMNS = 1024
MOST_SPARSE_COLUMNS = 64


def calibration_for(trainer: Trainer, trial: Trial, *, for_pool: bool) -> Calibration | None:
    """None unless the model was taught classes, and the party has rows to try it on."""
    model = trainer.model
    config = trainer.training.config
    if (
        not config.calibrate
        or config.regression
        or not trainer.pseudo_labels
        or trial.tried is None
    ):
        return None
    judges, outputs, _ = trial.tried
    truth = model.targets(judges.labels)
    if not for_pool:
        return calibrate_for_own(outputs, truth, trial.on_pool)
    if model.task.outputs > 2 and truth.mean(axis=0).max() == 1:
        return None
    heard = trainer.pseudo_labels.targets.mean(axis=0)
    gap = _gap(model, judges.rows, trial.pool)
    return calibrate(calibrating.Trial(outputs, truth, trial.on_pool, heard, gap))


def _gap(model: Model, own: Rows, pool: Rows) -> float:
    """In the model's own columns, as numbers. Texts and images have none that would tell."""
    is_large = isinstance(pool, Lazy) and math.prod(pool.shape) > MOST_LAZY_COLUMNS
    if model.features.media is not None or pool.shape == () or is_large:
        return 0.0
    own = own.take(slice(None, None, math.ceil(len(own) / SAMPLE_ROWS)))
    samples = [model.features.match(rows) for rows in (own, pool)]
    if isinstance(samples[1], Sparse):  # whose other columns are too empty to differ by much
        fullest = samples[1].fullest_columns(MOST_SPARSE_COLUMNS)
        samples = [stored_as(rows.pick(fullest), "train", sparsely=False) for rows in samples]
    scaled = Scaled.learn(samples[1], columns=None)
    return column_gap(*(scaled.encode(scaled.features.match(rows)) for rows in samples))


MANY_UNKNOWN = 0.15
"""A model is outgrown if the others give this share of the pool classes that it doesn't have."""
OFF_CENTRE_ERRORS = 4


@dataclass
class Choice:
    """Between the ``trainer``'s model and the one alone, once the lessons are over.

    A model that was ``brought`` may know more than the party's rows show, and those by heart.
    """

    trainer: Trainer
    alone: Alone
    metric: Metric
    for_pool: bool
    own_share: float
    brought: Model | None = None

    def decide(self) -> Decision:
        """By the party's own rows, wherever they can tell."""
        model = self.trainer.model
        if threshold_of(model) is not None:
            return kept("its estimator has a threshold of its own, which a refit would not suit")
        if predicts_a_quantile(model) or self._is_off_centre():
            return kept("its model predicts a quantile, and its peers' predictions would move that")
        has_no_judge = self.brought is not None and self.alone.validation is None
        if has_no_judge and self.for_pool and self._unknown_share() > MANY_UNKNOWN:
            why = "the pool has many rows of classes that the model which it brought doesn't know"
            return Decision(verdict="gained", why=why)
        if self._contest is not None:
            return self._contest.decide(
                self.metric,
                must_be_clear=self.brought is not None,
                can_average=can_be_averaged(model),
            )
        why = "it has too few rows to try its models on"
        return kept(why) if self.brought else Decision(verdict="no clear change", why=why)

    @cached_property
    def calibration(self) -> Calibration | None:
        """Of the taught model, with its owner's class weights."""
        if self._plain_calibration is None or self.alone.train is None:
            return self._plain_calibration
        contest = self._contest
        return self._plain_calibration if contest is None else contest.final_calibration()

    def alone_to_average(self) -> Model:
        """For a decision to average the two. It has seen no row that was held back."""
        assert self._contest is not None
        return self._contest.alone_to_average(self.alone.before_teaching())

    @cached_property
    def _trial(self) -> Trial:
        return Trial(self.trainer, self.alone, self.own_share, self.brought)

    @cached_property
    def _plain_calibration(self) -> Calibration | None:
        return calibration_for(self.trainer, self._trial, for_pool=self.for_pool)

    @cached_property
    def _contest(self) -> Contest | None:
        if self._trial.tried is None:
            return None
        judges, taught, alone = self._trial.tried
        model = self.trainer.model
        mix = self.trainer.pseudo_labels.targets.mean(axis=0) if self.for_pool else None
        taught = self._unless_flattered(judges, taught)
        return Contest(model, judges, alone, taught, self._plain_calibration, mix)

    def _unless_flattered(self, judges: Labeled, by_understudies: Floats) -> Floats:
        """A student that does worse on rows that it has learned than they do has gone wrong."""
        model = self.trainer.model
        if not can_step(model.learner) or self.alone.validation is not None:
            return by_understudies
        own = model.outputs(judges.rows)
        is_worse = gain(self.metric, judges.labels, model.task.classes, own, by_understudies) < 0
        return own if is_worse else by_understudies

    def _is_off_centre(self) -> bool:
        """Whether its model alone misses the mean and the median on one side, as by design."""
        if not self.trainer.model.task.regression or self._contest is None:
            return False
        if self.alone.validation is not None:  # whose people may differ from its train rows'
            return False
        misses = self._contest.alone[:, 0] - self._contest.judges.labels.astype(np.float64)
        sides = [x.mean() / (x.std() or 1) for x in (misses, np.sign(misses))]
        least = max(OFF_CENTRE_ERRORS / math.sqrt(len(misses)), 0.25)
        return bool(min(sides) > least or max(sides) < -least)

    def _unknown_share(self) -> float:
        """Only for an estimator: a net's copy has no more outputs than the net."""
        assert self.brought is not None
        learner = self.brought.learner
        if self.brought.task.regression or not isinstance(learner, EstimatorLearner):
            return 0.0
        return float(
            np.mean(~np.isin(self.trainer.pseudo_labels.targets.argmax(axis=1), learner.known))
        )


def is_ahead(taught: Model, brought: Model, judges: Labeled, metric: Metric) -> bool:
    """Whether the taught model scores better on these rows, by however little."""
    outputs = (model.outputs(judges.rows) for model in (taught, brought))
    return gain(metric, judges.labels, brought.task.classes, *outputs) > 0
