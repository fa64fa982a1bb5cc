"""The defaults on Fashion-MNIST, beside the run with no edges and beside pooling the labels."""

from typing import Any

import pandas as pd

from flower_cl import compare
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep

SKEW = {"data.split": "dirichlet", "data.alpha": 0.3}
FIRST_TUNING_SEED = 1000


def augmented(epochs: int, **how: float) -> dict[str, Any]:
    """A net's settings for training on garments that are shifted, cut and lit at random."""
    return {"epochs": epochs, "augment": "clients.augment:garments", "augment_params": how}


TUNED = {
    "party.CNN.torch": augmented(150, shift=2, hole=12, light=0.8),
    "party.HL2.torch": augmented(100, shift=1, hole=10, light=0.6),
    "party.HL1.torch": augmented(100, shift=1, hole=10, light=0.6),
    "party.SHL.torch": {"epochs": 60, "optimizer_params": {"lr": 0.003, "fused": True}},
}
"""The best that we found for each net on labeled rows, so that pooling is a strong baseline."""
BOTH = ["no_edges", "pooled"]
CASES: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "default": ("fashion_default", {}, BOTH),
    "skew-untold": ("fashion_default", SKEW, BOTH),
    "skew": ("fashion_skew", {}, BOTH),
    "pooled-augmented": ("fashion_default", TUNED | {"data.pooled": True, "rounds": 0}, []),
    "fedct-setting": ("fashion_fedct", {}, BOTH),
    "fedavg": ("fashion_fedct", {"rounds": 0}, ["flower"]),
}


def measure(case: str, seed: int) -> pd.DataFrame:
    """Each party's test accuracy alone, together and in the case's baselines."""
    name, changes, baselines = CASES[case]
    changes = changes | {"test_every": 1000, "data.official_test": seed < FIRST_TUNING_SEED}
    path = SCENARIOS / f"{name}.toml"
    scores = compare(path, baselines=baselines, seed=seed, changes=changes, workers=1)
    return scores.droplevel("seed").reset_index()


if __name__ == "__main__":
    runs = sweep(measure, flags(__doc__, CASES, seeds=3))
    for column in runs.columns.drop(["case", "party", "seed"]):
        table = runs.pivot_table(column, "case", "party", sort=False)
        show(column, table.assign(mean=table.mean(axis=1)))
    show("together, by seed", runs.pivot_table("together", "case", "seed", sort=False))
