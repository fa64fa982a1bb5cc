"""Private sharing at each epsilon: how much of the default's gain does it keep?"""

import tomllib
import warnings
from functools import cache, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from flower_cl import PrivateSharing, load_scenario, simulate
from simulations.benchmarks import tables
from simulations.benchmarks.dp_sgd import RATES, Pooled
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep

EPSILONS = (0.3, 1.0, 3.0, 8.0)
FASHION_EPSILONS = (3.0,)
"""Only one, since the four nets take over a minute for each."""
DELTA = 1e-5
TUNING_SEEDS = (1000, 1001, 1002)
CLASSES: dict[str, list[Any]] = {
    "digits": list(range(10)),
    "adult": ["<=50K", ">50K"],
    "wine": list(range(3, 10)),
    "fashion": list(range(10)),
}
FASHION = {"fashion-even-4": "fashion_default.toml", "fashion-dirichlet-4": "fashion_skew.toml"}
CASES = [f"{case}-{count}" for count in (4, 20) for case in tables.CASES]
SCORED = 4
"""Votes don't depend on a party's model, so the further parties have none, and only vote."""
WINE_ROWS_AMONG_20 = 90
"""The table has too few rows for 200 each, beside its pool and test rows."""


def parties_of(folder: Path, case: str, seed: int) -> list[Any]:
    """The tables benchmark's four and, in a case of more, others with as many rows."""
    if case in FASHION:
        test_rows = {"data.official_test": seed < TUNING_SEEDS[0]}
        return list(load_scenario(SCENARIOS / FASHION[case], seed=seed, changes=test_rows).parties)
    table, _, count = case.rpartition("-")
    members = tomllib.loads((SCENARIOS / "tables.toml").read_text())["party"]
    members += [{"name": f"voter-{number}"} for number in range(SCORED, int(count))]
    changes: dict[str, Any] = {"party": members}
    if table.startswith("wine") and int(count) > SCORED:
        changes["data.train_rows"] = WINE_ROWS_AMONG_20
    return list(tables.scenario_of(folder, table, seed, changes).parties)


@cache
def best_rates(folder: Path, case: str) -> dict[float, float]:
    """Opacus's learning rate for each epsilon, tuned for this case at no cost to its budget."""
    classes = CLASSES[case.partition("-")[0]]
    trials = [Pooled(parties_of(folder, case, seed), classes) for seed in TUNING_SEEDS]

    def accuracy(epsilon: float, rate: float) -> float:
        return fmean(trial.accuracy(epsilon, DELTA, rate) for trial in trials)

    epsilons = FASHION_EPSILONS if case in FASHION else EPSILONS
    return {epsilon: max(RATES, key=partial(accuracy, epsilon)) for epsilon in epsilons}


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """Each party's score alone and together, and Opacus's, at each epsilon."""
    warnings.filterwarnings("ignore", ".*only gives its votes")
    parties = parties_of(folder, case, seed)
    classes = CLASSES[case.partition("-")[0]]
    pooled = Pooled(parties, classes)
    runs = []
    for epsilon, rate in best_rates(folder, case).items():
        strategy = PrivateSharing(epsilon=epsilon, delta=DELTA, classes=classes)
        scores = simulate(strategy, parties, seed=seed, workers=1).scores.head(SCORED)
        runs.append(scores.assign(epsilon=epsilon, opacus=pooled.accuracy(epsilon, DELTA, rate)))
    return pd.concat(runs).reset_index()


def default_gains(seeds: Any) -> "pd.Series[float]":
    """Those of the tables benchmark, whose runs repeat exactly."""
    runs = pd.read_csv(SCENARIOS / "results" / "tables.csv").query("seed in @seeds")
    return (runs["together"] - runs["alone"]).groupby(runs["case"] + "-4").mean()


if __name__ == "__main__":
    args = flags(__doc__, [*CASES, *FASHION], seeds=10)
    runs = sweep(partial(measure, args.data), args)
    runs["gain"] = runs["together"] - runs["alone"]
    means = runs.pivot_table(["alone", "together", "opacus"], "case", "epsilon", sort=False)
    by_party = runs.pivot_table("gain", ["case", "party"], "epsilon", sort=False)
    gains = by_party.groupby("case", sort=False)
    kept = gains.mean().div(default_gains(runs["seed"].unique()), axis="index").dropna()
    show("The parties' mean", means)
    show("The least gain of a party", gains.min())
    if not kept.empty:
        show("The share of the default's gain that is kept", kept)
        show("On average", kept.mean())
        show("Under skew", kept.filter(like="dirichlet", axis="index").mean())
