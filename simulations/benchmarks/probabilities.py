"""Can a party believe its model's probabilities? Four parties, each with one age band's rows."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from xgboost import XGBClassifier

from flower_cl import Party, PredictionSharing, simulate
from simulations.benchmarks import uci
from simulations.benchmarks.harness import flags, show, sweep

TABLES = {"bank": uci.bank, "adult": uci.adult, "credit": uci.credit}
ROSTER = {
    "logistic, 100": (LogisticRegression(max_iter=1000), 100),
    "forest, 300": (RandomForestClassifier(), 300),
    "XGBoost, 1,000": (XGBClassifier(), 1000),
    "boosting, 5,000": (HistGradientBoostingClassifier(), 5000),
}
POOL_ROWS_PER_BAND = 500
STAGES: dict[str, dict[str, Any]] = {"alone": {"rounds": 0}, "together": {}}


def by_age(table: pd.DataFrame, labels: "pd.Series[int]", seed: int) -> list[Party]:
    """The youngest quarter goes to the smallest party. Each is tested on the rest of its band."""
    rng = np.random.RandomState(seed)
    shuffled = rng.permutation(len(table))
    ages = table.rename(columns=str.lower)["age"].to_numpy()
    youngest_first = shuffled[np.argsort(ages[shuffled], kind="stable")]
    bands = [rng.permutation(band) for band in np.array_split(youngest_first, len(ROSTER))]
    pool = table.iloc[np.concatenate([band[:POOL_ROWS_PER_BAND] for band in bands])]
    parties = []
    for band, (name, (model, size)) in zip(bands, ROSTER.items(), strict=True):
        own, unseen = np.split(band[POOL_ROWS_PER_BAND:], [size])
        train = (table.iloc[own], labels.iloc[own])
        test = (table.iloc[unseen], labels.iloc[unseen])
        parties.append(Party(name, model, train, pool=pool, test=test))
    return parties


def figures(risks: Any, truth: Any) -> dict[str, float]:
    """How well the predicted risks of the rare class fit what happened."""
    return {
        "log loss": log_loss(truth, risks),
        "AUC": roc_auc_score(truth, risks),
        "accuracy": accuracy_score(truth, risks > 0.5),
        "mean risk": risks.mean(),
        "true rate": truth.mean(),
    }


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """Each party's figures alone, and with the default settings."""
    parties = by_age(*TABLES[case](folder), seed)
    rows = []
    for stage, settings in STAGES.items():
        strategy = PredictionSharing(test_every=1000, **settings)
        models = simulate(strategy, parties, seed=seed, workers=1).models
        for party in parties:
            assert isinstance(party.test, tuple)
            test_rows, truth = party.test
            risks = models[party.name].predict_proba(test_rows)[:, 1]
            rows.append({"party": party.name, "stage": stage, **figures(risks, truth)})
    return pd.DataFrame(rows)


if __name__ == "__main__":
    args = flags(__doc__, TABLES, seeds=10)
    runs = sweep(partial(measure, args.data), args)
    for figure in ("log loss", "AUC", "accuracy", "mean risk", "true rate"):
        parties = runs.pivot_table(figure, ["case", "party"], "stage", sort=False)
        show(f"{figure}, by party", parties)
        show(f"{figure}, the parties' mean", parties.groupby("case", sort=False).mean())
