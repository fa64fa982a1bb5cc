"""Parties with no pool, and a look at what each drew and what each was shown."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from flwr.clientapp import ClientApp
from sklearn.linear_model import LogisticRegression

from flower_cl import Party, PredictionSharing, add_handlers
from flower_cl.methods.synthetic_pool.client import SURVEY, SurveyState, with_synthetic_pool
from flower_cl.party import holdings_of
from flower_cl.runtime.job import simulated_party
from flower_cl.storage.stores import FolderStore
from tests.helpers import Wire

ABC = list("abc")


def patients(seed, count=80):
    """Numbers, categories, dates and missing values. The ill are older, and mostly up north."""
    rng = np.random.RandomState(seed)
    ill = rng.rand(count) < 0.5
    table = pd.DataFrame(
        {
            "age": np.round(rng.normal(45 + 20 * ill, 8)).astype(int),
            "dose": np.where(rng.rand(count) < 0.25, np.nan, rng.lognormal(0, 1.5, count)),
            "ward": np.where(rng.rand(count) < 0.1 + 0.7 * ill, "North", "South").astype(object),
            "diet": rng.choice(np.array(["any", "vegan", None]), count),
            "smokes": rng.rand(count) < 0.4,
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.randint(300, size=count), "D"),
        }
    )
    return table, np.where(ill, "ill", "well").astype(object)


def numbers(seed, count=40):
    rng = np.random.RandomState(seed)
    labels = rng.randint(2, size=count)
    return rng.normal(size=(count, 3)) + labels[:, None], labels


def clinics(trains=None, **shared):
    trains = trains or [patients(seed) for seed in range(3)]
    shared = {"model": LogisticRegression(), "pool": "synthetic", **shared}
    return [Party("abcd"[place], train=train, **shared) for place, train in enumerate(trains)]


def steady_wire(parties, folder=None):
    """Its parties read their rows once, as those of ``flower-cl join`` do."""
    wire = Wire(parties, folder=folder)
    wire.app = add_handlers(ClientApp(), partial(simulated_party, parties), folder=wire.folder)
    return wire


class Surveyed:
    """A run up to its first round, with its messages and each party's own folder."""

    def __init__(self, parties, folder="sites", **settings):
        self.parties = {party.name: party for party in parties}
        self.folder = Path(folder)
        self.wire = steady_wire(parties, folder)
        with self.wire.running():
            PredictionSharing(parties=list(self.parties), **settings).check(self.wire)

    def store(self, name):
        (run,) = (self.folder / name).glob("run-*")
        return FolderStore(run)

    def pool(self, name="a"):
        return holdings_of(
            with_synthetic_pool(self.parties[name], self.store(name), None)
        ).pool.plain

    def sums(self, name="a"):
        return [
            total.tolist() for total in SurveyState.restore(self.store(name).read(SURVEY)).totals
        ]
