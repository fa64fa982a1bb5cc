"""How much of a real pool's gain does a synthetic pool keep, and what does it cost by columns?"""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from xgboost import XGBClassifier, XGBRegressor

from flower_cl import Party, PredictionSharing, simulate
from simulations.benchmarks import uci
from simulations.benchmarks.harness import flags, show, sweep

TRAIN_ROWS = 100
POOL_ROWS = 2000
TEST_ROWS = 2000
TREES = 20


def clusters(folder: Path) -> tuple[pd.DataFrame, "pd.Series[int]"]:
    """Generated rows of four classes, each of which has three clusters."""
    shape = {"n_informative": 6, "n_redundant": 3, "n_classes": 4, "n_clusters_per_class": 3}
    rows, labels = make_classification(6000, 12, **shape, class_sep=1.6, random_state=0)
    return pd.DataFrame(rows).add_prefix("x"), pd.Series(labels)


def heartbeats(folder: Path) -> tuple[pd.DataFrame, "pd.Series[int]"]:
    """D. Campos and J. Bernardes, doi:10.24432/C51S4N, with its ten patterns as the classes."""
    table = pd.read_csv(folder / "CTG.csv").dropna(subset="CLASS")
    return table.loc[:, "LB":"Tendency"], table["CLASS"].astype(int)


TABLES: dict[str, Callable[[Path], Any]] = {
    "digits": lambda folder: load_digits(return_X_y=True, as_frame=True),
    "adult": uci.adult,
    "ctg": heartbeats,
    "wine": uci.wine,
    "wine-regression": uci.wine,
    "clusters": clusters,
}
WIDTHS = {f"{width}-columns": width for width in (100, 1000, 9000)}


def models(*, regression: bool) -> dict[str, Any]:
    """The parties' models, by their names."""
    forest = RandomForestRegressor if regression else RandomForestClassifier
    return {
        "forest": forest(TREES, max_features="sqrt"),
        "xgboost": (XGBRegressor if regression else XGBClassifier)(n_estimators=TREES, max_bin=64),
        "neighbours": KNeighborsRegressor() if regression else KNeighborsClassifier(),
    }


def gains(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """Each party's score alone, with a real pool and with a synthetic one, on the same rows.

    The score alone is that of the real run, whose encoder has seen the real pool.
    """
    rows, labels = TABLES[case](folder)
    chosen = models(regression=case.endswith("regression"))
    order = np.random.RandomState(seed).permutation(len(rows))
    trains, rest = np.split(order, [len(chosen) * TRAIN_ROWS])
    test, pool = np.split(rest, [min(TEST_ROWS, len(rest) * 2 // 5)])
    parties = [
        Party(name, model, train=(rows.iloc[own], labels.iloc[own]))
        for (name, model), own in zip(chosen.items(), np.split(trains, len(chosen)), strict=True)
    ]
    run = partial(simulate, test=(rows.iloc[test], labels.iloc[test]), seed=seed, workers=1)
    real = run(PredictionSharing(), parties, rows.iloc[pool[:POOL_ROWS]]).scores
    synthetic = run(PredictionSharing(), parties, "synthetic").scores["together"]
    return real.rename(columns={"together": "real"}).assign(synthetic=synthetic).reset_index()


def cost(width: int, seed: int) -> pd.DataFrame:
    """What it takes three parties to sum their rows, draw the pool and build their first models."""
    rng = np.random.RandomState(seed)

    def train() -> tuple[pd.DataFrame, Any]:
        labels = rng.randint(2, size=TRAIN_ROWS)
        rows = rng.normal(size=(TRAIN_ROWS, width)) + labels[:, None]
        return pd.DataFrame(rows).add_prefix("x"), labels

    parties = [Party(name, GaussianNB(), train=train()) for name in "abc"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start = time.process_time()
    result = simulate(PredictionSharing(rounds=0), parties, "synthetic", seed=seed, workers=1)
    figures = {
        "CPU seconds": time.process_time() - start,
        "MB of memory": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024,
        "MB sent": result.summary["parties"]["a"]["bytes_sent"] / 2**20,
    }
    return pd.DataFrame([figures])


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """A table's gains, or a width's cost. That needs a new process, for its peak of memory."""
    if case in TABLES:
        return gains(folder, case, seed)
    with ProcessPoolExecutor(1, get_context("forkserver")) as process:
        return process.submit(cost, WIDTHS[case], seed).result()


def show_gains(runs: pd.DataFrame) -> None:
    """Print the scores, and the share of the real pool's gain that is kept."""
    parties = runs.groupby(["case", "party"], sort=False)[["alone", "real", "synthetic"]].mean()
    means = parties.groupby("case", sort=False).mean()
    means["kept"] = (means["synthetic"] - means["alone"]) / (means["real"] - means["alone"])
    means["least gain"] = (parties["synthetic"] - parties["alone"]).groupby("case").min()
    show("By party", parties)
    show("The parties' mean", means)


def show_costs(runs: pd.DataFrame) -> None:
    """Print the costs, and each column's cost as a multiple of that in the narrowest table."""
    by_width = runs.groupby(runs["case"].map(WIDTHS).rename("columns"))
    costs = by_width[["CPU seconds", "MB of memory", "MB sent"]].mean()
    each = costs.div(costs.index.to_series(), axis="index")
    show("Cost", costs)
    show("Cost of a column, against the narrowest table's", each / each.iloc[0])


if __name__ == "__main__":
    args = flags(__doc__, [*TABLES, *WIDTHS], seeds=3)
    runs = sweep(partial(measure, args.data), args)
    for cases, report in [([*TABLES], show_gains), ([*WIDTHS], show_costs)]:
        if runs["case"].isin(cases).any():
            report(runs[runs["case"].isin(cases)])
