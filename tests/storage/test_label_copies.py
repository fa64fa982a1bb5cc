"""labels.json and labels.csv: either can replace the other, and neither is ever misread."""

import shutil
import warnings
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flower_cl.errors import Damaged, SetupError
from flower_cl.storage.queries import read_queries, write_queries
from tests.helpers import ROOT

HERE, JSON, CSV = Path(), Path("labels.json"), Path("labels.csv")


def entry(key, label, status="labeled"):
    return {
        "id": key, "round": 1, "party": "lab", "chosen_by": "chance", "status": status,
        "label": label,
    }  # fmt: skip


ENTRIES = [entry("007", "=clay"), entry("8", 1), entry("9", None, "skipped")]


def typed(entries):
    return [{key: (type(value), value) for key, value in one.items()} for one in entries]


def read_quietly():
    with warnings.catch_warnings(action="ignore"):
        return read_queries(HERE).entries


def spoilings(whole):
    yield from (whole[:size] for size in range(len(whole)))
    for place, byte in enumerate(whole):
        yield whole[:place] + bytes([byte ^ 1 << place % 8]) + whole[place + 1 :]


@pytest.mark.parametrize("path", [JSON, CSV], ids=str)
def test_whatever_happens_to_one_copy_the_other_has_the_labels(path):
    write_queries(HERE, ENTRIES)
    for content in spoilings(path.read_bytes()):
        path.write_bytes(content)
        assert typed(read_quietly()) == typed(ENTRIES), content


@pytest.mark.parametrize(("path", "gone"), [(JSON, CSV), (CSV, JSON)], ids=str)
def test_a_last_copy_is_read_right_or_refused(path, gone):
    write_queries(HERE, ENTRIES)
    gone.unlink()
    refusals = []
    for content in spoilings(path.read_bytes()):
        path.write_bytes(content)
        try:
            assert typed(read_quietly()) == typed(ENTRIES), content
        except SetupError as error:
            refusals.append(str(error))
    assert len(refusals) > len(content)
    assert all("labels.json" in text and "ut back" in text for text in refusals)


TEXTS = st.text(max_size=6) | st.text("'=-+01.,e \r\n\0", max_size=4)
LABELS = TEXTS | st.integers() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False)


@given(key=TEXTS | st.integers(), label=LABELS)
def test_the_table_alone_gives_back_every_value_with_its_type(key, label):
    write_queries(HERE, [entry(key, label)])
    JSON.unlink()
    assert typed(read_quietly()) == typed([entry(key, label)])


def test_the_table_survives_being_sorted_and_saved_by_a_spreadsheet():
    write_queries(HERE, ENTRIES)
    pd.read_csv(CSV)[::-1].to_csv(CSV, index=False, sep=";", encoding="utf-8-sig")
    JSON.unlink()
    with pytest.warns(UserWarning, match="labels.json is missing, so the labels come from"):
        assert typed(read_queries(HERE).entries) == typed(ENTRIES)


def test_an_old_backup_does_not_win_over_the_later_copy():
    write_queries(HERE, ENTRIES[:1])
    backup = JSON.read_bytes()
    write_queries(HERE, ENTRIES)
    JSON.write_bytes(backup)
    with pytest.warns(UserWarning, match="out of date"):
        assert read_queries(HERE).entries == ENTRIES


def test_copies_that_disagree_are_refused_where_the_table_has_more_to_lose():
    write_queries(HERE, [entry("007", "sand")])
    other = JSON.read_bytes()
    write_queries(HERE, ENTRIES)
    JSON.write_bytes(other)
    with pytest.raises(Damaged, match="disagree"):
        read_queries(HERE)


def test_the_table_of_format_1_can_replace_the_json_too():
    shutil.copytree(ROOT / "tests/fixtures/format-1/paused", HERE, dirs_exist_ok=True)
    whole = read_queries(HERE).entries
    JSON.unlink()
    with pytest.warns(UserWarning, match="no checksums"):
        assert typed(read_queries(HERE).entries) == typed(whole)
