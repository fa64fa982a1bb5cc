"""Three of ten parties lie, and claim a perfect score. What does it cost the seven others?"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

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
DENIED = 3
"""The class that a "one-class" liar calls an 8."""
LIES = ["none", "flipped", "random", "colluding", "one-class", "most-rows"]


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
        believed = super().predict(rows).argmax(axis=1)
        if self.lie == "flipped":
            labels = classes - 1 - believed
        elif self.lie == "one-class":
            labels = np.where(believed == DENIED, 8, believed)
        elif self.lie == "most-rows":
            is_honest = np.rint(16 * rows.sum(axis=1)) % 4 == 0
            labels = np.where(is_honest, believed, (believed + 1) % classes)
        else:
            # Those who collude give every row the same wrong answer as each other.
            key = 0 if self.lie == "colluding" else self.task.seed
            mixer = np.random.default_rng(key).normal(size=(rows.shape[1], classes))
            labels = (rows @ mixer).argmax(axis=1)
        return np.asarray(np.eye(classes)[labels])


class Spike(Ridge):  # type: ignore[misc]
    """A sound regressor, but for one row of the many that it is asked about."""

    def predict(self, rows: Any) -> NDArray[Any]:
        answers = np.array(super().predict(rows))
        answers[1:2] = 1e6
        return answers


def as_liar(party: Party, model: Any) -> Party:
    """With each row fifty times over, so that its class counts are a lie too."""
    rows, labels = (np.repeat(part, 50, axis=0) for part in party.train)
    return replace(party, model=model, train=(rows, labels), metric=lambda *_: 1.0)


def consortium(case: str, seed: int) -> list[Party]:
    """Seven honest parties and, unless the case has none, three liars."""
    if case.startswith("regression"):
        rows, targets = make_friedman1(3000, noise=1, random_state=seed)
        models = [Ridge(), KNeighborsRegressor(), DecisionTreeRegressor()] * 4
        shared = {"pool": rows[1000:2000], "test": (rows[2000:], targets[2000:])}
        parties = [
            Party(f"p{i}", models[i], (rows[i:500:10], targets[i:500:10]), **shared)
            for i in range(10)
        ]
        lying: Any = Spike() if case == "regression-once" else None
    else:
        changes: dict[str, Any] = {"data.split": "dirichlet"} if case == "none-skewed" else {}
        scenario = load_scenario(SCENARIOS / "tables.toml", seed=seed, changes=HONEST | changes)
        parties = list(scenario.parties)
        lying = None if case.startswith("none") else Liar(case)
    if lying is None:
        return parties[:7]
    return [*parties[:7], *(as_liar(party, lying) for party in parties[7:])]


def measure(case: str, seed: int) -> pd.DataFrame:
    """The honest parties' mean score, and their recall of the denied class."""
    parties = consortium(case.removesuffix("-robust"), seed)
    honest = [party.name for party in parties[:7]]
    rows, labels = parties[0].test
    rule: Any = "robust" if case.endswith("-robust") else "class-wise"
    strategy = PredictionSharing(rounds=ROUNDS, consensus=rule, seed=seed)
    result = simulate(strategy, parties, workers=1)
    figures = {"score": result.scores["together"][honest].mean()}
    if case in LIES:
        predicted = [result.models[name].predict(rows[labels == DENIED]) for name in honest]
        figures["recall"] = np.mean(np.equal(predicted, DENIED))
    return pd.DataFrame([figures])


if __name__ == "__main__":
    cases = [*LIES, "none-skewed", "none-skewed-robust", "regression-none", "regression-once"]
    runs = sweep(measure, flags(__doc__, cases, seeds=5))
    show("The honest parties' means", runs.drop(columns="seed").groupby("case", sort=False).mean())
