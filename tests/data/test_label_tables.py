"""Labels with several values a row, as they come from Python."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from flower_cl import Party
from flower_cl.data.folds import Folds
from flower_cl.data.holdings import as_labels, groups_of, weights_of
from flower_cl.data.records import are_observations, names_of
from flower_cl.errors import SetupError
from flower_cl.party import check_labels_are_no_features, holdings_of, identity

NAN = np.nan
ROWS = pd.DataFrame({"size": [1.0, 2.0, 3.0]}, index=["x", "y", "z"])
TAGS = pd.DataFrame({"a": [1, 0, NAN], "b": [0, 1, 1]}, index=ROWS.index)
GRID = TAGS.to_numpy()


def held(labels, rows=ROWS, **settings):
    return holdings_of(Party("p", train=(rows, labels), pool=rows, **settings))


def cells(labels):
    return pd.DataFrame(labels).to_numpy(float)


@pytest.mark.parametrize(
    "given",
    [
        TAGS,
        TAGS.iloc[::-1],
        TAGS.astype("Int8"),
        TAGS.astype("boolean"),
        TAGS.astype("category"),
        TAGS.to_records(index=False),
        TAGS.to_dict("list"),
        TAGS.to_dict("records"),
        pd.DataFrame({"a": [" Yes", "no", "NA"], "b": ["FALSE", "true", "1"]}),
    ],
)
def test_a_table_gives_a_named_field_for_each_column_and_keeps_its_gaps(given):
    labels = held(given).train.labels
    assert names_of(labels) == ("a", "b")
    np.testing.assert_array_equal(cells(labels), GRID)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_libraries_tables_are_read_alike(library):
    module = pytest.importorskip(library)
    make = module.DataFrame if library == "polars" else module.table
    labels = held(make({"a": [True, False, None], "b": [0, 1, 1]})).train.labels
    np.testing.assert_array_equal(cells(labels), GRID)


@pytest.mark.parametrize(
    "given",
    [
        GRID,
        [[1, 0], [0, 1], [None, 1]],
        list(GRID),
        pd.Series(GRID.tolist()),
        sparse.csr_matrix(GRID),
        np.ma.masked_equal([[1, 0], [0, 1], [9, 1]], 9),
    ],
)
def test_unnamed_columns_are_numbered(given):
    labels = held(given).train.labels
    assert names_of(labels) == ("0", "1")
    np.testing.assert_array_equal(cells(labels), GRID)


def test_a_data_set_may_have_several_labels_but_no_masks():
    torch = pytest.importorskip("torch")
    rows, dataset = torch.zeros(3, 2), torch.utils.data.TensorDataset
    party = Party("p", train=dataset(rows, torch.tensor(GRID)), pool=rows)
    np.testing.assert_array_equal(cells(holdings_of(party).train.labels), GRID)
    with pytest.raises(SetupError, match="Masks"):
        holdings_of(Party("p", train=dataset(rows, torch.zeros(3, 8, 8)), pool=rows))


def test_one_column_is_a_table_only_where_the_task_or_another_set_says_so():
    for one in (TAGS["b"], TAGS[["b"]]):
        assert held(one).train.labels.tolist() == [0, 1, 1]
        assert names_of(held(one, task="multi-label").train.labels) == ("b",)
        assert names_of(held(one, test=(ROWS, TAGS)).train.labels) == ("b",)


def test_train_and_validation_get_the_same_columns_and_test_keeps_its_own():
    other = pd.DataFrame({"B": [1, 1, 0], "c": [0, 0, 1]})
    sets = held(TAGS, validation=(ROWS, other), test=(ROWS, TAGS.add_prefix("t")))
    assert sets.train.labels.dtype == sets.validation.labels.dtype
    np.testing.assert_array_equal(cells(sets.validation.labels)[0], [NAN, 1, 0])
    assert names_of(sets.test.labels) == ("ta", "tb")
    with pytest.raises(SetupError, match="train has named columns, and test has 2 unnamed"):
        _ = held(TAGS, test=(ROWS, GRID)).train


def test_a_row_with_no_label_is_left_out_with_its_weight():
    with pytest.warns(UserWarning, match="left out 1 rows with no label"):
        train = held(TAGS.assign(b=[0, 1, NAN]), fit_params={"sample_weight": [1, 2, 3]}).train
    assert weights_of(train).tolist() == [1, 2]


def test_copies_with_gaps_stay_in_one_fold():
    rows = np.tile(np.arange(12.0), 2)[:, None]
    train = held(np.column_stack([rows[:, 0] % 2, np.full(24, NAN)]), rows).train
    assert groups_of(train).tolist() == 2 * list(range(12))
    folds = Folds.of(train, None, 3, np.random.RandomState(0)).fold_of_row
    assert folds[:12].tolist() == folds[12:].tolist()


def test_a_partys_identity_changes_with_a_label_a_gap_or_a_name():
    tables = [TAGS, TAGS.fillna(0), 1 - TAGS, TAGS.rename(columns={"b": "c"}), TAGS.copy()]
    found = [str(identity(Party("p", train=(ROWS, table), pool=ROWS))) for table in tables]
    assert len(set(found)) == 4
    assert found[0] == found[-1]


def test_no_label_column_is_a_feature():
    whole = ROWS.join(TAGS).assign(theirs=1)
    party = Party("p", train=(whole, TAGS), pool=whole)
    with pytest.warns(UserWarning, match="'a', 'b' are targets"):
        assert holdings_of(party).train.rows.names == ["size", "theirs"]
    check_labels_are_no_features(party, ["a", "b", "absent"])
    with pytest.raises(SetupError, match="'theirs' as features"):
        check_labels_are_no_features(party, ["a", "b", "Theirs"])


def test_events_and_times_are_found_under_any_names_and_in_either_order():
    table = pd.DataFrame({"days": [5, 0, 9], "died": [1, 0, 1]}, index=ROWS.index)
    array = table.astype({"died": bool}).to_records(index=False)
    with pytest.warns(UserWarning, match="'days', 'died' are targets"):
        assert held(array, ROWS.join(table)).pool.names == ["size"]
    for labels in (
        held(array).train.labels,
        held(table, task="survival").train.labels,
        as_labels(table.to_numpy(), "survival"),
        as_labels(as_labels(array)),
    ):
        assert are_observations(labels)
        assert labels.tolist() == [(True, 5), (False, 0), (True, 9)]


@pytest.mark.parametrize(
    ("events", "times", "problem"),
    [
        ([1, 2, 2], [3, 4, 5], "as in R, subtract 1"),
        ([0, 1, 2], [3, 4, 5], "Competing risks"),
        (["dead", "alive", "dead"], [3, 4, 5], "'dead' can't be read.* An event is 1"),
        ([0, 1, NAN], [3, 4, 5], "row 2: there is a time, but no event"),
        ([0, 1, 1], [3, NAN, 5], "row 1: .* no time"),
        ([0, 1, 1], [3, -4, 5], "row 1: the time is negative"),
        ([0, 1, 1], [3, np.inf, 5], "inf can't be read"),
        ([0, 1, 1], pd.date_range("2020", periods=3), "A time is a number"),
    ],
)
def test_doubtful_events_and_times_are_refused(events, times, problem):
    with pytest.raises(SetupError, match=problem):
        as_labels(pd.DataFrame({"status": events, "days": times}), "survival")


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ([["a"], ["a", "b"], []], "lists of tags.*get_dummies"),
        ([{"a"}, {"b"}, {"a"}], "lists of tags"),
        ([["B-PER", "O"], ["O", "O"], ["O", "B-LOC"]], "Token tags"),
        ([[0, 3, 3], [0, 1], [2]], "Token tags"),
        (np.zeros((3, 8, 8)), "Masks"),
        (list(np.zeros((3, 8, 8))), "Masks"),
        (np.zeros((3, 1001)), "1,001 columns"),
        (sparse.csr_matrix((3, 10**9)), "columns, and a run takes 1 to 1,000"),
        (np.full((3, 2, 4), 17.5), "bounding boxes"),
        ([[[3, 4, 20, 30]], [], [[1, 1, 5, 5], [2, 2, 9, 9]]], "bounding boxes"),
        ([{"boxes": [[3, 4, 20, 30]], "labels": [1]}] * 3, "bounding boxes"),
        (TAGS.assign(b=["Dear Sir", "Hello", "Hi"]), "generated text"),
        (TAGS.fillna(-1), "-1 could mean no, or not known"),
        (TAGS.set_axis(["a", "A"], axis=1), "a name of its own"),
    ],
)
def test_other_labels_are_refused_by_name(given, problem):
    with pytest.raises(SetupError, match=problem):
        _ = held(given, task="classification").train


def test_a_mapping_of_series_is_paired_with_the_rows_by_index():
    backwards = {name: TAGS[name][::-1] for name in TAGS}
    np.testing.assert_array_equal(cells(held(backwards).train.labels), GRID)
