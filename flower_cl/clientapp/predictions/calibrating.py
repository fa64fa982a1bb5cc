"""Trying a taught model on rows that it has not learned from, in order to calibrate it."""

import math
from functools import partial

from flower_cl.base.arrays import Floats
from flower_cl.base.seeds import stream
from flower_cl.clientapp.predictions.alone import Alone
from flower_cl.clientapp.predictions.learning import Student
from flower_cl.clientapp.predictions.validation import cross_validate, folds
from flower_cl.data.holdings import Labeled
from flower_cl.data.media.lazy import Lazy
from flower_cl.data.rows import Rows
from flower_cl.data.sparse import Sparse, stored_as
from flower_cl.learners.base import can_step
from flower_cl.learners.calibration import Calibration
from flower_cl.learners.model import Model
from flower_cl.methods.labels.views import Scaled
from flower_cl.methods.predictions.calibrating import Trial, calibrate, column_gap, imitation

SAMPLE_ROWS = 2000
MOST_LAZY_COLUMNS = 1024
MOST_SPARSE_COLUMNS = 64
HELD_OUT_SHARE = 1 / 3
ENOUGH_MINORITY = 1000
"""Folds are tried until they hold about this many rows that aren't of the commonest class."""


def calibration_for(student: Student, alone: Alone) -> Calibration | None:
    """None unless the model was taught classes, and the party has rows to try it on."""
    model = student.model
    terms = student.course.terms
    if not terms.calibrate or terms.regression or not student.proxies:
        return None
    pool = student.course.sample(SAMPLE_ROWS)
    on_pool = model.outputs(pool)
    tried = _tried(student, alone, pool, on_pool)
    if tried is None:
        return None
    judges, outputs = tried
    heard = student.proxies.targets.mean(axis=0)
    gap = _gap(model, judges.rows, pool)
    return calibrate(Trial(outputs, model.targets(judges.labels), on_pool, heard, gap))


def _tried(
    student: Student, alone: Alone, pool: Rows, on_pool: Floats
) -> tuple[Labeled, Floats] | None:
    """Labeled rows, and what the model would say of them if they were new."""
    model = student.model
    if alone.validation is not None:
        return alone.validation, model.outputs(alone.validation.rows)
    train = alone.train
    if train is None:
        return None
    mix = model.targets(train.labels).mean(axis=0)
    if mix.max() < 1:
        enough = ENOUGH_MINORITY / (1 - mix.max())
        rng = stream(student.course.terms.seed, "understudies")
        pairs = folds(train, model.task.classes, HELD_OUT_SHARE, rng, enough)
        return cross_validate(pairs, partial(_by_understudy, student, alone, pool, on_pool))
    if len(mix) == 2:  # no fold can be scored, but its rows still show that the other is rare
        return train, model.outputs(train.rows)
    return None


def _by_understudy(
    student: Student, alone: Alone, pool: Rows, on_pool: Floats, rest: Labeled, held_out: Rows
) -> Floats:
    """The student knows every train row. An understudy is taught alike, but only the ``rest``."""
    if not can_step(student.model.learner):
        return student.teach_another(alone.untrained(), rest, stepping=False).outputs(held_out)
    understudy = student.teach_another(alone.fitted(rest), rest, stepping=True)
    # It took far fewer steps than the student, and so has other faults.
    as_the_student = imitation(understudy.outputs(pool), on_pool)
    return as_the_student(understudy.outputs(held_out))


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
