"""Runs that release 0.1.0 stopped halfway end as it would have ended them, whatever came since."""

import dataclasses
import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flower_cl
from flower_cl import SetupError, load, load_scenario, simulate
from flower_cl.party import identity
from flower_cl.scenario.strategies import STRATEGIES
from flower_cl.storage import migrations
from tests.helpers import POOL, ROOT, Wire

pytestmark = pytest.mark.usefixtures("no_reports")

FAMILIES = ["predictions", "labels"]


@pytest.fixture(autouse=True)
def stopped_runs():
    shutil.copytree(ROOT / "tests/fixtures/halfway-in-0.1.0", ".", dirs_exist_ok=True)


def first_rows(result):
    return result.predict_proba(pd.read_csv("test.csv")[:3], party=result.scores.index[0])


def assert_as_released(result, family):
    expected = json.loads(Path("expected.json").read_text())[family]
    assert result.summary["rounds"] == expected["rounds"]
    assert result.queried == expected["queried"]
    pd.testing.assert_frame_equal(
        result.scores, pd.DataFrame(expected["scores"]), check_names=False
    )
    np.testing.assert_allclose(first_rows(result), expected["first_rows"], atol=1e-3)


def later_release(family, monkeypatch, **stated):
    """It has a new setting that changes the results, and other defaults for old ones."""

    @dataclasses.dataclass(kw_only=True, eq=False)
    class PredictionSharing(flower_cl.PredictionSharing):
        temperature: float = 2.0
        smoothing: float = 0.5
        _implied = {"rounds": 9, "metric": "auc"}  # noqa: RUF012

        def sharpen(self, targets):
            return super().sharpen(targets) + self.smoothing

    @dataclasses.dataclass(kw_only=True, eq=False)
    class LabelSharing(flower_cl.LabelSharing):
        explore: float = 1.0
        bonus: int = 6
        _implied = {"metric": "accuracy"}  # noqa: RUF012

        def configure_train(self, server_round, *others):
            assert self.bonus == 0
            return super().configure_train(server_round, *others)

    @dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
    class Party(flower_cl.Party):
        threads: int = 2
        patience: int = 5

    monkeypatch.setitem(migrations.ADDED, "PredictionSharing", {"smoothing": 0.0})
    monkeypatch.setitem(migrations.ADDED, "LabelSharing", {"bonus": 0})
    monkeypatch.setitem(migrations.ADDED, "Party", migrations.ADDED["Party"] | {"patience": 0})
    monkeypatch.setitem(STRATEGIES, "prediction-sharing", PredictionSharing)
    monkeypatch.setitem(STRATEGIES, "label-sharing", LabelSharing)
    monkeypatch.setattr("flower_cl.scenario.loading.Party", Party)
    return load_scenario(f"{family}.toml", changes=stated)


@pytest.mark.parametrize("family", FAMILIES)
def test_today(family):
    scenario = load_scenario(f"{family}.toml")
    result = simulate(scenario.strategy, scenario.parties, out=family, resume=True)
    assert_as_released(result, family)
    assert result.summary["exchange"] == "open"


@pytest.mark.parametrize("family", FAMILIES)
def test_after_a_setting_is_added_and_defaults_change(family, monkeypatch):
    scenario = later_release(family, monkeypatch)
    assert scenario.parties[0].threads == 2
    assert_as_released(
        simulate(scenario.strategy, scenario.parties, out=family, resume=True), family
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_at_sites_that_were_ahead_of_their_coordinator(family, monkeypatch):
    scenario = later_release(family, monkeypatch)
    strategy = scenario.strategy
    strategy.out = f"{family}-at-sites"
    strategy.resume = True
    Wire(scenario.parties, folder=f"{strategy.out}/parties").start(strategy)
    assert_as_released(load(strategy.out), family)


def test_a_robust_run_keeps_the_rule_that_it_began_with():
    shutil.copytree(ROOT / "tests/fixtures/robust-in-0.1.0", ".", dirs_exist_ok=True)
    scenario = load_scenario("robust.toml")
    result = simulate(scenario.strategy, scenario.parties, out="robust", resume=True)
    rows = pd.read_csv("test.csv")[:3]
    for name, released in json.loads(Path("robust.json").read_text()).items():
        np.testing.assert_allclose(result.predict_proba(rows, party=name), released, atol=1e-3)


def test_a_new_run_gets_the_new_defaults(monkeypatch):
    scenario = later_release("predictions", monkeypatch)
    result = simulate(scenario.strategy, scenario.parties)
    released = json.loads(Path("expected.json").read_text())["predictions"]
    assert (result.summary["rounds"], result.summary["metric"]) == (9, "auc")
    assert np.abs(first_rows(result) - released["first_rows"]).max() > 0.01


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({"temperature": 2.0}, "temperature was 0.5 and is now 2.0"),
        ({"smoothing": 0.5}, "smoothing was 0.0 and is now 0.5"),
        ({"exchange": "sealed"}, "exchange was 'open' and is now 'sealed'"),
    ],
)
def test_a_setting_that_the_user_states_is_never_overruled(stated, cause, monkeypatch):
    scenario = later_release("predictions", monkeypatch, **stated)
    with pytest.raises(SetupError, match=cause):
        simulate(scenario.strategy, scenario.parties, out="predictions", resume=True)


def test_every_setting_since_the_release_says_how_it_was_until_then():
    calls = tomllib.loads((ROOT / "tests/fixtures/released/0.1.0.toml").read_text())["calls"]
    since = {"consensus": np.mean, "sampling": np.mean, "fit_params": {"verbose": 0}}
    party = flower_cl.Party("a", pool=POOL, **since)
    recorded = [(party, identity(party))]
    for kind in set(STRATEGIES.values()) - {flower_cl.JointScoring, flower_cl.PrivateSharing}:
        strategy = kind(parties=["a"])
        recorded.append((strategy, strategy.settings().keys() - {"strategy"}))
    for instance, settings in recorded:
        released = calls[type(instance).__name__].replace("=", "").split()
        assert set(settings) - set(released) == migrations.added_to(instance).keys()
