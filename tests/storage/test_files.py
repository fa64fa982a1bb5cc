import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flower_cl.errors import Damaged, SetupError
from flower_cl.storage.estimators import dump_estimator, restore_estimator
from flower_cl.storage.files import (
    FORMAT,
    append_line,
    as_cell,
    folder_name,
    from_cell,
    from_json,
    keep_aside,
    pack_arrays,
    party_run_folder,
    read_archive,
    read_json,
    unnest,
    unpack_arrays,
    write_archive,
    write_atomically,
)


def test_no_flipped_bit_and_no_cut_makes_an_archive_say_something_else():
    files, path = {"a.json": b"first", "b/é": b"second"}, Path("a.zip")
    write_archive(path, files)
    whole = path.read_bytes()
    spoiled = [whole[:size] for size in range(len(whole))]
    for place, byte in enumerate(whole):
        spoiled += [
            whole[:place] + bytes([byte ^ 1 << bit]) + whole[place + 1 :] for bit in range(8)
        ]
    refusals = []
    for content in spoiled:
        path.write_bytes(content)
        try:
            assert read_archive(path) == files
        except Damaged as error:
            refusals.append(str(error))
    assert len(refusals) > len(spoiled) / 2
    assert all("a.zip is damaged" in text and "backup" in text for text in refusals)


@pytest.mark.parametrize("write", [write_atomically, append_line])
def test_a_file_and_each_new_folder_above_it_are_on_the_disk_under_their_names(write, monkeypatch):
    """A power cut keeps, of each file and folder, only what it held when it was last synced."""
    synced = {}
    fsync = os.fsync

    def note(descriptor):
        fsync(descriptor)
        status = os.fstat(descriptor)
        synced[status.st_ino] = status.st_size
        if stat.S_ISDIR(status.st_mode):
            synced[status.st_ino] = [entry.name for entry in os.scandir(descriptor)]

    monkeypatch.setattr(os, "fsync", note)
    path = Path("state/north/budget.zip")
    write(path, b"charge")
    assert synced[path.stat().st_ino] == path.stat().st_size
    for named in (path, *path.parents[:-1]):
        assert synced[named.parent.stat().st_ino] == [named.name]


def test_a_torn_line_does_not_spoil_the_next():
    path = Path("audit.jsonl")
    append_line(path, b"first")
    path.write_bytes(path.read_bytes() + b"tor\0\0")
    append_line(path, b"second")
    append_line(path, b"third")
    assert path.read_bytes() == b"first\ntor\0\0\nsecond\nthird\n"


def stored(files):
    write_archive(Path("a.zip"), files)
    return read_archive(Path("a.zip"))


def test_a_missing_member_is_named_with_its_archive():
    files = stored({"in/a": b"1", **pack_arrays({"x": np.ones(2)})})
    for members in (files, unnest("in", files), unpack_arrays(files)):
        with pytest.raises(Damaged, match=r"^a\.zip is damaged: it lacks 'b'.*backup"):
            members["b"]


@pytest.mark.parametrize("lost", ["estimator.json", "estimator.pkl"])
def test_half_an_estimator_is_damaged(lost):
    files = dump_estimator(object())
    del files[lost]
    with pytest.raises(Damaged, match=rf"a\.zip is damaged: it lacks '{lost}'"):
        restore_estimator(stored(files))


def test_a_cut_array_is_damaged():
    whole = pack_arrays({"x": np.ones(2)})["x.npy"]
    for size in range(len(whole)):
        with pytest.raises(Damaged, match=r"x\.npy is no array"):
            unpack_arrays({"x.npy": whole[:size]})


@pytest.mark.parametrize("read", [read_archive, read_json])
def test_a_missing_file_is_named(read):
    with pytest.raises(Damaged, match=r"gone is missing.*backup"):
        read(Path("gone"))


@pytest.mark.parametrize(
    "content", [b"", b'{"format": 1, "a', b"\xff", b"[1]", b"{}", b'{"format": "1", "a": 1}']
)
def test_json_that_is_not_ours_is_damaged(content):
    with pytest.raises(Damaged, match=r"run\.json is damaged.*backup"):
        from_json(content, "run.json")


def test_json_that_lacks_a_key_is_damaged():
    with pytest.raises(Damaged, match="lacks 'b'"):
        from_json(b'{"format": 1, "a": 1}', needs=["a", "b"])


def test_every_format_so_far_is_read_and_a_later_one_asks_for_an_upgrade():
    for number in range(1, FORMAT + 1):
        assert from_json(json.dumps({"format": number, "a": 1}).encode()) == {"a": 1}
    with pytest.raises(SetupError, match="Upgrade") as raised:
        from_json(json.dumps({"format": FORMAT + 1}).encode())
    assert not isinstance(raised.value, Damaged)


def test_a_copy_that_was_kept_aside_is_never_replaced():
    path, kept = Path("labels.csv"), []
    for text in ("one", "two"):
        path.write_text(text)
        kept.append(keep_aside(path))
    assert [copy.read_text() for copy in kept] == ["one", "two"]


@pytest.mark.parametrize("text", ["+", "-", "--", "+/-", "=", "-1", "+1", "-0.5", "-1e-3", "'tis"])
def test_text_that_is_no_formula_is_written_as_it_is(text):
    assert as_cell(text) == text


@pytest.mark.parametrize("text", ["=1", " =A1", "\t=A1", "-A1", "+1+1", "@SUM(A1)", "-1\n+cmd|x"])
def test_a_formula_is_quoted(text):
    assert as_cell(text) == f"'{text}"


@given(st.text("'=+-@1x ", max_size=5))
def test_quoting_can_be_undone(text):
    assert from_cell(as_cell(text)) == text


def test_long_names_get_folders_of_their_own():
    names = ["/" * 90, "/" * 91, "🌾" * 25, "北" * 100, "北" * 99 + "京", "𠀀" * 100]
    names.append(folder_name(names[0]))
    for name in names:
        party_run_folder(Path("parties"), name, "1").mkdir(parents=True)
    assert len(list(Path("parties").iterdir())) == len(names)


def test_a_name_that_fits_keeps_its_folder():
    assert folder_name("/" * 85) == "%2F" * 85
    assert folder_name("北" * 85) == "北" * 85
    assert folder_name(".a_b-c~ (é)%") == "%2Ea_b-c~ (é)%25"
