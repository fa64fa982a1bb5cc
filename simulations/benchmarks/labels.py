"""LabelSharing against C2AL and three baselines, in pairs over seeds."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB

from flower_cl import C2AL, Disclosure, LabelSharing, Party, simulate
from simulations.benchmarks import uci
from simulations.benchmarks.harness import flags, show, sweep
from simulations.c2al_setting import BANDS, OLD_ROWS, POOL_ROWS, consortium, learner

LABELS = [20, 50, 100, 200]
TABLES = {"adult": uci.adult, "credit": uci.credit}
CREDIT_GROUPS = [r"LIMIT|EDUCATION|MARRIAGE", r"PAY_\d", "BILL", "PAY_AMT"]
DOUBT = "least-confidence"
EXACT = Disclosure(predictions="full")
"""As the paper has them, for its own method."""
UNCAPPED = Disclosure(predictions="full", max_views=LABELS[-1])
"""A party that is alone has nobody to keep its views from."""


def divided(setting: str, folder: Path, seed: int) -> dict[str, Any]:
    """Base models know 100 people over 45. The pool is younger. Age and sex are common."""
    rng = np.random.RandomState(seed)
    table, labels = TABLES[setting](folder)
    table = table.rename(columns={"AGE": "age", "SEX": "sex"})
    private = table.drop(columns=["age", "sex"])
    groups = [list(part) for part in np.array_split(rng.permutation(private.columns), 4)]
    if setting == "credit":
        groups = [list(private.filter(regex=CREDIT_GROUPS[i])) for i in rng.permutation(4)]
    numbers = uci.as_numbers(table)
    rows = numbers.to_numpy()
    y = labels.to_numpy()
    origins = numbers.columns.str.split("=").str[0]
    is_old = table["age"] > 45
    old = rng.permutation(np.flatnonzero(is_old))
    new = rng.permutation(np.flatnonzero(~is_old))
    parties = {}
    for name, group, own in zip(BANDS, groups, old[: 4 * OLD_ROWS].reshape(4, -1), strict=True):
        columns = np.flatnonzero(origins.isin([*group, "age", "sex"])).tolist()
        base = learner(name, seed).fit(rows[own][:, columns], y[own])
        parties[name] = {"columns": columns, "model": base}
    pool = new[:POOL_ROWS]
    test = new[POOL_ROWS : POOL_ROWS + 1000]
    return {"pool": (rows[pool], y[pool]), "test": (rows[test], y[test]), "parties": parties}


def setting_of(folder: Path, setting: str, seed: int) -> dict[str, Any]:
    """A labeled pool and test set, and each party's columns and base model."""
    return consortium(seed) if setting == "paper" else divided(setting, folder, seed)


def by_default(made: dict[str, Any], seed: int, budget: int, **options: Any) -> pd.DataFrame:
    """Each party's AUC at the end of a run. Views are released last, so each budget needs one.

    It is quicker to score the test rows afterwards than in every round, and to make the standalone
    models, which aren't measured, cheap ones. Neither changes a number.
    """
    pool, truth = made["pool"]
    test_rows, test_labels = made["test"]
    parties = [Party(name, **own, ensemble=GaussianNB()) for name, own in made["parties"].items()]
    strategy = LabelSharing(oracle=truth.__getitem__, budget=budget, **options)
    result = simulate(strategy, parties, pool, seed=seed, workers=1)
    names = list(made["parties"])
    predicted = [result.predict_proba(test_rows, party=name)[:, 1] for name in names]
    scores = [roc_auc_score(test_labels, one) for one in predicted]
    return pd.DataFrame({"party": names, "labels": budget, "auc": scores, "method": "LabelSharing"})


def measure(folder: Path, setting: str, seed: int) -> pd.DataFrame:
    """Each method's test AUC, by party and number of labels, on one consortium."""
    made = setting_of(folder, setting, seed)
    pool, truth = made["pool"]
    test_rows, test_labels = made["test"]
    parties = [
        Party(name, **own, ensemble=learner(name), ensemble_from=place)
        for place, (name, own) in enumerate(made["parties"].items(), start=1)
    ]

    exact = [replace(party, disclosure=EXACT) for party in parties]

    def curve(
        method: str, kind: Any, among: list[Party], budget: int = LABELS[-1], **options: Any
    ) -> pd.DataFrame:
        strategy = kind(oracle=truth.__getitem__, budget=budget, **options)
        history = simulate(strategy, among, pool, test=made["test"], seed=seed, workers=1).history
        points = history.loc[history["labels"].isin(LABELS), ["party", "labels", "test"]]
        return points.rename(columns={"test": "auc"}).assign(method=method)

    predicted = [party.model.predict_proba(test_rows[:, party.columns])[:, 1] for party in parties]
    fixed = {
        "mean of level 1": roc_auc_score(test_labels, np.mean(predicted, axis=0)),
        "best base model": max(roc_auc_score(test_labels, one) for one in predicted),
    }
    parts = [
        *(by_default(made, seed, n) for n in LABELS),
        curve("C2AL", C2AL, exact),
        # Random rows don't depend on what was learned before, so one batch buys them all.
        *(
            curve("random queries", LabelSharing, parties, n, batch_size=n, sampling="random")
            for n in LABELS
        ),
        *(
            curve("alone", LabelSharing, [replace(party, disclosure=UNCAPPED)], sampling=DOUBT)
            for party in parties
        ),
        curve("alone, by C2AL", C2AL, exact[:1]),
        *(
            pd.DataFrame({"labels": LABELS, "auc": auc, "method": method, "party": "all"})
            for method, auc in fixed.items()
        ),
    ]
    return pd.concat(parts)


def report(runs: pd.DataFrame) -> None:
    """Print one setting's means, and LabelSharing's gains paired by seed."""
    means = runs.pivot_table("auc", ["labels", "seed"], "method", sort=False)
    gains = means.drop(columns="LabelSharing").rsub(means["LabelSharing"], axis=0)
    ours = runs[runs["method"] == "LabelSharing"].set_index(["labels", "seed"])["auc"]
    trails = ours.rsub(means["best base model"]) > 0.02
    at_100 = runs[(runs["labels"] == 100) & (runs["party"] != "all")]
    show("Mean AUC", means.groupby("labels").mean().T)
    show("LabelSharing's paired gain", gains.groupby("labels").mean().T)
    show("Its standard error", gains.groupby("labels").sem().T)
    show("Share that trails the best base model by over 0.02", trails.groupby("labels").mean())
    show("At 100 labels", at_100.pivot_table("auc", "method", "party", sort=False))


if __name__ == "__main__":
    args = flags(__doc__, ["paper", "adult", "credit"], seeds=20)
    for case, runs in sweep(partial(measure, args.data), args).groupby("case", sort=False):
        print(f"\n## {case}")
        report(runs)
