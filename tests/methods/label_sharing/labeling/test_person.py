import csv
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

from flower_cl import C2AL, Person, SetupError, load, simulate
from tests.helpers import ROOT, cli
from tests.methods.label_sharing.helpers import SHEETS, WORDS, Study

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")


def test_a_person_gets_what_a_function_would():
    study = Study()
    study.fill(1)
    assert "batch-002.csv" in study.go()
    study.fill(2)
    result = study.go()
    expected = simulate(
        C2AL(oracle=study.truth, budget=8, batch_size=4, classes=WORDS),
        study.world.parties(model=None)[:2],
    )
    assert result.labels.equals(expected.labels)
    assert result.scores.equals(expected.scores)
    assert study.go().labels.equals(result.labels)


def test_blanks_are_asked_again_skips_are_not_and_repeating_is_harmless():
    study = Study()
    assert "batch-001.csv" in study.go()
    done, skipped, *blank = study.asked(1)
    study.fill(1, [" YES", "Skip", "", ""], "mine.csv", sep=";")
    assert study.go("mine.csv") == study.go("mine.csv") == study.go()
    assert study.accepted() == {done: "yes"}
    assert study.asked(2)[:2] == blank
    assert skipped not in study.asked(2)


def test_a_half_filled_sheet_is_never_overwritten():
    study = Study()
    study.fill(1, ["perhaps", "", "", ""])
    before = (SHEETS / "batch-001.csv").read_bytes()
    with pytest.raises(SetupError):
        study.go()
    assert (SHEETS / "batch-001.csv").read_bytes() == before


def test_bad_rows_are_reported_by_row_and_the_rest_are_kept():
    study = Study()
    a, b, c, d = study.asked(1)
    Path("mine.csv").write_text(
        f"pool_id,label\n{a},yes\n999,no\n{b},yse\n{c},yes\n{c},no\n{d},no\n"
    )
    with pytest.raises(SetupError) as raised:
        study.go("mine.csv")
    for part in (
        "row 3: the id '999'",
        "row 4: 'yse' is not a class. Did you mean 'yes'?",
        "row 5 says 'yes'",
        "row 6 says 'no'",
    ):
        assert part in str(raised.value)
    Path("mine.csv").write_text(f"pool_id,label\n{a},no\n")
    with pytest.raises(SetupError, match=r"row 2: 'no' .* conflicts with the accepted 'yes'"):
        study.go("mine.csv")
    assert study.accepted() == {a: "yes", d: "no"}


def test_a_new_class_is_accepted_once_it_is_declared():
    study = Study()
    study.fill(1, ["maybe", "no", "yes", "no"])
    with pytest.raises(SetupError, match="add it to the strategy's classes"):
        study.go()
    assert "'maybe'" in study.go(classes=[*WORDS, "maybe"])


def test_ids_that_a_spreadsheet_turned_into_numbers_are_found():
    study = Study()
    Path("mine.csv").write_text(
        "pool_id,label\n" + "".join(f"{int(key)},no\n" for key in study.asked(1))
    )
    study.go("mine.csv")
    assert list(study.accepted()) == study.asked(1)


def annotation(*choices, cancelled=False):
    return {
        "was_cancelled": cancelled,
        "result": [{"from_name": "x", "value": {"choices": list(choices)}}] if choices else [],
    }


def test_label_studios_json_export():
    study = Study()
    a, b, c, d = study.asked(1)
    notes = {
        a: [annotation("yes")],
        b: [annotation("yes", cancelled=True)],
        c: [],
        d: [annotation(cancelled=True), annotation("no")],
    }
    tasks = [
        {"id": 50 + i, "data": {"pool_id": key}, "annotations": x}
        for i, (key, x) in enumerate(notes.items())
    ]
    Path("export.json").write_text(json.dumps(tasks))
    study.go("export.json")
    assert study.accepted() == {a: "yes", d: "no"}
    assert {b, c} & set(study.asked(2)) == {c}


@pytest.mark.parametrize("control", ["label", "sentiment"])
def test_label_studios_csv_export(control):
    study = Study()
    a, b, *_ = study.asked(1)
    Path("export.csv").write_text(
        f'"annotation_id","annotator","created_at","id","{control}","lead_time","pool_id","updated_at"\n'
        f'1,"1","2026-01-01",11,"no",2.5,"{a}","2026-01-01"\n2,"1","2026-01-01",12,"yes",1.0,"{b}","2026-01-01"\n'
    )
    study.go("export.csv")
    assert study.accepted() == {a: "no", b: "yes"}


def test_no_text_on_the_sheet_can_become_a_formula():
    ids = [f"=1+{n}" for n in range(30)]
    study = Study(ids, show=pd.DataFrame({"@note": "+cmd|' /C calc'!A0", "size": -1.5}, ids))
    with (SHEETS / "batch-001.csv").open(encoding="utf-8-sig", newline="") as sheet:
        header, first, *_ = csv.reader(sheet)
    assert header == ["pool_id", "label", "'@note", "size"]
    assert first == [f"'{study.asked(1)[0]}", "", "'+cmd|' /C calc'!A0", "-1.5"]
    study.fill(1)
    study.go()
    assert list(study.accepted()) == study.asked(1)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_sheet_in_another_encoding_is_resumed_with_the_setting_that_the_error_names(encoding):
    ids = [f"é{n}" for n in range(30)]
    show = pd.DataFrame({"größe": "5 €"}, ids)
    study = Study(ids, show, words=["été", "hiver"])
    study.fill(1, encoding=encoding)
    with pytest.raises(SetupError, match=r'batch-001.csv.*Person\(encoding="cp1252"\)'):
        study.go()
    assert study.accepted() == {}
    study.oracle = Person(show, encoding=encoding)
    assert "batch-002.csv" in study.go()
    assert "batch-002.csv" in study.go()  # that one is still as it was written, in UTF-8
    study.fill(2, encoding=encoding)
    assert study.go().labels.to_dict() == study.truth[study.asked(1) + study.asked(2)].to_dict()


@pytest.mark.parametrize("encoding", ["windows", "hex", None])
def test_an_unknown_encoding_is_refused_at_once(encoding):
    with pytest.raises(SetupError, match="must name an encoding"):
        Person(encoding=encoding)


def test_control_characters_break_neither_the_sheet_nor_label_studio():
    ids = [f"i\0{n}" for n in range(30)]
    show = pd.DataFrame({"no\x0bte": "a\0b\x1a\r\nc", "plain": "\x07"}, ids)
    study = Study(ids, show, words=["bell\x07", "two\nlines\0"])
    offered = ElementTree.parse(SHEETS / "label-studio.xml").findall("Choices/Choice")
    *choices, _ = [choice.get("value") for choice in offered]
    assert choices == [r"bell\x07", "two\nlines\\x00"]
    study.fill(1, choices * 2)
    study.go()
    notes = [[annotation(choice)] for choice in choices * 2]
    tasks = json.loads((SHEETS / "batch-002.json").read_text())
    export = [task | {"annotations": x} for task, x in zip(tasks, notes, strict=True)]
    Path("export.json").write_text(json.dumps(export))
    labels = study.go("export.json").labels
    assert labels.to_dict() == dict(
        zip(study.asked(1) + study.asked(2), study.words * 4, strict=True)
    )


def test_a_sheet_that_was_cut_is_written_again():
    study = Study()
    sheet = SHEETS / "batch-001.csv"
    whole = sheet.read_bytes()
    sheet.write_bytes(b"".join(whole.splitlines(keepends=True)[:2]))
    with pytest.warns(UserWarning, match="had lost rows"):
        study.go()
    assert sheet.read_bytes() == whole


def test_filled_sheets_without_their_ledger_are_refused_and_kept():
    study = Study()
    study.fill(1)
    filled = (SHEETS / "batch-001.csv").read_bytes()
    for name in ("labels.json", "labels.csv"):
        Path("run", name).unlink()
    with pytest.raises(SetupError, match=r"the sheet of round 1.*backup"):
        study.go()
    assert (SHEETS / "batch-001.csv").read_bytes() == filled


def test_a_scenario_can_be_given_the_encoding_on_resuming():
    shutil.copytree(ROOT / "tests/fixtures/format-1", ".", dirs_exist_ok=True)
    sheet = Path("paused/labeling/batch-002.csv")
    pd.read_csv(sheet).assign(note="très sûr").to_csv(sheet, index=False, encoding="cp1252")
    command = "run", "labels.toml", "--out", "paused", "--resume"
    assert 'oracle = { encoding = "cp1252" }' in " ".join(cli(*command).output.split())
    cli(*command, "--set", 'oracle={encoding="cp1252"}')
    assert load("paused").labels.equals(load("labels").labels)
