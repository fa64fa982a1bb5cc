"""Runs that format 2's release finished or stopped, in each method and exchange.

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
from flower_cl.base.stated import amended
from flower_cl.privacy.budget import Budget
from flower_cl.storage.stores import FolderStore
from tests.helpers import ROOT, Wire

pytestmark = [pytest.mark.usefixtures("no_reports"), pytest.mark.filterwarnings("ignore")]

STORED = ROOT / "tests/fixtures/format-2-runs"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def bring(folder):
    for path in [*STORED.glob("*.csv"), *STORED.glob("*.toml")]:
        shutil.copy(path, ".")
    return shutil.copytree(STORED / folder, Path(folder))


def spent(folder, party):
    return Budget(FolderStore(folder / "parties" / party.name), party.disclosure).spent()


@pytest.mark.parametrize("name", EXPECTED)
def test_a_finished_run_has_its_scores_and_its_models(name):
    result = load(bring(f"finished/{name}"))
    rows = pd.read_csv("test.csv")[:3]
    assert result.scores["together"].to_dict() == pytest.approx(EXPECTED[name]["together"])
    for party, model in result.models.items():
        said = model.predict(rows) if name == "regression" else model.predict_proba(rows)
        np.testing.assert_allclose(said, EXPECTED[name]["first_rows"][party], atol=1e-5)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stopped_run_resumes_with_what_it_had_learned_bought_and_spent(name):
    folder = bring(f"stopped/{name}")
    rounds_before = (folder / "metrics.csv").read_text()
    scenario = load_scenario(f"{name}.toml")
    result = simulate(scenario.strategy, scenario.parties, out=folder, resume=True)

    assert (folder / "metrics.csv").read_text().startswith(rounds_before)
    assert result.scores["together"].notna().all()
    assert result.summary["rounds"] == load(STORED / "finished" / name).summary["rounds"]
    if result.summary["family"] == "label-sharing":
        bought_before = pd.read_csv(STORED / "stopped" / name / "labels.csv")["id"].tolist()
        assert len(bought_before) == 6
        assert (result.queried[:6], len(result.queried)) == (bought_before, 18)
    if name.startswith("private"):
        assert [spent(folder, x) for x in scenario.parties] == pytest.approx([1] * 3, abs=0.01)


@pytest.mark.parametrize("name", ["predictions", "labels", "private-summed"])
def test_a_run_that_was_stopped_at_sites_resumes(name):
    folder = bring(f"at-sites/{name}")
    rounds_before = (folder / "metrics.csv").read_text()
    scenario = load_scenario(f"{name}.toml")
    names = [party.name for party in scenario.parties]
    strategy = amended(scenario.strategy, parties=names, out=folder, resume=True)
    Wire(scenario.parties, folder=folder / "parties").start(strategy)

    assert (folder / "metrics.csv").read_text().startswith(rounds_before)
    assert sorted(load(folder).models) == sorted(names)
    if name == "private-summed":  # a finished run, and this one
        assert [spent(folder, x) for x in scenario.parties] == pytest.approx([2] * 3, abs=0.01)
