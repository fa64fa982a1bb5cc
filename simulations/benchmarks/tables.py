"""The defaults on tables: how much of the gap from alone to pooled rows do they close?"""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl import compare, load_scenario
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep

SIZES = {"train_rows": 200, "pool_rows": 2000, "test_rows": 1000, "header": False}
TABLES: dict[str, dict[str, Any]] = {
    "digits": {},
    "adult": {"dataset": "adult-train.csv", "target": "column_15", **SIZES},
    "wine": {"dataset": "winequality-white.csv", "target": "column_12", **SIZES},
}
CASES = [f"{table}-{split}" for table in TABLES for split in ("even", "dirichlet")]


def scenario_of(folder: Path, case: str, seed: int, more: dict[str, Any]) -> Any:
    """A case's scenario, with ``more`` changes."""
    table, split = case.split("-")
    file = "tables.toml"
    if split == "regression":
        file = "regression.toml"
        split = "even"
    data = TABLES[table]
    changes = {f"data.{key}": value for key, value in data.items()}
    if data:
        changes["data.dataset"] = str(folder.absolute() / data["dataset"])
    changes["data.split"] = split
    return load_scenario(SCENARIOS / file, seed=seed, changes=changes | more)


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """Each party's score alone, together, with no edges, and trained on everyone's rows."""
    scenario = scenario_of(folder, case, seed, {})
    scores = compare(scenario, baselines=["no_edges", "pooled"], seed=seed, workers=1)
    return scores.droplevel("seed").reset_index()


if __name__ == "__main__":
    args = flags(__doc__, [*CASES, "wine-regression"], seeds=3)
    runs = sweep(partial(measure, args.data), args)
    parties = runs.drop(columns="seed").groupby(["case", "party"], sort=False).mean()
    means = parties.groupby("case", sort=False).mean()
    means["closed"] = (means["together"] - means["alone"]) / (means["pooled"] - means["alone"])
    means["least gain"] = (parties["together"] - parties["alone"]).groupby("case").min()
    show("By party", parties)
    show("The parties' mean", means)
