"""What smaller messages save, and what they cost: the Fashion-MNIST nets, by default."""

import pandas as pd

from flower_cl import load_scenario, simulate
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep


def measure(precision: str, seed: int) -> pd.DataFrame:
    """Each party's scores and bytes sent, at one precision."""
    changes = {"precision": precision}
    scenario = load_scenario(SCENARIOS / "fashion_default.toml", seed=seed, changes=changes)
    result = simulate(scenario.strategy, scenario.parties, workers=1)
    sent = [party["bytes_sent"] for party in result.summary["parties"].values()]
    return result.scores.assign(bytes_sent=sent).reset_index()


if __name__ == "__main__":
    runs = sweep(measure, flags(__doc__, ["float32", "float16", "8-bit", "labels"], seeds=3))
    means = runs.groupby("case", sort=False)[["together", "bytes_sent"]].mean()
    show("A party's mean", means.assign(share=means["bytes_sent"] / means["bytes_sent"].max()))
