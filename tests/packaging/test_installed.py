"""The package as users get it: built, and installed where the checkout can't be imported."""

import json
import os
import shutil
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from flower_cl import load
from flower_cl.runtime.flower.sandbox import free_port, sandbox
from tests.helpers import BIN, ROOT, cli, run, same_scores

EXTRAS = ("torch", "xgboost", "ray", "matplotlib", "openpyxl", "pyarrow")
OFFLINE = "--quiet", "--no-deps", "--no-index", "--no-build-isolation"
# Flower gives its SuperLink 15 s to start, which a busy machine misses, and has no setting for it.
PATIENT_FLWR = """
from flwr.cli import app, local_superlink

local_superlink.LOCAL_SUPERLINK_STARTUP_TIMEOUT *= 10
app.app()
"""


def install(source, folder, without=()):
    """Install into a new environment, which links to our dependencies in place of downloads."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "flower_cl" not in entry.name and entry.name.partition("-")[0] not in without:
            (packages / entry.name).symlink_to(entry)
    for script in BIN.glob("fl*"):
        copy = Path(shutil.copy(script, folder / "bin"))
        copy.write_text(copy.read_text().replace(str(BIN), str(folder / "bin")))
    done = run(folder / "bin/python", "-m", "pip", "install", "--no-compile", *OFFLINE, source)
    assert done.returncode == 0, done.stderr
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    assert run(BIN / "pip", "wheel", *OFFLINE, "--wheel-dir", folder, ROOT).returncode == 0
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def scripts(wheel, tmp_path_factory):
    """The bin folder of an environment that has the wheel."""
    return install(wheel, tmp_path_factory.mktemp("env"))


def shrink(project):
    """Give a new project a smaller forest, one round and fewer rows, so that it trains quickly."""
    scenario = Path(project, "scenario.toml")
    for old, new in (("n_estimators = 50", "n_estimators = 3"), ("# rounds = 3", "rounds = 1")):
        assert old in scenario.read_text()
        scenario.write_text(scenario.read_text().replace(old, new))
    for table in (Path(project, "data/pool.csv"), Path(project, "data/test.csv")):
        table.write_text("".join(table.read_text().splitlines(keepends=True)[:101]))


def flwr_run(scripts, project, *options):
    """Do a plain `flwr run`, with a local SuperLink of its own, and return its output."""
    with sandbox() as box:
        env = box.env | {
            "PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "tests/startup"),  # and not the checkout
            "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(free_port()),
        }
        flwr = scripts / "python", "-P", "-c", PATIENT_FLWR
        done = run(*flwr, "run", ".", "--stream", *options, cwd=project, env=env)
        return done.stdout + done.stderr


def test_the_wheel_holds_only_the_package(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0] for name in names if ".dist-info" not in name} == {"flower_cl"}
    assert "flower_cl/py.typed" in names


def test_from_a_git_url_with_no_extras(tmp_path):
    bytecode = shutil.ignore_patterns("__pycache__")  # other tests are writing it
    shutil.copytree(ROOT / "flower_cl", "source/flower_cl", ignore=bytecode)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, "source")
    identity = "-c", "user.name=test", "-c", "user.email=test@example.org"
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Start"]):
        assert run("git", *step, cwd="source").returncode == 0
    command = install(f"git+file://{tmp_path}/source", tmp_path / "env", EXTRAS) / "flower-cl"

    demo = run(command, "demo")
    assert "parties gained" in demo.stdout or "Every party gained" in demo.stdout, demo.stderr
    assert "pip install '.[torch]'" in demo.stdout
    cli("new", "farm")
    shrink("farm")
    scenario = command, "run", "farm/scenario.toml"
    assert "pip install '.[report]'" in run(*scenario).stdout
    refused = run(*scenario, "--set", "party.north.model=xgboost:XGBClassifier")
    assert (refused.returncode, "pip install '.[xgboost]'" in refused.stderr) == (1, True)


@pytest.mark.flower
@pytest.mark.usefixtures("no_reports")
def test_a_new_project_runs_alike_under_both_commands(scripts):
    run(scripts / "flower-cl", "new", "farm")
    shrink("farm")
    cli("run", "farm/scenario.toml", "--out", "farm/ours")
    log = flwr_run(scripts, "farm", "-c", 'out="flowers"')
    assert Path("farm/flowers/report.html").exists(), log
    same_scores(load("farm/flowers"), load("farm/ours"))


@pytest.mark.flower
def test_a_project_of_ones_own_runs_fedavg_and_then_prediction_sharing(scripts, tmp_path):
    project = shutil.copytree(Path(__file__).with_name("own_project"), tmp_path / "own-project")
    log = flwr_run(scripts, project)
    assert (project / "findings.json").exists(), log
    findings = json.loads((project / "findings.json").read_text())
    assert Path(findings["package"]).is_relative_to(scripts.parent)
    assert (findings["averaged"], findings["is_result"]) == (1.5, True)
    assert findings["together"] > findings["alone"]
    assert {"train", "train.flower_cl"} <= {path.stem for path in project.glob("*.seen")}
