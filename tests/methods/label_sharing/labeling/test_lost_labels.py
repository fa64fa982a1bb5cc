"""Resuming after harm to the bought labels: nothing is paid for twice, or overwritten."""

import shutil
from pathlib import Path

import pytest

from flower_cl import C2AL, simulate
from flower_cl.errors import Damaged
from flower_cl.storage.queries import read_queries
from tests.helpers import ROOT, cli
from tests.methods.label_sharing.helpers import LightConsortium

pytestmark = pytest.mark.usefixtures("no_reports")

RUN = Path("run")


def go(world, folder=RUN, stop_at=None):
    def oracle(ids):
        if len(world.asked) == stop_at:
            raise ConnectionError
        return world.oracle(ids)

    strategy = C2AL(oracle=oracle, budget=12, batch_size=4)
    return simulate(strategy, world.parties()[:2], out=folder, resume=folder.exists())


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    """A run that has bought 8 labels of 12, and what it comes to when nothing is harmed."""
    world, folder = LightConsortium(pool=30), tmp_path_factory.mktemp("stopped")
    with pytest.raises(ConnectionError):
        go(world, folder / "run", stop_at=8)
    shutil.copytree(folder / "run", folder / "whole")
    return folder / "run", go(world, folder / "whole")


@pytest.fixture
def world(stopped):
    shutil.copytree(stopped[0], RUN)
    return LightConsortium(pool=30)


def harm(folder, gone=(), cut=()):
    for name in gone:
        (folder / name).unlink(missing_ok=True)
    for name in cut:
        lines = (folder / name).read_bytes().splitlines(keepends=True)
        (folder / name).write_bytes(b"".join(lines[:6]))
    return copies(folder)


def copies(folder):
    return {path.name: path.read_bytes() for path in folder.glob("labels.*")}


@pytest.mark.filterwarnings("ignore:.*labels come from")
@pytest.mark.parametrize("how", ["gone", "cut"])
@pytest.mark.parametrize("name", ["labels.json", "labels.csv"])
def test_one_copy_is_enough(stopped, world, name, how):
    before = harm(RUN, **{how: [name]})
    result, whole = go(world), stopped[1]
    assert world.asked == whole.queried[8:]
    assert result.labels.equals(whole.labels)
    assert result.scores.equals(whole.scores)
    after = copies(RUN)
    assert after.pop(f"{name}.damaged-1", None) == before.get(name)
    assert after == copies(whole.folder)


BOTH = ["labels.json", "labels.csv"]


@pytest.mark.parametrize(
    "harms",
    [
        {"gone": BOTH},
        {"cut": BOTH},
        {"gone": BOTH[:1], "cut": BOTH[1:]},
        {"gone": [*BOTH, "checkpoint.zip", ".labels-bought.json"]},
        {"gone": [*BOTH, "checkpoint.zip", "metrics.csv"]},
    ],
    ids=str,
)
def test_with_no_whole_copy_the_run_refuses(world, harms):
    before = harm(RUN, **harms)
    with pytest.raises(Damaged, match=r"labels\.json.*backup"):
        go(world)
    assert world.asked == []
    assert copies(RUN) == before


def test_a_table_of_format_1_that_has_lost_whole_rows_is_refused():
    shutil.copytree(ROOT / "tests/fixtures/format-1", ".", dirs_exist_ok=True)
    before = harm(Path("paused"), gone=["labels.json"], cut=["labels.csv"])
    shutil.rmtree("paused/labeling")
    done = cli("run", "labels.toml", "--out", "paused", "--resume")
    assert "had learned from 6 labels" in " ".join(done.output.split())
    assert copies(Path("paused")) == before


def test_a_stored_run_of_format_1_carries_on_from_its_table():
    shutil.copytree(ROOT / "tests/fixtures/format-1", ".", dirs_exist_ok=True)
    harm(Path("paused"), gone=["labels.json"])
    cli("run", "labels.toml", "--out", "paused", "--resume")
    assert read_queries(Path("paused")).entries == read_queries(Path("labels")).entries
