"""What do a party's own unlabeled rows add, to its model alone and to its final one?"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from flower_cl import Party, PredictionSharing, simulate
from simulations.benchmarks import uci
from simulations.benchmarks.harness import flags, show, sweep

ROSTER = {
    "logistic": LogisticRegression(max_iter=1000),
    "forest": RandomForestClassifier(40),
    "xgboost": XGBClassifier(n_estimators=40),
    "tree": DecisionTreeClassifier(),
}
BY_AGE = {"bank": uci.bank, "adult": uci.adult}
SIZES = {
    "bank": (150, 200, 1000),
    "adult": (150, 200, 1000),
    "wine": (600, 200, 1000),
    "digits": (200, 50, 800),
}
"""Of a population's rows: those in the pool, a party's labeled ones, and its unlabeled ones."""
MOST_TEST_ROWS = 3000
STAGES = ["alone", "alone with", "together", "together with"]


def parties_of(folder: Path, case: str, seed: int) -> tuple[list[Party], pd.DataFrame]:
    """Each party has an age band of its own, or else all are drawn from one population."""
    if case == "digits":
        table, labels = load_digits(return_X_y=True, as_frame=True)
    else:
        table, labels = BY_AGE.get(case, uci.wine)(folder)
    rng = np.random.RandomState(seed)
    shuffled = rng.permutation(len(table))
    populations = [shuffled] * len(ROSTER)
    if case in BY_AGE:
        youngest_first = shuffled[np.argsort(table["age"].to_numpy()[shuffled], kind="stable")]
        populations = [rng.permutation(x) for x in np.array_split(youngest_first, len(ROSTER))]

    shared, labeled, unlabeled = SIZES[case]
    parties = []
    for place, (name, model) in enumerate(ROSTER.items()):
        ends = np.cumsum([shared, unlabeled, labeled * len(ROSTER), MOST_TEST_ROWS])
        _, private, dealt, tested, _ = np.split(populations[place], ends)
        own = dealt[place :: len(ROSTER)]
        train = (table.iloc[own], labels.iloc[own])
        test = (table.iloc[tested], labels.iloc[tested])
        parties.append(Party(name, model, train, test=test, unlabeled=table.iloc[private]))
    pool = np.unique([population[:shared] for population in populations])
    return parties, table.iloc[pool]


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """One run gives all four scores: those that a party sends are of its models without them."""
    parties, pool = parties_of(folder, case, seed)
    strategy = PredictionSharing(test_every=1000)
    if case in BY_AGE:
        strategy = PredictionSharing(test_every=1000, metric="log-loss")
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "run")
        own = simulate(strategy, parties, pool, seed=seed, workers=1, out=out).scores
        sent = pd.DataFrame(json.loads((out / "summary.json").read_text())["parties"]).T
    scores = sent[["alone", "together"]].astype(float).join(own.add_suffix(" with"))
    return scores[STAGES].rename_axis("party").reset_index()


if __name__ == "__main__":
    args = flags(__doc__, SIZES, seeds=3)
    runs = sweep(partial(measure, args.data), args)
    show("By party", runs.groupby(["case", "party"], sort=False)[STAGES].mean())
    show("The parties' mean", runs.groupby("case", sort=False)[STAGES].mean())
