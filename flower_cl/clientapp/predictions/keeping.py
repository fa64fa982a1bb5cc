"""Which model a party leaves with in prediction sharing, and in what form."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.clientapp.deciding import Contest, kept
from flower_cl.clientapp.predictions.alone import Alone
from flower_cl.clientapp.predictions.calibrating import calibration_for
from flower_cl.clientapp.predictions.learning import Student
from flower_cl.clientapp.predictions.trial import Trial
from flower_cl.data.holdings import Labeled
from flower_cl.learners.base import can_step
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.estimator import EstimatorLearner
from flower_cl.learners.intent import predicts_a_quantile, threshold_of
from flower_cl.learners.model import Model, can_be_averaged
from flower_cl.methods.assessment.record import Decision
from flower_cl.methods.paired import gain
from flower_cl.methods.scoring import Metric

MANY_UNKNOWN = 0.15
"""A model is outgrown if the others give this share of the pool classes that it doesn't have."""
OFF_CENTRE_ERRORS = 4


@dataclass
class Choice:
    """Between the ``student``'s model and the one alone, once the lessons are over.

    A model that was ``brought`` may know more than the party's rows show, and those by heart.
    """

    student: Student
    alone: Alone
    metric: Metric
    for_pool: bool
    own_share: float
    brought: Model | None = None

    def decide(self) -> Decision:
        """By the party's own rows, wherever they can tell."""
        model = self.student.model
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
        return Trial(self.student, self.alone, self.own_share, self.brought)

    @cached_property
    def _plain_calibration(self) -> Calibration | None:
        return calibration_for(self.student, self._trial, for_pool=self.for_pool)

    @cached_property
    def _contest(self) -> Contest | None:
        if self._trial.tried is None:
            return None
        judges, taught, alone = self._trial.tried
        model = self.student.model
        mix = self.student.proxies.targets.mean(axis=0) if self.for_pool else None
        taught = self._unless_flattered(judges, taught)
        return Contest(model, judges, alone, taught, self._plain_calibration, mix)

    def _unless_flattered(self, judges: Labeled, by_understudies: Floats) -> Floats:
        """A student that does worse on rows that it has learned than they do has gone wrong."""
        model = self.student.model
        if not can_step(model.learner) or self.alone.validation is not None:
            return by_understudies
        own = model.outputs(judges.rows)
        is_worse = gain(self.metric, judges.labels, model.task.classes, own, by_understudies) < 0
        return own if is_worse else by_understudies

    def _is_off_centre(self) -> bool:
        """Whether its model alone misses the mean and the median on one side, as by design."""
        if not self.student.model.task.regression or self._contest is None:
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
        return float(np.mean(~np.isin(self.student.proxies.targets.argmax(axis=1), learner.known)))


def is_ahead(taught: Model, brought: Model, judges: Labeled, metric: Metric) -> bool:
    """Whether the taught model scores better on these rows, by however little."""
    outputs = (model.outputs(judges.rows) for model in (taught, brought))
    return gain(metric, judges.labels, brought.task.classes, *outputs) > 0
