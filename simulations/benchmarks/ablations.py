"""The default on tables, beside plainer settings: how long does each take, for what score?"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from flower_cl import simulate
from simulations.benchmarks.harness import flags, show, sweep
from simulations.benchmarks.tables import CASES, scenario_of

VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {"rounds": 12, "teacher": False, "smooth": False, "calibrate": False},
    "default": {},
    "no teacher": {"teacher": False},
    "uncalibrated": {"calibrate": False},
}


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """The parties' mean score, the rounds and the CPU seconds, under each variant."""
    runs = []
    for variant, changes in VARIANTS.items():
        scenario = scenario_of(folder, case, seed, changes)
        began = time.process_time()
        result = simulate(scenario.strategy, scenario.parties, workers=1)
        cost = {"rounds": result.summary["rounds"], "seconds": time.process_time() - began}
        runs.append({"variant": variant, "together": result.scores["together"].mean(), **cost})
    return pd.DataFrame(runs)


if __name__ == "__main__":
    args = flags(__doc__, CASES, seeds=2)
    runs = sweep(partial(measure, args.data), args)
    means = runs.groupby("variant", sort=False)[["together", "rounds", "seconds"]].mean()
    show("Over all cases", means.assign(speed=means["seconds"].max() / means["seconds"]))
