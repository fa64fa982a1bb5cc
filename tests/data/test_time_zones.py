"""A model sees the hour and the weekday where its rows are from."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import Pipeline

from flower_cl.data.features import Features
from flower_cl.data.rows import Table
from flower_cl.data.tables.by_row import read_by_row
from flower_cl.data.tables.files import Roles, read_file
from flower_cl.data.tables.formats import PLAIN
from flower_cl.data.tables.schema import infer_schema
from flower_cl.learners.export.pipelines import reading_steps

CLOCK = pd.DataFrame({"when": pd.to_datetime(["2025-01-06 00:30", "2025-07-06 23:30"])})
PARTS = [[1, 0, 0], [7, 6, 23]]
"""Month, weekday and hour."""
TOKYO = ["2025-01-06T00:30+09:00", "2025-07-06T23:30+09:00"]
BERLIN = ["2025-01-06 00:30:00+01:00", "2025-07-06 23:30:00+02:00"]


def at(zone, stored=None):
    local = CLOCK["when"].dt.tz_localize(zone)
    return pd.DataFrame({"when": local.dt.tz_convert(stored or zone)})


def from_file(texts):
    Path("rows.csv").write_text("\n".join(["when", *texts]))
    file = read_file(Path("rows.csv"), PLAIN, Roles(), labeled=False)
    return file.rows(infer_schema([(file.cells, PLAIN)]))


def read_by_an_export(features, rows):
    return pickle.loads(pickle.dumps(Pipeline(reading_steps(features)))).transform(rows)


def assert_local(pool, *given, own=None):
    features = Features.restore(Features.learn(pool, own, encode=True, scale=False).dump())
    for rows in given:
        encoded = features(rows)
        assert encoded[:, 1:].tolist() == PARTS
        exported = features.encoder.transformer.transform(read_by_an_export(features, rows))
        np.testing.assert_array_equal(exported.astype(np.float32), encoded)


def test_a_model_reads_every_time_in_its_columns_zone():
    typed = pd.DataFrame({"when": [BERLIN[0], "2025-07-06 23:30"]})
    in_utc = pd.DataFrame({"when": ["2025-01-05T23:30Z", "2025-07-06T21:30Z"]})
    berlin = at("Europe/Berlin")
    assert_local(Table.of(berlin), berlin, at("Europe/Berlin", "Asia/Tokyo"), CLOCK, typed, in_utc)


def test_a_pool_in_utc_is_read_in_the_zone_of_the_partys_own_rows():
    pool = at("Asia/Tokyo", "UTC")
    assert_local(Table.of(pool), pool, at("Asia/Tokyo"), own=at("Asia/Tokyo"))


def test_a_model_that_has_met_no_zone_reads_each_time_by_its_own_clock():
    assert_local(Table.of(CLOCK), CLOCK, at("America/Lima"), pd.DataFrame({"when": BERLIN}))


@pytest.mark.parametrize("texts", [TOKYO, BERLIN], ids=["one offset", "summer time"])
def test_a_files_offsets_are_kept(texts):
    pool = from_file(texts)
    by_row = read_by_row(Path("rows.csv"), PLAIN, Roles(), ["when"], labeled=False)
    assert pool.plain["when"].dt.hour.tolist() == [0, 23]
    assert_local(pool, pool.plain, pd.DataFrame({"when": texts}), by_row.rows(pool.schema).plain)


def test_a_zone_does_not_change_a_pools_fingerprint():
    in_utc = Table.of(at("Asia/Tokyo", "UTC"))
    assert from_file(TOKYO).fingerprint() == in_utc.fingerprint()


def test_a_pipeline_gets_a_files_times_in_their_zone():
    features = Features.learn(from_file(TOKYO))
    for rows in (CLOCK, pd.DataFrame({"when": TOKYO})):
        for read in (features(rows), read_by_an_export(features, rows)):
            assert read["when"].tolist() == at("Asia/Tokyo")["when"].tolist()
