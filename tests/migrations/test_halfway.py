"""A run that format 3 stopped in the middle of a request resumes, with some parties ahead."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from flower_cl.privacy.budget import Budget
from flower_cl.storage.stores import FolderStore
from tests.helpers import ROOT
from tests.migrations.halfway import NAMES, ROWS, STOPS, parties, run


@pytest.mark.parametrize(("name", "replies"), STOPS)
def test_it_ends_as_an_unbroken_run_does_and_pays_once(name, replies, monkeypatch):
    # Its first rounds had no auxiliary teacher, so both runs go without one.
    monkeypatch.setattr("flower_cl.methods.prediction_sharing.teacher.share_of", lambda *_: 0.0)
    with tarfile.open(ROOT / "tests/fixtures/halfway-in-format-3.tar.xz") as archive:
        archive.extractall(filter="data")
    folder = f"{name}-{replies}"
    resumed = run(name, folder, resume=True)
    assert sorted(resumed.models) == NAMES
    if name.startswith("private"):
        for party in parties(name):
            budget = Budget(FolderStore(Path(folder, "parties", party.name)), party.disclosure)
            assert budget.spent() == pytest.approx(1, abs=0.01)
        return
    for party, unbroken in run(name, "unbroken").models.items():
        answers = (model.predict_proba(ROWS) for model in (resumed.models[party], unbroken))
        np.testing.assert_allclose(*answers, atol=1e-6)
