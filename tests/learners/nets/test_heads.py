"""Nets for several labels, several numbers and survival."""

from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import r2_score
from torch import nn

from flower_cl import TorchLearner, check_learner
from flower_cl.core.seeds import repeatable
from flower_cl.errors import SetupError
from flower_cl.learners.model import Model
from flower_cl.learners.pretrained import mapped_to_task
from flower_cl.tasks import Task
from tests.learners.test_columns import LABELS, NUMBERS, ROWS, task, with_gaps

TIMES = Task((1.0, 2.0, 4.0), 0, name="survival")


def learner(inputs, outputs, *last, **settings):
    with repeatable(0):
        net = nn.Sequential(nn.Linear(inputs, outputs), *last)
    optimizer = partial(torch.optim.Adam, lr=0.1)
    return TorchLearner(net, optimizer=optimizer, epochs=15, **settings)


def trained(source, task, targets):
    with repeatable(0):
        return Model.build(source, task, ROWS).learn(ROWS[: len(targets)], targets)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("multi-label", learner(8, 3)),
        ("multi-label", learner(8, 3, nn.Sigmoid())),
        ("multi-label", learner(8, 3, nn.Sigmoid(), loss=nn.BCELoss())),
        ("multi-label", learner(8, 3, loss=nn.BCEWithLogitsLoss(pos_weight=torch.ones(3) * 2))),
        ("multi-output", learner(8, 3, loss=nn.MSELoss())),
        ("survival", learner(8, 3)),
        ("survival", learner(8, 1)),
    ],
)
def test_a_net_keeps_the_contract(name, source):
    check_learner(source, task=name)


def test_each_number_has_its_own_scale_also_one_first_met_in_a_step():
    targets = with_gaps(NUMBERS)
    targets[:, 2] = np.nan
    model = trained(learner(4, 3), task("multi-output"), targets)
    assert np.isnan(model.predict(ROWS)[:, 2]).all()
    model = Model.restore(model.dump(), learner(4, 3))
    for step in range(60):
        model.learner.step(ROWS[step % 5 :: 5], NUMBERS[step % 5 :: 5], np.ones(60), 1 - step / 60)
    assert r2_score(NUMBERS, model.predict(ROWS), multioutput="raw_values").min() > 0.95


@pytest.mark.parametrize("outputs", [1, 3])
def test_rare_events_are_learned_from_curves_and_at_other_times(outputs):
    def curves(times):
        return np.exp(-np.outer(np.exp(ROWS[:, 0]) / 60, times)).astype(np.float32)

    def source(n_classes):
        return learner(4, 1 if outputs == 1 else n_classes)

    model = trained(source, TIMES, curves(TIMES.classes))
    assert np.abs(model.predict_survival(ROWS) - curves(TIMES.classes)).mean() < 0.005
    other = Task((1.5, 3.0, 4.0, 8.0), 0, name="survival")
    model = Model.restore(mapped_to_task(model, other, TIMES.classes).dump(), source)
    model.learn(ROWS, curves(other.classes))
    assert np.abs(model.predict_survival(ROWS) - curves(other.classes)).mean() < 0.01


def test_a_net_has_nan_for_the_columns_of_a_later_run():
    model = trained(learner(4, 3), task("multi-label"), LABELS)
    outputs = mapped_to_task(model, task("multi-label", "cdba"), model.task.classes).outputs(ROWS)
    assert np.array_equal(outputs[:, [3, 2, 0]], model.outputs(ROWS))
    assert np.isnan(outputs[:, 1]).all()


@pytest.mark.parametrize(
    ("source", "task", "words"),
    [
        (learner(4, 2), task("multi-label"), "needs 3: one for each label"),
        (learner(4, 1), task("multi-output"), "needs 3: one for each number"),
        (learner(4, 2), TIMES, "needs 1, a risk, or 3"),
        (learner(4, 1, loss=nn.MSELoss()), TIMES, "Leave out its loss"),
        (learner(4, 3, nn.Softmax(1)), task("multi-label"), "softmax"),
        (learner(4, 3, loss=nn.CrossEntropyLoss()), task("multi-label"), "one class a row"),
        (
            learner(4, 3, loss=nn.BCEWithLogitsLoss(pos_weight=torch.ones(2))),
            task("multi-label"),
            "pos_weight has 2",
        ),
    ],
)
def test_a_net_that_does_not_suit_the_task_is_told_what_would(source, task, words):
    with pytest.raises(SetupError, match=words):
        Model.build(source, task, ROWS)
