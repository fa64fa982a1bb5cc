"""Devices that come and go: what absences cost, and what many devices cost.

In the cases named after a table, 50 devices do one run with all present, and one in which each is
away 40% of the time and a fifth are late. "growth" is a sealed run among 50 devices, and among 500.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl import PredictionSharing, load_scenario, simulate
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep
from simulations.benchmarks.scaling import blobs, crowd

TABLES: dict[str, dict[str, Any]] = {
    "digits": {},
    "adult": {"dataset": "adult-train.csv", "header": False, "target": "column_15"}
    | {"train_rows": 30, "pool_rows": 1000, "test_rows": 3000},
}
"""uci.py credits Adult."""
ALL_PRESENT = {"strategy.away": 0, "strategy.late": 0}


def absences(folder: Path, table: str, seed: int) -> pd.DataFrame:
    """The devices' mean accuracy alone, with all present, and with the scenario's absences."""
    changes = {f"data.{key}": value for key, value in TABLES[table].items()}
    if "data.dataset" in changes:
        changes["data.dataset"] = str(folder.absolute() / changes["data.dataset"])
    results = []
    for more in (ALL_PRESENT, {}):
        scenario = load_scenario(SCENARIOS / "devices.toml", seed=seed, changes=changes | more)
        results.append(simulate(scenario.strategy, scenario.parties, workers=1))
    present, away = results
    figures = {
        "alone": present.scores["alone"].mean(),
        "all_present": present.scores["together"].mean(),
        "with_absences": away.scores["together"].mean(),
        "rounds_missed": away.history["left_out"].notna().mean(),
        "models": len(away.models),
    }
    return pd.DataFrame([figures])


def growth(seed: int) -> pd.DataFrame:
    """The CPU seconds of a sealed run of two rounds, and a device's most traffic in a round."""
    rows = []
    for count in (2, 50, 500):  # the first only loads the libraries
        strategy = PredictionSharing(rounds=2, exchange="sealed", seed=seed)
        start = time.process_time()
        history = simulate(strategy, crowd(count), blobs(1000, seed)[0], workers=1).history
        seconds = time.process_time() - start
        traffic = history["bytes_sent"] + history["bytes_received"]
        rows.append({"devices": count, "seconds": seconds, "bytes": traffic.max()})
    return pd.DataFrame(rows[1:])


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """One case's figures."""
    return growth(seed) if case == "growth" else absences(folder, case, seed)


if __name__ == "__main__":
    args = flags(__doc__, [*TABLES, "growth"], seeds=3)
    runs = sweep(partial(measure, args.data), args).drop(columns="seed")
    if TABLES.keys() & args.cases:
        means = runs[runs["case"] != "growth"].dropna(axis=1).groupby("case").mean()
        gain = means["all_present"] - means["alone"]
        show("Absences", means.assign(kept=(means["with_absences"] - means["alone"]) / gain))
    if "growth" in args.cases:
        costs = runs.groupby("devices")[["seconds", "bytes"]].mean()
        show("Growth", costs)
        show("Ratio", costs.loc[500] / costs.loc[50])
