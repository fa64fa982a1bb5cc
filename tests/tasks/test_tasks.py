"""What every task in the table promises to shared code, and what each does in its own way."""

import pickle
from typing import get_args

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, r2_score

from flower_cl import SetupError, Task
from flower_cl.methods.prediction_sharing.by_task import MATHS
from flower_cl.metrics.builtin import METRICS
from flower_cl.metrics.scoring import as_metric
from flower_cl.tasks import TASKS, TaskName
from flower_cl.tasks.base import BadPredictions, Blur
from flower_cl.tasks.classification import Classification
from flower_cl.tasks.regression import Regression

SOILS = Classification(["clay", "loam", "sand"])
NUMBERS = Regression()
KINDS = [Classification([False, True]), SOILS, NUMBERS]
ROWS = 24

for_each_kind = pytest.mark.parametrize("kind", KINDS, ids=str)


def imperfect(kind):
    """Labels, and outputs that lean to the right answers."""
    labels, mistaken = kind.examples(ROWS)
    return labels, 0.7 * kind.targets(labels) + 0.3 * kind.targets(mistaken)


def test_the_tables_and_these_tests_cover_the_same_tasks():
    assert set(TASKS) == set(get_args(TaskName)) == set(MATHS)
    plain = {name for name, kind in TASKS.items() if not kind.names_outputs}
    assert plain == {kind.name for kind in KINDS}  # test_named_outputs.py has the others
    assert {name for kind in TASKS.values() for name in kind.metrics} == set(METRICS)


@for_each_kind
def test_labels_come_back_from_their_targets(kind):
    labels, _ = kind.examples(ROWS)
    kind.check_labels(labels, "train")
    targets = kind.targets(labels)
    kind.check_outputs(targets)
    assert (targets.shape, targets.dtype) == ((ROWS, kind.outputs), np.float32)
    assert kind.answers(targets).tolist() == labels.tolist()
    assert kind.counts(targets) == pytest.approx(ROWS * kind.shares(targets))
    assert sum(kind.counts(targets)) == ROWS


@for_each_kind
def test_each_precision_and_each_blur_keeps_about_the_same_score(kind):
    labels, outputs = imperfect(kind)
    sent = [kind.pack(outputs, precision) for precision in kind.precisions]
    blurred = [kind.blur(outputs, level, decimals=1) for level in get_args(Blur)]
    blurred.append(kind.coarse(outputs, lambda: outputs))
    assert not np.array_equal(blurred[-1], outputs)
    for packed in [*sent, *(kind.pack(x, "float32") for x in blurred)]:
        score = kind.score(labels, kind.unpack(packed, ROWS))
        assert score == pytest.approx(kind.score(labels, outputs), abs=0.03)


@pytest.mark.parametrize(
    ("kind", "packed", "why"),
    [
        (SOILS, np.array([0, 3], np.uint8), "no class"),
        (SOILS, np.zeros((2, 3), np.uint8), "not 32-bit"),
        (SOILS, np.ones((2, 3), np.float32), "no probabilities"),
        (SOILS, np.full((2, 2), 0.5, np.float32), "wrong shape"),
        (NUMBERS, np.array([0, 0], np.uint8), "wrong shape"),
        (NUMBERS, np.ones((2, 1), np.uint8), "not 32-bit"),
        (NUMBERS, np.full((2, 1), np.nan, np.float32), "NaN"),
        (NUMBERS, np.full((2, 1), -1e19, np.float32), "too large"),
    ],
)
def test_what_no_honest_party_sends_is_refused(kind, packed, why):
    with pytest.raises(BadPredictions, match=why):
        kind.unpack(packed, 2)


def test_a_party_s_own_labels_and_outputs_are_checked():
    with pytest.raises(SetupError, match="needs numbers, but test has 'clay'"):
        NUMBERS.check_labels(np.array(["clay"], object), "test")
    NUMBERS.check_outputs(np.full((2, 1), -5.0))
    with pytest.raises(SetupError, match="not probabilities"):
        SOILS.check_outputs(np.ones((2, 3)))
    for kind in KINDS:
        with pytest.raises(SetupError, match="NaN or infinity"):
            kind.check_outputs(np.full((2, kind.outputs), np.inf))


@for_each_kind
def test_each_metric_ranks_the_right_answers_above_the_baseline(kind):
    labels, _ = kind.examples(ROWS)
    constant = np.tile(kind.baseline(labels), (ROWS, 1))
    assert set(kind.reported_metrics) <= set(kind.metrics)
    for name in kind.metrics:
        metric = as_metric(name, kind)
        best, blind = (metric(labels, x, kind) for x in (kind.perfect(labels), constant))
        assert best < blind if metric.is_loss else best > blind
    for name in METRICS.keys() - kind.metrics:
        with pytest.raises(SetupError, match=f"doesn't fit {kind.name}"):
            as_metric(name, kind)


@pytest.mark.parametrize(("kind", "expected"), [(SOILS, accuracy_score), (NUMBERS, r2_score)])
def test_the_score_is_scikit_learn_s(kind, expected):
    labels, mistaken = kind.examples(ROWS)
    answers = np.concatenate([labels[:20], mistaken[20:]])
    weights = np.arange(ROWS)
    score = kind.score(labels, kind.targets(answers), weights)
    assert score == pytest.approx(expected(labels, answers, sample_weight=weights))


def test_squared_errors_don_t_depend_on_the_labels_unit():
    labels, outputs = imperfect(NUMBERS)
    truth = NUMBERS.perfect(labels)
    errors = NUMBERS.squared_errors(truth, outputs)
    np.testing.assert_allclose(NUMBERS.squared_errors(1024 * truth, 1024 * outputs), errors)


def test_strata_are_classes_or_quantiles():
    soils = np.array(["sand", "clay", "sand"])
    assert SOILS.fold_strata(soils).tolist() == [2, 0, 2]
    assert Classification().split_strata(soils).tolist() == [1, 0, 1]
    prices = 10.0 ** np.arange(10)
    assert NUMBERS.fold_strata(prices) is None
    assert NUMBERS.split_strata(prices).tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_the_public_task_is_plain_data():
    task, numbers = Task(("no", "yes"), 3), Task((), seed=3)
    assert (task.classes, task.seed, task.outputs, task.regression) == (("no", "yes"), 3, 2, False)
    assert (numbers.outputs, numbers.regression) == (1, True)
    assert repr(task) == "Task(classes=('no', 'yes'), seed=3)"
    assert len({task, numbers, Task.of(task.kind, 3), Task.of(numbers.kind, 3)}) == 2
    assert pickle.loads(pickle.dumps(task)) == task


def test_a_task_that_a_user_s_learner_has_pickled_still_opens():
    task = Task(("no", "yes"), 3)
    stored = pickle.dumps(task, protocol=2).replace(b"flower_cl.tasks", b"flower_cl.learners.base")
    assert b"learners.base" in stored
    assert pickle.loads(stored) == task
