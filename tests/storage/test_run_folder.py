"""Opening a finished run that has a damaged or missing file."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from flower_cl import SetupError, load
from flower_cl.errors import Damaged
from tests.helpers import ROOT

RUN = Path("run")


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


def empty(path):
    path.write_bytes(b"")


def scramble(path):
    path.write_bytes(b"\xff\0" + path.read_bytes()[::-1])


DAMAGE = pytest.mark.parametrize("damage", [cut, empty, scramble, Path.unlink])


@pytest.fixture
def whole():
    shutil.copytree(ROOT / "tests/fixtures/format-1/labels", RUN)
    return load(RUN)


@DAMAGE
@pytest.mark.parametrize("name", ["run.json", "summary.json"])
def test_a_run_is_refused_without_a_file_that_every_use_needs(whole, name, damage):
    damage(RUN / name)
    with pytest.raises(SetupError, match=rf"{name} is .*(backup|resume)|Resume it"):
        load(RUN)


@DAMAGE
def test_damaged_metrics_cost_only_their_own_rows(whole, damage):
    damage(RUN / "metrics.csv")
    with pytest.warns(UserWarning, match=r"metrics\.csv is missing or damaged.*backup"):
        result = load(RUN)
    assert result.scores.equals(whole.scores)
    kept = whole.history[: len(result.history)]
    pd.testing.assert_frame_equal(result.history, kept, check_dtype=False)
    assert (len(kept) > 0) == (damage is cut)


@DAMAGE
def test_the_labels_come_from_the_other_copy(whole, damage):
    damage(RUN / "labels.json")
    with pytest.warns(UserWarning, match=r"come from labels\.csv"):
        assert load(RUN).labels.equals(whole.labels)
    damage(RUN / "labels.csv")
    with pytest.warns(UserWarning, match="backup"):
        assert len(load(RUN).labels) < len(whole.labels)


@pytest.mark.parametrize("damage", [cut, empty, scramble])
def test_a_damaged_model_is_named(whole, damage):
    damage(next(RUN.glob("parties/lab/*/model.zip")))
    with pytest.raises(Damaged, match=r"model\.zip is damaged.*backup"):
        whole.models["lab"]
