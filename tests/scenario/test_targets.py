"""Several targets, and events and times, as scenarios and site files name them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flower_cl import SetupError, load_scenario
from flower_cl.data.records import names_of
from flower_cl.party import holdings_of
from flower_cl.scenario.site import Site
from tests.helpers import ROOT, cli

NAN = np.nan
TAGS = "x,a,b,c\n1,1,no,0\n2,NA,Yes,1\n3,0,,1\n4,,?,1\n"
PATIENTS = "time,died,days\n1,1,30\n2,0,8.5\n3,,\n"
SURVIVAL = 'target = { event = "died", time = "days" }'
pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


def scenario(table, data, *parties, **changes):
    Path("rows.csv").write_text(table)
    sections = [f'[[party]]\nname = "p{i}"\n{keys}' for i, keys in enumerate(parties or [""])]
    if "dataset" not in data:
        data += '\npool = "rows.csv"\ntest = "rows.csv"'
        sections = [f'{section}\ntrain = "rows.csv"' for section in sections]
    Path("scenario.toml").write_text("\n".join(["[data]", data, *sections]))
    return [holdings_of(x) for x in load_scenario("scenario.toml", changes=changes).parties]


def cells(labeled):
    return pd.DataFrame(labeled.labels).to_numpy(float)


def test_markers_are_gaps_and_a_row_with_no_label_is_left_out():
    with pytest.warns(UserWarning, match="left out 1 of 4 rows"):
        (held,) = scenario(TAGS, 'target = ["A", "b"]')
    np.testing.assert_array_equal(cells(held.train), [[1, 0], [NAN, 1], [0, NAN]])
    assert held.pool.names == held.train.rows.names == ["x", "c"]


def test_each_party_has_its_own_columns_the_test_rows_all_and_none_is_a_feature():
    one, other = scenario(TAGS, "", 'target = ["a", "b"]', 'target = ["c"]')
    assert (names_of(one.train.labels), names_of(other.train.labels)) == (("a", "b"), ("c",))
    for held in (one, other):
        assert names_of(held.test.labels) == ("a", "b", "c")
        assert held.pool.names == held.train.rows.names == held.test.rows.names == ["x"]


def test_a_files_own_format_holds_for_its_targets():
    table = "x;a;b\n1;1,5;-1\n2;2.000;3\n"
    form = 'decimal = ","\nthousands = "."\nmissing = ["-1"]'
    (held,) = scenario(table, form, **{"data.target": ["a", "b"]})
    np.testing.assert_array_equal(cells(held.train), [[1.5, NAN], [2000, 3]])


def test_a_number_that_marks_a_gap_does_so_however_it_is_written():
    table = "x,a,b\n1,1.5,-999.0\n2,-999,3\n"
    (held,) = scenario(table, 'target = ["a", "b"]\nmissing = ["-999"]')
    np.testing.assert_array_equal(cells(held.train), [[1.5, NAN], [NAN, 3]])


@pytest.mark.parametrize(("more", "labels"), [("", [1, 0]), ('not_missing = ["-9.0"]', [1, -9, 0])])
def test_so_does_one_that_marks_a_single_label_as_missing(more, labels):
    (held,) = scenario(
        "x,y\n1,1.0\n2,-9.0\n3,-9\n4,0.0\n", f'target = "y"\nmissing = ["-9"]\n{more}'
    )
    assert held.train.labels.tolist() == labels


def test_an_event_and_a_time_leave_a_feature_that_is_called_time():
    (held,) = scenario(PATIENTS, SURVIVAL)
    assert held.train.labels.tolist() == [(True, 30), (False, 8.5)]
    assert held.train.rows.names == ["time"]


@pytest.mark.parametrize(
    ("table", "data", "party", "problem"),
    [
        (TAGS, 'target = ["a", "bb"]', "", "target names 'bb', which no labeled file has"),
        (TAGS, "", 'target = ["a", "d"]', "rows.csv has no target column 'd'"),
        (TAGS, "target = []", "", "must list 1 to 1,000 columns"),
        (TAGS, 'target = ["a", "A"]', "", "lists a column twice"),
        (TAGS, 'target = { event = "a" }', "", "time is missing"),
        (TAGS, 'target = { event = "a", time = "a" }', "", "must be two columns"),
        (TAGS.replace("no", "-"), 'target = ["a", "b"]', "", "column 'b', row 2: '-' can't be"),
        (TAGS, 'target = ["a", "b"]', "disclosure = { epsilon = 1.0 }", "take one class a row"),
        (PATIENTS.replace("2,0", "2,2"), SURVIVAL, "", "as in R"),
        (PATIENTS.replace("8.5", ""), SURVIVAL, "", "column 'days', row 3: .* no time"),
        (PATIENTS.replace("days", "months"), SURVIVAL, "", "no target column 'days'"),
    ],
)
def test_a_wrong_target_is_named(table, data, party, problem):
    with pytest.raises(SetupError, match=problem):
        scenario(table, data, party)


@pytest.mark.parametrize("name", ["label-sharing", "private-sharing"])
def test_the_methods_for_classes_refuse_several_targets(name):
    with pytest.raises(SetupError, match="is for classification only"):
        scenario(TAGS, 'target = ["a", "b"]', name=name)


MANY = "x,a,b\n" + "".join(f"{x},{x % 2},{x % 3 // 2}\n" for x in range(100))
DEALT = ('target = ["a"]', 'target = ["b"]')


@pytest.mark.parametrize("split", ["even", "dirichlet"])
def test_a_dataset_gives_each_party_only_its_own_labels(split):
    one, other = scenario(MANY, f'dataset = "rows.csv"\nsplit = "{split}"', *DEALT)
    assert (names_of(one.train.labels), names_of(other.train.labels)) == (("a",), ("b",))
    assert one.train.labels["a"].tolist() == (one.train.rows.plain["x"] % 2).tolist()
    assert names_of(one.test.labels) == ("a", "b")
    assert one.pool.names == ["x"]


def test_pooled_rows_have_only_the_labels_that_their_parties_had():
    one, _ = scenario(MANY, 'dataset = "rows.csv"\npooled = true', *DEALT)
    assert np.isnan(cells(one.train)).tolist() == [[False, True]] * 10 + [[True, False]] * 10


def test_a_partitioner_deals_by_one_of_the_labels():
    pytest.importorskip("flwr_datasets")
    data = 'dataset = "rows.csv"\ntarget = ["a", "b"]\npartitioner = "NaturalIdPartitioner"'
    parties = scenario(MANY, data + '\npartitioner_params = { partition_by = "b" }', "", "")
    assert sorted(np.unique(held.train.labels["b"]).tolist() for held in parties) == [[0], [1]]


def test_texts_and_saved_data_sets_may_have_several_targets():
    datasets = pytest.importorskip("datasets")
    table = pd.DataFrame({"text": ["one two", "three"], "a": [1, None], "b": [0, 1]})
    (held,) = scenario(table.to_csv(index=False), 'target = ["a", "b"]\ntext_column = "text"')
    datasets.Dataset.from_pandas(table).save_to_disk("saved")
    changes = {"data.pool": "saved", "party.p0.train": "saved", "data.text_column": ""}
    (saved,) = scenario("", 'target = ["a", "b"]', **changes, **{"data.test": "saved"})
    for train in (held.train, saved.train):
        np.testing.assert_array_equal(cells(train), [[1, 0], [NAN, 1]])
        assert list(train.rows.plain) == ["one two", "three"]


def test_a_site_names_its_own_column_and_check_says_the_task():
    Path("rows.csv").write_text(TAGS)
    Path("site.toml").write_text(
        'name = "north"\nstate = "state"\ntrain = "rows.csv"\ntarget = ["c"]\n'
        '[data]\npool = "rows.csv"\ndrop = ["a", "b"]'
    )
    assert holdings_of(Site.read(Path("site.toml")).party()).pool.names == ["x"]
    assert "Its task is multi-label, with 'c'" in cli("check", "site.toml").stdout


@pytest.mark.parametrize("name", ["multi_label", "multi_output", "survival"])
def test_each_tasks_scenario_is_ready(name):
    if name == "survival":
        pytest.importorskip("sksurv")
    said = cli("check", ROOT / f"simulations/{name}.toml").stdout
    assert f"Its task is {name.replace('_', '-')}" in said
    assert "is ready" in said
