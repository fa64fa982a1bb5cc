"""Runs that each format's release, from 2 on, finished or stopped, in each method and exchange.

The fixtures are never regenerated. A stopped run was interrupted after round 1 or, in private
sharing, after the vote. Those in at-sites/ were run under ``add_handlers``.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flower_cl import load, load_scenario, simulate
from flower_cl.core.settings import amended
from flower_cl.migrations.checkpoints import upgraded_checkpoint
from flower_cl.privacy.budget import Budget
from flower_cl.storage.files import read_archive, to_json
from flower_cl.storage.stores import FolderStore
from tests.helpers import ROOT, Wire

pytestmark = [
    pytest.mark.usefixtures("no_reports", "small_forests"),
    pytest.mark.filterwarnings("ignore"),
]

FORMATS = {path.name: path for path in sorted(ROOT.glob("tests/fixtures/format-*-runs"))}
EXPECTED = {
    (stored, name): expected
    for stored, path in FORMATS.items()
    for name, expected in json.loads((path / "expected.json").read_text()).items()
}


def bring(stored, folder):
    for path in [*FORMATS[stored].glob("*.csv"), *FORMATS[stored].glob("*.toml")]:
        shutil.copy(path, ".")
    return shutil.copytree(FORMATS[stored] / folder, Path(folder))


def spent(folder, party):
    return Budget(FolderStore(folder / "parties" / party.name), party.disclosure).spent()


@pytest.mark.parametrize(("stored", "name"), EXPECTED)
def test_a_finished_run_has_its_scores_and_its_models(stored, name):
    result = load(bring(stored, f"finished/{name}"))
    rows, expected = pd.read_csv("test.csv")[:3], EXPECTED[stored, name]
    assert result.scores["together"].to_dict() == pytest.approx(expected["together"])
    for party, model in result.models.items():
        said = model.predict(rows) if name == "regression" else model.predict_proba(rows)
        np.testing.assert_allclose(said, expected["first_rows"][party], atol=1e-5)


@pytest.mark.parametrize(("stored", "name"), EXPECTED)
def test_a_stopped_run_resumes_with_what_it_had_learned_bought_and_spent(stored, name):
    folder = bring(stored, f"stopped/{name}")
    rounds_before = (folder / "metrics.csv").read_text()
    scenario = load_scenario(f"{name}.toml")
    result = simulate(scenario.strategy, scenario.parties, out=folder, resume=True)

    assert (folder / "metrics.csv").read_text().startswith(rounds_before)
    assert result.scores["together"].notna().all()
    assert result.summary["rounds"] == load(FORMATS[stored] / "finished" / name).summary["rounds"]
    if result.summary["family"] == "label-sharing":
        labels_before = pd.read_csv(FORMATS[stored] / "stopped" / name / "labels.csv")
        bought_before = labels_before["id"].tolist()
        assert len(bought_before) == 6
        assert (result.queried[:6], len(result.queried)) == (bought_before, 18)
    if name.startswith("private"):
        assert [spent(folder, x) for x in scenario.parties] == pytest.approx([1] * 3, abs=0.01)


@pytest.mark.parametrize("stored", FORMATS)
@pytest.mark.parametrize("name", ["predictions", "labels", "private-summed"])
def test_a_run_that_was_stopped_at_sites_resumes(stored, name):
    folder = bring(stored, f"at-sites/{name}")
    rounds_before = (folder / "metrics.csv").read_text()
    scenario = load_scenario(f"{name}.toml")
    names = [party.name for party in scenario.parties]
    strategy = amended(scenario.strategy, parties=names, out=folder, resume=True)
    Wire(scenario.parties, folder=folder / "parties").start(strategy)

    assert (folder / "metrics.csv").read_text().startswith(rounds_before)
    assert sorted(load(folder).models) == sorted(names)
    if name == "private-summed":  # a finished run and this one, each at epsilon 1
        assert [spent(folder, x) for x in scenario.parties] == pytest.approx([1.46] * 3, abs=0.01)


@pytest.mark.parametrize("stored", FORMATS)
def test_a_stopped_run_goes_on_with_an_auxiliary_teacher_unless_it_is_of_a_papers_method(stored):
    path = max(FORMATS[stored].glob("stopped/predictions/parties/north/run-*/turn-*.zip"))

    def config_in(files):
        return json.loads(upgraded_checkpoint(files)["checkpoint.json"])["config"]

    config = config_in(read_archive(path))
    assert config["body"].pop("teacher")
    config["body"] |= {"keep_own": False, "confidence": False}
    assert not config_in({"checkpoint.json": to_json({"config": config})})["body"]["teacher"]
