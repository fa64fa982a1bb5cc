"""Refusing, before any training, a run whose lessons would not fit in this machine's memory."""

from flower_cl.base.needs import Need, declare, shortage
from flower_cl.clientapp.predictions.learning import Course
from flower_cl.learners.estimator import EstimatorLearner
from flower_cl.learners.fitting.footprint import SAMPLE_ROWS, need_of
from flower_cl.learners.model import Model
from flower_cl.learners.preparing import fed
from flower_cl.protocol.refusal import Refusal


def check_room(model: Model, course: Course) -> None:
    """Only pool rows count, lest the point at which it refuses tell how many rows it owns."""
    terms = course.terms
    rows = min(terms.rows, terms.refit_rows, terms.steps * terms.batch_size)
    targets = rows * terms.width * 4
    need = Need(kept=targets, passing=2 * targets)
    learner = model.learner
    if isinstance(learner, EstimatorLearner) and not learner.adopted:
        sample = fed(learner, model.features(course.sample(SAMPLE_ROWS)))
        fitting = need_of(learner.blank, sample, rows, terms.width)
        need = Need(need.kept + fitting.kept, need.passing + fitting.passing)
    lacking = shortage(need)
    if lacking:
        raise Refusal(
            "too-costly",
            f"Teaching its model {rows:,} pool rows needs {lacking}. Lower the strategy's "
            "refit_rows, or give it fewer columns or a smaller model.",
        )
    declare(need)
