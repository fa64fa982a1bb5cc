"""A ``TorchLearner`` is described as stored runs have it, or they could not be resumed."""

from dataclasses import dataclass

import pytest
from torch import nn

from flower_cl import TorchLearner
from flower_cl.data.identity import describe

NET = nn.Linear(3, 2)
DEFAULTS = {
    "module": "Linear(in_features=3, out_features=2, bias=True)",
    **dict.fromkeys(["optimizer", "loss", "augment", "device", "epochs"], "None"),
    "batch_size": "32",
    "cooldown": "0.3",
}


def tokenise(texts):
    return texts


class Warm(TorchLearner):
    def __init__(self, module):
        super().__init__(module)
        self.temperature = 2
        self.tag = "mine"
        self._cache = {}


class Printed(TorchLearner):
    def __repr__(self):
        return "a net of my own"


class Searchable(TorchLearner):
    def get_params(self, deep=True):
        return {"epochs": self.epochs}


@dataclass(repr=False)
class Declared(TorchLearner):
    width: int


@pytest.mark.parametrize(
    ("learner", "record"),
    [
        (TorchLearner(NET), {"TorchLearner": DEFAULTS}),
        (
            TorchLearner(NET, inputs=tokenise, epochs=3),
            {"TorchLearner": DEFAULTS | {"inputs": "<function tokenise>", "epochs": "3"}},
        ),
        (Warm(NET), {"Warm": DEFAULTS | {"temperature": "2", "tag": "'mine'"}}),
        (Printed(NET), "a net of my own"),
        (Searchable(NET, epochs=3), {"Searchable": {"epochs": 3}}),
        (Declared(4), {"width": 4}),
    ],
)
def test_a_learner_and_a_users_subclasses_keep_their_records(learner, record):
    assert describe(learner) == record
