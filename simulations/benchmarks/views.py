"""What a cap on refitted views costs in AUC, and how many private columns it keeps private."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flower_cl import Disclosure, LabelSharing, Party, simulate
from simulations.benchmarks import uci
from simulations.benchmarks.columns import RECOVERED, Array, Intercepted, pool_folds, recovery
from simulations.benchmarks.harness import flags, show, sweep
from simulations.benchmarks.wire import Note, tapped
from simulations.c2al_setting import OLD_ROWS, consortium, learner

ROUNDS = 10
CAPS = [0, 1, 2, 3, 5, ROUNDS]
KNOWN_ROWS = [40, 200]
WINE_PARTIES = ["linear", "forest", "xgboost"]


def wine(folder: Path, seed: int, *, grades: bool = False) -> dict[str, Any]:
    """Three parties have four of the eleven columns each, so that the first and last share one.

    The label says whether a wine's quality is at least 6. With ``grades``, 7 and more is a third.
    """
    rng = np.random.RandomState(seed)
    table, quality = uci.wine(folder)
    order = rng.permutation(len(table))
    rows = uci.as_numbers(table).to_numpy()[order]
    labels = np.digitize(quality, [6, 7] if grades else [6])[order]
    groups = np.resize(rng.permutation(rows.shape[1]), (len(WINE_PARTIES), 4))
    parties = {}
    for place, (name, columns) in enumerate(zip(WINE_PARTIES, groups, strict=True)):
        own = slice(place * OLD_ROWS, (place + 1) * OLD_ROWS)
        base = learner(name, seed).fit(rows[own][:, columns], labels[own])
        parties[name] = {"columns": columns.tolist(), "model": base}
    pool = slice(1000, 2500)
    test = slice(2500, 3500)
    return {
        "pool": (rows[pool], labels[pool]),
        "test": (rows[test], labels[test]),
        "parties": parties,
    }


def setting(case: str, folder: Path, seed: int) -> dict[str, Any]:
    """A labeled pool and test set, and each party's columns and base model."""
    if case == "paper":
        return consortium(seed)
    return wine(folder, seed, grades=case == "wine-grades")


def in_order_of_ids(pool: Array) -> Array:
    """Order the rows as the parties do. An array's ids are its positions, and ids sort as text."""
    return pool[sorted(range(len(pool)), key=str)]


def intercept(notes: list[Note], party: str, rows: int) -> Intercepted:
    """Each distinct array of pool predictions that a party sent in open exchange, at any level."""
    linear: dict[bytes, Array] = {}
    others: dict[bytes, Array] = {}
    labeled: list[int] = []
    for note in notes:
        if note.party != party:
            continue
        if note.kind == "CombineRequest":
            labeled = note.body["bought"]["positions"]
        for envelope in note.body.get("envelopes", ()):
            payload = envelope.get("payload", {})  # the secret for ids is sealed in any exchange
            for view in payload.get("views", ()):
                level_one = view["predictions"][:rows]
                kept = linear if view["view"] == "linear" else others
                kept[level_one.tobytes()] = level_one
            if payload.get("predictions") is not None:
                level_two = for_all_rows(payload["predictions"], labeled)
                others[level_two.tobytes()] = level_two
    return Intercepted(list(linear.values()), list(others.values()))


def for_all_rows(level_two: Array, labeled: list[int]) -> Array:
    """Level 2 leaves the labeled rows out. They get its mean."""
    rows = len(level_two) + len(labeled)
    predicted = np.tile(level_two.mean(axis=0), (rows, 1))
    predicted[np.setdiff1d(np.arange(rows), labeled)] = level_two
    return predicted


def measure(folder: Path, case: str, seed: int) -> pd.DataFrame:
    """For each cap and party: its test AUC, and how well its private columns are recovered."""
    made = setting(case, folder, seed)
    pool, truth = made["pool"]
    common = set.intersection(*(set(own["columns"]) for own in made["parties"].values()))
    ordered = in_order_of_ids(pool)
    folds = pool_folds(seed, len(pool))
    shuffled = np.random.RandomState(seed).permutation(len(pool))
    records = []
    for cap in CAPS:
        disclosure = Disclosure(max_views=cap)
        parties = [
            Party(name, **own, ensemble=learner("linear"), disclosure=disclosure)
            for name, own in made["parties"].items()
        ]
        strategy = LabelSharing(
            oracle=truth.__getitem__, sampling="least-confidence", exchange="open"
        )
        with tapped() as notes:
            result = simulate(strategy, parties, pool, test=made["test"], seed=seed, workers=1)
        for name, own in made["parties"].items():
            intercepted = intercept(notes, name, len(pool))
            columns = ordered[:, own["columns"]]
            private = [column not in common for column in own["columns"]]
            scores = result.scores.loc[name, ["alone", "together"]].to_dict()
            for known in KNOWN_ROWS:
                fits = recovery(intercepted, columns, shuffled[:known], folds)[private]
                run = {
                    "cap": cap,
                    "party": name,
                    "known": known,
                    "releases": len(intercepted.linear),
                }
                records.append(run | scores | summary(fits))
    return pd.DataFrame(records)


def summary(fits: Array) -> dict[str, Any]:
    """Of the R² of a party's private columns."""
    return {
        "columns": len(fits),
        "recovered": int((fits >= RECOVERED).sum()),
        "best": fits.max(),
        "mean": fits.mean(),
    }


if __name__ == "__main__":
    args = flags(__doc__, ["wine", "wine-grades", "paper"], seeds=5)
    for case, runs in sweep(partial(measure, args.data), args).groupby("case", sort=False):
        print(f"\n## {case}")
        together = runs.pivot_table("together", "seed", "cap")
        costs = together.rsub(together[ROUNDS], axis=0).agg(["mean", "sem"]).T
        show("Mean AUC", runs.groupby("cap")[["alone", "together"]].mean())
        show("The cap's cost, paired by seed", costs)
        recovered = ["columns", "recovered", "best", "mean"]
        show("Private columns", runs.groupby(["known", "cap"])[recovered].mean())
