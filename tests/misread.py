"""Programs whose input release 0.2.0 read in another way. Each writes its own files.

Their runs are in fixtures/misread-in-0.2.0.tar.xz, so what they give can never change.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w
from sklearn.compose import make_column_transformer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from flower_cl import LabelSharing, Party, PredictionSharing, PrivateSharing, load_scenario
from flower_cl.core.settings import amended

BAYES = "sklearn.naive_bayes:GaussianNB"
PLACE = np.arange(96)
CLASS = PLACE % 3
X = pd.DataFrame({"size": CLASS + PLACE * 7 % 11 / 8, "depth": PLACE * 5 % 13 / 4 - CLASS})
PARTS = {"a": slice(18), "b": slice(18, 36), "test": slice(36, 48), "pool": slice(48, 96)}
TIMES = [f"2025-03-{1 + x % 28:02}T{x * 5 % 24:02}:30" for x in PLACE]
NAMES = ["oak", "ash", "elm"]


def cycle(*values):
    return np.resize(np.array(values, object), len(PLACE))


def timed(*offsets):
    return [time + offset for time, offset in zip(TIMES, cycle(*offsets), strict=True)]


def strategy_of(family, oracle, classes=(0, 1, 2)):
    if family == "private":
        return PrivateSharing(epsilon=9, classes=list(classes), exchange="open")
    if family == "labels":
        return LabelSharing(oracle=oracle, budget=18, batch_size=6)
    return PredictionSharing(rounds=3, block=1)


def from_files(family, labels=CLASS, data=(), model=BAYES, names="ab", **columns):
    table = X.assign(**columns, y=labels, row=PLACE)
    for name, part in PARTS.items():
        table[part].to_csv(f"{name}.csv", index=False)
    table[PARTS["pool"]][["row", "y"]].to_csv("known.csv", index=False)
    table[48:66].to_csv("c.csv", index=False)
    table.to_csv("all.csv", index=False)
    files = {"pool": "pool.csv", "test": "test.csv", "target": "y", "id": "row"}
    strategy = {"rounds": 3, "block": 1}
    parties = [{"name": name, "train": f"{name}.csv", "model": model} for name in names]
    if family == "labels":
        strategy = {"name": "label-sharing", "oracle": "known.csv", "budget": 18, "batch_size": 6}
        parties = [party | {"ensemble": BAYES} for party in parties]
    if family == "private":
        classes = sorted(set(np.asarray(labels).tolist()))
        strategy = {"name": "private-sharing", "epsilon": 9, "exchange": "open", "classes": classes}
    if "dataset" in data:
        files = {"train_rows": 18}
        strategy.pop("oracle", None)
        parties = [{key: x for key, x in party.items() if key != "train"} for party in parties]
    document = {"strategy": strategy, "data": files | dict(data), "party": parties}
    Path("scenario.toml").write_text(tomli_w.dumps(document))
    scenario = load_scenario("scenario.toml")
    return scenario.strategy, scenario.parties, {}


def in_python(family, rows=X, labeled=None, **others):
    labeled = labeled or (lambda part: (rows[part], CLASS[part]))
    pool = rows[PARTS["pool"]]
    if isinstance(pool, pd.DataFrame):
        pool = pool.reset_index(drop=True)
    own = {"pool": pool, "ensemble": GaussianNB() if family == "labels" else None}
    parties = [
        Party(name, GaussianNB(), labeled(PARTS[name]), **own | others.get(name, {}))
        for name in "ab"
    ]
    test = others.get("test", (rows[PARTS["test"]], CLASS[PARTS["test"]]))
    return strategy_of(family, pd.Series(CLASS[PARTS["pool"]])), parties, {"test": test}


def at_sites(strategy, parties, shared):
    """Set a run up as a deployment: the strategy names its parties, and each has test rows."""
    parties = [amended(party, **shared) for party in parties]
    return amended(strategy, parties=[party.name for party in parties], out="run"), parties


def rows_of(party):
    return party.train[0] if isinstance(party.train, tuple) else party.train


def trees(part=slice(None)):
    from torch.utils.data import Dataset

    class Trees(Dataset):
        classes = NAMES

        def __len__(self):
            return len(CLASS[part])

        def __getitem__(self, place):
            return X.to_numpy(np.float32)[part][place], int(CLASS[part][place])

    return Trees()


def hugging_face(family):
    from datasets import ClassLabel, Dataset

    def towns(part):
        table = X.assign(town=PLACE // 2 % 3, label=CLASS)[part]
        dataset = Dataset.from_dict(table.to_dict("list"))
        return dataset.cast_column("town", ClassLabel(names=["Ur", "Kish", "Lagash"]))

    pool = {"pool": towns(PARTS["pool"])}
    return in_python(family, labeled=towns, a=pool, b=pool, test=towns(PARTS["test"]))


def fitted_on_codes():
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((encoder, ["zip"]), remainder="passthrough")
    rows = X.assign(zip=cycle(2139.0, 94110.0, 7.0, 7.0).astype(float))
    return make_pipeline(columns, GaussianNB(var_smoothing=0.1)).fit(rows[:30], CLASS[:30])


def reversed_labels(part):
    return X[part], pd.Series(CLASS)[part][::-1]


def shuffled_rows(part):
    """The labels are right by position, and the rows' index says otherwise."""
    return X[part].reset_index(drop=True)[::-1], pd.Series(CLASS[part][::-1])


def two_codings(part):
    return X[part], PLACE[part] % 2 + (part == PARTS["b"])


def unnamed_ids(family):
    pool = X[PARTS["pool"]].reset_index(drop=True)
    ids = np.arange(1000, 1048)
    own = {
        name: {"pool": pool.assign(customer_id=ids[::step]), "columns": list(X)}
        for name, step in {"a": 1, "b": -1}.items()
    }
    return in_python(family, **own)


ZIPS = cycle("02139", "94110", "007", "007")
ZONED = pd.to_datetime(TIMES).tz_localize("Asia/Tokyo")
PROGRAMS = {
    "codes": partial(
        from_files,
        labels=cycle("2.50", "1.10", "3"),
        zip=ZIPS,
        dose=cycle("2.5", "2.50", "1", "4"),
        summer=timed("+01:00", "+02:00"),
        tokyo=timed("+09:00", ""),
    ),
    "merged": partial(from_files, labels=cycle("345.1", "345.10", "7")),
    "padded": partial(from_files, labels=cycle("007", "02139", "7")),
    "synthetic": partial(
        from_files,
        data={"pool": {"synthetic": True}},
        names="abc",
        zip=ZIPS,
        t=timed("+01:00", "+02:00"),
    ),
    "brought": partial(from_files, zip=ZIPS, model="tests.misread:fitted_on_codes"),
    "dealt-file": partial(
        from_files,
        labels=cycle("2.50", "10.10", "3"),
        data={"dataset": "all.csv", "target": "y", "id": "row"},
        zip=ZIPS,
        summer=timed("+01:00", "+02:00"),
    ),
    "dealt-torch": partial(from_files, data={"dataset": "tests.misread:trees"}),
    "zoned": partial(in_python, rows=X.assign(when=ZONED)),
    "torch": partial(in_python, rows=X.to_numpy(np.float32), labeled=trees),
    "hugging-face": hugging_face,
    "mispaired": partial(in_python, labeled=reversed_labels, test=reversed_labels(PARTS["test"])),
    "shuffled": partial(in_python, labeled=shuffled_rows, test=shuffled_rows(PARTS["test"])),
    "two-codings": partial(in_python, labeled=two_codings, test=None),
    "unnamed-ids": unnamed_ids,
}
