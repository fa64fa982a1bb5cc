"""Codes that are written in digits keep their spelling, as labels and as features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w

from flower_cl import PrivateSharing, SetupError, load_scenario, simulate
from flower_cl.core.settings import amended
from flower_cl.data.features import Features
from flower_cl.data.labels import label_values
from flower_cl.data.rows import Table
from flower_cl.data.tables.by_row import read_by_row
from flower_cl.data.tables.files import Roles, read_file
from flower_cl.data.tables.formats import PLAIN, TableFormat
from flower_cl.scenario.site import Site
from tests.helpers import cli

pytestmark = pytest.mark.usefixtures("no_reports")

LONG = ["12345678901234567890123", "12345678901234567890124"]
TREE = "sklearn.tree:DecisionTreeClassifier"


def write(name, **columns):
    table = pd.DataFrame(columns)
    table.to_excel(name, index=False) if name.endswith("xlsx") else table.to_csv(name, index=False)
    return Path(name)


def scenario(model=TREE, strategy=(), trains=("rows.csv",), **data):
    document = {
        "strategy": {"rounds": 0, **dict(strategy)},
        "data": {"pool": "rows.csv", "target": "y", **data},
        "party": [{"name": train[:-4], "train": train, "model": model} for train in trains],
    }
    Path("scenario.toml").write_text(tomli_w.dumps(document))
    return load_scenario("scenario.toml")


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx"])
@pytest.mark.parametrize(
    "codes", [["345.1", "345.10"], ["379.50", "2"], ["250.0", "250.00"], ["7", "07"], LONG]
)
def test_a_files_codes_are_labels_as_typed(name, codes):
    path = write(name, x=[1, 2], y=codes)
    assert read_file(path, PLAIN, Roles("y"), labeled=True).labels.tolist() == codes
    assert read_by_row(path, PLAIN, Roles("y"), ["x"], labeled=True).labels.tolist()[1] == codes[1]


@pytest.mark.parametrize(
    ("typed", "form", "labels"),
    [
        (["0.00", "1.00"], {}, [0, 1]),
        (["+1", "-1"], {}, [1, -1]),
        (["5.000000e-01", "1.000000e+00"], {}, [0.5, 1]),
        (["1", "1.0", "unsure"], {}, ["1", "1", "unsure"]),
        (["1", "1.0"], {"text": ["y"]}, ["1", "1.0"]),
        (["2.5", "2.50"], {"numbers": ["y"]}, [2.5, 2.5]),
    ],
)
def test_numbers_as_programs_write_them_are_numbers_unless_stated(typed, form, labels):
    path = write("rows.csv", x=range(len(typed)), y=typed)
    assert read_file(path, TableFormat(**form), Roles("y"), labeled=True).labels.tolist() == labels


def test_predict_prints_the_codes_of_parties_that_each_have_some():
    codes = ["345.1", "345.10", "379.50", "401.9"]
    write("rows.csv", x=range(4), y=codes)
    write("north.csv", x=[0, 1, 2] * 4, y=codes[:3] * 4)
    write("south.csv", x=[0, 3] * 4, y=codes[::3] * 4)
    scenario(trains=["north.csv", "south.csv"])
    assert cli("run", "scenario.toml", "--out", "run").exit_code == 0
    header, *lines = cli("predict", "run", "north.csv", "--party", "north").stdout.splitlines()
    assert header.split(",")[1:] == [f"p({code})" for code in codes]
    assert [line.split(",")[0] for line in lines] == codes[:3] * 4


def test_a_private_run_keeps_stated_codes_apart():
    codes = ["345.1", "345.10"]
    write("rows.csv", x=np.arange(40) % 2 + np.arange(40) / 400, y=codes * 20)
    site = {"name": "a", "state": "state", "model": TREE, "train": "rows.csv"}
    site |= {"data": {"pool": "rows.csv", "target": "y"}, "disclosure": {"epsilon": 10}}
    Path("site.toml").write_text(tomli_w.dumps(site))
    party = Site.read(Path("site.toml")).party()
    strategy = PrivateSharing(epsilon=9, classes=codes, exchange="open")
    result = simulate(strategy, [party, amended(party, name="b")])
    assert result.models["a"].predict(pd.DataFrame({"x": [0.05, 1.05]})).tolist() == codes


def test_prices_are_numbers_to_a_regressor():
    write("rows.csv", x=range(8), y=["12.50", "12.5", "3.00", "9.90"] * 2)
    regressor = "sklearn.linear_model:Ridge"
    site = {"name": "a", "state": "state", "model": regressor, "train": "rows.csv"}
    Path("site.toml").write_text(
        tomli_w.dumps(site | {"data": {"pool": "rows.csv", "target": "y"}})
    )
    for party in (scenario(regressor).parties[0], Site.read(Path("site.toml")).party()):
        assert party.train[1].tolist() == [12.5, 12.5, 3, 9.9] * 2


@pytest.mark.parametrize("dtype", [None, "Int64"])
def test_a_missing_label_rounds_no_long_number(dtype):
    given = [10**18 + 1, 10**18 + 2, None]
    assert label_values(pd.Series(given, dtype=dtype) if dtype else given)[:2].tolist() == given[:2]


@pytest.mark.parametrize("codes", [["007", "7"], ["02139", "94110"], ["1E3", "10E2"], LONG])
def test_a_column_of_codes_is_text(codes):
    write("rows.csv", code=codes * 4, y=["a", "b"] * 4)
    assert scenario().parties[0].pool["code"].tolist() == codes * 4


def test_a_column_that_may_be_codes_or_numbers_is_asked_about():
    write("rows.csv", code=["345.1", "345.10"] * 4, y=["a", "b"] * 4)
    loaded = scenario()
    with pytest.raises(SetupError, match=r"'code' has '345.1', '345.10'.*text =.*numbers ="):
        simulate(loaded.strategy, loaded.parties)
    assert scenario(text=["code"]).parties[0].pool["code"].nunique() == 2
    assert scenario(numbers=["code"]).parties[0].pool["code"].tolist() == [345.1] * 8


@pytest.mark.parametrize(
    "typed",
    [["01", "12"] * 4, ["1.50", "2.25"] * 4, ["0", "0.0", "0.00", "5"] * 2, ["1.5", "1.50"]],
)
def test_quantities_stay_numbers(typed):
    write("rows.csv", x=typed, y="a")
    assert scenario().parties[0].pool["x"].tolist() == list(map(float, typed))


def test_a_marker_among_codes_does_not_make_them_numbers():
    table = pd.DataFrame({"code": ["345.1", "345.10", "?"] * 4})
    encoded = Features.learn(Table.of(table), encode=True)(table)
    assert len(np.unique(encoded, axis=0)) == 3


def test_a_model_of_codes_refuses_what_pandas_made_of_them():
    features = Features.learn(Table.of(pd.DataFrame({"zip": ["02139", "94110"]})), encode=True)
    assert features(pd.DataFrame({"zip": [94110]})).tolist() == [[0, 1]]
    with pytest.raises(SetupError, match=r"numbers in the column 'zip'.*'02139'"):
        features(pd.DataFrame({"zip": [2139]}))
