"""Whether the owner of a pretrained model leaves no worse, and what the others gain from it."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

from flower_cl import Party, PredictionSharing, simulate
from simulations.benchmarks import uci
from simulations.benchmarks.harness import flags, show, sweep

SIZES = {
    "digits": {"old": 700, "own": 30, "validation": 100, "pool": 500, "test": 370},
    "bank": {"old": 10_000, "own": 200, "validation": 500, "pool": 2000, "test": 10_000},
}
METRICS = {"digits": "accuracy", "bank": "auc"}


def table(case: str, folder: Path) -> tuple[Any, Any]:
    """Rows of numbers, and their labels."""
    if case == "digits":
        pixels, digits = load_digits(return_X_y=True)
        return pixels / 16, digits
    rows, labels = uci.bank(folder)
    return uci.as_numbers(rows).to_numpy(), labels.to_numpy()


def owners(case: str, seed: int, parts: dict[str, Any]) -> dict[str, dict[str, Any] | None]:
    """By setting, the arguments of the party that has a pretrained model."""
    old = parts["old"]
    size = SIZES[case]["own"]
    few = (old[0][:size], old[1][:size])
    others = (old[0][-size:], old[1][-size:])

    def fitted(rows: Any) -> Any:
        if case == "digits":
            return ExtraTreesClassifier(50, random_state=seed).fit(*rows)
        return XGBClassifier(n_estimators=60, max_depth=3, random_state=seed).fit(*rows)

    strong = fitted(old)
    return {
        "absent": None,
        "strong, refitted": {"model": strong, "train": few, "trained": False},
        "strong, no rows": {"model": strong},
        "strong, some of its rows": {"model": strong, "train": few},
        "strong, validation rows": {
            "model": strong,
            "train": few,
            "validation": parts["validation"],
        },
        "weak, its rows": {"model": fitted(few), "train": few},
        "weak, other rows": {"model": fitted(few), "train": others},
    }


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """Each setting's test scores: the owner's, three small parties', and one with no labels."""
    rows, labels = table(case, folder)
    order = np.random.RandomState(seed).permutation(len(labels))
    sizes = SIZES[case] | {"own": 3 * SIZES[case]["own"]}
    dealt = np.split(order, np.cumsum(list(sizes.values())))
    parts = {name: (rows[at], labels[at]) for name, at in zip(sizes, dealt, strict=False)}
    models = [
        LogisticRegression(max_iter=300),
        RandomForestClassifier(30, min_samples_leaf=2),
        LogisticRegression(C=0.3, max_iter=300),
    ]
    own_rows, own_labels = parts["own"]
    parties = [
        Party(f"small-{place}", model, (own_rows[place::3], own_labels[place::3]))
        for place, model in enumerate(models)
    ]
    parties.append(Party("unlabeled", LogisticRegression(max_iter=300)))

    strategy = PredictionSharing(metric=METRICS[case], rounds=3)
    records = []
    for setting, owner in owners(case, seed, parts).items():
        present = parties if owner is None else [Party("owner", **owner), *parties]
        result = simulate(
            strategy, present, parts["pool"][0], test=parts["test"], seed=seed, workers=1
        )
        records.append(result.scores.reset_index().assign(setting=setting))
    return pd.concat(records)


if __name__ == "__main__":
    args = flags(__doc__, SIZES, seeds=3)
    for case, runs in sweep(partial(measure, args.data), args).groupby("case", sort=False):
        roles = runs.assign(role=runs["party"].str.partition("-")[0])
        show(str(case), roles.pivot_table(["alone", "together"], "setting", "role", sort=False))
        owner = roles[roles["role"] == "owner"]
        gains = (owner["together"] - owner["alone"]).groupby(owner["setting"], sort=False)
        show("The owner's smallest gain", gains.min())
