"""Which model a party leaves with: the one that was taught, or the one that it had alone."""

from flower_cl.clientapp.judging import Judging
from flower_cl.clientapp.predictions.alone import Alone
from flower_cl.clientapp.predictions.learning import Student
from flower_cl.clientapp.predictions.marks import Marks
from flower_cl.clientapp.predictions.validation import clearly_above, clearly_below, covers
from flower_cl.learners.base import can_step


def keeps_own(student: Student, alone: Alone, marks: Marks, judging: Judging) -> bool:
    """Whether the party goes back to the model that it had alone. Test rows have no say."""
    return student.course.terms.keep_own and _was_hurt(student, alone, marks, judging)


def _was_hurt(student: Student, alone: Alone, marks: Marks, judging: Judging) -> bool:
    classes = student.course.terms.classes
    metric = judging.own
    before = marks.alone_validation
    if metric is not judging.told:
        before = marks.alone_own
    if before is None or not student.proxies:
        return False
    judges = alone.validation or alone.train
    taught = student.model
    if classes and not covers(taught.targets(judges.labels), student.proxies.targets):
        return False
    if alone.validation is None and not can_step(taught.learner):
        # It may know its own rows by heart. A model that has only the proxy labels can't.
        taught = alone.untrained().learn(student.proxy_rows, student.proxies.targets)
    score = metric(judges.labels, taught.outputs(judges.rows), classes)
    if score is None:
        return False
    if metric.is_share:
        return clearly_below(score, before, len(judges.labels))
    missed_now = metric.shortfall(score, judges.labels, classes)
    missed_before = metric.shortfall(before, judges.labels, classes)
    if missed_now is None or missed_before is None:
        return False
    return clearly_above(missed_now, missed_before, len(judges.labels))
