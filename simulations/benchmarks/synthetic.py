"""How much of a real pool's gain does a synthetic pool keep? The real runs are in tables.csv."""

from functools import partial
from pathlib import Path

import pandas as pd

from flower_cl import simulate
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep
from simulations.benchmarks.tables import CASES, scenario_of

REAL_RUNS = SCENARIOS / "results/tables.csv"


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """The tables benchmark's parties, with the same rows and test set, and none of its pool."""
    scenario = scenario_of(folder, case, seed, {"data.pool": {"synthetic": True}})
    return simulate(scenario.strategy, scenario.parties, workers=1).scores.reset_index()


def gains(runs: pd.DataFrame) -> pd.DataFrame:
    """Both gains are over the score alone in the real run, whose encoder has seen the real pool."""
    real = pd.read_csv(REAL_RUNS).rename(columns={"together": "real"})
    synthetic = runs.drop(columns="alone").rename(columns={"together": "synthetic"})
    both = synthetic.merge(real, on=["case", "seed", "party"], validate="one_to_one")
    return both.groupby(["case", "party"], sort=False)[["alone", "synthetic", "real"]].mean()


if __name__ == "__main__":
    args = flags(__doc__, [*CASES, "wine-regression"], seeds=10)
    parties = gains(sweep(partial(measure, args.data), args))
    means = parties.groupby("case", sort=False).mean()
    means["kept"] = (means["synthetic"] - means["alone"]) / (means["real"] - means["alone"])
    means["least gain"] = (parties["synthetic"] - parties["alone"]).groupby("case").min()
    show("By party", parties)
    show("The parties' mean", means)
    print(f"\nKept, on average over the cases: {means['kept'].mean():.1%}")
