"""What an earlier release stored must open. Never regenerate the fixtures: migrate them."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from flower_cl import load
from flower_cl.data.identity import describe
from flower_cl.migrations.settings import differences
from tests.helpers import ROOT, cli

FORMATS = sorted(ROOT.glob("tests/fixtures/format-?"))
ALONE = {
    "format-1": {"lab": 0.837, "satellite": 0.694},
    "format-2": {"lab": 0.789, "satellite": 0.659},
}


@pytest.fixture(autouse=True, params=FORMATS, ids=lambda path: path.name)
def stored(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return request.param.name


@pytest.mark.parametrize(
    "words",
    [
        ["predictions", "--party", "sklearn"],
        ["predictions", "--party", "xgboost"],
        ["predictions", "--party", "torch"],
        ["labels", "--party", "lab"],
        ["labels", "--party", "satellite", "--together"],
    ],
)
def test_a_stored_model_predicts_what_it_did(words):
    said = pd.read_csv(io.StringIO(cli("predict", words[0], "test.csv", *words[1:]).stdout))
    pd.testing.assert_frame_equal(said, pd.read_csv(f"predicted/{words[2]}.csv"), atol=1e-5)


def test_a_stored_run_has_its_scores_history_and_labels(stored):
    result, known = load("labels"), pd.read_csv("known.csv", index_col="field")["soil"]
    assert result.scores["alone"].round(3).to_dict() == ALONE[stored]
    assert result.history["labels"].tolist() == [0, 0, 6, 6, 12, 12]
    assert result.labels.tolist() == known[result.queried].tolist()
    assert set(result.importances["lab"]["columns"]) == {"ph", "drainage"}


def test_a_run_that_waited_for_a_person_carries_on_in_another_place():
    cli("run", "labels.toml", "--out", "paused", "--resume")
    assert load("paused").labels.equals(load("labels").labels)
    pd.testing.assert_frame_equal(load("paused").scores, load("labels").scores, atol=0.01)


def test_a_checkpoint_carries_on():
    summary = Path("predictions/summary.json")
    before = json.loads(summary.read_text())["parties"]
    summary.unlink()
    cli("run", "predictions.toml", "--out", "predictions", "--resume")
    expected = {name: party["together"] for name, party in before.items()}
    for name, score in load("predictions").scores["together"].items():
        assert score > expected[name] - 0.04  # it may now do better, by keeping its own model


@pytest.mark.parametrize("stored", FORMATS[1:], indirect=True, ids=lambda path: path.name)
def test_a_summed_run_carries_on_with_the_keys_that_it_had(stored):
    cli("run", "summed.toml", "--out", "summed", "--resume")
    expected = {"sklearn": 0.667, "xgboost": 0.467, "torch": 0.333}
    assert load("summed").scores["together"].to_dict() == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("stored", FORMATS[1:], indirect=True, ids=lambda path: path.name)
def test_a_stored_run_keeps_its_calibrations_and_its_intervals(stored):
    result = load("calibrated")
    rows = pd.read_csv("test.csv")
    for name, model in result.models.items():
        then = pd.read_csv(f"predicted/calibrated-{name}.csv").select_dtypes(float)
        assert model.calibration is not None
        assert model.predict_proba(rows) == pytest.approx(then.to_numpy(), abs=1e-4)
    assert "-0.211 to +0.145" in repr(result)


def test_a_pretrained_model_is_recognised_from_what_the_first_release_recorded_of_it():
    models = load("predictions").models
    task = f"Task(classes=('clay', 'loam', 'sand'), seed={models['sklearn'].task.seed})"
    recorded = {"Model": {"learner": "<EstimatorLearner>", "features": "Features()", "task": task}}
    assert not list(differences(recorded, describe(models["sklearn"])))
    other_seed = {"Model": recorded["Model"] | {"task": task[:-2] + ")"}}
    assert list(differences(other_seed, describe(models["sklearn"])))
