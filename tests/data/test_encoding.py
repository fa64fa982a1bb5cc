"""The fast paths for reading and encoding a table give what the simple ones do."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from flower_cl.data.encoding import Encoder
from flower_cl.data.kinds import as_rows
from flower_cl.data.tables.formats import PLAIN
from flower_cl.data.tables.plain import plain_values
from flower_cl.data.tables.reader import (
    NO_VALUE,
    USUAL,
    Column,
    bare_numbers,
    conform,
    parse_numbers,
)
from flower_cl.data.tables.schema import infer_schema


def table(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "size": rng.lognormal(size=rows),
            "soil": rng.choice(["clay", "Sand ", None, f"kind {seed}"], rows),
            "depth": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
            "note": [f"word{one} and {two}" for one, two in rng.integers(300, size=(rows, 2))],
            "day": pd.to_datetime(rng.integers(2**30, size=rows), unit="s"),
            "farm": [f"farm{number}" for number in rng.integers(90, size=rows)],
            "count": rng.integers(9, size=rows),
            "nothing": np.inf,
        }
    )


def one_by_one(rows):
    columns = {}
    for position, (name, column) in enumerate(rows.schema.items()):
        for suffix, values in plain_values(rows.plain[name], column.kind).items():
            columns[f"{position}{suffix}"] = pd.Series(values, dtype=values.dtype)
    return pd.DataFrame(columns)


@pytest.mark.parametrize(
    "columns",
    [
        ["size", "count"],
        ["size", "depth", "count"],
        ["depth", "nothing"],
        ["soil", "farm"],
        ["note"],
        ["size", "count", "note"],
        ["size", "count", "soil"],
        list(table(1, 0)),
    ],
    ids="-".join,
)
def test_the_encoder_gives_the_bits_of_a_fit_to_the_columns_one_by_one(columns):
    pool, own, new = (as_rows(table(201 - seed, seed)[columns], "") for seed in range(3))
    encoder = Encoder.fit([pool, own])
    refitted = clone(encoder.transformer).fit(pd.concat([one_by_one(pool), one_by_one(own)]))
    expected = refitted.transform(one_by_one(new))
    assert encoder.transformer.output_indices_ == refitted.output_indices_
    assert (encoder.transformer.get_feature_names_out() == refitted.get_feature_names_out()).all()
    # Earlier releases stored transformers that were fitted to the columns in the table's order.
    for ours in encoder, Encoder(refitted):
        assert (ours.transformer.transform(one_by_one(new)) == expected).all()
        assert (ours(new) == expected.astype(np.float32)).all()
        assert ours(new).flags.c_contiguous == expected.flags.c_contiguous  # sums depend on it
        assert ours.size == expected.shape[1]
        assert ours(new.take(slice(0))).shape == (0, ours.size)


@pytest.mark.parametrize(
    "cell", ["-.5", "1E3", "007", "+5.", "1_0", "1e999", "1-2", "inf", "1,5", " 3", "e", 2.5, None]
)
def test_a_column_is_read_at_once_only_where_that_changes_nothing(cell):
    cells = pd.Series(["0.1", cell, "N/A", "-"], dtype=object)
    numbers = bare_numbers(cells, NO_VALUE, USUAL)
    assert (numbers is not None) == (cell in {"-.5", "1E3", "007", "+5."})
    if numbers is not None:
        np.testing.assert_array_equal(numbers, parse_numbers(cells, USUAL))
        assert infer_schema([(cells.to_frame("x"), PLAIN)])["x"].kind == "number"


def test_only_the_columns_with_a_marker_among_their_numbers_change():
    frame = pd.DataFrame({"a": [1, -999], "b": [3, 4], "c": [-999, 5]}, index=[7, 7])
    marked = Column("number", missing=frozenset({"-999"}))
    read = conform(frame, {"a": marked, "b": marked, "c": Column("number")}, "rows")
    pd.testing.assert_frame_equal(read, frame.assign(a=[1, np.nan]))
