"""Chooses and calibrates a party's final model, by trying it on rows that it hasn't learned."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from flower_cl.client import calibration as calibrating
from flower_cl.client.calibration import calibrate, calibrate_for_own, column_distance, imitation
from flower_cl.client.selection import Comparison, kept
from flower_cl.core.arrays import Floats, normalise
from flower_cl.core.seeds import stream
from flower_cl.data.folds import MIN_ROWS, Folds
from flower_cl.data.holdings import Labeled, Owned
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.rows import Rows
from flower_cl.data.sparse import Sparse, stored_as
from flower_cl.learners.base import can_step
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model, can_be_averaged
from flower_cl.learners.preferences import predicts_a_quantile, threshold_of
from flower_cl.learners.sklearn.learner import EstimatorLearner
from flower_cl.methods.prediction_sharing.alone import Alone
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.methods.prediction_sharing.quantiles import lost_coverage, pinball, stated_quantiles
from flower_cl.methods.prediction_sharing.standardising import Standardiser
from flower_cl.methods.prediction_sharing.training import Trainer
from flower_cl.metrics.assessment import Decision
from flower_cl.metrics.comparison import gain
from flower_cl.metrics.scoring import Metric
from flower_cl.tasks.base import Labels, TaskKind
from flower_cl.tasks.columns import ByColumn, Column

SAMPLE_ROWS = 2000
FOLDS = 3
ENOUGH_MINORITY = 1000
"""Folds are tried until they hold about this many rows that aren't of the commonest class."""
TEACHER_FEEDBACK = 2.0
"""As ``TaskMaths.feedback``, but higher, since the teacher adds the own rows in every round."""
FEW_ROWS = 1000
"""With fewer rows, an estimator alone is tried on half-size folds, or it would seem too weak."""
MOST_LAZY_COLUMNS = 1024
MOST_SPARSE_COLUMNS = 64


class HeldOut(NamedTuple):
    """Labeled rows, and what the trained model and the model alone would predict for new ones."""

    scored_rows: Labeled
    trained: Floats
    alone: Floats


class OwnPart(NamedTuple):
    """What a party's own predictions were made of, and their ``own_share`` of its pseudo-labels.

    With several labels or numbers that share may be given for each column.
    ``by_teacher`` fits its auxiliary teacher to some labeled rows, and predicts other rows.
    """

    own_share: float | Floats
    teacher_share: float = 0.0
    by_teacher: Callable[[Labeled, Rows], Floats] | None = None


class Trial:
    """Tries the trained model and the model alone on validation rows, or else on folds.

    The trained model has learned every train row, so an out-of-fold model is trained like it,
    without one fold. The pseudo-labels know those rows too, through the party's own predictions.
    By as much as what it ``sent`` made up of them, the fold's part in them is taken out again.

    A ``pretrained`` model is tried as it is, since no fit here could stand for it.
    """

    def __init__(
        self, trainer: Trainer, alone: Alone, sent: OwnPart, pretrained: Model | None
    ) -> None:
        self._trainer = trainer
        self._alone = alone
        self._sent = sent
        self._pretrained = pretrained

    @cached_property
    def pool(self) -> Rows:
        """A sample of the pool."""
        return self._trainer.plan.sample(SAMPLE_ROWS)

    @cached_property
    def on_pool(self) -> Floats:
        """The trained model's outputs for that sample."""
        return self._trainer.model.outputs(self.pool)

    @cached_property
    def distance_from_pool(self) -> float:
        """How far the rows of the trial are from the pool."""
        assert self.held_out is not None
        return _distance_from_pool(self._trainer.model, self.held_out.scored_rows.rows, self.pool)

    @cached_property
    def in_sample(self) -> Floats:
        """The trained model's own outputs for the rows of the trial."""
        assert self.held_out is not None
        return self._trainer.model.outputs(self.held_out.scored_rows.rows)

    @cached_property
    def columns(self) -> dict[int | None, Column]:
        """With several labels or numbers, the rows of the trial that have each."""
        kind = self._trainer.model.task.kind
        assert self.held_out is not None
        assert isinstance(kind, ByColumn)
        return {column.place: column for column in kind.columns(self.held_out.scored_rows.labels)}

    @cached_property
    def held_out(self) -> HeldOut | None:
        """Both models' outputs for the rows of the trial. None if the party has too few rows."""
        model = self._trainer.model
        if self._alone.validation is not None:
            return self._as_they_are(self._alone.validation)
        train = self._alone.train
        if train is None:
            return None
        strata = model.task.kind.fold_strata(train.labels)
        minority = MATHS[model.task.name].telling_share(model.task.kind, train.labels)
        if not minority:  # no fold can be scored, but its rows still show what is rare
            is_enough = len(model.task.classes) == 2 or len(train.labels) >= MIN_ROWS
            return self._as_they_are(train) if is_enough else None
        is_small = len(train.labels) < FEW_ROWS and isinstance(model.learner, EstimatorLearner)
        rng = stream(self._trainer.plan.config.seed, "understudies")  # a seed key never changes
        folds = Folds.of(train, strata, FOLDS * (2 if is_small else 1), rng)
        if folds is None:
            return None
        try:
            return self._by_folds(folds, folds.merged(FOLDS).scoring(ENOUGH_MINORITY / minority))
        except ValueError:
            return None  # the model took all the rows, so it needs more than a fold leaves

    def _as_they_are(self, scored_rows: Labeled) -> HeldOut:
        trained = self._trainer.model.outputs(scored_rows.rows)
        if self._pretrained is None and self._alone.train is None:
            return HeldOut(scored_rows, trained, trained)  # with no model alone, it only calibrates
        alone = self._alone.on_validation
        if alone is None:
            alone = (self._pretrained or self._alone.before_peers()).outputs(scored_rows.rows)
        return HeldOut(scored_rows, trained, alone)

    def _by_folds(self, small: Folds, large: Folds) -> HeldOut:
        """Train an out-of-fold model for each ``large`` fold, and one alone for each ``small`` one.

        A large fold is made of small ones. The models alone also correct its pseudo-labels.
        """
        trainer = self._trainer
        shape = (len(large.fold_of_row), trainer.plan.config.width)
        trained, alone = np.zeros((2, *shape), np.float32)
        for fold in np.unique(large.fold_of_row[large.tried]):
            is_held = large.fold_of_row == fold
            rest, held_out = large.split(fold)
            targets = self._without_teachers_part(rest)
            same_rows = None
            if self._pretrained is not None:
                alone[is_held] = self._pretrained.outputs(held_out.rows)
            else:
                for part in np.unique(small.fold_of_row[is_held]):
                    others, scored = small.split(part)
                    fitted = self._alone.fitted(others)
                    same_rows = fitted if len(others.labels) == len(rest.labels) else None
                    alone[small.fold_of_row == part] = fitted.outputs(scored.rows)
                    targets = self._moved(targets, self._by_model_alone, fitted)
            if can_step(trainer.model.learner):
                out_of_fold = same_rows or self._alone.fitted(rest)
                trained[is_held] = self._by_steps(out_of_fold, rest, targets, held_out.rows)
            else:
                out_of_fold = self._alone.untrained()
                self._train(out_of_fold, rest, targets, stepping=False)
                trained[is_held] = out_of_fold.outputs(held_out.rows)
        return HeldOut(large.held_out, trained[large.tried], alone[large.tried])

    def _by_steps(self, out_of_fold: Model, rest: Labeled, targets: Floats, rows: Rows) -> Floats:
        """Train an out-of-fold model by steps, and predict the fold's ``rows``.

        It is trained twice, since many rounds of steps put more of the party's rows into the
        pseudo-labels than its model alone did.
        """
        self._train(out_of_fold, rest, targets, stepping=True)
        if self._pretrained is None:
            targets = self._moved(targets, self._by_trained_model, out_of_fold)
            self._train(out_of_fold, rest, targets, stepping=True)
        if not out_of_fold.task.kind.has_probabilities:
            return out_of_fold.outputs(rows)
        # It took far fewer steps than the trained model, and so is calibrated differently.
        return imitation(out_of_fold.outputs(self.pool), self.on_pool)(out_of_fold.outputs(rows))

    def _train(self, model: Model, rest: Labeled, targets: Floats, *, stepping: bool) -> None:
        if model.task.kind.has_probabilities:
            targets = normalise(targets.clip(0))
        targets = MATHS[model.task.name].repaired(targets)
        self._trainer.train_another(model, rest, targets, stepping=stepping)

    def _moved(self, targets: Floats, sent: Floats, instead: Model) -> Floats:
        """The pseudo-labels, had the party sent that model's predictions in place of ``sent``."""
        feedback = MATHS[instead.task.kind.name].feedback
        change = instead.outputs(self._trainer.pseudo_labeled_rows) - sent
        share = np.minimum(feedback * self._sent.own_share, 1) * (1 - self._sent.teacher_share)
        return _plus(targets, share, change)

    def _without_teachers_part(self, rest: Labeled) -> Floats:
        """The pseudo-labels, had the party's auxiliary teacher known only the ``rest``."""
        targets = self._trainer.pseudo_labels.targets
        if self._sent.by_teacher is None:
            return targets
        change = self._sent.by_teacher(rest, self._trainer.pseudo_labeled_rows) - self._by_teacher
        share = np.minimum(TEACHER_FEEDBACK * self._sent.own_share, 1) * self._sent.teacher_share
        return _plus(targets, share, change)

    @cached_property
    def _by_teacher(self) -> Floats:
        assert self._sent.by_teacher is not None
        assert self._alone.train is not None
        return self._sent.by_teacher(self._alone.train, self._trainer.pseudo_labeled_rows)

    @cached_property
    def _by_model_alone(self) -> Floats:
        return self._alone.before_peers().outputs(self._trainer.pseudo_labeled_rows)

    @cached_property
    def _by_trained_model(self) -> Floats:
        return self._trainer.model.outputs(self._trainer.pseudo_labeled_rows)


def _plus(targets: Floats, share: float | Floats, change: Floats) -> Floats:
    """Add a share of a change. A column that the party's model lacks changes nothing."""
    return targets + np.asarray(share, change.dtype) * np.nan_to_num(change)


def _distance_from_pool(model: Model, own: Rows, pool: Rows) -> float:
    """How far a party's rows are from the pool, in the model's columns. Zero for media."""
    is_large = isinstance(pool, Lazy) and math.prod(pool.shape) > MOST_LAZY_COLUMNS
    if model.features.media is not None or pool.shape == () or is_large:
        return 0.0
    own = own.take(slice(None, None, math.ceil(len(own) / SAMPLE_ROWS)))
    own, pool = model.features.match(own), model.features.match(pool)
    if isinstance(pool, Sparse):  # whose other columns are too empty to differ by much
        fullest = pool.fullest_columns(MOST_SPARSE_COLUMNS)
        own, pool = (stored_as(x.pick(fullest), "train", sparsely=False) for x in (own, pool))
    numbers = Standardiser(lambda rows: rows, pool)
    return column_distance(numbers(own), numbers(pool))


# Choosing the final model

MANY_UNKNOWN = 0.15
"""A pretrained model is given up if this share of the pool is of classes that it lacks."""
OFF_CENTRE_ERRORS = 4


@dataclass
class Choice:
    """Chooses between the ``trainer``'s model and the model alone, after the last round.

    A ``pretrained`` model may know more than the party's rows show, and may have memorised those.
    With several labels or numbers there is a choice for each ``column``, and they share a trial.
    """

    trainer: Trainer
    alone: Alone
    metric: Metric
    for_pool: bool
    trial: Trial
    pretrained: Model | None = None
    column: int | None = None

    def decide(self) -> Decision:
        """Decide by the party's own rows, wherever they can tell."""
        model = self.trainer.model
        if threshold_of(model) is not None:
            return kept("its estimator has a threshold of its own, which a refit would not suit")
        if self._quantile is None and (predicts_a_quantile(model) or self._is_off_centre()):
            return kept("its model predicts a quantile, and its peers' predictions would move that")
        has_no_validation = self.pretrained is not None and self.alone.validation is None
        if has_no_validation and self.for_pool and self._unknown_share() > MANY_UNKNOWN:
            why = "the pool has many rows of classes that its pretrained model doesn't know"
            return Decision(verdict="gained", why=why)
        if self._comparison is None:
            why = "it has too few rows to try its models on"
            return kept(why) if self.pretrained else Decision(verdict="no clear change", why=why)
        if lost := self._lost_coverage(self._comparison):
            return kept(lost)
        return self._comparison.decide(
            self._metric,
            must_be_clear=self.pretrained is not None,
            can_average=self.column is not None or can_be_averaged(model),
        )

    @cached_property
    def calibration(self) -> Calibration | None:
        """The trained model's calibration, with its owner's class weights."""
        if self._plain_calibration is None or self.alone.train is None:
            return self._plain_calibration
        comparison = self._comparison
        return self._plain_calibration if comparison is None else comparison.final_calibration()

    def alone_to_average(self) -> Model:
        """The model alone, to average with the trained one. It has seen no held-back row."""
        assert self._comparison is not None
        return self._comparison.alone_to_average(self.alone.before_peers())

    def calibration_of_alone(self) -> Calibration | None:
        """The calibration with which the model alone is averaged."""
        assert self._comparison is not None
        return self._comparison.calibration_of_alone()

    # The whole task, or one column as a plain task

    @property
    def _kind(self) -> TaskKind:
        kind = self.trainer.model.task.kind
        return kind.single if isinstance(kind, ByColumn) else kind

    def _part(self, outputs: Floats) -> Floats:
        """Its part of outputs or targets, without the rows in which that is missing."""
        kind = self.trainer.model.task.kind
        if not isinstance(kind, ByColumn):
            return outputs
        values = outputs[:, self.column]
        return kind.as_single(values[~np.isnan(values)])

    @cached_property
    def _held_out(self) -> HeldOut | None:
        """The trial's rows that can judge this choice. None if they are too few."""
        held_out, kind = self.trial.held_out, self.trainer.model.task.kind
        if held_out is None or not MATHS[kind.name].can_judge(held_out.scored_rows.labels):
            return None
        if not isinstance(kind, ByColumn):
            return held_out
        column = self.trial.columns.get(self.column)
        if column is None or len(column.rows) < MIN_ROWS:
            return None
        labeled = _with_labels(held_out.scored_rows.at(column.rows), column.labels)
        return HeldOut(labeled, *(kind.single_outputs(column, x) for x in held_out[1:]))

    @cached_property
    def _quantile(self) -> float | None:
        quantiles = stated_quantiles(self.trainer.model)
        return None if quantiles is None else quantiles[self.column or 0]

    @property
    def _metric(self) -> Metric:
        return self.metric if self._quantile is None else pinball(self._quantile)

    @cached_property
    def _pool_mix(self) -> Floats:
        """The mean pseudo-label or, for a column that has none, the model's mean for the pool."""
        targets = self._part(self.trainer.pseudo_labels.targets)
        return np.asarray(
            (targets if len(targets) else self._part(self.trial.on_pool)).mean(axis=0)
        )

    @cached_property
    def _plain_calibration(self) -> Calibration | None:
        """Calibrate a classifier that trained on pseudo-labels. None if no rows can try it."""
        trainer, kind = self.trainer, self._kind
        is_wanted = trainer.plan.config.calibrate and kind.has_probabilities
        if not is_wanted or not trainer.pseudo_labels or self._held_out is None:
            return None
        scored_rows, outputs, _ = self._held_out
        truth = kind.targets(scored_rows.labels)
        on_pool = self._part(self.trial.on_pool)
        if not self.for_pool:
            return calibrate_for_own(outputs, truth, on_pool)
        if kind.outputs > 2 and truth.mean(axis=0).max() == 1:
            return None
        distance = self.trial.distance_from_pool
        return calibrate(calibrating.Trial(outputs, truth, on_pool, self._pool_mix, distance))

    @cached_property
    def _comparison(self) -> Comparison | None:
        if self._held_out is None:
            return None
        scored_rows, trained, alone = self._held_out
        return Comparison(
            self.trainer.model,
            scored_rows,
            alone,
            self._or_in_sample(scored_rows, trained),
            self._plain_calibration,
            self._pool_mix if self.for_pool else None,
            unknown=None if self.pretrained is None else self._unknown_share(),
            column=self.column,
            by_metric_only=self._quantile is not None,
        )

    def _or_in_sample(self, scored_rows: Labeled, out_of_fold: Floats) -> Floats:
        """The out-of-fold outputs, or the trained model's own if those score worse.

        A model that does worse on rows that it has learned than an out-of-fold one has gone wrong.
        """
        if not can_step(self.trainer.model.learner) or self.alone.validation is not None:
            return out_of_fold
        own = self.trial.in_sample
        if self.column is not None:
            own = self._part(own[self.trial.columns[self.column].rows])
        is_worse = gain(self._metric, scored_rows.labels, self._kind, own, out_of_fold) < 0
        return own if is_worse else out_of_fold

    def _lost_coverage(self, compared: Comparison) -> str | None:
        if self._quantile is None:
            return None
        predicted = (compared.alone[:, 0], compared.together[:, 0])
        return lost_coverage(self._quantile, compared.held_out.labels.astype(float), *predicted)

    def _is_off_centre(self) -> bool:
        """Whether the model alone misses both the mean and the median on one side, by design."""
        if not MATHS[self._kind.name].may_aim_off_centre or self._comparison is None:
            return False
        if self.alone.validation is not None:  # whose people may differ from its train rows'
            return False
        misses = self._comparison.alone[:, 0] - self._comparison.held_out.labels.astype(np.float64)
        sides = [x.mean() / (x.std() or 1) for x in (misses, np.sign(misses))]
        least = max(OFF_CENTRE_ERRORS / math.sqrt(len(misses)), 0.25)
        return bool(min(sides) > least or max(sides) < -least)

    def _unknown_share(self) -> float:
        """The share of the pool that is of classes which the pretrained model lacks.

        It is zero for a net, whose copy has no more outputs than the net.
        """
        assert self.pretrained is not None
        learner = self.pretrained.learner
        if not (self.pretrained.task.kind.has_classes and isinstance(learner, EstimatorLearner)):
            return 0.0
        return float(
            np.mean(~np.isin(self.trainer.pseudo_labels.targets.argmax(axis=1), learner.known))
        )


def _with_labels(labeled: Labeled, labels: Labels) -> Labeled:
    """The same rows, weights and groups with other labels."""
    plain = Labeled(labeled.rows, labels)
    if isinstance(labeled, Owned):
        return Owned.of(plain, labeled.weights, labeled.grouping, labeled.places)
    return plain


def is_ahead(trained: Model, pretrained: Model, scored_rows: Labeled, metric: Metric) -> bool:
    """Whether the trained copy scores better on these rows, by however little."""
    outputs = (model.outputs(scored_rows.rows) for model in (trained, pretrained))
    return gain(metric, scored_rows.labels, pretrained.task.kind, *outputs) > 0
