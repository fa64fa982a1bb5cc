"""Fashion-MNIST with our settings, beside pooling the labels and beside FedAvg; then under skew."""

from typing import Any

import pandas as pd

from flower_cl import PredictionSharing, compare, load_scenario, simulate
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep

SKEW = {"data.split": "dirichlet", "data.alpha": 0.3}
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("fashion_default", {}),
    "augmented": ("fashion_best", {}),
    "best": ("fashion_best", {}),
    "pooled": ("fashion_best", {"data.pooled": True, "rounds": 0}),
    "fedavg": ("fashion_best", {"party.*.model": "clients.nets:cnn", "party.*.params": {}}),
    "skew": ("fashion_skew", {}),
    "skew-untold": ("fashion_default", SKEW),
    "skew-paper": ("fashion_paper", SKEW),
}
ONLY_AT_THE_END = {"test_every": 1000}


def measure(case: str, seed: int) -> pd.DataFrame:
    """Each party's test accuracy and bytes sent, in one of the cases."""
    name, changes = CASES[case]
    path = SCENARIOS / f"{name}.toml"
    scenario = load_scenario(path, seed=seed, changes=changes | ONLY_AT_THE_END)
    if case == "fedavg":
        scenario.strategy.rounds, scenario.strategy.epochs = 0, None
        averaged = compare(scenario, baselines=["flower"], workers=1)["flower"].mean()
        return pd.DataFrame([{"party": "CNN", "together": averaged}])
    strategy = scenario.strategy
    if case == "augmented":
        strategy = PredictionSharing(seed=seed, test_every=ONLY_AT_THE_END["test_every"])
    result = simulate(strategy, scenario.parties, workers=1)
    if case == "pooled":
        return result.scores["alone"].rename("together").reset_index()
    sent = [party["bytes_sent"] for party in result.summary["parties"].values()]
    return result.scores.assign(sent=sent).reset_index()


if __name__ == "__main__":
    runs = sweep(measure, flags(__doc__, CASES, seeds=3))
    for column in runs.columns.intersection(["alone", "together", "sent"]):
        table = runs.pivot_table(column, "case", "party", sort=False)
        show(column, table.assign(mean=table.mean(axis=1)))
    show("together, by seed", runs.pivot_table("together", "case", "seed", sort=False))
