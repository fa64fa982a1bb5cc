"""Each party's accuracy alone and together, in texts.toml and images.toml."""

import time

import pandas as pd

from flower_cl import load_scenario, simulate
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep

FIRST_TUNING_SEED = 1000


def measure(case: str, seed: int) -> pd.DataFrame:
    """One run, as the scenario states it. While tuning, the test rows come from the train set."""
    changes = {}
    if seed >= FIRST_TUNING_SEED:
        changes = {"data.official_test": False, "data.test_rows": 500}
    began = time.process_time()
    scenario = load_scenario(SCENARIOS / f"{case}.toml", seed=seed, changes=changes)
    scores = simulate(scenario.strategy, scenario.parties, workers=1).scores
    return scores.reset_index().assign(cpu_seconds=time.process_time() - began)


if __name__ == "__main__":
    runs = sweep(measure, flags(__doc__, ["texts", "images"], seeds=3))
    runs = runs.assign(gain=runs["together"] - runs["alone"])
    by_party = runs.groupby(["case", "party"], sort=False)
    means = by_party[["alone", "together", "gain", "cpu_seconds"]].mean()
    show("Means over seeds", means.assign(least_gain=by_party["gain"].min()))
