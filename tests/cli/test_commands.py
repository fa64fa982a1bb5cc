import io
import json
import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flower_cl import load
from tests.helpers import BIN, ROOT, cli, run

PAIR = ROOT / "simulations/pair.toml"
NET = """
from torch import nn

def build(n_features, n_classes):
    return nn.Sequential(nn.Linear(n_features, 16), nn.ReLU(), nn.Linear(16, n_classes))
"""
PREDICT_BOTH = """
from contextlib import redirect_stdout
from flower_cl.cli import app

for party in ("north", "south"):
    with open(f"{party}.csv", "w") as file, redirect_stdout(file):
        app(["predict", "run", "farm/data/test.csv", "--party", party], standalone_mode=False)
"""


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("flower_cl.cli.run.write_report_if_possible", lambda *_: None)
    monkeypatch.setattr("flower_cl.runtime.simulation.write_report_if_possible", lambda *_: None)


def test_help_imports_nothing_heavy():
    done = run(sys.executable, "-X", "importtime", BIN / "flower-cl", "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "predict" in done.stdout
    assert "typer" in imported
    assert not imported & {"flwr", "numpy", "pandas", "sklearn", "torch"}


def test_help_shows_brackets_without_backslashes():
    shown = cli("run", "--help").stdout
    assert "[required]" in shown
    assert "\\" not in shown + cli("new", "--help").stdout + cli("study", "--help").stdout


@pytest.mark.usefixtures("no_report")
def test_the_demo_mixes_four_kinds_of_model_and_they_gain():
    done = cli("demo", "--out", "demo")
    scores = load("demo").scores
    assert list(scores.index) == ["logistic", "forest", "torch", "xgboost"]
    assert scores["together"].mean() > scores["alone"].mean() + 0.05
    assert f"{scores['together']['torch']:.3f}" in done.stdout


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    "settings", [(), ("--set", "rounds=2", "--seed", 1)], ids=["as-is", "short"]
)
def test_every_party_of_a_new_project_clearly_gains(settings):
    cli("new", "farm")
    done = cli("run", "farm/scenario.toml", "--out", "run", *settings)
    gains = load("run").gains
    assert list(gains.index) == ["north", "south"]
    assert gains["gain"].min() > 0.05
    assert gains["low"].min() > 0
    assert "Every party gained" in done.stdout
    # Its own rows are skewed, so 'north' may gain with a lower score on them. It must say why.
    reasons = re.findall(
        r"gained: .*? is (\S+) alone and (\S+) together(.)", " ".join(done.stdout.split())
    )
    assert reasons
    assert all(float(together) > float(alone) or more == "," for alone, together, more in reasons)


@pytest.mark.usefixtures("no_report")
def test_saved_models_predict_in_a_new_process_what_they_did_in_the_run():
    cli("new", "farm")
    Path("farm/my_model.py").write_text(NET)
    changes = ["party.north.model=xgboost:XGBClassifier", "party.north.params.n_estimators=5"]
    changes += ["party.south.torch.epochs=5", "rounds=1", "block=5", "keep_own=false"]
    cli("run", "farm/scenario.toml", "--out", "run", *(f"--set={change}" for change in changes))
    truth, scores = pd.read_csv("farm/data/test.csv"), load("run").scores
    done = run(sys.executable, "-c", PREDICT_BOTH)
    assert done.returncode == 0, done.stderr
    for party in ("north", "south"):
        said = pd.read_csv(f"{party}.csv")
        assert said["field"].tolist() == truth["field"].tolist()
        assert np.mean(said["prediction"] == truth["soil"]) == scores["together"][party]


@pytest.mark.usefixtures("no_report")
def test_a_person_labels_a_new_project_batch_by_batch():
    cli("new", ".", "--family", "label-sharing")
    pd.read_csv("data/pool.csv")[:60].to_csv("data/pool.csv", index=False)
    truth = pd.read_csv("data/labels.csv", index_col="field")["soil"]
    command = "run", "scenario.toml", "--set", "oracle=person", "--set", "budget=40"
    done = cli(*command)
    for number in (1, 2):
        (sheet,) = Path("runs").glob(f"*/labeling/batch-00{number}.csv")
        assert (done.exit_code, sheet.name in done.stdout) == (0, True)
        batch = pd.read_csv(sheet)
        batch.assign(label=truth[batch["pool_id"]].tolist()).to_csv("filled.csv", index=False)
        done = cli(*command, "--resume", "filled.csv")
    (folder,) = Path("runs").iterdir()
    assert len(load(folder).queried) == 40
    assert "standalone" in done.stdout
    together = cli("predict", folder, "data/test.csv", "--party", "lab", "--together").stdout
    assert len(pd.read_csv(io.StringIO(together))) == 500


@pytest.mark.usefixtures("no_report")
def test_each_run_has_its_own_folder_with_its_settings_resolved():
    for _ in range(2):
        cli("run", PAIR, "--set", "rounds=0", "--seed", 4)
    first, _ = Path("runs").iterdir()
    resolved = tomllib.loads((first / "resolved.toml").read_text())
    assert (resolved["seed"], resolved["strategy"]["rounds"]) == (4, 0)
    assert resolved["strategy"]["consensus"] == "class-wise"
    assert "deadline" not in resolved["strategy"]  # with one, running it would start workers
    assert "flwr" in json.loads((first / "run.json").read_text())["versions"]
    again = cli("run", PAIR, "--out", first)
    assert (again.exit_code, "already holds a run" in again.stderr) == (1, True)


@pytest.mark.usefixtures("no_report")
def test_a_stated_deadline_is_among_the_resolved_settings(monkeypatch):
    monkeypatch.setattr("flower_cl.runtime.embedded.engine._needs_isolation", lambda _: False)
    cli("run", PAIR, "--set", "rounds=0", "--set", "deadline=3600", "--out", "run")
    assert tomllib.loads(Path("run/resolved.toml").read_text())["strategy"]["deadline"] == 3600


def test_several_seeds_give_means_and_bands():
    cli(
        "run",
        PAIR,
        "--set=rounds=1",
        "--set=block=5",
        "--set=keep_own=false",
        "--seeds",
        2,
        "--out",
        "run",
    )
    each = [load(f"run/seed-{seed}").scores["together"]["tree"] for seed in (0, 1)]
    summary = json.loads(Path("run/summary.json").read_text())
    assert each[0] != each[1]
    assert summary["parties"]["tree"]["together"] == pytest.approx(np.mean(each))
    assert "differences between seeds" in Path("run/report.html").read_text()
    assert summary["parties"]["tree"]["low"] < summary["parties"]["tree"]["gain"]
    assert cli("report", "run", "--out", "again.html").exit_code == 0
    assert Path("again.html").read_bytes() == Path("run/report.html").read_bytes()


WRONG = {
    "strategy.runds=3": "unknown key 'runds'. Did you mean 'rounds'?",
    "party.north.model=sklearn.forest:Forest": "Can't import 'sklearn.forest:Forest'",
    'graph=[["north", "west"]]': "names 'west', which is no party",
    "party.south.model=ten:build": "The net has 10 outputs, but there are 3 classes",
    "data.pool=empty.csv": "empty.csv: the pool is empty",
    "data.target=sol": "no target column 'sol'",
    "rounds=-1": "rounds = -1 is wrong",
}


@pytest.mark.parametrize(("change", "message"), WRONG.items())
def test_a_wrong_setting_is_named_before_training(change, message):
    cli("new", ".")
    Path("ten.py").write_text("import torch\nbuild = lambda: torch.nn.LazyLinear(10)")
    Path("empty.csv").write_text(Path("data/pool.csv").read_text().partition("\n")[0])
    done = cli("run", "scenario.toml", "--out", "run", "--set", change)
    assert (done.exit_code, message in done.stderr) == (1, True), done.stderr
    assert "Traceback" not in done.stderr
    assert not Path("run/metrics.csv").exists()


def test_check_lists_every_problem_at_once():
    cli("new", ".")
    assert cli("check", "scenario.toml").exit_code == 0
    text = Path("scenario.toml").read_text()
    text = text.replace("# rounds", "runds").replace("north.csv", "n.csv")
    Path("scenario.toml").write_text(text.replace("my_model:build", "my_model:make") + "treads = 2")
    done = cli("check", "scenario.toml")
    assert done.exit_code == 1
    for problem in ("4 problems", "'runds'", "n.csv: there is no such file", "make", "'treads'"):
        assert problem in done.stderr


def test_new_never_writes_over_a_folder():
    Path("notes.txt").write_text("mine")
    assert "is not empty" in cli("new", ".").stderr
    assert [path.name for path in Path().iterdir()] == ["notes.txt"]


def test_a_project_that_has_moved_resumes():
    cli("new", "here", "--family", "label-sharing")
    command = "scenario.toml", "--set", "oracle=person", "--out"
    cli("run", f"here/{command[0]}", *command[1:], "here/run")
    Path("here").rename("there")
    again = cli("run", f"there/{command[0]}", *command[1:], "there/run", "--resume")
    assert "Fill in the column" in again.stdout, again.stderr
