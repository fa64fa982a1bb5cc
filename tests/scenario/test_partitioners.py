"""A scenario's rows, dealt out by the real partitioners of Flower Datasets."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flower_cl import SetupError, load_scenario

SCENARIO = """
[data]
dataset = "rows.csv"
target = "kind"
drop = ["site"]
train_rows = 60

[[party]]
name = "south"
model = "sklearn.naive_bayes:GaussianNB"

[[party]]
name = "east"
model = "sklearn.naive_bayes:GaussianNB"

[[party]]
name = "north"
model = "sklearn.naive_bayes:GaussianNB"
"""
EMPTYING = {"alpha": 0.01, "min_partition_size": 0, "partition_by": "half"}
SITES = ["north", "south", "east"]


@pytest.fixture(autouse=True)
def files():
    number = np.arange(600)
    columns = {
        "number": number,
        "half": number // 300,
        "gappy": np.where(number % 2, 1, np.nan),
        "site": np.array(SITES)[number // 200],
        "kind": np.array(list("abcdef"))[number % 6],
    }
    pd.DataFrame(columns).to_csv("rows.csv", index=False)
    Path("scenario.toml").write_text(SCENARIO)


def dealt(name, params=None, seed=0, **data):
    keys = {"partitioner": name, "partitioner_params": params, **data}
    changes = {f"data.{key}": value for key, value in keys.items() if value is not None}
    return load_scenario("scenario.toml", seed=seed, changes=changes).parties


def numbers(rows):
    return set(rows["number"])


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("IidPartitioner", None),
        ("LinearPartitioner", None),
        ("flwr_datasets.partitioner:DirichletPartitioner", {"alpha": 0.5, "partition_by": "kind"}),
        ("ContinuousPartitioner", {"partition_by": "number", "strictness": 1.0}),
    ],
)
def test_only_labeled_rows_are_dealt_and_each_once(name, params):
    parties = dealt(name, params, validation_rows=20)
    even = dealt(None, validation_rows=20)
    own = [numbers(pair[0]) for party in parties for pair in (party.train, party.validation)]
    pool, test = numbers(parties[0].pool), numbers(parties[0].test[0])
    assert (pool, test) == (numbers(even[0].pool), numbers(even[0].test[0]))
    assert sum(map(len, own)) == 3 * 80
    assert set().union(*own) == set(range(600)) - pool - test
    for party in parties:
        rows, labels = party.train
        assert labels.tolist() == ["abcdef"[int(number) % 6] for number in rows["number"]]
        assert len(labels) == pytest.approx(3 * len(party.validation[1]), abs=4)


def test_the_run_s_seed_seeds_the_partitioner():
    def classes(run_seed, **params):
        params["num_classes_per_partition"] = 2
        parties = dealt("PathologicalPartitioner", params, run_seed)
        return [sorted(set(party.train[1])) for party in parties]

    with pytest.warns(UserWarning, match="will NOT be used"):
        first, again, other, stated = classes(1), classes(1), classes(2), classes(2, seed=1)
    assert {len(own) for own in first} == {2}
    assert first == again == stated != other


def test_a_party_named_after_a_value_of_a_dropped_column_gets_those_rows(capsys):
    for party in dealt("NaturalIdPartitioner", {"partition_by": "site"}):
        assert {SITES[int(number) // 200] for number in numbers(party.train[0])} == {party.name}
        assert "site" not in party.train[0]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "params", "data", "message"),
    [
        ("IidPartitioner", {"num_partitions": 2}, {}, "makes 2 partitions.*3 parties"),
        ("NaturalIdPartitioner", {"partition_by": "half"}, {}, "makes 2 partitions"),
        ("NaturalIdPartitioner", {"partition_by": "sites"}, {}, "no such column.*mean 'site'"),
        ("NaturalIdPartitioner", {"partition_by": "gappy"}, {}, "'gappy', which is blank in"),
        ("DirichletPartitioner", EMPTYING, {"train_rows": 1}, "leaves '.*' with no rows"),
        ("DirichletPartitioner", None, {}, "can't deal out 180 rows.*'alpha'"),
        ("DirichletPartitioner", {"alpha": -1}, {}, "can't deal out 180 rows: Alpha"),
        ("VerticalEvenPartitioner", None, {}, "columns, not rows"),
        ("Dirichlet", None, {}, "Did you mean 'DirichletPartitioner'"),
        ("IidPartitioner", None, {"split": "dirichlet"}, "split can't go with a partitioner"),
        (None, {"alpha": 1}, {}, "partitioner_params needs a partitioner"),
    ],
)
def test_a_mistake_is_named(name, params, data, message):
    with pytest.raises(SetupError, match=message):
        dealt(name, params, **data)


def test_without_the_package_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr_datasets", None)
    with pytest.raises(SetupError, match=r"pip install '.\[partitioners\]'"):
        dealt("IidPartitioner")


def test_telemetry_is_off_and_no_event_is_made(monkeypatch):
    monkeypatch.delenv("FLWR_TELEMETRY_ENABLED")
    dealt("DirichletPartitioner", {"alpha": 1})
    assert os.environ["FLWR_TELEMETRY_ENABLED"] == "0"
    assert sys.modules["flwr_datasets.common.telemetry"].state["executor"] is None
