"""Raw rows reach a net through ``inputs``, and its logits are found in what it returns."""

from collections import UserDict, namedtuple
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from flower_cl import Model, SetupError, Task, TorchLearner
from flower_cl.core.seeds import repeatable
from flower_cl.learners.blueprint import Blueprint

TASK = Task((0, 1, 2), seed=0)
CODES = np.arange(90) % 3
TEXTS = [f"{'abc'[code] * 3} x{'y' * (row % 4)}" for row, code in enumerate(CODES)]
ROWS = np.eye(3, dtype=np.float32)[CODES]


def letters(texts, of="abc"):
    return torch.tensor([[text.count(letter) for letter in of] for text in texts]).double()


def linear(n_classes):
    return nn.Linear(3, n_classes)


class Wrapped(nn.Module):
    def __init__(self, pack=lambda logits: logits):
        super().__init__()
        self.head = nn.Linear(3, 3)
        self.pack = pack

    def forward(self, counts, mask=1):
        return self.pack(self.head(counts * mask))


def trained(source, rows):
    with repeatable(0):
        model = Model.build(source, TASK, rows)
        return model.learn(rows, model.targets(CODES))


@pytest.mark.parametrize(
    "inputs",
    [
        lambda texts: letters(texts).numpy(),
        lambda texts: (letters(texts), torch.ones(1)),
        lambda texts: UserDict(mask=[[1]] * len(texts), counts=letters(texts)),
    ],
)
def test_texts_come_as_lists_a_batch_at_a_time(inputs):
    batches = []

    def watched(texts):
        batches.append(texts)
        return inputs(texts)

    model = trained(lambda: TorchLearner(Wrapped(), inputs=watched, epochs=2), TEXTS)
    plain = trained(lambda: TorchLearner(Wrapped(), epochs=2), 3 * ROWS)
    assert np.array_equal(model.predict_proba(TEXTS), plain.predict_proba(3 * ROWS))
    assert {(type(batch), type(batch[0])) for batch in batches} == {(list, str)}
    assert max(map(len, batches)) < 64


def test_a_table_reaches_inputs_unprepared():
    def make(n_classes):
        return TorchLearner(linear(n_classes), inputs=lambda rows: letters(rows["note"]), epochs=1)

    table = pd.DataFrame({"age": CODES, "note": TEXTS})
    assert trained(make, table).predict_proba(table[["note", "age"]]).shape == (90, 3)


def test_a_scenario_names_inputs_and_its_model_opens_without_help(monkeypatch):
    found = {"own:linear": linear, "own:letters": letters}
    monkeypatch.setattr("flower_cl.learners.blueprint.import_callable", lambda name, _: found[name])
    options = {"inputs": "own:letters", "inputs_params": {"of": "cba"}, "epochs": 1}
    model = trained(Blueprint("own:linear", torch=options), TEXTS)
    reopened = Model.restore(model.dump())
    assert reopened.learner.inputs(["a"]).tolist() == [[0, 0, 1]]
    assert np.array_equal(reopened.predict_proba(TEXTS), model.predict_proba(TEXTS))
    with pytest.raises(SetupError, match=r"inputs function.*flower_cl\.load"):
        model.export("out")


def test_rows_that_a_net_cannot_take_are_refused_with_the_remedy():
    with pytest.raises(SetupError, match=r"TorchLearner\(module, inputs="):
        Model.build(Wrapped(), TASK, TEXTS, prepare=False)
    with pytest.raises(SetupError, match=r"torch\.stack"):
        Model.build(TorchLearner(Wrapped(), inputs=lambda x: list(letters(x))), TASK, TEXTS)


Pair = namedtuple("Pair", ["hidden", "logits"])


@pytest.mark.parametrize(
    "pack",
    [
        lambda logits: (logits, -logits),
        lambda logits: [logits.sum(), logits.repeat(1, 2), logits],
        lambda logits: {"hidden": -logits, "logits": logits},
        lambda logits: {"loss": None, "out": logits},
        lambda logits: Pair(-logits, logits),
        lambda logits: SimpleNamespace(logits=logits),
    ],
)
def test_the_logits_are_found_among_other_outputs(pack):
    packed = trained(lambda: TorchLearner(Wrapped(pack), epochs=1), ROWS)
    bare = trained(lambda: TorchLearner(Wrapped(), epochs=1), ROWS)
    assert np.array_equal(packed.predict_proba(ROWS), bare.predict_proba(ROWS))


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        (lambda logits: {"a": logits, "b": -logits}, "any of which"),
        (lambda logits: {"last_hidden_state": logits.repeat(1, 2)}, "no head"),
        (lambda logits: None, "no logits were found"),
    ],
)
def test_logits_are_not_guessed(pack, message):
    with pytest.raises(SetupError, match=message):
        Model.build(Wrapped(pack), TASK, ROWS)
