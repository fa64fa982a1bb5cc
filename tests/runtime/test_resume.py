import dataclasses
import errno
import os
import threading
from pathlib import Path

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from flower_cl import LabelSharing, Party, PredictionSharing, RunError, SetupError, simulate
from flower_cl.methods.label_sharing import views
from flower_cl.server.strategy import Collaboration
from tests.helpers import POOL, TEST, Consortium, net, own, quick, same_numbers, trio

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")

TEST_ROWS = 30


@pytest.fixture(autouse=True)
def checkpoint_every_round(monkeypatch):
    monkeypatch.setattr(Collaboration, "_checkpoint_seconds", 0)


def predictions(parties=None, rounds=2, **options):
    a, b, _ = trio()
    parties = parties or [dataclasses.replace(a, model=quick(net(), epochs=1)), b]
    return simulate(
        PredictionSharing(rounds=rounds, block=2, validation_share=0),
        parties,
        POOL[:64],
        test=(TEST[0][:TEST_ROWS], TEST[1][:TEST_ROWS]),
        **options,
    )


def array_party(world, name):
    """Make a party whose rows are arrays, which cost less than tables in some hundred runs."""
    old, pool, test = (
        table[world.columns[name]].to_numpy() for table in (world.old[0], world.pool, world.test[0])
    )
    model = GaussianNB().fit(old, world.old[1])
    test = test[:TEST_ROWS], world.test[1][:TEST_ROWS]
    return Party(name, model, pool=pool, test=test, trained=False, ensemble=GaussianNB())


@pytest.fixture
def views_fitted_once(monkeypatch):
    """Reuse the views' models wherever the rows, the labels and the seed are the same."""
    fit, fitted = views._fit_both, {}

    def fit_once(rows, codes, seed):
        key = (rows.tobytes(), codes.tobytes(), seed)
        if key not in fitted:
            fitted[key] = fit(rows, codes, seed)
        return fitted[key]

    monkeypatch.setattr(views, "_fit_both", fit_once)


@pytest.mark.usefixtures("views_fitted_once")
@pytest.mark.parametrize("family", ["predictions", "labels"])
@pytest.mark.parametrize(
    "fault",
    [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")],
    ids=["ctrl-c", "full disk"],
)
def test_a_run_that_breaks_at_any_write_resumes_to_the_unbroken_numbers(family, fault, monkeypatch):
    world = Consortium(pool=30, ids=range(30))
    labelers = [array_party(world, name) for name in "ab"]

    def go(**options):
        world.asked = []
        if family == "predictions":
            return predictions(**options)
        strategy = LabelSharing(oracle=world.oracle, budget=12, batch_size=6, metric="accuracy")
        return simulate(strategy, labelers, **options)

    def fsync(descriptor):
        writes.append(descriptor)
        if len(writes) > good_writes:
            raise fault

    monkeypatch.setattr(os, "fsync", fsync)
    writes, good_writes = [], float("inf")
    expected = go(out="unbroken")
    for breaking_point in range(isinstance(fault, OSError), len(writes), 2):
        writes, good_writes = [], breaking_point
        with pytest.raises((type(fault), RunError)):
            go(out=f"run-{breaking_point}")
        ledger = Path(f"run-{breaking_point}/labels.json")
        on_disk = ledger.read_text().count('"labeled"') if ledger.exists() else 0
        good_writes = float("inf")
        same_numbers(go(out=f"run-{breaking_point}", resume=True), expected)
        assert world.asked == expected.queried[on_disk:]


class Counted(LogisticRegression):
    fits, stop_at, during = 0, None, None

    def fit(self, *data, **more):
        Counted.fits += 1
        if Counted.fits == Counted.stop_at:
            Counted.during()
        return super().fit(*data, **more)


def interrupt():
    raise KeyboardInterrupt


def counted(stop_at=None, during=interrupt):
    Counted.fits, Counted.stop_at, Counted.during = 0, stop_at, during
    return [dataclasses.replace(trio()[0], model=Counted())]


def test_only_the_work_since_the_checkpoint_is_redone():
    predictions(counted(), rounds=3)
    unbroken = Counted.fits
    with pytest.raises(KeyboardInterrupt):
        predictions(counted(stop_at=3), rounds=3, out="run")
    predictions(counted(), rounds=3, out="run", resume=True)
    assert Counted.fits == unbroken - 2
    predictions(counted(), rounds=3, out="run", resume=True)
    assert Counted.fits == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rounds": 5}, "rounds was 2 and is now 5"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        (
            {"parties": [dataclasses.replace(trio()[0], model=Counted(C=2))]},
            r"a\.model\.Counted\.C was 1.0 and is now 2",
        ),
        (
            {"parties": [dataclasses.replace(trio()[0], model=Counted(), train=own(4))]},
            r"a\.train was",
        ),
    ],
)
def test_a_changed_scenario_is_refused_with_the_reason(change, cause):
    with pytest.raises(KeyboardInterrupt):
        predictions(counted(stop_at=2), out="run")
    with pytest.raises(SetupError, match=cause):
        predictions(**{"parties": counted(), **change}, out="run", resume=True)
    assert predictions(counted(), out="run", resume=True).summary["rounds"] == 2


def test_a_folder_that_a_live_run_holds_is_refused():
    refusals = []

    def rival():
        try:
            predictions(out="run", resume=True)
        except SetupError as error:
            refusals.append(str(error))

    def intrude():
        (thread := threading.Thread(target=rival)).start()
        thread.join()

    predictions(counted(2, intrude), out="run")
    assert refusals == [f"{Path('run').absolute()} is held by a run that is still going."]


def test_a_run_never_overwrites_another():
    predictions(out="run")
    before = Path("run/summary.json").read_bytes()
    with pytest.raises(SetupError, match="already holds a run"):
        predictions(out="run", seed=1)
    assert Path("run/summary.json").read_bytes() == before
