"""What label sharing lets out of a party's columns, and how many rows a party nominates."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from flower_cl import C2AL, Disclosure, JointScoring, LabelSharing, Party, simulate
from flower_cl.data.rows import Array
from flower_cl.methods.label_sharing import views
from flower_cl.methods.label_sharing.messages import NominateRequest, RefitRequest
from flower_cl.methods.label_sharing.relevance import Mask, related_columns
from simulations.benchmarks.unrelated import leaks
from tests.helpers import Wire, payloads
from tests.methods.label_sharing.helpers import LightConsortium, level_one_in

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")

DEFAULT_TREES = views.TREES_PER_FOLD


@pytest.mark.parametrize("classes", [2, 10])
def test_a_reader_finds_an_unrelated_column_in_exact_predictions_and_not_by_default(
    classes, monkeypatch
):
    monkeypatch.setattr(views, "TREES_PER_FOLD", DEFAULT_TREES)

    def best(predictions):
        found = leaks(classes, 0, predictions, batch_size=100)
        return found.query("column == 'unrelated'")["r2"].max()

    assert best("coarse") < 0.2 < best("full")


def table():
    """Two columns that tell three classes apart, and three of noise, of each kind."""
    signal, labels = make_blobs(400, 2, centers=3, cluster_std=2, random_state=0)
    rng = np.random.RandomState(0)
    noise = {
        "weight": np.where(rng.rand(400) < 0.1, np.nan, rng.normal(size=400)),
        "town": rng.choice(["Bath", "York", "Hull"], 400),
        "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.randint(300, size=400), "D"),
    }
    return pd.DataFrame({"x": signal[:, 0], "y": signal[:, 1], **noise}), labels


def all_sent(kind, rows, labels, folder, **disclosed):
    """Every array that a party sends in an open run, and in scoring a batch after it."""
    disclosure = Disclosure(**disclosed)
    shared = {"pool": rows[100:350], "batch": rows[350:], "ensemble": LogisticRegression()}
    old = (rows[:100], labels[:100])
    parties = [
        Party("a", LogisticRegression(), old, disclosure=disclosure, trained=False, **shared),
        Party("b", columns=["x"], prepare=False, **shared),
    ]
    wire = Wire(parties, folder=f"{folder}/parties")
    buying = {"oracle": labels.__getitem__, "budget": 60, "batch_size": 30, "sampling": "random"}
    wire.start(kind(parties=["a", "b"], exchange="open", out=folder, **buying))
    wire.start(JointScoring(trained=folder, exchange="open"))
    sent = [payload for name, _, reply in wire.log if name == "a" for payload in payloads(reply)]
    parts = [part for payload in sent for part in getattr(payload, "views", [payload])]
    return [x.predictions for x in parts if x.predictions is not None]


@pytest.mark.parametrize("kind", [LabelSharing, C2AL])
def test_nothing_that_leaves_depends_on_unrelated_numbers_categories_or_dates(kind):
    rows, labels = table()

    def is_the_same(**disclosed):
        names = [f"{side}-{len(disclosed)}" for side in ("one", "other")]
        one = all_sent(kind, rows, labels, names[0], **disclosed)
        labeled = pd.read_csv(Path(names[0], "labels.csv"))["id"].tolist()
        other = all_sent(kind, shuffled_noise(rows, labeled), labels, names[1], **disclosed)
        assert len(one) >= 4
        return all(np.array_equal(*pair) for pair in zip(one, other, strict=True))

    assert is_the_same()
    assert not is_the_same(predictions="full")


def shuffled_noise(rows, keep):
    """With the noise moved about among the pool's other rows, and among the batch's."""
    noise = ["weight", "town", "seen"]
    shuffled = rows.copy()
    for part in (rows.index[100:350].difference(keep), rows.index[350:]):
        shuffled.loc[part, noise] = rows.loc[np.roll(part, 1), noise].set_axis(part)
    return shuffled


def test_noise_passes_for_related_about_as_seldom_as_stated():
    rng = np.random.RandomState(0)
    for classes in (2, 10):
        labels = np.eye(classes)[rng.randint(classes, size=100)]
        noise = np.hstack([rng.normal(size=(100, 1500)), rng.exponential(size=(100, 1500)) ** 3])
        assert related_columns(Array(noise), labels, 100).mean() < 0.003


def test_many_independent_columns_stay_and_as_many_copies_of_one_are_hidden():
    noise = np.random.RandomState(0).normal(size=(500, 60))
    everything = np.ones(60, bool)
    assert Mask.hiding(everything, Array(noise), classes=2) == Mask()
    assert len(Mask.hiding(everything, Array(noise), classes=10).constants) == 60
    copies = noise[:, :1] + noise / 10
    assert len(Mask.hiding(everything, Array(copies), classes=2).constants) == 60


def test_a_base_model_that_takes_the_pools_columns_in_another_order_keeps_its_skill():
    signal, labels = make_blobs(700, 2, centers=2, random_state=0, cluster_std=1.5)
    rows = np.column_stack([signal, np.random.RandomState(0).normal(size=700)])
    order = [2, 0, 1]
    base = LogisticRegression().fit(rows[:100, order], labels[:100])
    parties = [Party("a", base, columns=order), Party("b", columns=[2], ensemble=GaussianNB())]
    strategy = LabelSharing(oracle=labels[100:].__getitem__, budget=0)
    result = simulate(strategy, parties, rows[100:400], test=(rows[400:], labels[400:]))
    assert result.scores.loc["b", "together"] > result.summary["parties"]["a"]["base"] - 0.02


def nominated(wire):
    return sum(len(reply.places) for _, reply in wire.exchanged(NominateRequest, "a"))


def test_a_site_nominates_a_fifth_of_its_pool_at_most_over_all_runs():
    world = LightConsortium(pool=200)
    greedy = {
        "parties": ["a", "b"],
        "oracle": world.oracle,
        "sampling": "least-confidence",
        "explore": 0,
    }
    wire = Wire(world.parties(test=None)[:2], folder="sites")
    wire.start(LabelSharing(budget=200, batch_size=200, **greedy))
    assert (nominated(wire), len(world.asked)) == (40, 200)

    first = wire.exchanged(NominateRequest, "a")[0][1].places
    wire.log.clear()
    wire.start(LabelSharing(budget=200, batch_size=200, **greedy | {"sampling": "random"}))
    assert sorted(wire.exchanged(NominateRequest, "a")[0][1].places) == sorted(first)


def test_a_site_releases_views_of_one_pool_in_three_runs():
    world = LightConsortium(pool=60)

    def released(seed, parties):
        wire = Wire(parties[:2], folder="sites")
        buying = {"oracle": lambda ids: [x % 2 for x in range(len(ids))], "budget": 10}
        wire.start(LabelSharing(parties=["a", "b"], exchange="open", seed=seed, **buying))
        envelopes = [x for _, reply in wire.exchanged(RefitRequest, "a") for x in reply.envelopes]
        assert envelopes
        return {x.view for x in level_one_in(envelopes)} - {"base"}

    assert all(released(seed, world.parties(model=None, test=None)) for seed in range(3))
    with pytest.warns(UserWarning, match="To release more, state max_views"):
        assert not released(3, world.parties(model=None, test=None))
    assert released(4, LightConsortium(pool=61).parties(model=None, test=None))
