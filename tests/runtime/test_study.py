import shutil
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest

from flower_cl import CollectiveLearning, load_scenario, simulate
from flower_cl.runtime.study import plan
from flower_cl.scenario.documents import Problems, override, read_toml, validate
from flower_cl.scenario.sections import ScenarioFile
from tests.helpers import ROOT, cli

STUDY = """
scenario = "pair.toml"
seeds = 2
set = { rounds = 1, block = 2, keep_own = false, data.pool_rows = 60 }
grid = { gamma = [0, 100] }
case = { few = { data.train_rows = 20 }, more = {} }
"""


@pytest.fixture(autouse=True)
def files(in_a_scratch_folder):
    shutil.copy(ROOT / "simulations/pair.toml", ".")
    Path("study.toml").write_text(STUDY)


def test_a_study_carries_on_and_its_table_holds_each_runs_numbers():
    cli("study", "study.toml", "--out", ".", "--case", "few", "--seeds", 1, "--jobs", 1)
    finished = {path: path.stat().st_mtime_ns for path in Path().glob("runs/*/summary.json")}
    done = cli("study", "study.toml", "--out", ".", "--jobs", 2)
    assert len(finished) == 2
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert len(list(Path("runs").iterdir())) == 8
    assert "few, gamma 100" in done.stdout
    assert {path.name for path in Path().glob("*.png")} == {"study-scores.png", "study-curves.png"}

    changes = {"rounds": 1, "block": 2, "keep_own": False, "data.pool_rows": 60}
    changes |= {"gamma": 100, "data.train_rows": 20}
    scenario = load_scenario("pair.toml", seed=1, changes=changes)
    expected = simulate(scenario.strategy, scenario.parties).scores["together"].round(4)
    own = "case == 'few' and `strategy.gamma` == 100 and seed == 1 and quantity == 'together'"
    assert pd.read_csv("study.csv").query(own)["value"].tolist() == expected.tolist()


def test_flags_replace_a_grids_list_and_leave_the_cases_alone():
    trials = plan(Path("study.toml"), 1, {"gamma": [5], "data.train_rows": 99}, [])
    chosen = [(x.changes["strategy.gamma"], x.changes["data.train_rows"]) for x in trials]
    assert chosen == [(5, 20), (5, 99)]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(("--case", "mor"), "Did you mean 'more'"), (("--set", "gamma=[-1]"), "gamma = -1 is wrong")],
)
def test_a_wrong_study_is_named(flags, message):
    done = cli("study", "study.toml", "--jobs", 1, *flags)
    assert (done.exit_code, message in done.stderr) == (1, True)


@pytest.mark.parametrize(
    "study", sorted(ROOT.glob("simulations/studies/*.toml")), ids=lambda x: x.stem
)
def test_the_shipped_studies_set_only_keys_that_exist(study):
    for trial in plan(study, 1, {}, []):
        document, problems = read_toml(trial.scenario), Problems()
        override(document, trial.changes)
        validate(ScenarioFile, document, problems)
        assert not problems.lines
        keys = {key.split(".")[1] for key in trial.changes if key.startswith("strategy.")}
        assert keys <= {field.name for field in fields(CollectiveLearning)}
