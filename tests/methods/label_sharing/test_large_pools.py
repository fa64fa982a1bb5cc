"""Label sharing takes memory and disk space for each party, and not for each pair of them."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB

from flower_cl import LabelSharing, Party, SetupError, simulate
from flower_cl.core.memory import spare_memory
from flower_cl.errors import Damaged
from flower_cl.methods.label_sharing import combiners
from flower_cl.methods.label_sharing.inputs import held_once
from flower_cl.protocol.records import ARRAYS
from flower_cl.storage import stores
from flower_cl.storage.files import read_archive
from flower_cl.storage.stores import FolderStore
from tests.helpers import same_numbers

pytestmark = pytest.mark.usefixtures("no_reports", "small_forests")

RNG = np.random.default_rng(0)
TRUTH = RNG.integers(2, size=20_000)
POOL = RNG.normal(size=(20_000, 3)) + TRUTH[:, None]
BLOB = bytes(stores.LEAST_BLOB_BYTES)


def crowd(count):
    parties = []
    for n in range(count):
        old = (POOL[n::500], TRUTH[n::500])
        parties.append(Party(f"p{n}", GaussianNB(), old, columns=[n % 3], ensemble=GaussianNB()))
    return parties


def run(count, rows, oracle=TRUTH.__getitem__, budget=20, exchange="open", **options):
    strategy = LabelSharing(oracle=oracle, budget=budget, exchange=exchange)
    return simulate(strategy, crowd(count), POOL[:rows], workers=1, **options)


def test_parties_in_one_process_hold_equal_predictions_once_and_others_apart():
    original = RNG.random((1000, 2), np.float32)
    other = original.copy()
    other[1] = 0  # a row that the hash leaves out
    key = ("north", "base")
    first, second, third = (
        held_once({key: ([0, 1], x)})[key][1] for x in (original, +original, other)
    )
    assert second is first
    assert not first.flags.writeable
    assert third is other


def test_the_messages_of_an_exchange_share_the_bytes_of_a_payload():
    packed = []

    class Watched(LabelSharing):
        def configure_evaluate(self, *arguments):
            messages = super().configure_evaluate(*arguments)
            for message in messages:
                packed.extend(array.data for array in message.content[ARRAYS].values())
            return messages

    simulate(Watched(oracle=list, budget=0, exchange="open"), crowd(3), POOL[:30])
    assert len(packed) == 3 * 2
    assert len(set(map(id, packed))) == 3


@pytest.mark.parametrize("exchange", ["open", "sealed"])
def test_a_run_saves_each_models_predictions_once_and_resumes_from_them(exchange, monkeypatch):
    expected = run(3, 2500, exchange=exchange)
    monkeypatch.setattr(LabelSharing, "_checkpoint_seconds", 0)
    monkeypatch.setattr(combiners, "CHUNK_VALUES", 1)
    batches = []

    def tiring(ids):
        batches.append(ids)
        if len(batches) == 2:
            raise TimeoutError
        return TRUTH[ids]

    with pytest.raises(TimeoutError):
        run(3, 2500, tiring, exchange=exchange, out="run")
    same_numbers(run(3, 2500, exchange=exchange, out="run", resume=True), expected)
    assert len(list(Path("run/parties/.commons").glob("?" * 64))) == 3 * 3

    Path("run/summary.json").unlink()
    next(Path("run/parties/p0").glob("*/model.zip")).unlink()
    same_numbers(run(3, 2500, exchange=exchange, out="run", resume=True), expected)


def test_a_blob_is_kept_while_any_checkpoint_needs_it_and_is_mended_when_saved_again():
    north, south = (FolderStore(Path(name, "run"), shares=True) for name in ("north", "south"))
    files = {"client/voices/0.npy": BLOB, "checkpoint.json": b"{}"}
    north.write("turn-1", files)
    [kept] = Path(".commons").glob("?" * 64)
    kept.write_bytes(BLOB[1:])
    with pytest.raises(Damaged, match=kept.name):
        north.read("turn-1")
    south.write("turn-1", files)
    assert north.read("turn-1") == files
    north.remove("turn-1")
    assert FolderStore(south.folder).read("turn-1") == files
    south.write("turn-1", {"client/voices/0.npy": BLOB + b"new"})
    assert not kept.exists()
    south.remove("turn-1")
    assert not list(Path(".commons").glob("?" * 64))


def test_a_site_keeps_its_predictions_in_its_own_folder():
    FolderStore(Path("north/run")).write("turn-1", {"client/voices/0.npy": BLOB})
    assert read_archive(Path("north/run/turn-1.zip")) == {"client/voices/0.npy": BLOB}
    assert not Path(".commons").exists()


def test_a_spool_that_has_gone_to_disk_can_be_pickled(monkeypatch):
    monkeypatch.setattr(stores, "MOST_IN_MEMORY", 3)
    archives = {"a": {"x": b"12", "y": b""}, "b": {"x": b"345"}}
    copy = pickle.loads(pickle.dumps(stores.Spool(archives.items())))
    assert [copy.get(key) for key in "bac"] == [archives["b"], archives["a"], {}]


def test_a_run_that_would_not_fit_is_refused_with_the_figure(monkeypatch):
    monkeypatch.setattr("flower_cl.core.memory.spare_memory", lambda: 10**6)
    with pytest.raises(SetupError, match=r"need about 8 MB of memory, and 1 MB is free"):
        run(3, 20_000, pytest.fail)


def test_a_limit_on_the_process_counts():
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_DATA)
    free = spare_memory()
    resource.setrlimit(resource.RLIMIT_DATA, (free // 2, before[1]))
    try:
        limited = spare_memory()
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
    assert limited <= free // 2
