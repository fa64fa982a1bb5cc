"""Calibrating a taught model, for the people whom it serves."""

import math

from flower_cl.clientapp.predictions.learning import Student
from flower_cl.clientapp.predictions.trial import SAMPLE_ROWS, Trial
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.rows import Rows
from flower_cl.data.sparse import Sparse, stored_as
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model
from flower_cl.methods.labels.views import Scaled
from flower_cl.methods.predictions import calibrating
from flower_cl.methods.predictions.calibrating import calibrate, calibrate_for_own, column_gap

MOST_LAZY_COLUMNS = 1024
MOST_SPARSE_COLUMNS = 64


def calibration_for(student: Student, trial: Trial, *, for_pool: bool) -> Calibration | None:
    """None unless the model was taught classes, and the party has rows to try it on."""
    model = student.model
    terms = student.course.terms
    if not terms.calibrate or terms.regression or not student.proxies or trial.tried is None:
        return None
    judges, outputs, _ = trial.tried
    truth = model.targets(judges.labels)
    if not for_pool:
        return calibrate_for_own(outputs, truth, trial.on_pool)
    if model.task.outputs > 2 and truth.mean(axis=0).max() == 1:
        return None
    heard = student.proxies.targets.mean(axis=0)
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
