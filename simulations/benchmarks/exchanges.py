"""Sealed and summed exchange beside open: accuracy, and time. Times need a quiet machine."""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.linear_model import LogisticRegression

from flower_cl import Party, PredictionSharing, load_scenario, simulate
from simulations.benchmarks import tables
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep
from simulations.benchmarks.scaling import blobs, crowd

TIMED = ["nets", "thirty"]
LIGHT_PARTIES = 30


def light_parties(seed: int) -> list[Party]:
    """Logistic models of 20 columns, so cheap to train that the exchange's own work shows."""
    first = seed * (LIGHT_PARTIES + 2)
    pool, _ = blobs(2000, first)
    test = blobs(1000, first + 1)
    return [
        Party(f"p{i}", LogisticRegression(), blobs(40, first + 2 + i), pool=pool, test=test)
        for i in range(LIGHT_PARTIES)
    ]


def consortium(folder: Path, case: str, seed: int, exchange: Any) -> tuple[Any, list[Party]]:
    """A case's strategy and parties."""
    if case == "thirty":
        return PredictionSharing(exchange=exchange, seed=seed), light_parties(seed)
    changes = {"exchange": exchange}
    if case == "nets":
        scenario = load_scenario(SCENARIOS / "fashion_default.toml", seed=seed, changes=changes)
    else:
        scenario = tables.scenario_of(folder, case, seed, changes)
    return scenario.strategy, scenario.parties


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """Each party's scores under each exchange, with the run's time and the machine's load."""
    exchanges = ["open", "summed"]
    if case in TIMED:
        # Each goes first in turn, and a tiny run loads the libraries beforehand.
        exchanges = (["open", "sealed", "summed"] * 2)[seed % 3 :][:3]
        simulate(PredictionSharing(rounds=1, exchange="summed"), crowd(3), blobs(100, seed=0)[0])
    parts = []
    for exchange in exchanges:
        strategy, parties = consortium(folder, case, seed, exchange)
        start = time.perf_counter()
        cpu_start = time.process_time()
        scores = simulate(strategy, parties, workers=1).scores
        cost = {
            "seconds": time.perf_counter() - start,
            "cpu_seconds": time.process_time() - cpu_start,
            "load": os.getloadavg()[0],
        }
        parts.append(scores.assign(exchange=exchange, **cost))
    opened = parts[exchanges.index("open")]["together"]
    return pd.concat(
        part.assign(as_open=part["together"] == opened) for part in parts
    ).reset_index()


def report(runs: pd.DataFrame) -> None:
    """Print the mean accuracies, summed's gain paired by seed, and the ratios of the times."""
    by_run = partial(runs.pivot_table, index=["case", "seed"], columns="exchange", sort=False)
    accuracy = by_run("together")
    gains = (accuracy["summed"] - accuracy["open"]).groupby("case", sort=False)
    show("Mean accuracy", accuracy.groupby("case", sort=False).mean())
    show("Summed less open, in hundredths", gains.agg(["mean", "sem"]) * 100)
    show("Share of parties with exactly open's score", by_run("as_open").groupby("case").mean())
    for column in ("seconds", "cpu_seconds"):
        times = by_run(column).groupby("case", sort=False).mean()
        show(column, times)
        show("As a ratio to open", times.div(times["open"], axis=0))


if __name__ == "__main__":
    args = flags(__doc__, [*tables.CASES, *TIMED], seeds=3)
    report(sweep(partial(measure, args.data), args))
