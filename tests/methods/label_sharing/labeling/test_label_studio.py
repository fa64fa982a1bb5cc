"""Every export here is made by Label Studio's own converter, from the run's own config."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

from flower_cl import SetupError
from flower_cl.methods.label_sharing.labeling.answer_files import read_answers
from flower_cl.methods.label_sharing.labeling.ledger import Query
from flower_cl.methods.label_sharing.labeling.sheets import shown_columns, write_sheet
from tests.methods.label_sharing.helpers import SHEETS, WORDS, Study

pytestmark = pytest.mark.usefixtures("no_reports")

FORMATS = ["JSON", "JSON_MIN", "CSV", "TSV"]
COLUMNS = ["petal length (cm)", "a.b", "a b", "größe", "土", "$USD", "data", "history", "id", 7]
SHOW = pd.DataFrame([[f"cell {n}" for n in range(len(COLUMNS))]], ["a"], COLUMNS)
REJECTED = {"last_action": "rejected", "reviews": [{"accepted": False}]}


def by(name, *choices, control="label", **fields):
    result = {"from_name": control, "to_name": "pool_id", "type": "choices"}
    return {
        "completed_by": {"email": f"{name}@example.org"},
        "result": [result | {"value": {"choices": list(choices)}}] if choices else [],
        **fields,
    }


def export(form, *annotations, batch=1, control="label", **fields):
    """The batch's first tasks, each with its list of annotations."""
    from label_studio_sdk.converter import Converter

    tasks = json.loads((SHEETS / f"batch-{batch:03}.json").read_text())
    done = [
        {"id": number, "annotations": of_task, **task, **fields}
        for number, (task, of_task) in enumerate(zip(tasks, annotations, strict=False))
    ]
    Path("project.json").write_text(json.dumps(done))
    config = (SHEETS / "label-studio.xml").read_text().replace('"label"', f'"{control}"')
    Converter(config, ".").convert("project.json", form, form, is_dir=False)
    [path] = Path(form).iterdir()
    return path


def decided(form, *annotations, **options):
    """What an export says of the row "a", with no run around it."""
    write_sheet(SHEETS, [Query("a", 1, "north", "chance")], WORDS, SHOW)
    answers = read_answers(export(form, list(annotations), **options), shown_columns(SHOW))
    return [(answer.text, answer.standing) for answer in answers]


def history(*actions):
    events = [{"action": x, "created_at": f"2026-01-0{day + 1}"} for day, x in enumerate(actions)]
    return {"history": events[::-1]}


def test_every_column_is_shown_under_its_name():
    from label_studio_sdk.label_interface import LabelInterface

    write_sheet(SHEETS, [Query("a", 1, "north", "chance")], ["$5", "skip"], SHOW)
    config = (SHEETS / "label-studio.xml").read_text()
    [task] = json.loads((SHEETS / "batch-001.json").read_text())
    interface = LabelInterface(config)
    interface.validate()
    assert interface.validate_task(task)

    def rendered(tag):
        """As the editor fills in its variables."""
        values = [node.get("value") for node in ElementTree.fromstring(config).iter(tag)]
        variable = re.compile(r"\$([\w\[\].{}]+)", re.ASCII)
        return [variable.sub(lambda key: task["data"][key[1]], value) for value in values]

    dollar = "\N{FULLWIDTH DOLLAR SIGN}"
    assert rendered("Header") == [str(name).replace("$", dollar) for name in COLUMNS]
    assert rendered("Text") == ["a", *SHOW.loc["a"]]
    assert rendered("Choice") == [f"{dollar}5", "skip", "skip*"]


@pytest.mark.parametrize("form", FORMATS)
def test_a_majority_decides_a_skip_is_kept_and_a_tie_is_named(form):
    study = Study(words=["$5", "skip"])
    offered = ElementTree.parse(SHEETS / "label-studio.xml").iter("Choice")
    cheap, hop, skip = (choice.get("value") for choice in offered)
    won, skipped, tied, abstained = study.asked(1)
    path = export(
        form,
        [by("ann", hop), by("bo", cheap), by("cy", cheap)],
        [by("ann", skip)],
        [by("ann", cheap), by("ann", cheap), by("bo", hop)],
        [by("ann", skip), by("bo", skip), by("cy", hop), by("di", cheap, was_cancelled=True)],
    )
    with pytest.raises(SetupError, match=f"tie on id '{tied}'") as raised:
        study.go(path)
    assert f"ann@example.org says '{cheap}'" in str(raised.value)
    assert "bo@example.org says 'skip'" in str(raised.value)
    assert study.accepted() == {won: "$5", abstained: "skip"}

    study.fill(1, ["", "", "$5", ""])
    assert "'skip*'" in study.go(path)
    assert study.accepted()[tied] == "$5"
    assert skipped not in study.asked(2)


def test_ground_truth_outweighs_a_majority_unless_it_was_rejected():
    majority = by("bo", "no"), by("cy", "no")
    assert decided("JSON", by("ann", "yes", ground_truth=True), *majority) == [("yes", "given")]
    rejected = by("ann", "yes", ground_truth=True, **REJECTED)
    assert decided("JSON", rejected, *majority) == [("no", "given")]
    both = by("ann", "yes", ground_truth=True), by("di", "no", ground_truth=True)
    assert decided("JSON", *both, *majority) == [("yes", "tied"), ("no", "tied")]


@pytest.mark.parametrize(
    ("form", "review", "standing"),
    [
        ("JSON", {"last_action": "rejected"}, "rejected"),
        ("JSON", {"reviews": [{"accepted": True}, {"accepted": False}]}, "rejected"),
        ("JSON", {"reviews": [{"accepted": False}, {"accepted": True}]}, "given"),
        ("JSON", REJECTED | {"last_action": "updated"}, "given"),
        ("JSON", REJECTED | {"last_action": "fixed_and_accepted"}, "given"),
        ("CSV", history("submitted", "rejected", "draft_created"), "rejected"),
        ("TSV", history("submitted", "accepted", "rejected"), "rejected"),
        ("CSV", history("submitted", "rejected", "updated"), "given"),
    ],
)
def test_the_last_word_on_an_annotation_holds(form, review, standing):
    assert decided(form, by("ann", "yes", **review)) == [("yes", standing)]


def test_rejected_rows_stay_open_and_a_late_rejection_is_told():
    study = Study()
    first, second, *_ = study.asked(1)
    rejected = [by("ann", "yes", **REJECTED), by("bo", was_cancelled=True)]
    with pytest.raises(SetupError, match=f"no answer.*rejected.*'{first}'"):
        study.go(export("JSON", rejected))
    with pytest.warns(UserWarning, match=f"'{first}': they stay open"):
        study.go(export("JSON", rejected, [*rejected, by("cy", "no")]))
    assert study.accepted() == {second: "no"}
    assert study.asked(2)[0] == first
    with pytest.warns(UserWarning, match=f"'{second}', which the run had accepted"):
        study.go(export("JSON", [], [by("cy", "no", **REJECTED)]))


@pytest.mark.parametrize("form", ["JSON_MIN", "CSV"])
def test_a_format_that_hides_reviews_is_warned_of(form):
    with pytest.warns(UserWarning, match="can't say which annotations a reviewer rejected"):
        decided(form, by("ann", "yes", **REJECTED), agreement=100)


@pytest.mark.parametrize("form", FORMATS)
def test_a_config_of_the_users_own(form):
    assert decided(form, by("ann", "yes", control="mood"), control="mood") == [("yes", "given")]
    assert decided(form, by("ann", "yes", "no")) == [("yes", "tied"), ("no", "tied")]


def test_other_controls_are_no_answers():
    def with_another(control):
        annotation = by("ann", "yes", control=control)
        annotation["result"] += by("ann", "no", control="is_sure")["result"]
        annotation["result"] += [{"type": "relation"}]
        return annotation

    assert decided("JSON", with_another("label")) == [("yes", "given")]
    with pytest.raises(SetupError, match="any of 'is_sure', 'mood'"):
        decided("JSON", with_another("mood"))
    with pytest.raises(SetupError, match=r"no answer.*'textarea'"):
        decided("JSON", {"result": [{"type": "textarea", "value": {"text": ["yes"]}}]})


@pytest.mark.parametrize("form", FORMATS)
def test_an_export_with_no_answer_says_so(form):
    for annotations in ([], [by("ann")]):
        with pytest.raises(SetupError, match="found no answer"):
            decided(form, *annotations)
    for path in (export(form), SHEETS / "batch-001.json"):
        with pytest.raises(SetupError, match=f"{path.name}: found no answer"):
            read_answers(path)
