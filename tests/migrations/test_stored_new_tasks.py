"""Runs of format 5 with several labels, several numbers and survival. They are never regenerated.

Each has two estimators and a net, and where there are columns each party lacks one. A stopped run
was interrupted after round 1. With several numbers, the party "north" had not yet connected then.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flower_cl import load, load_scenario, simulate
from tests.helpers import ROOT

pytestmark = pytest.mark.usefixtures("no_reports", "one_process")

ANSWERS = {
    "multi-label": "predict_proba",
    "multi-output": "predict",
    "survival": "predict_survival",
}


@pytest.fixture
def expected(task):
    with tarfile.open(ROOT / "tests/fixtures/tasks-in-format-5.tar.xz") as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_text())[task]


@pytest.mark.parametrize("task", ANSWERS)
def test_a_finished_run_has_its_scores_and_its_models(task, expected):
    result = load(f"finished/{task}")
    assert result.scores["together"].to_dict() == pytest.approx(expected["together"])
    for party, first_rows in expected["first_rows"].items():
        said = getattr(result.models[party], ANSWERS[task])(pd.read_csv("pool.csv")[:3])
        np.testing.assert_allclose(said, first_rows, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("task", ANSWERS)
def test_a_stopped_run_resumes_with_what_it_had_learned(task, expected):
    folder = Path("stopped", task)
    rounds_before = (folder / "metrics.csv").read_text()
    scenario = load_scenario(f"{task}.toml")
    result = simulate(scenario.strategy, scenario.parties, out=folder, resume=True)
    assert (folder / "metrics.csv").read_text().startswith(rounds_before)
    assert result.scores["together"].to_dict() == pytest.approx(expected["together"], abs=0.05)
