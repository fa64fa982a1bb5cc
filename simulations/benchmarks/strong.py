"""Strong models with 500 to 2,500 rows a party: how much of the gap to pooling do they close?

In the cases that end in -xgboost every party has XGBoost, so that Flower's FedXgbCyclic can run.
"""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl import compare
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep

TABLES: dict[str, dict[str, Any]] = {
    "letter": {"target": "lettr", "train_rows": 1000, "pool_rows": 4000, "test_rows": 4000},
    "satellite": {"target": "classes", "train_rows": 500, "test_rows": 1500},
    "spam": {"target": "type", "train_rows": 500, "test_rows": 1000},
    "adult": {"dataset": "adult-train.csv", "header": False, "target": "column_15"}
    | {"train_rows": 2500, "pool_rows": 5000, "test_rows": 10_000},
}
"""uci.py credits them."""
CASES = [
    f"{table}-{split}" for table in TABLES for split in ("even", "dirichlet", "dirichlet-xgboost")
]
BOOSTERS = [{"name": f"xgboost-{x}", "model": "xgboost:XGBClassifier"} for x in range(4)]


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """Each party's accuracy alone, together, and in each baseline."""
    table, split, *only_boosters = case.split("-")
    data = {"dataset": f"{table}.csv", "split": split} | TABLES[table]
    data["dataset"] = str(folder.absolute() / data["dataset"])
    changes = {f"data.{key}": value for key, value in data.items()}
    baselines = ["no_edges", "pooled"]
    if only_boosters:
        changes["party"] = BOOSTERS
        baselines = ["flower"]
    path = SCENARIOS / "strong.toml"
    scores = compare(path, baselines=baselines, seed=seed, changes=changes, workers=1)
    return scores.droplevel("seed").reset_index()


if __name__ == "__main__":
    args = flags(__doc__, CASES, seeds=3)
    runs = sweep(partial(measure, args.data), args).drop(columns="seed")
    parties = runs.groupby(["case", "party"], sort=False).mean()
    means = parties.groupby("case", sort=False).mean()
    if "pooled" in means:
        means["closed"] = (means["together"] - means["alone"]) / (means["pooled"] - means["alone"])
    show("By party", parties)
    show("The parties' mean", means)
