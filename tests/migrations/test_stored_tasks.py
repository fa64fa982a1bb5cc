"""Earlier formats didn't name a run's task, so it is told from what they did store."""

import json

import pytest

from flower_cl.metrics.assessment import Assessment
from flower_cl.migrations.runs import task_of
from flower_cl.storage.files import read_archive
from tests.sources import ROOT


@pytest.mark.parametrize(
    ("run", "task"), [("regression", "regression"), ("predictions", "classification")]
)
def test_a_stored_run_and_its_assessments_get_their_task(run, task):
    folder = ROOT / "tests/fixtures/format-2-runs/finished" / run
    assert task_of(json.loads((folder / "summary.json").read_text())) == task
    stored = [Assessment.restore(read_archive(x)) for x in folder.rglob("assessment.zip")]
    assert {own.task for own in stored} == {task}


def test_label_sharing_that_has_no_class_yet_is_no_regression():
    assert task_of({"family": "label-sharing", "classes": []}) == "classification"
