"""Records every method's numbers under every exchange, to show that a refactoring keeps them.

    python -m tests.soak.numbers before.json    # writes the file, or compares with it if it exists

A number depends on the libraries and the processor, so record and compare on one machine.
"""

import argparse
import hashlib
import json
import re
import sys
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes, load_digits, make_classification
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import flower_cl as cl

_pixels, _digits = load_digits(return_X_y=True)
_order = np.random.RandomState(0).permutation(len(_digits))
X, Y = (_pixels[_order] / 16).astype(np.float32), _digits[_order]
_cells, LABELS = make_classification(900, 6, n_informative=5, n_redundant=0, random_state=0)
TABLE = pd.DataFrame(_cells, columns=list("uvwxyz")).round(3)
TABLE["kind"] = np.where(_cells[:, 0] > 0, "ash", "elm")
TABLE.loc[::11, "v"] = np.nan


def median(heard):
    return np.median(heard.predictions, axis=0)


def net():
    import torch

    torch.manual_seed(0)
    return cl.TorchLearner(torch.nn.Linear(64, 10), epochs=5)


def digits(*models):
    models = models or (LogisticRegression(), DecisionTreeClassifier(), SGDClassifier())
    parties = [cl.Party(f"p{i}", x, (X[i:240:4], Y[i:240:4])) for i, x in enumerate(models)]
    return {"parties": parties, "pool": X[400:700], "test": (X[1400:], Y[1400:])}


def mixed():
    """A pretrained model, a party without labels, and one with unlabeled rows of its own."""
    parties = [
        cl.Party("a", LogisticRegression().fit(X[800:1000], Y[800:1000]), (X[:40], Y[:40])),
        cl.Party("b", GaussianNB(var_smoothing=0.1)),
        cl.Party("c", LogisticRegression(), (X[40:100], Y[40:100]), unlabeled=X[1000:1200]),
    ]
    return digits() | {"parties": parties}


def table(pool=TABLE[300:600]):
    from xgboost import XGBClassifier

    models = [LogisticRegression(), XGBClassifier(n_estimators=8), ExtraTreesClassifier(8)]
    parties = [
        cl.Party(f"p{i}", x, (TABLE[i:300:3], LABELS[i:300:3]), test=(TABLE[600 + i :: 3], test))
        for i, (x, test) in enumerate(zip(models, LABELS[600:].reshape(-1, 3).T, strict=True))
    ]
    return {"parties": parties, "pool": pool}


def regression():
    rows, y = load_diabetes(return_X_y=True)
    models = [Ridge(0.1), DecisionTreeRegressor(max_depth=3), KNeighborsRegressor()]
    parties = [cl.Party(f"p{i}", x, (rows[i:120:3], y[i:120:3])) for i, x in enumerate(models)]
    return {"parties": parties, "pool": rows[120:320], "test": (rows[320:], y[320:])}


def columns():
    shared = {"train": (TABLE[:60], LABELS[:60]), "ensemble": LogisticRegression()}
    own = {"a": ["u", "v"], "b": ["w", "x"], "c": ["y", "z", "kind"]}
    parties = [cl.Party(x, LogisticRegression(), columns=own[x], **shared) for x in own]
    return {"parties": parties, "pool": TABLE[300:600], "test": (TABLE[600:], LABELS[600:])}


ALL = ("open", "sealed", "summed")
RELAYED = ("open", "sealed")
BUYING = {"oracle": pd.Series(LABELS)[300:600], "budget": 20}
RING = nx.cycle_graph(["p0", "p1", "p2"], nx.DiGraph)
CHANGING = {"graph": cl.Schedule([RING, RING.reverse()], every=3), "rounds": 2, "block": 5}
CASES = {
    "classes": (cl.PredictionSharing, {"rounds": 2, "block": 10}, digits, ALL),
    "table": (cl.PredictionSharing, {}, table, ALL),
    "regression": (cl.PredictionSharing, {"rounds": 2}, regression, ALL),
    "mixed": (cl.PredictionSharing, {"rounds": 2, "block": 10}, mixed, ALL),
    "net": (cl.PredictionSharing, {"rounds": 2, "block": 5}, lambda: digits(net(), net()), RELAYED),
    "synthetic": (cl.PredictionSharing, {"rounds": 1}, lambda: table("synthetic"), ALL),
    "changing graph": (cl.PredictionSharing, CHANGING, digits, RELAYED),
    "own rule": (cl.PredictionSharing, {"consensus": median, "rounds": 2}, table, RELAYED),
    "paper": (cl.CollectiveLearning, {"epochs": 1, "block": 15}, digits, RELAYED),
    "dsfl": (cl.DSFL, {"rounds": 2, "block": 5}, digits, ALL),
    "fedct": (cl.FedCT, {"rounds": 2, "block": 5}, digits, ALL),
    "fedmd": (cl.FedMD, {"rounds": 2, "block": 5}, digits, ALL),
    "labels": (cl.LabelSharing, BUYING, columns, RELAYED),
    "committee": (cl.LabelSharing, BUYING | {"sampling": "committee"}, columns, RELAYED),
    "c2al": (cl.C2AL, BUYING, columns, RELAYED),
    "private": (cl.PrivateSharing, {"classes": [0, 1]}, table, ("open", "summed")),
}


def without_noise():
    """Private sharing draws its noise from the system, so it repeats only with none."""
    from flower_cl.privacy import noise

    noise.with_noise = lambda values, scale: values


def numbers_of(kind, settings, setup, exchange):
    arguments = setup()
    result = cl.simulate(kind(exchange=exchange, **settings), **arguments, workers=1)
    rows = arguments["parties"][0].test or arguments["test"]
    answers = hashlib.sha256()
    for model in result.models.values():
        predict = model.predict_proba if model.task.classes else model.predict
        answers.update(predict(rows[0]).tobytes())
    history = result.history.drop(columns=["bytes_sent", "bytes_received"])
    return {
        "scores": result.scores.to_csv(),
        "history": history.to_csv(),
        "queried": str(result.queried),
        "answers": answers.hexdigest(),
    }


def differ(one, other):
    """Scores are compared to 12 places, and the models' answers to the last bit."""
    one, other = (
        re.sub(r"\d\.\d{12,}", lambda x: f"{float(x[0]):.12f}".rstrip("0"), text)
        for text in (one, other)
    )
    return one != other


def main(path, only):
    warnings.simplefilter("ignore")
    without_noise()
    now = {
        f"{name}, {exchange}": numbers_of(kind, settings, setup, exchange)
        for name, (kind, settings, setup, exchanges) in CASES.items()
        for exchange in exchanges
        if name in only or not only
    }
    if not Path(path).exists():
        Path(path).write_text(json.dumps(now, indent=1))
        return f"Recorded {len(now)} runs.", 0
    before = json.loads(Path(path).read_text())
    changed = [
        f"{run}: {x}" for run in now for x in now[run] if differ(now[run][x], before[run][x])
    ]
    return "\n".join(changed) or f"All {len(now)} runs have the same numbers.", bool(changed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("cases", nargs="*", choices=[[], *CASES], help="by default all")
    arguments = parser.parse_args()
    text, status = main(arguments.path, arguments.cases)
    print(text)
    sys.exit(status)
