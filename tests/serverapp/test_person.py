import csv
import json
from pathlib import Path

import pandas as pd
import pytest

from flower_cl import C2AL, Paused, Person, SetupError, simulate
from tests.helpers import Consortium

SHEETS = Path("run/labeling")
WORDS = ["no", "yes"]


class Study:
    def __init__(self, ids=None, show=None):
        self.world = Consortium(pool=30, ids=ids or [f"{n:03}" for n in range(30)])
        self.truth = self.world.truth.map(WORDS.__getitem__)
        self.oracle = Person(show)
        self.go()

    def go(self, *answers, **options):
        options = {"oracle": self.oracle, "budget": 8, "batch_size": 4, "classes": WORDS, **options}
        try:
            return simulate(
                C2AL(answers=answers, **options),
                self.world.parties(model=None)[:2],
                out="run",
                resume=True,
            )
        except Paused as pause:
            return str(pause)

    def asked(self, number):
        return [
            task["data"]["pool_id"]
            for task in json.loads((SHEETS / f"batch-{number:03}.json").read_text())
        ]

    def fill(self, number, labels=None, path=None, **style):
        sheet = SHEETS / f"batch-{number:03}.csv"
        table = pd.read_csv(sheet, dtype=str).assign(
            label=labels or self.truth[self.asked(number)].tolist()
        )
        table.to_csv(path or sheet, index=False, **style)

    def accepted(self):
        queries = json.loads(Path("run/labels.json").read_text())["queries"]
        return {q["id"]: q["label"] for q in queries if q["status"] == "labeled"}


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
