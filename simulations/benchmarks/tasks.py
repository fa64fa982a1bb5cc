"""Several labels, several numbers and survival, with a different kind of model at each party.

- yeast.csv is by A. Elisseeff and J. Weston, and energy.csv by A. Tsanas and A. Xifara. Both are as
  republished in tsoumakas/mulan, saved as CSV.
- brca.csv is the open clinical data of The Cancer Genome Atlas (J. Liu and others, Cell 173, 2018),
  as prepared by M. Andreux and others for owkin/FLamby, with its ``region`` and ``split``.

A case that ends in -no-edges has each party receive only from itself. FLamby's test rows are fixed,
so seeds from 1000 on, which we tune on, are scored on a quarter of its train rows instead.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sksurv.ensemble import ExtraSurvivalTrees
from sksurv.linear_model import CoxnetSurvivalAnalysis, CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv
from torch import nn
from xgboost import XGBRegressor

from flower_cl import Model, Party, PredictionSharing, simulate
from simulations.benchmarks.harness import flags, show, sweep

FIRST_TUNING_SEED = 1000
TREES = 30


class Consortium(NamedTuple):
    """The parties' models and train rows by their names, and what they have in common."""

    models: dict[str, Any]
    trains: dict[str, tuple[pd.DataFrame, Any]]
    everything: tuple[pd.DataFrame, Any]
    pool: Any

    def trained(self, seed: int, *, edges: bool) -> dict[str, dict[str, Model]]:
        """Each party's model in each way of training it, with default settings."""

        def run(trains: dict[str, Any], pool: Any, **settings: Any) -> dict[str, Model]:
            parties = [Party(x, self.models[x], trains[x], serves="pool") for x in self.models]
            result = simulate(PredictionSharing(**settings), parties, pool, seed=seed, workers=1)
            return dict(result.models)

        if not edges:
            return {"no_edges": run(self.trains, self.pool, graph=nx.empty_graph(self.models))}
        only_fit = {"rounds": 0, "validation_share": 0.0}
        pooled = dict.fromkeys(self.models, self.everything)
        return {
            "alone": run(self.trains, self.pool, **only_fit),
            "together": run(self.trains, self.pool),
            "pooled": run(pooled, self.pool, **only_fit),
        }


def yeast(folder: Path, seed: int, *, edges: bool) -> pd.DataFrame:
    """The AUC of each party for each label. A party has 7 of the 14, and a label two parties."""
    table = pd.read_csv(folder / "yeast.csv")
    rows, labels = table.filter(like="Att"), table.filter(like="Class")
    models = {
        "logistic": LogisticRegression(C=0.01),
        "forest": ExtraTreesClassifier(TREES, min_samples_leaf=3),
        "neighbours": KNeighborsClassifier(15),
        "discriminant": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.5),
    }
    rng = np.random.RandomState(seed)
    *trains, pool, test = np.split(rng.permutation(len(table)), [200, 400, 600, 800, 1600])
    order = rng.permutation(labels.columns)
    halves = [np.roll(order, -first)[:7].tolist() for first in rng.permutation([0, 3, 7, 10])]
    own = dict(zip(models, halves, strict=True))
    by_party = {x: labels.iloc[some][own[x]] for x, some in zip(models, trains, strict=True)}
    every_label = pd.concat(by_party.values())
    consortium = Consortium(
        models,
        {name: (rows.loc[x.index], x) for name, x in by_party.items()},
        (rows.loc[every_label.index], every_label),
        rows.iloc[pool],
    )
    scores = []
    for way, trained in consortium.trained(seed, edges=edges).items():
        for name, model in trained.items():
            risks = pd.DataFrame(model.predict_proba(rows.iloc[test]), columns=model.classes_)
            for label, risk in risks.dropna(axis="columns").items():
                part = f"{label}, {'own' if label in own[name] else 'new'}"
                scores.append((name, part, way, roc_auc_score(labels[label].iloc[test], risk)))
    return _table(scores)


def energy(folder: Path, seed: int, *, edges: bool) -> pd.DataFrame:
    """The R² of each party for each target, with 40 rows a party."""
    table = pd.read_csv(folder / "energy.csv")
    targets = table[["Y1", "Y2"]]
    rows = table.drop(columns=targets.columns)
    models = {
        "ridge": Ridge(),
        "forest": RandomForestRegressor(TREES),
        "neighbours": KNeighborsRegressor(),
        "xgboost": XGBRegressor(n_estimators=TREES, max_depth=3, n_jobs=1),
    }
    order = np.random.RandomState(seed).permutation(len(table))
    *trains, pool, test = np.split(order, [40, 80, 120, 160, 560])
    consortium = Consortium(
        models,
        {x: (rows.iloc[some], targets.iloc[some]) for x, some in zip(models, trains, strict=True)},
        (rows.iloc[order[:160]], targets.iloc[order[:160]]),
        rows.iloc[pool],
    )
    scores = []
    for way, trained in consortium.trained(seed, edges=edges).items():
        for name, model in trained.items():
            predicted = pd.DataFrame(model.predict(rows.iloc[test]), columns=model.classes_)
            for target, values in predicted.items():
                scores.append((name, target, way, r2_score(targets[target].iloc[test], values)))
    return _table(scores)


def small_net(n_features: int, n_classes: int) -> nn.Module:
    """A net with one hidden layer, whose one output is a risk."""
    return nn.Sequential(nn.Linear(n_features, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 1))


def brca(folder: Path, seed: int, *, edges: bool, only_cox: bool = False) -> pd.DataFrame:
    """The C-index of each region's model on all the test rows, and on those of its region.

    Which region has which kind of model changes with the seed.
    """
    table = pd.read_csv(folder / "brca.csv")
    is_test = (table["split"] == "test").to_numpy()
    if seed >= FIRST_TUNING_SEED:
        table = table[~is_test]
        is_test = np.random.RandomState(seed).rand(len(table)) < 0.25
    rows = table.drop(columns=["event", "days", "split", "region"])
    labels = Surv.from_arrays(table["event"] > 0, table["days"])
    boosted = partial(XGBRegressor, n_estimators=TREES, max_depth=2, n_jobs=1)
    kinds = {
        "cox": CoxPHSurvivalAnalysis(alpha=1.0),
        "coxnet": CoxnetSurvivalAnalysis(l1_ratio=0.1, alphas=[0.05], fit_baseline_model=True),
        "net": small_net,
        "forest": ExtraSurvivalTrees(TREES),
        "xgboost-cox": boosted(objective="survival:cox"),
        "xgboost-aft": boosted(objective="survival:aft"),
    }
    names = np.roll(list(kinds), seed).tolist()
    if only_cox:
        names = [f"cox-{region}" for region in range(len(kinds))]
    regions = {name: (table["region"] == place).to_numpy() for place, name in enumerate(names)}
    consortium = Consortium(
        {name: kinds["cox" if only_cox else name] for name in names},
        {name: (rows[x & ~is_test], labels[x & ~is_test]) for name, x in regions.items()},
        (rows[~is_test], labels[~is_test]),
        "synthetic",
    )
    scores = []
    for way, trained in consortium.trained(seed, edges=edges).items():
        for name, model in trained.items():
            for part, among in (("all regions", is_test), ("own region", is_test & regions[name])):
                truth = labels[among]
                first_event = truth["time"][truth["event"]].min(initial=np.inf)
                if (truth["time"] > first_event).any():  # or no pair can be compared
                    risks = model.predict(rows[among])
                    index = concordance_index_censored(truth["event"], truth["time"], risks)[0]
                    scores.append((name, part, way, index))
    return _table(scores)


def _table(scores: list[tuple[Any, ...]]) -> pd.DataFrame:
    table = pd.DataFrame(scores, columns=["party", "part", "way", "score"])
    wide = table.pivot_table("score", ["party", "part"], "way", sort=False)
    return wide.rename_axis(columns=None).reset_index()


TABLES: dict[str, Callable[..., pd.DataFrame]] = {
    "yeast": yeast,
    "energy": energy,
    "brca": brca,
    "brca-cox": partial(brca, only_cox=True),
}
CASES = [*TABLES, *(f"{table}-no-edges" for table in ("yeast", "energy", "brca"))]


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """Each party's scores, for each label, target or set of test rows."""
    table = case.removesuffix("-no-edges")
    return TABLES[table](folder, seed, edges=table == case)


def show_labels(runs: pd.DataFrame) -> None:
    """Print the AUC on a party's own labels, and on the others beside their holders'."""
    runs = runs.assign(label=runs["part"].str.split(",").str[0])
    is_own = runs["part"].str.endswith("own")
    ways = [way for way in ("alone", "no_edges", "together", "pooled") if way in runs]
    show("On its own labels", runs[is_own].groupby("party")[ways].mean())
    holders = runs[is_own].groupby(["seed", "label"])[["alone", "together"]].mean()
    new = runs[~is_own][["party", "seed", "label", "together"]]
    new = new.join(holders.add_prefix("holders "), on=["seed", "label"])
    show("On the labels that it never had", new.groupby("party")[new.columns[3:].tolist()].mean())


def show_parts(runs: pd.DataFrame) -> None:
    """Print the scores by party, and the share of the gap to pooling that their mean closes."""
    ways = [way for way in ("alone", "no_edges", "together", "pooled") if way in runs]
    show("By party", runs.groupby(["part", "party"])[ways].mean())
    means = runs.groupby("part")[ways].mean()
    closed = (means["together"] - means["alone"]) / (means["pooled"] - means["alone"])
    show("The parties' mean", means.assign(closed=closed))


if __name__ == "__main__":
    args = flags(__doc__, CASES, seeds=10)
    runs = sweep(partial(measure, args.data), args)
    for table, of_table in runs.groupby(runs["case"].str.removesuffix("-no-edges"), sort=False):
        joined = of_table.drop(columns="case").groupby(["seed", "party", "part"]).first()
        print(f"\n{table}")
        if "together" in joined and joined["together"].notna().any():
            report = show_labels if table == "yeast" else show_parts
            report(joined.dropna(axis="columns", how="all").reset_index())
        else:
            show("With no edges", joined.groupby("party")["no_edges"].mean())
