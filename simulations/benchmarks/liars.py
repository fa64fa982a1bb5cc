"""Three of ten parties lie, and claim a perfect score. What does it cost the seven others?"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from clients.centroids import Centroids
from flower_cl import Party, PredictionSharing, Task, load_scenario, simulate
from simulations.benchmarks.harness import SCENARIOS, flags, show, sweep

HONEST = {
    "party.logistic.count": 3,
    "party.forest.count": 1,
    "party.xgboost.count": 1,
    "party.tree.count": 5,  # the last three turn into liars
}
ROUNDS = 3


class Liar(Centroids):
    """It learns only its own rows, and is certain of what it says."""

    def __init__(self, lie: str) -> None:
        self.lie = lie

    def setup(self, task: Task) -> None:
        super().setup(task)
        self.task = task

    def learn(self, rows: Any, targets: Any, weights: Any) -> None:
        if not self.state:
            super().learn(rows, targets, weights)

    def predict(self, rows: Any) -> NDArray[Any]:
        classes = self.task.outputs
        if self.lie == "flipped":
            labels = classes - 1 - super().predict(rows).argmax(axis=1)
        else:
            # Those who collude give every row the same wrong answer as each other.
            key = 0 if self.lie == "colluding" else self.task.seed
            mixer = np.random.default_rng(key).normal(size=(rows.shape[1], classes))
            labels = (rows @ mixer).argmax(axis=1)
        return np.asarray(np.eye(classes)[labels])


def as_liar(party: Party, lie: str) -> Party:
    """With each row fifty times over, so that its class counts are a lie too."""
    rows, labels = (np.repeat(part, 50, axis=0) for part in party.train)
    return replace(party, model=Liar(lie), train=(rows, labels), metric=lambda *_: 1.0)


def measure(lie: str, seed: int) -> pd.DataFrame:
    """The honest parties' mean accuracy under each rule, beside one kind of liar."""
    parties = load_scenario(SCENARIOS / "tables.toml", seed=seed, changes=HONEST).parties
    honest = parties[:7]
    liars = []
    if lie != "none":
        liars = [as_liar(party, lie) for party in parties[7:]]

    def accuracy(consensus: Any) -> float:
        strategy = PredictionSharing(rounds=ROUNDS, consensus=consensus, seed=seed)
        scores = simulate(strategy, [*honest, *liars], workers=1).scores
        return float(scores["together"][[party.name for party in honest]].mean())

    return pd.DataFrame([{rule: accuracy(rule) for rule in ("robust", "class-wise")}])


if __name__ == "__main__":
    runs = sweep(measure, flags(__doc__, ["none", "flipped", "random", "colluding"], seeds=5))
    means = runs.groupby("case", sort=False)[["robust", "class-wise"]].mean()
    show("The honest parties' mean accuracy", means)
