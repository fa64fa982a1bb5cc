import importlib

import pytest
from flwr.app import Context, RecordDict

from flower_cl import load
from tests.helpers import POOL, ROOT, TEST, Consortium, Wire, trio

APPS = sorted(path.stem for path in ROOT.glob("strategies/[a-z]*.py"))


@pytest.mark.parametrize("name", APPS)
def test_each_server_app_runs_and_helps(name):
    world = Consortium()
    world.truth.to_csv("labels.csv", index_label="id", header=["label"])
    shares_labels = name in {"c2al", "label_sharing"}
    config = {
        "parties": "a,b,c",
        "rounds": 1,
        "epochs": 1,
        "budget": 30,
        "labels": "labels.csv",
    }
    config |= {"classes": "0,1,2,3,4,5,6,7,8,9", "epsilon": 10}
    parties = world.parties() if shares_labels else trio(pool=POOL, test=TEST)
    module = importlib.import_module(f"strategies.{name}")
    if name == "own_rule":
        parties = trio(pool=POOL, test=TEST, consensus=module.surest_voice)
    with Wire(parties, folder="run/parties").running() as grid:
        context = Context(1, 1, {}, RecordDict(), config | {"out": "run"})
        module.app(grid, context)
    scores = load("run").scores.mean()
    assert scores["together"] > scores["alone"]
