"""What the coordinator and one party can learn by reading all they hold, under each exchange.

The rebuilding cases ask instead how many of a party's rows a peer gets back from its predictions.
Each other reader is also run on the same holdings with their rows shuffled, which gives chance.
This is a benchmark. It is here because a party's view can't be had through public names.
"""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from flower_cl import Disclosure, LabelSharing, Party, PredictionSharing, PrivateSharing, simulate
from simulations.benchmarks import uci, views
from simulations.benchmarks.columns import Intercepted, pool_folds, recovery
from simulations.benchmarks.harness import flags, show, sweep
from simulations.c2al_setting import learner
from tests.soak import observers, rebuilding
from tests.soak.audit import private_config

INSIDER = "xgboost"
POOL_ROWS = 1000
TEST_ROWS = 400
SENT = {"exact": ("full", 1), "default": ("coarse", 1), "default, 5 runs": ("coarse", 5)}
OBSERVERS = {"coordinator": observers.coordinators_holdings, "party": observers.insiders_holdings}


def copy_agreement(predictions, pool, test_rows, truth):
    """Least squares on the log-probabilities. How often does that copy give the model's label?"""
    logs = np.log(np.maximum(predictions.astype(float), observers.TINY))
    logits = logs - logs.mean(axis=1, keepdims=True)
    # A probability that was rounded to zero has lost its logit.
    weights = np.where(predictions.min(axis=1) > 0, 1, 1e-9)
    copy = LinearRegression().fit(pool.astype(float), logits, weights)
    return float(np.mean(copy.predict(test_rows).argmax(axis=1) == truth))


def membership(holding, pool, members, strangers):
    """By party, the AUC of: is its imitation surer of a row's label than the others' are?"""
    imitations = {}
    for predictions in holding.values():
        if id(predictions) not in imitations:
            trees = ExtraTreesRegressor(30, max_features=0.3, random_state=0)
            imitations[id(predictions)] = trees.fit(pool, predictions)
    aucs = {}
    for name, own in members.items():
        rows, labels = (np.concatenate(pair) for pair in zip(own, strangers, strict=True))
        places = np.arange(len(rows))
        sure = {key: trees.predict(rows)[places, labels] for key, trees in imitations.items()}
        its_own = sure.pop(id(holding[name]))
        lead = its_own - np.mean(list(sure.values()), axis=0)
        aucs[name] = roc_auc_score(places < len(own[1]), lead)
    return aucs


def shuffled(holding, rng):
    """Shuffle the rows of each distinct set of predictions, in an order of its own."""
    mixed = {id(predictions): rng.permutation(predictions) for predictions in holding.values()}
    return {name: mixed[id(predictions)] for name, predictions in holding.items()}


def table(case, folder):
    """Its rows, their classes' positions, and how many rows a party has."""
    if case == "digits":
        rows, labels = load_digits(return_X_y=True)
        return rows / 16, labels, 50
    columns, labels = uci.adult(folder)
    return uci.as_numbers(columns).to_numpy(), labels.to_numpy(), 200


def models_and_members(folder, case, seed, private=False):
    """The first two leaks, in one round of the default prediction sharing or private sharing."""
    rng = np.random.RandomState(seed)
    rows, labels, size = table(case, folder)
    ends = np.cumsum([POOL_ROWS, TEST_ROWS, 40, *[size] * 5])
    parts = [(rows[at], labels[at]) for at in np.split(rng.permutation(len(rows)), ends)]
    (pool, _), test, validation, spare, *own, _ = parts
    models = {
        "logistic": LogisticRegression(max_iter=1000),
        "forest": RandomForestClassifier(),
        "tree": DecisionTreeClassifier(),
        INSIDER: XGBClassifier(),
    }
    parties = [
        Party(name, model, train, validation=validation, pool=pool)
        for (name, model), train in zip(models.items(), own, strict=True)
    ]
    members = {party.name: party.train for party in parties if party.name != INSIDER}
    shape = (POOL_ROWS, labels.max() + 1)

    def labels_of(party):
        alone = simulate(PredictionSharing(rounds=0), [party], seed=seed, workers=1)
        return alone.models[party.name].predict(test[0])

    truth = labels_of(parties[0])
    classes = list(range(shape[1]))

    def leaks(holdings):
        copies = [copy_agreement(one["logistic"], pool, test[0], truth) for one in holdings]
        aucs = pd.DataFrame(membership(one, pool, members, test) for one in holdings)
        return {"copy": max(copies)} | aucs.max().add_prefix("member of ").to_dict()

    unrelated = np.mean(labels_of(replace(parties[0], train=spare)) == truth)
    records = [{"leak": "copy", "exchange": "none", "observer": "own rows", "value": unrelated}]
    for exchange in ("open", "summed") if private else ("open", "sealed", "summed"):
        strategy = PredictionSharing(rounds=1, smooth=False, exchange=exchange, classes=classes)
        if private:
            strategy = PrivateSharing(exchange=exchange, classes=classes)
        with observers.observing(INSIDER) as seen:
            simulate(strategy, parties, seed=seed, workers=1)
        for observer, holdings_of in OBSERVERS.items():
            if private:
                config = private_config(classes=classes, rows=POOL_ROWS, parties=list(models))
                holdings = observers.private_holdings(seen, observer, exchange, parties[0], config)
            else:
                holdings = holdings_of(seen, exchange, list(models), shape)
            chance = leaks([shuffled(one, rng) for one in holdings])
            run = {"exchange": exchange, "observer": observer}
            for leak, value in leaks(holdings).items():
                records.append({"leak": leak, **run, "value": value, "chance": chance[leak]})
    return pd.DataFrame(records)


def private_columns(folder, seed):
    """The third leak: the mean R² of two parties' columns, in the wine of the views benchmark."""
    rng = np.random.RandomState(seed)
    made = views.wine(folder, seed)
    pool, truth = made["pool"]
    rows = len(pool)
    shape = (rows + len(made["test"][1]), 2)
    known = rng.permutation(rows)[: views.KNOWN_ROWS[0]]
    ordered = views.in_order_of_ids(pool)
    folds = pool_folds(seed, rows)
    caps = {"columns": None, "columns, no cap": views.ROUNDS}
    records = []
    for (leak, cap), exchange in product(caps.items(), ["open", "sealed"]):
        parties = [
            Party(name, **own, ensemble=learner("linear"), disclosure=Disclosure(max_views=cap))
            for name, own in made["parties"].items()
        ]
        strategy = LabelSharing(
            oracle=truth.__getitem__, sampling="least-confidence", exchange=exchange
        )
        with observers.observing(INSIDER) as seen:
            simulate(strategy, parties, pool, test=made["test"], seed=seed, workers=1)
        for party in (party for party in parties if party.name != INSIDER):
            columns = ordered[:, party.columns]
            holdings = {
                "coordinator": observers.coordinator_overhears(
                    seen, exchange, party.name, shape, rows
                ),
                "party": observers.insider_overhears(seen, exchange, party.name, rows),
            }
            for observer, observed in holdings.items():
                order = rng.permutation(rows)
                mixed = Intercepted(
                    [x[order] for x in observed.linear], [x[order] for x in observed.others]
                )
                value = recovery(observed, columns, known, folds).mean()
                chance = recovery(mixed, columns, known, folds).mean()
                run = {"leak": leak, "exchange": exchange, "observer": observer}
                records.append(run | {"value": value, "chance": chance})
    return pd.DataFrame(records)


def rebuilt_rows(pool_rows, seed):
    """For each kind of model, from exact predictions, the default's, and the mean of five runs'."""
    records = []
    for model, (sent, how) in product(rebuilding.MODELS, SENT.items()):
        count, nearest = rebuilding.attack(model, pool_rows, seed, *how)
        records.append({"model": model, "sent": sent, "value": count, "nearest": nearest})
    return pd.DataFrame(records).assign(leak="rows")


def measure(folder, case, seed):
    """Each leak's size and chance's, by exchange and observer."""
    if case.startswith("rebuilding"):
        return rebuilt_rows(int(case.partition("-")[2]), seed)
    if case == "wine-columns":
        return private_columns(folder, seed)
    name, _, private = case.partition("-")
    return models_and_members(folder, name, seed, private=bool(private))


if __name__ == "__main__":
    cases = ["digits", "adult", "wine-columns", "digits-private", "adult-private"]
    args = flags(__doc__, [*cases, "rebuilding-2000", "rebuilding-20000"], seeds=3)
    runs = sweep(partial(measure, args.data), args)
    runs = runs.assign(leak=runs["leak"].str.replace(r"member of .*", "membership", regex=True))
    for leak, measured in runs.groupby("leak", sort=False):
        if leak == "rows":
            cells = partial(
                measured.pivot_table, index="model", columns=["case", "sent"], sort=False
            )
            show("Rows rebuilt, over all seeds", cells("value", aggfunc="sum"))
            show("The nearest guess", cells("nearest", aggfunc="min"))
            continue
        by = ["observer", "exchange"]
        show(leak, measured.pivot_table(["value", "chance"], by, "case").swaplevel(axis=1))
