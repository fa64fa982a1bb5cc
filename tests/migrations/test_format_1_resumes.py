"""Runs that format 1's release stopped halfway carry on under today's algorithm and defaults."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from flower_cl import SetupError, load, load_scenario, simulate
from flower_cl.client.selection import Comparison
from flower_cl.core.settings import amended
from flower_cl.metrics.assessment import Decision
from tests.helpers import ROOT, Wire, first_scores_of

pytestmark = pytest.mark.usefixtures("no_reports")

FAMILIES = ["predictions", "labels"]


@pytest.fixture(autouse=True)
def stopped_runs():
    shutil.copytree(ROOT / "tests/fixtures/halfway-in-0.1.0", ".", dirs_exist_ok=True)


def resumed(family, **stated):
    scenario = load_scenario(f"{family}.toml", changes=stated)
    return simulate(scenario.strategy, scenario.parties, out=family, resume=True)


def so_far(folder):
    labels = Path(folder, "labels.csv")
    bought = pd.read_csv(labels)["id"].tolist() if labels.exists() else []
    return first_scores_of(pd.read_csv(Path(folder, "metrics.csv"))), bought


def assert_carried_on(result, family, before):
    """With what it had learned and bought, to the length and about the scores that it was due."""
    due = json.loads(Path("expected.json").read_text())[family]
    first_scores, bought = before
    assert first_scores_of(result.history) == first_scores
    assert (result.queried[: len(bought)], len(result.queried)) == (bought, len(due["queried"]))
    assert result.summary["rounds"] <= due["rounds"]
    assert result.scores["together"].mean() > pd.Series(due["scores"]["together"]).mean() - 0.1
    assert result.summary["exchange"] == "sealed"
    assert json.loads((result.folder / "run.json").read_text())["settings"]["calibrate"]


@pytest.mark.parametrize("family", FAMILIES)
def test_in_a_simulation(family):
    before = so_far(family)
    assert_carried_on(resumed(family), family, before)


@pytest.mark.parametrize("family", FAMILIES)
def test_at_sites_that_were_ahead_of_their_coordinator(family):
    folder = f"{family}-at-sites"
    before = so_far(folder)
    scenario = load_scenario(f"{family}.toml")
    wire = Wire(scenario.parties, folder=f"{folder}/parties")
    wire.start(amended(scenario.strategy, out=folder, resume=True))
    assert_carried_on(load(folder), family, before)
    assert {type(reply).__name__ for _, _, reply in wire.log}.isdisjoint({"Predictions", "Voices"})


def test_its_models_are_calibrated_as_todays_are(monkeypatch):
    taking = Decision(verdict="gained", why="here both would keep their own, which is uncalibrated")
    monkeypatch.setattr(Comparison, "decide", lambda *_, **__: taking)
    assert any(model.calibration for model in resumed("predictions").models.values())


def test_a_default_that_has_changed_gives_way_unless_it_is_stated():
    def sampling(**stated):
        resumed("labels", **stated)
        return json.loads(Path("labels/run.json").read_text())["settings"]["sampling"]

    assert sampling() == "balanced"
    shutil.rmtree("labels")
    shutil.copytree(ROOT / "tests/fixtures/halfway-in-0.1.0/labels", "labels")
    assert sampling(sampling="least-confidence") == "least-confidence"


def test_a_robust_run_resumes_under_todays_rule():
    shutil.copytree(ROOT / "tests/fixtures/robust-in-0.1.0", ".", dirs_exist_ok=True)
    result = resumed("robust")
    assert result.models.keys() == json.loads(Path("robust.json").read_text()).keys()
    assert result.scores["together"].notna().all()


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({"temperature": 2.0}, "temperature was 0.5 and is now 2.0"),
        ({"match": "id"}, "match was 'rows' and is now 'id'"),
        ({"exchange": "summed"}, "exchange was 'open' and is now 'summed'"),
    ],
)
def test_a_setting_that_the_user_states_is_never_overruled(stated, cause):
    with pytest.raises(SetupError, match=cause):
        resumed("predictions", **stated)
