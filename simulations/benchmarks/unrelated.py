"""What label sharing shows of a column that has nothing to do with the label, and of the others.

Two parties have three columns each of Gaussian blobs, and a fourth of noise. A third party has
noise alone. A reader knows a party's columns in 60 pool rows, and holds all that the party sent.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from flower_cl import Disclosure, LabelSharing, Party, simulate
from simulations.benchmarks.columns import pool_folds, recovery
from simulations.benchmarks.harness import flags, show, sweep
from simulations.benchmarks.views import in_order_of_ids, intercept
from simulations.benchmarks.wire import tapped

POOL_ROWS = 1000
OLD_ROWS = 100
KNOWN_ROWS = 60
SIGNAL = 6
COLUMNS = {"with a base": [0, 1, 2, 6], "with none": [3, 4, 5, 7], "noise alone": [8, 9, 10, 11]}


def leaks(classes: int, seed: int, predictions: Any, **settings: Any) -> pd.DataFrame:
    """The R² of each party's columns, with its test AUC."""
    rng = np.random.RandomState(seed)
    blobs, labels = make_blobs(2400, SIGNAL, centers=classes, cluster_std=8, random_state=seed)
    rows = np.hstack([blobs / 8, rng.normal(size=(len(blobs), SIGNAL))])
    pool, truth = rows[:POOL_ROWS], labels[:POOL_ROWS]
    old = (rows[POOL_ROWS:][:OLD_ROWS], labels[POOL_ROWS:][:OLD_ROWS])
    parties = []
    for name, columns in COLUMNS.items():
        base: dict[str, Any] = {"model": LogisticRegression(), "train": old}
        if name == "with none":
            base = {}
        disclosure = Disclosure(predictions=predictions)
        parties.append(
            Party(name, **base, columns=columns, ensemble=GaussianNB(), disclosure=disclosure)
        )
    strategy = LabelSharing(oracle=truth.__getitem__, exchange="open", **settings)
    with tapped() as notes:
        test = (rows[-1000:], labels[-1000:])
        scores = simulate(strategy, parties, pool, test=test, seed=seed, workers=1).scores

    known = rng.permutation(POOL_ROWS)[:KNOWN_ROWS]
    folds = pool_folds(seed, POOL_ROWS)
    records = []
    for name, columns in COLUMNS.items():
        intercepted = intercept(notes, name, POOL_ROWS)
        fits = recovery(intercepted, in_order_of_ids(pool)[:, columns], known, folds)
        for column, fit in zip(columns, fits, strict=True):
            kind = "related" if column < SIGNAL else "unrelated"
            auc = scores.loc[name, "together"]
            records.append({"party": name, "column": kind, "r2": fit, "auc": auc})
    return pd.DataFrame(records).assign(predictions=predictions)


def measure(case: str, seed: int) -> pd.DataFrame:
    """With the defaults, and with exact predictions."""
    return pd.concat(leaks(int(case), seed, predictions) for predictions in ("coarse", "full"))


if __name__ == "__main__":
    runs = sweep(measure, flags(__doc__, ["2", "3", "4", "6", "10"], seeds=5))
    by = ["predictions", "column"]
    show("Mean R²", runs.pivot_table("r2", "case", by, sort=False))
    show("Highest R²", runs.pivot_table("r2", "case", by, aggfunc="max", sort=False))
    show("Mean AUC", runs.pivot_table("auc", "case", "predictions", sort=False))
