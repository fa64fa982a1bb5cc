"""A pool drawn from sums looks like the parties' rows, and serves as a real one does."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

from flower_cl import (
    Disclosure,
    LabelSharing,
    PredictionSharing,
    RunError,
    SetupError,
    load,
    load_scenario,
    simulate,
)
from flower_cl.methods.prediction_sharing.messages import TrainRequest
from flower_cl.methods.synthetic_pool.messages import SurveySum
from flower_cl.methods.synthetic_pool.names import name_table, read_names
from flower_cl.scenario.site import Site
from tests.helpers import POOL, Wire, cli, same_scores, trio
from tests.surveys import ABC, Surveyed, clinics, numbers, patients, steady_wire

pytestmark = pytest.mark.usefixtures("no_reports", "one_process")
QUICK = {"rounds": 1, "block": 10, "calibrate": False, "keep_own": False, "validation_share": 0}
SYNTHETIC = {"synthetic": True}


def small(**shared):
    return clinics([numbers(seed) for seed in range(3)], model=GaussianNB(), **shared)


def test_the_pool_has_the_types_the_shares_and_the_links_of_the_real_rows():
    trains = [patients(seed) for seed in range(3)]
    real = pd.concat([table for table, _ in trains])
    reordered = trains[1][0].iloc[:, ::-1].rename(columns={"age": "Age "})
    trains[1] = reordered.replace({"North": "NORTH"}).astype({"diet": "category"}), trains[1][1]
    run = Surveyed(clinics(trains))
    pool = run.pool()

    assert pool.dtypes.equals(real.dtypes)
    np.testing.assert_allclose(pool.isna().mean(), real.isna().mean(), atol=0.01)
    for name in ("ward", "diet", "smokes"):
        shares = [x[name].value_counts(normalize=True).sort_index() for x in (pool, real)]
        pd.testing.assert_series_equal(*shares, atol=0.01)
    for name in ("age", "dose"):
        quartiles = [x[name].quantile([0.25, 0.5, 0.75]) for x in (pool, real)]
        np.testing.assert_allclose(*quartiles, rtol=0.15)
    assert pool["seen"].between(real["seen"].min(), real["seen"].max()).all()
    assert (pool["seen"] == pool["seen"].dt.normalize()).all()
    ages = pool.groupby("ward")["age"].mean()
    assert ages["North"] > ages["South"] + 8

    other = run.pool("b")
    assert other.dtypes.equals(trains[1][0].dtypes)
    assert other["Age "].equals(pool["age"].rename("Age "))
    assert (other["ward"] == "NORTH").equals(pool["ward"] == "North")


def test_arrays_keep_their_shape_their_type_and_any_scale():
    def train(seed):
        rng = np.random.RandomState(seed)
        scales = np.array([[1e-20, 1e15], [-3, 0.001]])
        offsets = np.array([[0, 0], [0, 47.37]])
        rows = offsets + scales * rng.uniform(1, 2, (40, 2, 2))
        return rows.astype(np.float32), rng.randint(2, size=40)

    trains = [train(seed) for seed in range(3)]
    real = np.concatenate([rows for rows, _ in trains]).astype(float)
    pool = Surveyed(clinics(trains, model=GaussianNB())).pool()
    assert (pool.shape[1:], pool.dtype) == ((2, 2), np.float32)
    assert (np.abs(pool.mean(axis=0, dtype=float) - real.mean(axis=0)) < real.std(axis=0) / 4).all()
    np.testing.assert_allclose(pool.std(axis=0, dtype=float), real.std(axis=0), rtol=0.25)


def test_a_crowded_table_of_names_says_so_and_a_larger_one_gives_them_all():
    names = [f"catégorie {number}".encode() for number in range(300)]
    assert read_names(name_table(names, 64)) is None
    total = name_table(names, 512) + name_table(names[:100], 512)
    assert read_names(total) == {name: 1 + (name in names[:100]) for name in names}


def test_parties_that_each_lack_a_class_learn_it_and_one_with_no_labels_learns_all():
    def blobs(seed, classes, count=40):
        rng = np.random.RandomState(seed)
        labels = rng.choice(classes, count)
        return rng.normal(size=(count, 3)) + 4 * np.eye(3)[labels], labels

    parties = clinics([blobs(0, [0, 1]), blobs(1, [1, 2]), blobs(2, [0, 2]), None], pool=None)
    test = blobs(3, [0, 1, 2], 200)
    scores = simulate(PredictionSharing(**QUICK), parties, pool="synthetic", test=test).scores
    assert scores["alone"].max() < 0.8
    assert scores["together"].min() > 0.9


def test_regression_gains_and_never_sums_its_targets():
    def parties(unit):
        def rows(seed, count):
            rng = np.random.RandomState(seed)
            values = rng.normal(size=(count, 10))
            return values, unit * (values.sum(axis=1) + rng.normal(0, 1.5, count))

        return clinics([rows(seed, 14) for seed in range(4)], model=Ridge(), test=rows(9, 300))

    scores = simulate(PredictionSharing(**QUICK), parties(1)).scores.mean()
    assert scores["together"] > scores["alone"] + 0.1
    one, other = (Surveyed(parties(x), f"sites{x}", task="regression") for x in (1, -7))
    assert one.sums() == other.sums()


@pytest.fixture(scope="module")
def unbroken():
    return simulate(PredictionSharing(**QUICK | {"rounds": 2}), small(test=numbers(9, 500)))


def test_every_exchange_can_follow(unbroken):
    sealed, summed = (
        simulate(
            PredictionSharing(**QUICK | {"rounds": 2}, exchange=x), small(test=numbers(9, 500))
        )
        for x in ("sealed", "summed")
    )
    same_scores(sealed, unbroken)
    np.testing.assert_allclose(summed.scores, unbroken.scores, atol=0.02)


@pytest.mark.parametrize(("kind", "count"), [(SurveySum, 3), (TrainRequest, 3)])
def test_a_run_that_breaks_resumes_with_the_same_pool(kind, count, unbroken):
    def start(tamper=None, **settings):
        strategy = PredictionSharing(parties=ABC, out="run", **QUICK | {"rounds": 2}, **settings)
        parties = small(test=numbers(9, 500), disclosure=Disclosure(max_rows=2000))
        Wire(parties, tamper, folder="run/parties").start(strategy)
        return load("run")

    def lose_a_reply(name, request, reply):
        seen.extend([name] if (name, type(request)) == ("c", kind) else [])
        return False if len(seen) == count else None

    seen = []
    with pytest.raises((RunError, SetupError), match="'c' missed the deadline"):
        start(lose_a_reply, resume=False)
    same_scores(start(resume=Path("run/run.json").exists()), unbroken)


def test_a_run_carries_on_from_one_with_a_synthetic_pool():
    simulate(PredictionSharing(**QUICK), small(), out="first")
    later = simulate(PredictionSharing(**QUICK, start_from="first"), small())
    assert later.summary["started_from"]["afresh"] == []


def test_a_column_that_cannot_be_drawn_is_constant_and_its_party_is_told():
    trains = [patients(seed) for seed in range(3)]
    for table, _ in trains:
        table["name"] = [f"person {number}" for number in range(len(table))]
    trains[0][0]["weight"] = np.linspace(50, 90, 80)
    with pytest.warns(UserWarning, match="pool of '.' has a constant for") as warned:
        pool = Surveyed(clinics(trains)).pool()
    assert "for 'name', 'weight'" in str(warned[0].message)
    assert pool[["name", "weight"]].nunique().tolist() == [1, 1]


@pytest.mark.parametrize(
    ("strategy", "parties", "reason"),
    [
        (PredictionSharing(match="id"), small(), "no ids to match by"),
        (LabelSharing(oracle=list), small(), "for prediction-sharing only"),
        (PredictionSharing(), [*small()[:2], trio(pool=POOL)[2]], "that of 'c' is real"),
        (PredictionSharing(), small(pool="synthetc"), 'must be rows or "synthetic"'),
        (PredictionSharing(), clinics([*map(numbers, range(3)), None]), "to show its columns"),
        (
            PredictionSharing(),
            clinics([*map(numbers, range(3)), patients(0)[:1] + numbers(0, 80)[1:]]),
            "Party 'd': A synthetic pool would have none of its columns",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_training(strategy, parties, reason):
    with pytest.raises(SetupError, match=reason):
        simulate(strategy, parties)


def write_sites():
    data = {"pool": SYNTHETIC, "target": "state", "test": "test.csv"}
    for seed, name in enumerate([*ABC, "test"]):
        table, labels = patients(seed)
        table[["dose", "ward", "seen"]].assign(state=labels).to_csv(f"{name}.csv", index=False)
    model = "sklearn.linear_model:LogisticRegression"
    sections = [{"name": name, "model": model, "train": f"{name}.csv"} for name in ABC]
    documents = {x["name"]: x | {"state": "state", "data": data} for x in sections}
    documents["scenario"] = {"strategy": QUICK, "data": data, "party": sections}
    documents["hub"] = {"strategy": QUICK | {"parties": ABC}, "data": {"pool": SYNTHETIC}}
    for name, document in documents.items():
        Path(f"{name}.toml").write_text(tomli_w.dumps(document))


def test_sites_with_files_of_their_own_give_the_scenarios_numbers():
    write_sites()
    assert "2,000 synthetic pool rows" in cli("check", "a.toml").stdout
    scenario = load_scenario("scenario.toml")
    expected = simulate(scenario.strategy, scenario.parties)

    hub = load_scenario("hub.toml")
    assert hub.parties == []
    hub.strategy.out = "run"
    steady_wire([Site.read(Path(f"{name}.toml")).party() for name in ABC]).start(hub.strategy)
    same_scores(load("run"), expected)

    hub.strategy.out = None
    with pytest.raises(SetupError, match="only if its own file says so"):
        Wire(trio(pool=POOL)).start(hub.strategy)


@pytest.mark.parametrize(
    ("pool", "reason"),
    [
        ("synthetic", "For a synthetic one"),
        ({"synthetic": False}, "synthetic = False is wrong"),
        ({"synthetic": True, "rows": 5}, "unknown key 'rows'"),
        ({"path": "a.csv", "delimeter": ";"}, "unknown key 'delimeter'"),
    ],
)
def test_a_wrong_pool_in_a_file_is_named(pool, reason):
    write_sites()
    with pytest.raises(SetupError, match=reason):
        load_scenario("scenario.toml", changes={"data.pool": pool})
