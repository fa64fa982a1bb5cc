"""Which model a party leaves with: the one that was taught, or the one that it had alone.

A model that the run trained is given up if teaching clearly hurt it. One that was brought is kept
until the taught one has shown itself better. Test rows have no say.
"""

import numpy as np

from flower_cl.base.arrays import Floats
from flower_cl.clientapp.judging import Judging
from flower_cl.clientapp.predictions.alone import Alone
from flower_cl.clientapp.predictions.learning import Student
from flower_cl.clientapp.predictions.marks import Marks
from flower_cl.clientapp.predictions.validation import (
    clearly_above,
    clearly_below,
    clearly_better,
    covers,
    gain,
)
from flower_cl.data.holdings import Labeled
from flower_cl.learners.base import can_step
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.estimator import EstimatorLearner
from flower_cl.learners.model import Model, learn_own, with_calibration
from flower_cl.methods.scoring import Metric

MANY_UNKNOWN = 0.15
"""A model is outgrown if the others give this share of the pool classes that it doesn't have."""


def keeps_own(
    student: Student, alone: Alone, marks: Marks, judging: Judging, calibration: Calibration | None
) -> bool:
    """Whether a party that trained alone in this run goes back to that model."""
    if not student.course.terms.keep_own:
        return False
    classes = student.course.terms.classes
    metric = judging.own
    before = _own_score_alone(marks, judging)
    if before is None or not student.proxies or not _can_judge(student, alone.judges):
        return False
    judges = alone.judges
    taught = student.model
    if alone.validation is None and not can_step(taught.learner):
        taught = _from_targets_only(student, alone)
    outputs = with_calibration(taught, calibration).outputs(judges.rows)
    score = metric(judges.labels, outputs, classes)
    if score is None:
        return False
    if metric.is_share:
        return clearly_below(score, before, alone.rows_scored)
    missed_now = metric.shortfall(score, judges.labels, classes)
    missed_before = metric.shortfall(before, judges.labels, classes)
    if missed_now is None or missed_before is None:
        return False
    return clearly_above(missed_now, missed_before, alone.rows_scored)


def is_ahead(taught: Model, brought: Model, judges: Labeled, metric: Metric) -> bool:
    """Whether the taught model scores better on these rows, by however little."""
    outputs = (model.outputs(judges.rows) for model in (taught, brought))
    return gain(metric, judges.labels, brought.task.classes, *outputs) > 0


def outgrew_its_refit(student: Student, alone: Alone, marks: Marks, judging: Judging) -> bool:
    """For a brought model that is only a fit to the train rows, and so has an honest score."""
    judges = alone.judges
    if alone.validation is None and not _can_judge(student, judges):
        return True
    taught = student.model
    if alone.validation is None:
        taught = _from_targets_only(student, alone)
    score = judging.own(judges.labels, taught.outputs(judges.rows), taught.task.classes)
    before = _own_score_alone(marks, judging)
    if score is None or before is None:
        return False
    return score <= before if judging.own.is_loss else score >= before


def outgrew(student: Student, alone: Alone, metric: Metric) -> bool:
    """Whether the taught model is clearly better than a brought one that may know other rows."""
    judges = alone.judges
    brought = alone.model()
    classes = brought.task.classes
    before = brought.outputs(judges.rows)
    now = student.model.outputs(judges.rows)
    if alone.validation is not None:
        return clearly_better(metric, judges.labels, classes, now, before)
    if _unknown_share(brought, student.proxies.targets) > MANY_UNKNOWN:
        return True

    # Both may know the train rows by heart. Only the brought model is allowed that help.
    unaided = _from_targets_only(student, alone).outputs(judges.rows)
    if gain(metric, judges.labels, classes, now, unaided) < 0:
        unaided = now  # its training went wrong, and the stand-in would flatter it
    return clearly_better(metric, judges.labels, classes, unaided, before)


def _own_score_alone(marks: Marks, judging: Judging) -> float | None:
    return marks.alone_validation if judging.own is judging.told else marks.alone_own


def _can_judge(student: Student, judges: Labeled) -> bool:
    if student.model.task.regression:
        return True
    return covers(student.model.targets(judges.labels), student.proxies.targets)


def _from_targets_only(student: Student, alone: Alone) -> Model:
    """The taught model may know the party's rows by heart. One that has only the pool's can't."""
    model = alone.untrained()
    targets = student.proxies.targets
    learn_own(model, student.proxy_inputs(model), targets, np.ones(len(targets), np.float32), own=0)
    return model


def _unknown_share(brought: Model, targets: Floats) -> float:
    """Only for an estimator: a net's copy has no more outputs than the net."""
    learner = brought.learner
    if brought.task.regression or not isinstance(learner, EstimatorLearner):
        return 0.0
    return float(np.mean(~np.isin(targets.argmax(axis=1), learner.known)))
