"""What release 0.2.0 stored still opens where today's release reads the same input differently."""

import json
import tarfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flower_cl import Disclosure, SetupError, load, simulate
from flower_cl.core.settings import amended
from flower_cl.privacy.budget import Budget
from flower_cl.storage.stores import FolderStore
from tests.helpers import ROOT, Wire, first_scores_of
from tests.misread import CLASS, PARTS, PROGRAMS, ZIPS, at_sites, from_files, rows_of

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")

NUMBERS = [0, 1, 2]
CODES = [1.1, 2.5, 3.0]
AS_READ_THEN = "as release 0.2.0 read them"


@pytest.fixture
def stored(monkeypatch):
    """Unpacks a case as the folder "run", and gives its strategy, parties and shared rows."""

    def unpack(kind, case):
        folder = f"{kind}/{case}"
        with tarfile.open(ROOT / "tests/fixtures/misread-in-0.2.0.tar.xz") as archive:
            files = [member for member in archive if member.name.startswith(f"{folder}/")]
            archive.extractall(members=files, filter="data")
        monkeypatch.chdir(folder)
        name, family = case.split(".")
        if "torch" in name:
            pytest.importorskip("torch")
        if name == "hugging-face":
            pytest.importorskip("datasets")
        return PROGRAMS[name](family)

    return unpack


def so_far():
    """Read the run's first scores, the labels bought and the budgets spent."""
    first = first_scores_of(pd.read_csv("run/metrics.csv").fillna(-1))
    labels = Path("run/labels.csv")
    bought = pd.read_csv(labels).iloc[:, :2].to_numpy().tolist() if labels.exists() else []
    homes = sorted(path.parent for path in Path("run/parties").glob("*/budget.zip"))
    return first, bought, [Budget(FolderStore(home), Disclosure()).spent() for home in homes]


def assert_carried_on(before, classes):
    first, bought, spent = so_far()
    assert (first, bought[: len(before[1])], spent) == before
    assert len(bought) == (18 if before[1] else 0)
    assert [model.classes_.tolist() for model in load("run").models.values()][:2] == [classes] * 2


def resume(strategy, parties, shared):
    """Resume the run, and give its warnings that its reading may be wrong."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        simulate(strategy, parties, out="run", resume=True, **shared)
    return " ".join(str(one.message) for one in caught if "goes on" in str(one.message))


@pytest.mark.parametrize(
    ("case", "classes"),
    [
        ("codes.predictions", CODES),
        ("codes.labels", CODES),
        ("codes.private", ["1.10", "2.50", "3"]),
        ("synthetic.predictions", NUMBERS),
        ("brought.predictions", NUMBERS),
        ("dealt-file.labels", [2.5, 3.0, 10.1]),
        ("dealt-torch.labels", NUMBERS),
        ("zoned.predictions", NUMBERS),
        ("torch.predictions", NUMBERS),
        ("torch.labels", NUMBERS),
        ("torch.private", NUMBERS),
        ("hugging-face.predictions", NUMBERS),
    ],
)
def test_a_stopped_run_resumes_with_its_classes(stored, case, classes):
    program = stored("stopped", case)
    before = so_far()
    assert resume(*program) == ""
    assert_carried_on(before, classes)


@pytest.mark.parametrize(
    ("case", "classes", "warning"),
    [
        ("merged.predictions", [7.0, 345.1], AS_READ_THEN),
        ("merged.labels", [7.0, 345.1], AS_READ_THEN),
        ("padded.predictions", ["007", "02139"], "join some of '007', '7'"),
        ("mispaired.predictions", NUMBERS, AS_READ_THEN),
        ("shuffled.labels", NUMBERS, AS_READ_THEN),
        ("two-codings.predictions", NUMBERS, "coded in two ways"),
        ("unnamed-ids.labels", NUMBERS, "a column that looks like ids"),
    ],
)
def test_a_run_whose_reading_may_be_wrong_resumes_and_says_so(stored, case, classes, warning):
    program = stored("stopped", case)
    before = so_far()
    assert warning in resume(*program)
    assert_carried_on(before, classes)


@pytest.mark.parametrize(
    ("case", "classes"),
    [("codes.predictions", CODES), ("torch.labels", NUMBERS), ("torch.private", NUMBERS)],
)
def test_sites_find_the_former_reading_by_themselves(stored, case, classes):
    strategy, parties = at_sites(*stored("at-sites", case))
    before = so_far()
    Wire(parties, folder="run/parties").start(amended(strategy, resume=True))
    assert_carried_on(before, classes)


@pytest.mark.parametrize(
    ("case", "classes"),
    [("codes.private", ["1.10", "2.50", "3"]), ("unnamed-ids.labels", NUMBERS)],
)
def test_a_run_that_lost_its_checkpoint_keeps_its_labels_and_budget(stored, case, classes):
    program = stored("stopped", case)
    _, bought, spent = so_far()
    Path("run/checkpoint.zip").unlink()
    resume(*program)
    assert_carried_on((so_far()[0], bought, spent), classes)


def test_a_run_stopped_before_any_checkpoint_resumes_once_its_numbers_are_named(stored):
    program = stored("stopped", "codes.labels")
    _, bought, spent = so_far()
    for path in [Path("run/checkpoint.zip"), *Path("run").rglob("turn-*.zip")]:
        path.unlink()
    with pytest.raises(SetupError, match=r'numbers = \["dose"\]'):
        resume(*program)
    resume(*PROGRAMS["codes"]("labels", data={"numbers": ["dose"]}))
    assert_carried_on((so_far()[0], bought, spent), CODES)


@pytest.mark.parametrize("name", ["codes", "brought", "zoned", "torch", "hugging-face"])
def test_a_stored_model_predicts_what_it_did(stored, name):
    _, parties, _ = stored("finished", f"{name}.predictions")
    then, models = json.loads(Path("predicted.json").read_text()), load("run").models
    for party in parties:
        now = models[party.name].predict_proba(rows_of(party))
        assert now == pytest.approx(np.array(then[party.name]), abs=1e-5)


@pytest.mark.parametrize("name", ["codes", "zoned", "torch", "hugging-face"])
def test_a_new_run_starts_from_a_finished_one(stored, name):
    strategy, parties, shared = stored("finished", f"{name}.predictions")
    if name == "codes":
        strategy, parties, shared = PROGRAMS[name]("predictions", data={"numbers": ["dose"]})
    if name == "torch":
        parties = [amended(x, train=(x.train, CLASS[PARTS[x.name]])) for x in parties]
    result = simulate(amended(strategy, start_from="run"), parties, out="next", **shared)
    assert first_scores_of(result.history) == load("run").scores["together"].tolist()


@pytest.mark.parametrize(
    ("name", "family", "cause"),
    [
        ("codes", "predictions", "may hold codes"),
        ("codes", "private", "may hold codes"),
        ("shuffled", "predictions", "in another order"),
        ("two-codings", "predictions", "coded in two ways"),
        ("unnamed-ids", "labels", "looks like ids"),
    ],
)
def test_a_new_run_is_refused_what_a_stopped_one_goes_on_with(name, family, cause):
    strategy, parties, shared = PROGRAMS[name](family)
    with pytest.raises(SetupError, match=cause):
        simulate(strategy, parties, out="run", resume=True, **shared)


def test_a_new_run_has_todays_reading():
    strategy, parties, _ = from_files("predictions", ZIPS)
    assert simulate(strategy, parties).models["a"].classes_.tolist() == ["007", "02139", "94110"]
