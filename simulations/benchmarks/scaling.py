"""Time and memory when the parties, the pool or a table grow tenfold. Needs a quiet machine."""

import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from flower_cl import (
    C2AL,
    LabelSharing,
    Party,
    PredictionSharing,
    Topology,
    load_scenario,
    simulate,
)
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep

WIDE_SCENARIO = """
strategy = { rounds = 3, block = 10 }
data = { dataset = "wide.csv", target = "kind" }
party = [
    { name = "linear", model = "sklearn.linear_model:LogisticRegression" },
    { name = "bayes", model = "sklearn.naive_bayes:GaussianNB" },
]
"""


def blobs(rows: int, seed: int) -> tuple[Any, Any]:
    """Rows of 20 numbers around four centres, and their labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=rows)
    centres = np.eye(20, dtype=np.float32)[labels]
    return centres + rng.standard_normal((rows, 20), np.float32), labels


def crowd(count: int) -> list[Party]:
    """Parties that cost almost nothing to train, so that our own work shows."""
    return [Party(f"p{i}", GaussianNB(), blobs(40, seed=i + 1)) for i in range(count)]


def many_parties(scale: int, folder: Path) -> None:
    """Three rounds among a hundred parties, times ``scale``."""
    strategy = PredictionSharing(rounds=3, block=10, graph=Topology("small-world", neighbours=6))
    simulate(strategy, crowd(100 * scale), blobs(2000, seed=0)[0], workers=1)


def default_parties(scale: int, folder: Path) -> float:
    """The CPU seconds of the default strategy among 20 parties, times ``scale``."""
    strategy = PredictionSharing(graph=Topology("small-world", neighbours=6))
    parties = crowd(20 * scale)
    start = time.process_time()
    simulate(strategy, parties, blobs(2000, seed=0)[0], workers=1)
    return time.process_time() - start


def complete_graph(scale: int, folder: Path) -> float:
    """The CPU seconds of one default round, with no graph stated, among 20 times ``scale``."""
    parties = crowd(20 * scale)
    start = time.process_time()
    simulate(PredictionSharing(rounds=1), parties, blobs(2000, seed=0)[0], workers=1)
    return time.process_time() - start


def large_pool(scale: int, folder: Path) -> None:
    """One epoch over 100,000 pool rows, times ``scale``."""
    simulate(PredictionSharing(epochs=1), crowd(4), blobs(100_000 * scale, seed=0)[0], workers=1)


def long_table(scale: int, folder: Path) -> None:
    """Read bank.csv, and prepare every row of it for a model."""
    header, rows = (folder / "bank.csv").read_text().split("\n", 1)
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "bank.csv")
        table.write_text(f"{header}\n{rows * scale}")
        changes = {"data.dataset": str(table), "data.target": "deposit", "rounds": 0}
        scenario = load_scenario(SCENARIOS / "tables.toml", changes=changes)
    party = scenario.parties[0]
    result = simulate(PredictionSharing(rounds=0), [party], workers=1)
    result.models[party.name].predict(party.pool)


def wide_rows(columns: int) -> tuple[pd.DataFrame, Any]:
    """A thousand rows, of which all but the first 20 columns are noise."""
    rows, labels = blobs(1000, seed=0)
    noise = np.random.default_rng(1).standard_normal((1000, columns - 20))
    return pd.DataFrame(np.hstack([rows, noise]).round(3)).add_prefix("x"), labels


def three_rounds(rows: Any, labels: Any) -> float:
    """The CPU seconds of a run between two cheap models."""
    parties = [
        Party("linear", LogisticRegression(), (rows[:100], labels[:100])),
        Party("bayes", GaussianNB(), (rows[100:200], labels[100:200])),
    ]
    start = time.process_time()
    strategy = PredictionSharing(rounds=3, block=10)
    simulate(strategy, parties, rows[200:800], test=(rows[800:], labels[800:]), workers=1)
    return time.process_time() - start


def wide_arrays(scale: int, folder: Path) -> float:
    """200 columns, times ``scale``."""
    table, labels = wide_rows(200 * scale)
    return three_rounds(np.ascontiguousarray(table), labels)


def wide_table(scale: int, folder: Path) -> float:
    """The same as a DataFrame, with an array for each column as ``read_csv`` leaves it."""
    table, labels = wide_rows(200 * scale)
    return three_rounds(pd.DataFrame({x: table[x].copy() for x in table}, copy=False), labels)


def wide_file(scale: int, folder: Path) -> float:
    """The CPU seconds to read a CSV file of 500 columns, times ``scale``, and to run on it."""
    table, labels = wide_rows(500 * scale)
    with tempfile.TemporaryDirectory() as scratch:
        table.assign(kind=labels).to_csv(Path(scratch, "wide.csv"), index=False)
        path = Path(scratch, "wide.toml")
        path.write_text(WIDE_SCENARIO)
        start = time.process_time()
        scenario = load_scenario(path)
    simulate(scenario.strategy, scenario.parties, workers=1)
    return time.process_time() - start


def selection(scale: int, folder: Path) -> float:
    """The coordinator's time from four parties' replies to the next batch, at its slowest."""
    replies_came = []
    times = []

    class Timed(C2AL):
        def aggregate_evaluate(self, server_round: int, replies: Any) -> Any:
            replies_came.append(time.perf_counter())
            return super().aggregate_evaluate(server_round, replies)

        def configure_train(self, server_round: int, *others: Any) -> Any:
            requests = super().configure_train(server_round, *others)
            if server_round > 0:
                times.append(time.perf_counter() - replies_came[-1])
            return requests

    pool, truth = blobs(100_000 * scale, seed=0)
    model = LogisticRegression()
    parties = []
    for party in crowd(4):
        rows, labels = party.train
        parties.append(Party(party.name, model, (rows, labels > 1), ensemble=model))
    simulate(Timed(oracle=(truth > 1).__getitem__, budget=30), parties, pool, workers=1)
    return max(times)


def label_sharing(scale: int, folder: Path) -> None:
    """40 parties buy 20 labels of two classes from 20,000 rows, times ``scale``."""
    pool, truth = blobs(20_000 * scale, seed=0)
    parties = []
    for party in crowd(40):
        rows, labels = party.train
        parties.append(Party(party.name, party.model, (rows, labels > 1)))
    simulate(LabelSharing(oracle=(truth > 1).__getitem__, budget=20), parties, pool, workers=1)


CASES: dict[str, Callable[[int, Path], float | None]] = {
    "parties": many_parties,
    "defaults": default_parties,
    "complete": complete_graph,
    "pool": large_pool,
    "table": long_table,
    "wide-arrays": wide_arrays,
    "wide-table": wide_table,
    "wide-file": wide_file,
    "selection": selection,
    "label-sharing": label_sharing,
}


def cost(case: str, scale: int, folder: Path) -> dict[str, float]:
    """Memory is what the process's peak gains, after a tiny run has loaded the libraries."""
    simulate(PredictionSharing(rounds=1), crowd(2), blobs(100, seed=0)[0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start = time.perf_counter()
    seconds = CASES[case](scale, folder)
    if seconds is None:  # the case doesn't time a part of itself
        seconds = time.perf_counter() - start
    gained = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    return {"scale": scale, "seconds": seconds, "megabytes": gained / 1024}


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """A case's cost at both scales, each in a fresh process."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        return pd.DataFrame(fresh.map(partial(cost, case, folder=folder), [1, 10]))


if __name__ == "__main__":
    args = flags(__doc__, CASES, seeds=1)
    args.jobs = 1
    runs = sweep(partial(measure, args.data), args)
    costs = runs.groupby(["scale", "case"])[["seconds", "megabytes"]].mean()
    show("Measured", costs)
    show("Ratio", costs.loc[10] / costs.loc[1])
    if {"wide-arrays", "wide-table"} <= set(args.cases):
        seconds = costs["seconds"].unstack()
        show("A table against arrays", seconds["wide-table"] / seconds["wide-arrays"])
