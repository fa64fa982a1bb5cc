import os
import signal
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from sklearn.linear_model import LogisticRegression

from flower_cl import LabelSharing, Party, PredictionSharing, simulate
from flower_cl.protocol.records import from_records
from flower_cl.runtime.embedded import engine, parallel, worker
from tests.helpers import POOL, TEST, Consortium, net, own, quick, same_numbers, trio


@pytest.fixture(autouse=True)
def every_run_is_heavy_and_waits_for_its_worker(monkeypatch):
    monkeypatch.setattr(parallel, "HEAVY_MESSAGE_SECONDS", 0)
    monkeypatch.setattr(parallel, "HEAVY_RUN_SECONDS", 0)
    answered, ready = [], threading.Event()

    class Watched(worker.Worker):
        def receive(self):
            try:
                answered.append(super().receive())
            finally:
                ready.set()
            return answered[-1]

    def call_here(self, message, call=parallel.ParallelGrid._call_here):
        if self._handler.live is None:
            ready.wait()
            time.sleep(0.02)
        return call(self, message)

    monkeypatch.setattr(parallel, "Worker", Watched)
    monkeypatch.setattr(parallel.ParallelGrid, "_call_here", call_here)
    return answered


@pytest.mark.parametrize("family", ["predictions", "labels"])
def test_workers_change_no_number_and_are_gone_afterwards(
    family, every_run_is_heavy_and_waits_for_its_worker
):
    if family == "labels":
        world = Consortium()
        run = partial(simulate, LabelSharing(oracle=world.oracle, budget=20), world.parties())
    else:
        parties = [*trio(), Party("net", quick(net()), own(3))]
        run = partial(simulate, PredictionSharing(rounds=3, block=10), parties, POOL, test=TEST)
    before = set(psutil.Process().children())
    same_numbers(run(workers=2), run(workers=1))
    assert len(every_run_is_heavy_and_waits_for_its_worker) > 3
    assert set(psutil.Process().children()) <= before


def test_light_rounds_return_to_memory_and_heavy_ones_to_the_workers(monkeypatch):
    monkeypatch.setattr(parallel, "HEAVY_MESSAGE_SECONDS", 100)
    monkeypatch.setattr(engine, "LARGE_POOL", 0)
    in_memory = {}

    def call(self, message, call=parallel.ParallelGrid.call):
        reply, _ = call(self, message)
        if message.metadata.message_type.startswith("train"):
            turn = from_records(message.content)[0].turn
            in_memory[turn] = self._handler.live is not None
            return reply, 200 if len(in_memory) == 3 else 0
        return reply, 0

    parties = [*trio(), Party("net", quick(net()), own(3))]
    run = partial(simulate, PredictionSharing(rounds=5, block=10), parties, POOL, test=TEST)
    expected = run(workers=1)
    monkeypatch.setattr(parallel.ParallelGrid, "call", call)
    monkeypatch.setattr(parallel.ParallelGrid, "_call_here", lambda self, x: self.call(x))
    same_numbers(run(workers=2), expected)
    assert list(in_memory.values()) == [False, True, True, False, True, True]


def test_the_work_of_a_worker_that_dies_is_done_again():
    home = os.getpid()

    class DiesAway(LogisticRegression):
        def fit(self, *args, **kwargs):
            if os.getpid() != home:
                Path("died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().fit(*args, **kwargs)

    parties = [Party(f"p{i}", DiesAway(), own(i)) for i in range(4)]
    run = partial(simulate, PredictionSharing(rounds=2), parties, POOL, test=TEST)
    same_numbers(run(workers=2), run(workers=1))
    assert Path("died").exists()


def test_a_party_that_cannot_be_pickled_stays_here():
    lock = threading.Lock()

    def locked(truth, guesses):
        with lock:
            return np.mean(truth == guesses)

    run = partial(simulate, PredictionSharing(rounds=1), trio(metric=locked), POOL, test=TEST)
    same_numbers(run(workers=2), run(workers=1))


def test_large_arrays_are_shared_through_files(tmp_path):
    large, small = np.arange(300_000.0).reshape(-1, 3), np.arange(5)
    worker.pack([large, small, large], tmp_path)
    first, second, third = worker.unpack(tmp_path)
    assert len(list(tmp_path.glob("*.array"))) == 1
    assert first is third
    assert np.array_equal(first, large)
    assert np.array_equal(second, small)
