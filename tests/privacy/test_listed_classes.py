"""A site lists numbers as classes only where its own task, model or loss says that they are."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.nn import functional

from flower_cl import Disclosure, Limits, Party, TorchLearner
from flower_cl.methods.synthetic_pool.messages import SurveyConfig
from flower_cl.protocol.requests import Hello
from tests.cheats import Caller, prediction_config
from tests.helpers import Wire

ROWS = np.random.RandomState(0).randn(160, 4).astype(np.float32)
DAYS = np.resize([2, 3, 5, 8, 412], 60)
COUNTS = np.arange(60) % 4
PREDICTIONS = Hello(method="prediction-sharing", exchange="sealed")
LABELS = Hello(method="label-sharing", exchange="sealed")


class Plain:
    """An estimator that says nothing of itself."""

    def fit(self, rows, labels):
        return self

    def predict(self, rows):
        return np.zeros(len(rows))


class WithProbabilities(Plain):
    def predict_proba(self, rows):
        return np.ones((len(rows), 5)) / 5


class OwnLearner:
    setup = learn = predict = dump = restore = lambda *_: None


class OwnSquares(nn.MSELoss):
    pass


def sized(n_features, n_classes, *ending):
    return nn.Sequential(nn.Linear(n_features, n_classes), *ending)


def sized_with(loss=None, ending=()):
    return lambda n_classes: TorchLearner(sized(4, n_classes, *ending), loss=loss)


def replies(party, *requests):
    stage = "synthetic-pool" if isinstance(requests[0], SurveyConfig) else None
    with Wire([party], folder="sites").running() as grid:
        caller = Caller(grid, Path("sites"))
        (node,) = grid.get_node_ids()
        return [caller.send(node, request, sequence=1, stage=stage)[1] for request in requests]


UNSURE = {
    "a regression loss": (TorchLearner(nn.Linear(4, 1), loss=nn.MSELoss()), DAYS),
    "the same, on 0 and 1": (TorchLearner(nn.Linear(4, 1), loss=nn.L1Loss()), COUNTS % 2),
    "its function": (sized_with(partial(functional.huber_loss, delta=2)), COUNTS),
    "its subclass": (sized_with(OwnSquares()), COUNTS),
    "one output": (nn.Linear(4, 1), COUNTS),
    "one output, two values": (nn.Linear(4, 1), np.resize([3, 412], 60)),
    "a mean and a variance": (TorchLearner(nn.Linear(4, 2), loss=lambda outputs, _: outputs), DAYS),
    "shares": (TorchLearner(nn.Linear(4, 1), loss=nn.BCEWithLogitsLoss()), COUNTS / 4),
    "a net of any width": (sized, DAYS),
    "numbers as text": (nn.Linear(4, 1), DAYS.astype(str)),
    "decimal commas": (nn.Linear(4, 1), np.char.add(DAYS.astype(str), ",5")),
    "a word among them": (nn.Linear(4, 1), ["unknown", *DAYS[1:].tolist()]),
    "a learner": (OwnLearner(), DAYS),
    "an estimator": (Plain(), COUNTS),
    "in a pipeline": (make_pipeline(StandardScaler(), Plain()), DAYS),
    "a wrapped regressor": (GridSearchCV(make_pipeline(Ridge()), {}), DAYS),
    "a sized regressor": (lambda n_features: Ridge(), COUNTS),
    "no model": (None, DAYS),
}


@pytest.mark.parametrize(("model", "labels"), UNSURE.values(), ids=UNSURE)
def test_numbers_stay_at_the_site_unless_its_model_says_that_they_are_classes(model, labels):
    party = Party("north", model, (ROWS[:60], labels), pool=ROWS[60:])
    guess = [2, 3, 412]
    refusals = replies(party, PREDICTIONS, LABELS)
    survey = SurveyConfig(parties=["north", "b", "c"], seed=0, classes=guess)
    refusals += replies(Party("north", model, (ROWS[:60], labels), pool="synthetic"), survey)
    assert [reply.code for reply in refusals] == ["task"] * 3
    sent = Path("sites/north/audit.jsonl").read_text().splitlines()
    assert {json.loads(line)["kind"] for line in sent} == {"Declined"}


def test_validation_labels_count_too():
    party = Party("north", nn.Linear(4, 1), validation=(ROWS[:60], DAYS), pool=ROWS[60:])
    assert replies(party, PREDICTIONS)[0].code == "task"
    assert "its net has 1 output for 5 of them" in Path("sites/north/last_error.txt").read_text()


SURE = {
    "an output for each": (nn.Linear(4, 5), DAYS),
    "more outputs": (nn.Linear(4, 10), COUNTS),
    "one logit, 0 and 1": (nn.Linear(4, 1), COUNTS % 2),
    "one logit and its loss": (
        TorchLearner(nn.Linear(4, 1), loss=nn.BCEWithLogitsLoss()),
        np.resize([3, 7], 60),
    ),
    "a loss for classes": (sized_with(nn.CrossEntropyLoss()), DAYS),
    "a softmax": (sized_with(ending=[nn.LogSoftmax(dim=1)]), DAYS),
    "class numbers": (sized, COUNTS),
    "words": (OwnLearner(), np.resize(["clay", "sand"], 60)),
    "booleans": (OwnLearner(), COUNTS > 1),
    "probabilities": (WithProbabilities(), DAYS),
    "a wrapped classifier": (GridSearchCV(make_pipeline(LogisticRegression()), {}), DAYS),
    "a sized classifier": (lambda n_features: LogisticRegression(), DAYS),
}


@pytest.mark.parametrize(("model", "labels"), SURE.values(), ids=SURE)
def test_a_model_that_shows_that_it_classifies_needs_no_setting(model, labels):
    party = Party("north", model, (ROWS[:60], labels), pool=ROWS[60:])
    assert set(replies(party, PREDICTIONS)[0].classes) == set(labels.tolist())


def test_a_net_is_tried_on_a_table_as_it_will_get_it():
    table = pd.DataFrame({"depth": ROWS[:, 0], "soil": np.resize(["clay", "loam", "sand"], 160)})
    party = Party("north", nn.Linear(4, 5), (table[:60], DAYS), pool=table[60:])
    assert set(replies(party, PREDICTIONS)[0].classes) == {2, 3, 5, 8, 412}


def test_a_stated_task_is_enough_for_a_model_that_shows_none():
    party = Party("north", OwnLearner(), (ROWS[:60], DAYS), pool=ROWS[60:], task="classification")
    assert set(replies(party, PREDICTIONS)[0].classes) == {2, 3, 5, 8, 412}


def test_a_refusal_confirms_no_guess_at_the_labels_of_a_party_with_no_model():
    settings = {"disclosure": Disclosure(exchanges=["open"]), "limits": Limits(classes=2)}
    party = Party("north", validation=(ROWS[:60], DAYS), pool=ROWS[60:], **settings)
    right, wrong = (prediction_config(classes=[guess, 500, 501]) for guess in (412, 413))
    assert [reply.code for reply in replies(party, right, wrong)] == ["too-costly"] * 2
